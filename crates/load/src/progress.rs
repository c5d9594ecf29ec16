//! The running totals that the progress bar of `taillight load` shows during a step.

use crate::results::LoadStats;

/// How far one sender thread, or all threads together, have got in the current step.
#[derive(Clone, Copy, Default)]
pub struct Progress {
    pub sent: u64,
    pub completed: u64,
    /// Messages that were unsent or lost.
    pub failed: u64,
    /// The highest p99 latency of any thread.
    pub p99_ns: u64,
}

impl Progress {
    pub(crate) fn of(stats: &LoadStats) -> Self {
        Self {
            sent: stats.sent,
            completed: stats.latency.count(),
            failed: stats.unsent.iter().chain(&stats.lost).sum(),
            p99_ns: stats.latency.quantile(0.99),
        }
    }

    /// Adds another thread's progress.
    pub(crate) fn absorb(&mut self, other: &Self) {
        self.sent += other.sent;
        self.completed += other.completed;
        self.failed += other.failed;
        self.p99_ns = self.p99_ns.max(other.p99_ns);
    }
}
