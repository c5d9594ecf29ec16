//! The clock of the timed loop: the time-stamp counter where it is reliable, or else the kernel's
//! clock. The cost of a reading is measured, so that it can be subtracted from each engine call.

use taillight_builder::clock::{HookClock, now_ns};

/// The time over which the counter's rate is measured.
const CALIBRATION: std::time::Duration = std::time::Duration::from_millis(20);
/// The cost of a reading is the median over this many bursts of readings.
const BURSTS: usize = 101;
const READINGS_PER_BURST: usize = 100;

/// A calibrated clock that counts ticks. Without the time-stamp counter, a tick is a nanosecond.
#[derive(Clone, Copy)]
pub struct TickClock {
    uses_counter: bool,
    pub ns_per_tick: f64,
    /// The ticks that one call of [`Self::now`] takes.
    pub cost: f64,
}

impl TickClock {
    pub fn calibrate() -> Self {
        let mut clock = HookClock::start();
        std::thread::sleep(CALIBRATION);
        clock.sync();
        // Arm's counter may tick too slowly to be worth it.
        let uses_counter = cfg!(target_arch = "x86_64") && !clock.uses_kernel_clock;
        let unmeasured = Self {
            uses_counter,
            ns_per_tick: if uses_counter { clock.ns_per_tick } else { 1.0 },
            cost: 0.0,
        };
        let mut bursts = [(); BURSTS].map(|()| {
            let began = unmeasured.now();
            (0..READINGS_PER_BURST)
                .fold(began, |_, _| std::hint::black_box(unmeasured.now()))
                .saturating_sub(began)
        });
        bursts.sort_unstable();
        Self {
            cost: bursts[BURSTS / 2] as f64 / READINGS_PER_BURST as f64,
            ..unmeasured
        }
    }

    #[inline(always)]
    pub fn now(&self) -> u64 {
        #[cfg(target_arch = "x86_64")]
        if self.uses_counter {
            // SAFETY: `rdtsc` has no preconditions.
            return unsafe { std::arch::x86_64::_rdtsc() };
        }
        now_ns()
    }

    /// The rate of the time-stamp counter, which is the processor's nominal frequency. `None` if
    /// the counter is not used.
    pub fn cycles_per_ns(&self) -> Option<f64> {
        self.uses_counter.then(|| 1.0 / self.ns_per_tick)
    }
}
