//! Which rank of a parallel job this process is, by its launcher's environment. Internal to Taillight.

/// The variables for the rank and for the number of ranks. An MPI launcher inside a Slurm job sets its own too.
const LAUNCHERS: [[&str; 2]; 4] = [
    ["OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"],
    ["PMI_RANK", "PMI_SIZE"],
    ["MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE"],
    ["SLURM_PROCID", "SLURM_STEP_NUM_TASKS"],
];
const JOB: [&str; 3] = ["PMIX_NAMESPACE", "SLURM_JOB_ID", "SLURM_STEP_ID"];

pub struct Place {
    pub rank: u32,
    pub ranks: Option<u32>,
    /// It differs between jobs, where the launcher names them.
    pub job: String,
}

pub fn place() -> Option<Place> {
    let number = |name: &str| std::env::var(name).ok()?.trim().parse::<u32>().ok();
    let (rank, ranks) = LAUNCHERS.iter().find_map(|&[rank, ranks]| {
        let is_slurm = rank.starts_with("SLURM");
        // A batch script and an interactive shell are Slurm's task 0 too.
        let is_alone = is_slurm
            && number(ranks).map_or(
                std::env::var_os("SLURM_JOB_ID").is_some() && number(rank) == Some(0),
                |ranks| ranks < 2,
            );
        Some((
            number(rank).filter(|_| !is_alone)?,
            number(ranks).or(number("SLURM_NTASKS").filter(|_| is_slurm)),
        ))
    })?;
    Some(Place {
        rank,
        ranks,
        job: JOB
            .iter()
            .filter_map(|name| std::env::var(name).ok())
            .collect::<Vec<_>>()
            .join(" "),
    })
}
