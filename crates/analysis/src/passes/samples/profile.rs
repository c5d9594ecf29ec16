//! Sums each thread's samples by stack, and its time by the scheduler's state. Threads are read on all
//! cores, and then merged.

use std::collections::BTreeSet;
use std::iter::Sum;
use std::ops::{AddAssign, ControlFlow};

use rayon::prelude::*;
use rustc_hash::FxHashMap;
use taillight_recording::{Event, Role, Sampler, StackId, Thread, Tracks};

use super::schedule::Schedule;
use crate::dataset::Dataset;
use crate::dataset::recording::{Recording, counts_cycles};
use crate::dataset::trust::{Sampling, Trust};

/// Samples that stand for less than this share of the CPU time get a warning.
const LEAST_COVERAGE: f64 = 0.7;
/// There is no such warning if the CPU time is worth fewer samples than this.
const FEWEST_DUE: f64 = 100.0;
/// A thread is short if it runs for fewer sampling periods than this.
const SHORT_THREAD_PERIODS: f64 = 3.0;

/// A count of samples, and their *weight*: how many of the sampled event they stand for.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Amount {
    pub samples: u64,
    pub weight: f64,
}

impl AddAssign for Amount {
    fn add_assign(&mut self, other: Self) {
        self.samples = self.samples.saturating_add(other.samples);
        self.weight += other.weight;
    }
}

impl Sum for Amount {
    fn sum<I: Iterator<Item = Self>>(amounts: I) -> Self {
        let mut total = Self::default();
        for amount in amounts {
            total += amount;
        }
        total
    }
}

/// One thread's samples and scheduling.
pub struct ThreadProfile<'a> {
    pub recording: &'a Recording,
    pub thread: &'a Thread,
    pub schedule: Schedule,
    /// The samples of the chosen event.
    pub stacks: FxHashMap<StackId, Amount>,
    /// `None` if page faults were not recorded.
    pub page_faults: Option<u64>,
    /// Where the kernel cannot be sampled: the CPU time that has no samples, which was in the kernel.
    pub unsampled_ns: Option<u64>,
    /// The samples that `unsampled_ns` would have had.
    pub unsampled: Amount,
    /// Records that the kernel dropped.
    missed: u64,
}

impl<'a> ThreadProfile<'a> {
    fn read(recording: &'a Recording, thread: &'a Thread) -> Self {
        let chosen = recording.sampler();
        let fault_counter = recording.fault_counter().map(|sampler| sampler.id);
        let user_clock = recording.user_clock().map(|sampler| sampler.id);
        let mut profile = Self {
            recording,
            thread,
            schedule: Schedule::default(),
            stacks: FxHashMap::default(),
            page_faults: None,
            unsampled_ns: None,
            unsampled: Amount::default(),
            missed: 0,
        };
        let stops = recording.stops(thread.process);
        let times = recording.times(thread.id);
        let mut page_faults = 0;
        let mut user_ticks = 0;
        recording.source.read(
            &[thread.id],
            Tracks::Samples,
            times.extent(),
            |_, time, event| {
                match event {
                    Event::State(state) => profile.schedule.change(time, state, times, stops),
                    _ if !times.contains(time) => {}
                    Event::Sample {
                        sampler,
                        stack,
                        weight,
                    } => {
                        if let Some(chosen) = chosen
                            && chosen.id == sampler
                        {
                            let samples = if chosen.is_tally { weight } else { 1 };
                            *profile.stacks.entry(stack).or_default() += Amount {
                                samples,
                                weight: weight as f64,
                            };
                        }
                        page_faults += u64::from(fault_counter == Some(sampler));
                        user_ticks += u64::from(user_clock == Some(sampler));
                    }
                    Event::Missed { records } => {
                        profile.missed = profile.missed.saturating_add(records)
                    }
                    _ => {}
                }
                ControlFlow::Continue(())
            },
        );
        profile.page_faults = fault_counter.map(|_| page_faults);
        profile.estimate_kernel_time(user_ticks);
        profile
    }

