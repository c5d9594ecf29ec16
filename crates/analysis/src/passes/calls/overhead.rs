//! What measuring cost one thread, and what it failed to see.

use crate::dataset::catalog::Symbol;

/// The by-products of pairing one thread's events, within the selected time range.
#[derive(Clone, Debug, Default)]
pub struct ThreadOverhead {
    /// Events that a hook or a probe recorded.
    pub hook_events: u64,
    /// The calibrated cost of those events.
    pub hooks_ns: f64,
    /// Time in which the runtime set itself up on the thread.
    pub setup_ns: u64,
    /// Time in which the thread waited for room in its ring.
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
    /// Adds the next part of the same thread.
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
