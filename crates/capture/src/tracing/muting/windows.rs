//! Schedules one process's windows: the short periods in which muted functions are traced again.
//!
//! Windows have their own share of the overhead budget. Each cost is a debt that time pays off, and
//! no window opens while there is a debt. The schedule reads no clock.
//!
//! To mute a function is to stop tracing its calls, to save overhead.

use std::ops::Range;

/// The part of the budget that pays for windows and for patching code.
const WINDOW_SHARE: f64 = 0.25;
/// What one window's hooks should cost the busiest thread.
const TARGET_COST_NS: f64 = 300e3;
/// The debt is capped at this, because a large debt would leave a short run with no window at all.
const MAX_DEBT_NS: f64 = 5.0 * TARGET_COST_NS;
const MIN_LENGTH_NS: f64 = 300e3;
const MAX_LENGTH_NS: f64 = 5e6;
/// A window is at most this many times as long as the one before.
const MAX_GROWTH: f64 = 1.5;
/// A random pause follows each window, so that windows cannot keep step with a periodic program.
const PAUSE_NS: Range<u64> = 5_000_000..35_000_000;

/// When the next window opens, and for how long.
pub struct WindowSchedule {
    /// The debt that each nanosecond pays off.
    repayment_rate: f64,
    /// The length of the next window.
    length_ns: f64,
    /// When the debt will have been paid off.
    debt_free_at_ns: u64,
    /// When the pause after the last window ends.
    pause_ends_ns: u64,
    random: fastrand::Rng,
}

impl WindowSchedule {
    /// `budget` is the fraction of a thread's time that all hooks may take.
    pub fn new(budget: f64, now_ns: u64) -> Self {
        Self {
            repayment_rate: budget * WINDOW_SHARE,
            length_ns: MIN_LENGTH_NS,
            debt_free_at_ns: now_ns,
            pause_ends_ns: now_ns,
            random: fastrand::Rng::with_seed(now_ns),
        }
    }

    /// Adds `cost_ns` to the debt.
    pub fn charge(&mut self, cost_ns: f64, now_ns: u64) {
        let time_to_repay = |debt_ns: f64| (debt_ns / self.repayment_rate) as u64;
        let repayment_starts = self.debt_free_at_ns.max(now_ns);
        let uncapped = repayment_starts.saturating_add(time_to_repay(cost_ns));
        self.debt_free_at_ns = uncapped.min(now_ns + time_to_repay(MAX_DEBT_NS));
    }

    /// Plans the next window, given what the last window's hooks cost the busiest thread.
    pub fn window_closed(&mut self, hooks_ns: f64, now_ns: u64) {
        let scale = (TARGET_COST_NS / hooks_ns.max(1.0)).min(MAX_GROWTH);
        self.length_ns = (self.length_ns * scale).clamp(MIN_LENGTH_NS, MAX_LENGTH_NS);
        self.pause_ends_ns = self.debt_free_at_ns.max(now_ns) + self.random.u64(PAUSE_NS);
    }

    /// The length in nanoseconds of the window to open now, if one is due.
    pub fn due(&self, now_ns: u64) -> Option<u32> {
        let opens_ns = self.debt_free_at_ns.max(self.pause_ends_ns);
        (now_ns >= opens_ns).then_some(self.length_ns as u32)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Windows may then take 1% of the time.
    const BUDGET: f64 = 0.04;

    #[test]
    fn windows_wait_until_they_are_paid_for() {
        let mut schedule = WindowSchedule::new(BUDGET, 0);
        schedule.charge(500e3, 0);
        assert_eq!(schedule.due(49_000_000), None);
        assert_eq!(schedule.due(50_000_000), Some(300_000));
    }

    #[test]
    fn a_huge_debt_does_not_leave_a_short_run_without_windows() {
        let mut schedule = WindowSchedule::new(BUDGET, 0);
        schedule.charge(1e9, 0);
        assert!(schedule.due(150_000_000).is_some());
    }

    #[test]
    fn even_a_free_window_is_followed_by_a_pause() {
        let mut schedule = WindowSchedule::new(BUDGET, 0);
        schedule.window_closed(0.0, 0);
        assert_eq!(schedule.due(PAUSE_NS.start - 1), None);
        assert!(schedule.due(PAUSE_NS.end).is_some());
    }

    #[test]
    fn cheap_windows_grow_slowly_to_a_limit_and_a_costly_one_shrinks_the_next_at_once() {
        let mut schedule = WindowSchedule::new(BUDGET, 0);
        schedule.window_closed(0.0, 0);
        assert_eq!(schedule.due(u64::MAX), Some(450_000));
        for _ in 0..20 {
            schedule.window_closed(0.0, 0);
        }
        assert_eq!(schedule.due(u64::MAX), Some(5_000_000));
        schedule.window_closed(4.0 * TARGET_COST_NS, 0);
        assert_eq!(schedule.due(u64::MAX), Some(1_250_000));
    }
}
