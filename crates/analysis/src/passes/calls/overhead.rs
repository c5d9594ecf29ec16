//! The time that tracing cost one thread, and the events that tracing lost. `pairing` gathers both
//! while it matches the thread's entries and exits into calls.

use crate::dataset::catalog::Symbol;

/// One thread's tracing overhead and missing data, within the selected time range.
#[derive(Clone, Debug, Default)]
pub struct ThreadOverhead {
    /// Events recorded by a hook (the compiler's call on entry and exit) or a probe (a `TL_` macro).
    pub hook_events: u64,
    /// The calibrated cost of those events.
    pub hooks_ns: f64,
    /// Time in which Taillight's runtime library set itself up on the thread.
    pub setup_ns: u64,
    /// Time in which the thread waited for room in its ring buffer to the recorder.
    pub waited_ns: u64,
    pub lost_events: u64,
    /// The time that the lost events cover.
    pub lost_ns: u64,
    /// The times of the first and the last event.
    pub first_ns: Option<u64>,
    pub last_ns: u64,
    /// Whether the thread made calls at a time when the scheduler's state was not known.
    pub cpu_unknown: bool,
    /// The calls that were open when the thread ended, innermost first.
    pub unfinished: Vec<Symbol>,
}

impl ThreadOverhead {
    /// Adds the overhead of the same thread's next events. A long thread is read in several batches.
    pub fn merge(&mut self, later: Self) {
        self.hook_events += later.hook_events;
        self.hooks_ns += later.hooks_ns;
        self.setup_ns = self.setup_ns.saturating_add(later.setup_ns);
        self.waited_ns = self.waited_ns.saturating_add(later.waited_ns);
        self.lost_events = self.lost_events.saturating_add(later.lost_events);
        self.lost_ns = self.lost_ns.saturating_add(later.lost_ns);
        self.first_ns = self.first_ns.or(later.first_ns);
        self.last_ns = later.last_ns;
        self.cpu_unknown |= later.cpu_unknown;
        self.unfinished.extend(later.unfinished);
    }
}
