//! The clock on which pauses are reported, and polling at short intervals.

use std::time::{Duration, Instant};

use rustix::time::{ClockId, clock_gettime};

/// `CLOCK_MONOTONIC_RAW`, in nanoseconds.
pub fn raw_ns() -> u64 {
    let now = clock_gettime(ClockId::MonotonicRaw);
    now.tv_sec as u64 * 1_000_000_000 + now.tv_nsec as u64
}

/// Paces a loop that waits for something with no timed wait of its own, such as a ptrace stop.
///
/// It sleeps, because spinning would keep the awaited thread off this CPU, and `sched_yield` can
/// give a whole time slice to a third party.
pub struct Poll {
    began: Instant,
    limit: Duration,
}

impl Poll {
    pub fn for_at_most(limit: Duration) -> Self {
        Self {
            began: Instant::now(),
            limit,
        }
    }

    /// Sleeps for a small share of the time waited so far. False once the limit has passed.
    pub fn pause(&self) -> bool {
        let waited = self.began.elapsed();
        if waited >= self.limit {
            return false;
        }
        std::thread::sleep(
            (waited / 16).clamp(Duration::from_micros(10), Duration::from_millis(1)),
        );
        true
    }
}
