//! Reads the two clocks, and keeps them in step.

use taillight_recording::{Clock, Ticks};

use rustix::time::{ClockId, clock_gettime};

use crate::arch;

/// Sync points closer than this would turn their own jitter into a wrong slope.
const SYNC_NS: u64 = 1_000_000;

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

/// The clock that hooks read.
pub struct HookClock {
    pub map: Clock,
    pub uses_kernel_clock: bool,
    pub ns_per_tick: f64,
    synced_ns: u64,
}

impl HookClock {
    pub fn start() -> Self {
        // The kernel withdraws the counter from this list when it finds it unsteady or out of step.
        let sources = std::fs::read_to_string(
            "/sys/devices/system/clocksource/clocksource0/available_clocksource",
        );
        let trusted = sources.is_ok_and(|names| {
            names
                .split_whitespace()
                .any(|name| name == arch::COUNTER_CLOCK_SOURCE)
        });
        let forced = std::env::var_os("TAILLIGHT_CLOCK").is_some_and(|value| value == "kernel");
        let mut clock = Self {
            map: Clock::NANOSECONDS,
            uses_kernel_clock: forced || !trusted,
            ns_per_tick: 1.0,
            synced_ns: 0,
        };
        clock.sync();
        // A first slope, which the next point improves on.
        let until = clock.synced_ns + SYNC_NS / 10;
        while now_ns() < until {}
        clock.synced_ns = 0;
        clock.sync();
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
        if self.uses_kernel_clock || now_ns() < self.synced_ns + SYNC_NS {
            return;
        }
        let readings = [(); 4].map(|()| (arch::cycles(), now_ns(), arch::cycles()));
        let width = |reading: &(u64, u64, u64)| reading.2.wrapping_sub(reading.0);
        let best = readings
            .into_iter()
            .min_by_key(width)
            .expect("there are four");
        self.map.sync(Ticks(best.0 + width(&best) / 2), best.1);
        (self.synced_ns, self.ns_per_tick) = (best.1, self.map.ns_per_tick());
    }

    pub fn span_ns(&self, ticks: u64) -> f64 {
        ticks as f64 * self.ns_per_tick
    }
}
