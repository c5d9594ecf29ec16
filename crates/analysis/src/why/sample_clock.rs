//! The sampler that fires at a steady rate while a thread runs. `why` counts its samples to tell
//! whether a thread really ran.

use taillight_recording::{Role, SamplerId};

use crate::dataset::recording::{Recording, counts_cycles};

const NS_PER_SECOND: u64 = 1_000_000_000;
/// Keeps a damaged file's period from overflowing when it is multiplied.
const LONGEST_PERIOD_NS: u64 = 1 << 40;

/// A recording's sampler of CPU time. One of its samples is a *tick*.
#[derive(Clone, Copy)]
pub struct SampleClock {
    pub sampler: SamplerId,
    pub period_ns: u64,
    /// Whether it also ticks while the thread is in the kernel.
    pub sees_kernel: bool,
    /// The sampler whose stacks show where CPU time goes, if there is one. It may be `sampler`.
    pub stack_sampler: Option<SamplerId>,
    weights_are_ns: bool,
}

impl SampleClock {
    /// `None` if no sampler of the recording fires at a known rate.
    pub fn of(recording: &Recording) -> Option<Self> {
        let definitions = recording.definitions();
        let profile = definitions.samplers.values().find(|sampler| {
            sampler.role == Role::Profile
                && sampler.missing.is_none()
                && (sampler.is_clock || counts_cycles(sampler))
        });
        // Cycles come at a known rate only if the kernel adjusts their period to a frequency.
        let steady_profile = profile.filter(|sampler| sampler.is_clock || sampler.period.is_none());
        let clock = recording.user_clock().or(steady_profile)?;
        let period_ns = clock
            .period
            .or(NS_PER_SECOND.checked_div(definitions.run.settings.frequency))?;
        Some(Self {
            sampler: clock.id,
            period_ns: period_ns.clamp(1, LONGEST_PERIOD_NS),
            sees_kernel: clock.sees_kernel,
            stack_sampler: profile.map(|sampler| sampler.id),
            weights_are_ns: clock.is_clock,
        })
    }

    /// The CPU time that a tick of this weight stands for.
    pub fn tick_ns(&self, weight: u64) -> u64 {
        if self.weights_are_ns {
            weight
        } else {
            self.period_ns
        }
    }
}
