//! The numbers that select an event in `perf_event_attr`.

/// An event as one PMU numbers it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Code {
    /// `perf_event_attr.type`.
    pub kind: u32,
    /// `config`, `config1` and `config2`.
    pub config: [u64; 3],
    /// The CPUs that have the event. `None` if all do.
    pub cpus: Option<Vec<u32>>,
}

impl Code {
    /// An event that every CPU has.
    pub(crate) fn anywhere(kind: u32, config: u64) -> Self {
        Self {
            kind,
            config: [config, 0, 0],
            cpus: None,
        }
    }
}