    /// A clock that ticks only in user code misses the ticks that are due in the kernel.
    fn estimate_kernel_time(&mut self, user_ticks: u64) {
        let Some(clock) = self.recording.user_clock() else {
            return;
        };
        let Some(period_ns @ 1..) = clock.period else {
            return;
        };
        // Each CPU has its own timer, and up to a period on each is too short for a tick.
        let other_cpus = self.schedule.cpus.len().saturating_sub(1) as u64;
        let missing_ticks =
            (self.schedule.running_ns / period_ns).saturating_sub(user_ticks + other_cpus);
        let unsampled_ns = missing_ticks * period_ns;
        self.unsampled_ns = Some(unsampled_ns);
        self.unsampled = match self.recording.sampler() {
            Some(chosen) if chosen.id == clock.id => Amount {
                samples: missing_ticks,
                weight: unsampled_ns as f64,
            },
            Some(chosen) if counts_cycles(chosen) && !chosen.sees_kernel => {
                let seen = self.total();
                let scale = missing_ticks as f64 / user_ticks.max(1) as f64;
                Amount {
                    samples: (seen.samples as f64 * scale).round() as u64,
                    weight: seen.weight * scale,
                }
            }
            _ => Amount::default(),
        };
    }

    /// The CPU time from one sample to the next, if samples are taken by time and the scheduler was recorded.
    fn sampling_period_ns(&self) -> Option<f64> {
        let sampler = self
            .recording
            .sampler()
            .filter(|_| self.schedule.is_known)?;
        let frequency = self.recording.definitions().run.settings.frequency;
        match sampler.period {
            Some(period_ns @ 1..) if sampler.is_clock => Some(period_ns as f64),
            None if counts_cycles(sampler) && frequency > 0 => Some(1e9 / frequency as f64),
            _ => None,
        }
    }

    /// All the samples that were taken.
    pub fn total(&self) -> Amount {
        self.stacks.values().copied().sum()
    }
}

/// The samples of one distinct stack, over all the threads of its recording.
#[derive(Clone, Copy)]
pub struct SampledStack<'a> {
    pub recording: &'a Recording,
    pub stack: StackId,
    pub amount: Amount,
}

/// The samples and scheduling of all selected threads.
pub struct SampleProfile<'a> {
    pub dataset: &'a Dataset,
    pub threads: Vec<ThreadProfile<'a>>,
    pub stacks: Vec<SampledStack<'a>>,
    /// The weight of all samples, with the estimate for unsampled time in the kernel.
    pub weight: f64,
    /// The CPU time that a unit of weight stands for, if the samples are of a clock or of cycles.
    pub ns_per_weight: Option<f64>,
}

impl<'a> SampleProfile<'a> {
    pub fn new(dataset: &'a Dataset) -> Self {
        let mut threads = Vec::new();
        let mut stacks = Vec::new();
        for recording in &dataset.recordings {
            let sampled: Vec<_> = recording.threads_with(Tracks::Samples).collect();
            let profiles: Vec<_> = sampled
                .into_par_iter()
                .map(|thread| ThreadProfile::read(recording, thread))
                .collect();
            let mut sums: FxHashMap<StackId, Amount> = FxHashMap::default();
            for (&stack, &amount) in profiles.iter().flat_map(|profile| &profile.stacks) {
                *sums.entry(stack).or_default() += amount;
            }
            stacks.extend(sums.into_iter().map(|(stack, amount)| SampledStack {
                recording,
                stack,
                amount,
            }));
            threads.extend(profiles);
        }
        let weight = threads
            .iter()
            .map(|thread| thread.total().weight + thread.unsampled.weight)
            .sum();
        let running_ns: f64 = threads
            .iter()
            .map(|thread| thread.schedule.running_ns as f64)
            .sum();
        let ns_per_weight = match dataset.recordings.iter().find_map(Recording::sampler) {
            Some(sampler) if sampler.is_clock => Some(1.0),
            // A cycle has no fixed length, so the scheduler's times are shared out.
            Some(sampler) if counts_cycles(sampler) && running_ns > 0.0 && weight > 0.0 => {
                Some(running_ns / weight)
            }
            _ => None,
        };
        Self {
            dataset,
            threads,
            stacks,
            weight,
            ns_per_weight,
        }
    }

    /// The samples that all threads would have had in the kernel, where that cannot be sampled.
    pub fn unsampled(&self) -> Amount {
        self.threads.iter().map(|thread| thread.unsampled).sum()
    }

    /// The share of all samples that `amount` has, by weight.
    pub fn share(&self, amount: Amount) -> f64 {
        if self.weight > 0.0 {
            amount.weight / self.weight
        } else {
            0.0
        }
    }

