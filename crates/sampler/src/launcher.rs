//! Which rank of a parallel job a process is, by its launcher's environment. Internal to Taillight.

/// Each MPI launcher's variables for the rank and for the number of ranks.
const MPI_VARIABLES: [[&str; 2]; 4] = [
    ["OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"],
    ["PMI_RANK", "PMI_SIZE"],
    ["MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE"],
    // Cray's PALS gives no number of ranks of its own.
    ["PALS_RANKID", "PMI_SIZE"],
];
/// Variables that identify a job.
const JOB_VARIABLES: [&str; 4] = [
    "PMIX_NAMESPACE",
    "PALS_APID",
    "SLURM_JOB_ID",
    "SLURM_STEP_ID",
];

/// A process's place in a parallel job.
pub struct Place {
    pub rank: u32,
    /// The number of ranks, if the launcher gives it.
    pub ranks: Option<u32>,
    /// Text that differs between jobs, if the launcher identifies them.
    pub job: String,
}

/// A process's environment variables.
struct Environment<F: Fn(&str) -> Option<String>> {
    get: F,
}

impl<F: Fn(&str) -> Option<String>> Environment<F> {
    fn number(&self, variable: &str) -> Option<u32> {
        (self.get)(variable)?.trim().parse().ok()
    }

    fn job(&self) -> String {
        let values = JOB_VARIABLES.into_iter().filter_map(&self.get);
        values.collect::<Vec<_>>().join(" ")
    }

    fn mpi_place(&self) -> Option<Place> {
        MPI_VARIABLES.into_iter().find_map(|[rank, ranks]| {
            Some(Place {
                rank: self.number(rank)?,
                ranks: self.number(ranks),
                job: self.job(),
            })
        })
    }

    /// Slurm's own PMIx server is passed over, since Slurm's variables also give the number of ranks.
    fn pmix_place(&self) -> Option<Place> {
        let namespace = (self.get)("PMIX_NAMESPACE").unwrap_or_default();
        Some(Place {
            rank: self
                .number("PMIX_RANK")
                .filter(|_| !namespace.starts_with("slurm.pmix"))?,
            ranks: None,
            job: self.job(),
        })
    }

    fn slurm_place(&self) -> Option<Place> {
        let rank = self.number("SLURM_PROCID")?;
        let step_tasks = self.number("SLURM_STEP_NUM_TASKS");
        // A batch script and an interactive shell are Slurm's task 0 too, but are not ranks.
        let is_alone = match step_tasks {
            Some(tasks) => tasks < 2,
            None => rank == 0 && (self.get)("SLURM_JOB_ID").is_some(),
        };
        if is_alone {
            return None;
        }
        Some(Place {
            rank,
            ranks: step_tasks.or(self.number("SLURM_NTASKS")),
            job: self.job(),
        })
    }

    /// Under an MPI launcher inside a Slurm job, the launcher's ranks count.
    fn place(&self) -> Option<Place> {
        self.mpi_place()
            .or_else(|| self.pmix_place())
            .or_else(|| self.slurm_place())
    }
}

/// This process's place. `None` outside a parallel job.
pub fn place() -> Option<Place> {
    let get = |name: &str| std::env::var(name).ok();
    Environment { get }.place()
}

/// Another process's place, by the environment that it started with.
pub fn place_of(pid: u32) -> Option<Place> {
    let bytes = std::fs::read(format!("/proc/{pid}/environ")).ok()?;
    let text = String::from_utf8_lossy(&bytes);
    let get = |name: &str| {
        let mut entries = text.split('\0');
        entries.find_map(|entry| Some(entry.strip_prefix(name)?.strip_prefix('=')?.into()))
    };
    Environment { get }.place()
}
