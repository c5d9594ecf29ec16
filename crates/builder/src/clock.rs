//! The clocks of a recording.
//!
//! A recording's times are nanoseconds of `CLOCK_MONOTONIC_RAW`. Hooks read the processor's cycle
//! counter instead, which is cheaper. [`HookClock`] reads both clocks together from time to time, and
//! these sync points convert ticks to nanoseconds.

use rustix::time::{ClockId, clock_gettime};
use taillight_recording::{Clock, Ticks};

use crate::arch;

/// Sync points closer than this would turn their own jitter into a wrong tick rate.
const MIN_SYNC_INTERVAL_NS: u64 = 1_000_000;
/// The time between the first two sync points, which give a rough tick rate to start with.
const FIRST_SYNC_INTERVAL_NS: u64 = 100_000;
/// A sync point is the best of this many readings.
const READINGS_PER_SYNC: usize = 4;
const CLOCK_SOURCES: &str = "/sys/devices/system/clocksource/clocksource0/available_clocksource";

/// The time of `CLOCK_MONOTONIC_RAW`, which is the clock of every recording.
pub fn now_ns() -> u64 {
    read_ns(ClockId::MonotonicRaw)
}

/// The wall-clock time, since 1970.
pub fn unix_ns() -> u64 {
    read_ns(ClockId::Realtime)
}

fn read_ns(clock: ClockId) -> u64 {
    let time = clock_gettime(clock);
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

/// The clock that hooks read, and its conversion to nanoseconds.
pub struct HookClock {
    /// The sync points so far.
    pub map: Clock,
    /// Whether hooks read `CLOCK_MONOTONIC_RAW` and not the cycle counter. A tick is then a nanosecond.
    pub uses_kernel_clock: bool,
    /// The tick length as of the latest sync point.
    pub ns_per_tick: f64,
    last_sync_ns: u64,
}

impl HookClock {
    /// Chooses the clock, and measures its rate. `TAILLIGHT_CLOCK=kernel` forces the kernel's clock.
    pub fn start() -> Self {
        let is_forced = std::env::var_os("TAILLIGHT_CLOCK").is_some_and(|value| value == "kernel");
        let mut clock = Self {
            map: Clock::NANOSECONDS,
            uses_kernel_clock: is_forced || !kernel_trusts_cycle_counter(),
            ns_per_tick: 1.0,
            last_sync_ns: 0,
        };
        if !clock.uses_kernel_clock {
            clock.add_sync_point();
            while now_ns() < clock.last_sync_ns + FIRST_SYNC_INTERVAL_NS {}
            clock.add_sync_point();
        }
        clock
    }

    pub fn now(&self) -> Ticks {
        Ticks(if self.uses_kernel_clock {
            now_ns()
        } else {
            arch::cycles()
        })
    }

    /// Adds a sync point, unless there is a recent one.
    pub fn sync(&mut self) {
        if !self.uses_kernel_clock && now_ns() >= self.last_sync_ns + MIN_SYNC_INTERVAL_NS {
            self.add_sync_point();
        }
    }

    fn add_sync_point(&mut self) {
        let readings: [Reading; READINGS_PER_SYNC] = std::array::from_fn(|_| Reading::take());
        let best = readings
            .into_iter()
            .min_by_key(Reading::width)
            .expect("there is a reading");
        let midpoint = Ticks(best.ticks_before + best.width() / 2);
        self.map.sync(midpoint, best.ns);
        self.last_sync_ns = best.ns;
        self.ns_per_tick = self.map.ns_per_tick();
    }

    /// Converts a duration from ticks to nanoseconds.
    pub fn ticks_to_ns(&self, ticks: u64) -> f64 {
        ticks as f64 * self.ns_per_tick
    }
}

/// A reading of the kernel's clock, between two readings of the cycle counter.
struct Reading {
    ticks_before: u64,
    ns: u64,
    ticks_after: u64,
}

impl Reading {
    fn take() -> Self {
        Self {
            ticks_before: arch::cycles(),
            ns: now_ns(),
            ticks_after: arch::cycles(),
        }
    }

    /// The uncertainty, in ticks. An interrupt during the reading makes it large.
    fn width(&self) -> u64 {
        self.ticks_after.wrapping_sub(self.ticks_before)
    }
}

/// The kernel drops the cycle counter from its clock sources if the counter's rate is unsteady, or
/// if the counters of different CPUs disagree.
fn kernel_trusts_cycle_counter() -> bool {
    let sources = std::fs::read_to_string(CLOCK_SOURCES).unwrap_or_default();
    sources
        .split_whitespace()
        .any(|name| name == arch::COUNTER_CLOCK_SOURCE)
}
