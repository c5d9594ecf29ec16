//! The MPI functions that are timed in a stock library, and what their durations say.

/// The libraries that have them.
pub const LIBRARY_PREFIXES: [&str; 3] = ["libmpi.", "libmpi_", "libmpich"];

const SYNCHRONIZING: [&str; 12] = [
    "Barrier",
    "Allreduce",
    "Allgather",
    "Allgatherv",
    "Alltoall",
    "Alltoallv",
    "Alltoallw",
    "Reduce_scatter",
    "Reduce_scatter_block",
    "Bcast",
    "Scatter",
    "Scatterv",
];
const TO_ROOT: [&str; 3] = ["Reduce", "Gather", "Gatherv"];
const POINT_TO_POINT: [&str; 9] = [
    "Send", "Ssend", "Recv", "Sendrecv", "Probe", "Wait", "Waitall", "Waitany", "Waitsome",
];

/// How a blocking MPI call waits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MpiCall {
    /// A collective in which any rank that waits does so for the one that spends least time in it.
    Synchronizing,
    /// A collective in which only the root need wait.
    ToRoot,
    PointToPoint,
}

impl MpiCall {
    /// `name` may be the profiling interface's, which shares its address.
    pub fn of(name: &str) -> Option<Self> {
        let operation = name.strip_prefix("PMPI_").or(name.strip_prefix("MPI_"))?;
        let kinds = [
            (&SYNCHRONIZING[..], Self::Synchronizing),
            (&TO_ROOT, Self::ToRoot),
            (&POINT_TO_POINT, Self::PointToPoint),
        ];
        kinds
            .into_iter()
            .find(|(names, _)| names.contains(&operation))
            .map(|(_, kind)| kind)
    }

    pub fn is_collective(self) -> bool {
        self != Self::PointToPoint
    }
}
