//! The figures that `taillight record` prints when it ends.

/// What went into a recording.
#[derive(Clone, Debug, Default)]
pub struct Totals {
    /// Calls seen by hooks and by uprobes.
    pub calls: u64,
    /// Events of spans, requests and counters.
    pub probes: u64,
    /// Events that the target dropped because a ring was full.
    pub lost_events: u64,
    pub traced_processes: u32,
    pub samples: u64,
    /// The size of the file.
    pub bytes: u64,
    /// How many snapshots the file holds, if it is a flight recording.
    pub snapshots: Option<usize>,
    pub warnings: Vec<String>,
}
