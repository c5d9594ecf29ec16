//! Keeps look-ups to a small part of the recorder's time.

use std::time::{Duration, Instant};

/// Work may take one part in this many of the time.
const PARTS: u32 = 50;
/// How much work may come at once, after a quiet time.
const BURST: Duration = Duration::from_millis(100);

#[derive(Default)]
pub struct TimeBudget {
    /// When the work so far will have been paid for. Each piece of work adds [`PARTS`] times its length.
    spent_until: Option<Instant>,
}

impl TimeBudget {
    /// Runs `work`, unless earlier work has spent the budget.
    pub fn run<T>(&mut self, work: impl FnOnce() -> Option<T>) -> Option<T> {
        let began = Instant::now();
        let spent_until = self.spent_until.map_or(began, |until| until.max(began));
        if spent_until - began > BURST * PARTS {
            return None;
        }
        let result = work();
        self.spent_until = Some(spent_until + began.elapsed() * PARTS);
        result
    }
}