    /// The sampler of the chosen event.
    pub fn sampler(&self) -> Option<&'a Sampler> {
        self.dataset.recordings.iter().find_map(Recording::sampler)
    }

    /// Whether weights are nanoseconds of CPU time.
    pub fn is_of_time(&self) -> bool {
        self.sampler().is_some_and(|sampler| sampler.is_clock)
    }

    /// Whether every sample stands for as many events as any other.
    pub fn has_equal_weights(&self) -> bool {
        let amounts = self
            .stacks
            .iter()
            .map(|sampled| sampled.amount)
            .filter(|amount| amount.samples > 0);
        let mut periods = amounts.map(|amount| amount.weight / amount.samples as f64);
        let first = periods.next();
        periods.all(|period| Some(period) == first)
    }

    /// The CPU time that `amount` stands for, if the samples are of a clock or of cycles.
    pub fn ns(&self, amount: Amount) -> Option<u64> {
        Some((amount.weight * self.ns_per_weight?).round() as u64)
    }

    /// The CPU time that all the samples stand for.
    pub fn total_ns(&self) -> Option<u64> {
        Some((self.weight * self.ns_per_weight?).round() as u64)
    }

    pub fn sampling(&self) -> Sampling {
        let mut all = Amount::default();
        let mut complete = Amount::default();
        for sampled in &self.stacks {
            all += sampled.amount;
            if sampled.recording.stacks.is_complete(sampled.stack) {
                complete += sampled.amount;
            }
        }
        let has_stacks = all.samples > 0
            && self
                .sampler()
                .is_some_and(|sampler| sampler.role != Role::Counter);
        Sampling {
            event: self.sampler().map(|sampler| sampler.event.clone()),
            samples: all.samples,
            complete_stacks: has_stacks.then(|| complete.samples as f64 / all.samples as f64),
        }
    }

    /// The trust in a result that rests on these samples.
    pub fn trust(&self) -> Trust {
        let mut trust = self.dataset.trust(0);
        trust.lost_events = self
            .threads
            .iter()
            .map(|thread| thread.missed)
            .fold(0, u64::saturating_add);
        trust.complete &= trust.lost_events == 0;
        trust.sampling = Some(self.sampling());
        trust.warnings.extend(self.coverage_warning());
        trust.warnings.extend(self.other_events_warning());
        trust
    }

    /// Names the events that were sampled too, unless the user has chosen one.
    pub fn other_events_warning(&self) -> Option<String> {
        let shown = &self
            .sampler()
            .filter(|_| self.dataset.filter.event.is_none())?
            .event;
        let recordings = self.dataset.recordings.iter();
        let samplers = recordings.flat_map(|recording| recording.definitions().samplers.values());
        let others = samplers
            .filter(|it| it.role == Role::Profile && it.missing.is_none() && it.event != *shown);
        let others = Vec::from_iter(BTreeSet::from_iter(others.map(|it| it.event.as_str())));
        (!others.is_empty()).then(|| {
            format!(
                "only the samples of {shown} are shown. --event chooses another: {}",
                others.join(", ")
            )
        })
    }

    /// The warning for samples that stand for only a fraction of the CPU time that the scheduler gave.
    pub fn coverage_warning(&self) -> Option<String> {
        let mut due = 0.0;
        let mut taken = 0.0;
        let mut due_in_short_threads = 0.0;
        for thread in self.threads.iter().filter(|thread| thread.missed == 0) {
            let Some(period_ns) = thread.sampling_period_ns() else {
                continue;
            };
            let periods = thread.schedule.running_ns as f64 / period_ns;
            let mut amount = thread.total();
            amount += thread.unsampled;
            due += periods;
            taken += match self.is_of_time() {
                true => amount.weight / period_ns,
                false => amount.samples as f64,
            };
            if periods < SHORT_THREAD_PERIODS {
                due_in_short_threads += periods;
            }
        }
        if due < FEWEST_DUE || taken >= LEAST_COVERAGE * due {
            return None;
        }
        let cause = match due_in_short_threads >= (due - taken) / 2.0 {
            true => ". Many threads end before their first sample: a higher -F reaches them",
            false => "",
        };
        Some(format!(
            "the samples cover only {:.0}% of the CPU time, so their shares may be far off{cause}",
            100.0 * taken / due
        ))
    }
}
