//! Which rank of a parallel job this process is, by its launcher's environment. Internal to Taillight.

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

/// This process's place in a parallel job.
pub struct Place {
    pub rank: u32,
    /// The number of ranks, if the launcher gives it.
    pub ranks: Option<u32>,
    /// Text that differs between jobs, if the launcher identifies them.
    pub job: String,
}

fn number(variable: &str) -> Option<u32> {
    std::env::var(variable).ok()?.trim().parse().ok()
}

fn job() -> String {
    let values = JOB_VARIABLES
        .iter()
        .filter_map(|name| std::env::var(name).ok());
    values.collect::<Vec<_>>().join(" ")
}

fn slurm_place() -> Option<Place> {
    let rank = number("SLURM_PROCID")?;
    let step_tasks = number("SLURM_STEP_NUM_TASKS");
    // A batch script and an interactive shell are Slurm's task 0 too, but are not ranks.
    let is_alone = match step_tasks {
        Some(tasks) => tasks < 2,
        None => rank == 0 && std::env::var_os("SLURM_JOB_ID").is_some(),
    };
    if is_alone {
        return None;
    }
    Some(Place {
        rank,
        ranks: step_tasks.or(number("SLURM_NTASKS")),
        job: job(),
    })
}

/// Slurm's own PMIx server is passed over, since Slurm's variables also give the number of ranks.
fn pmix_place() -> Option<Place> {
    let namespace = std::env::var("PMIX_NAMESPACE").unwrap_or_default();
    Some(Place {
        rank: number("PMIX_RANK").filter(|_| !namespace.starts_with("slurm.pmix"))?,
        ranks: None,
        job: job(),
    })
}

/// `None` outside a parallel job. Under an MPI launcher inside a Slurm job, the launcher's ranks count.
pub fn place() -> Option<Place> {
    for [rank, ranks] in MPI_VARIABLES {
        if let Some(rank) = number(rank) {
            return Some(Place {
                rank,
                ranks: number(ranks),
                job: job(),
            });
        }
    }
    pmix_place().or_else(slurm_place)
}
