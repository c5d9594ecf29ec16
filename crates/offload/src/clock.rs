//! The cheapest clock there is, and what reading it costs.

use taillight_builder::clock::{HookClock, now_ns};

#[derive(Clone, Copy)]
pub struct Stopwatch {
    uses_counter: bool,
    pub ns_per_tick: f64,
    /// In ticks.
    pub cost: f64,
}

impl Stopwatch {
    pub fn calibrate() -> Self {
        let mut clock = HookClock::start();
        std::thread::sleep(std::time::Duration::from_millis(20));
        clock.sync();
        // Arm's counter may tick too slowly to be worth it.
        let uses_counter = cfg!(target_arch = "x86_64") && !clock.uses_kernel_clock;
        let this = Self {
            uses_counter,
            ns_per_tick: if uses_counter { clock.ns_per_tick } else { 1.0 },
            cost: 0.0,
        };
        let mut bursts = [(); 101].map(|()| {
            let began = this.now();
            (0..100)
                .fold(began, |_, _| std::hint::black_box(this.now()))
                .saturating_sub(began)
        });
        bursts.sort_unstable();
        Self {
            cost: bursts[50] as f64 / 100.0,
            ..this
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

    /// Those of the time-stamp counter, which runs at the processor's nominal speed.
    pub fn cycles_per_ns(&self) -> Option<f64> {
        self.uses_counter.then(|| 1.0 / self.ns_per_tick)
    }
}
