//! One pass over each thread's samples and states, which the views of samples start from.

use std::collections::BTreeSet;
use std::ops::{AddAssign, ControlFlow};

use rayon::prelude::*;
use rustc_hash::FxHashMap;
use taillight_recording::{Event, Role, Sampler, StackId, State, Thread, TimeRange, Tracks};

use crate::dataset::dataset::{Recording, Sampling};
use crate::{Dataset, Trust};

/// Some samples, and how many of their event they stand for.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Amount {
    pub samples: u64,
    pub weight: f64,
}

impl AddAssign for Amount {
    fn add_assign(&mut self, other: Self) {
        (self.samples, self.weight) = (
            self.samples.saturating_add(other.samples),
            self.weight + other.weight,
        );
    }
}

/// How a thread spent the window.
#[derive(Clone, Debug, Default)]
pub(crate) struct Schedule {
    state: State,
    since: u64,
    last_cpu: Option<u32>,
    pub is_known: bool,
    pub running_ns: u64,
    pub preempted_ns: u64,
    pub blocked_ns: u64,
    pub longest_preempted_ns: u64,
    pub preemptions: u64,
    pub blocks: u64,
    pub migrations: u64,
    pub cpus: BTreeSet<u32>,
}

impl Schedule {
    fn change(&mut self, time: u64, state: State, window: TimeRange) {
        let (passed, counts) = (
            window.overlap(self.since, time),
            u64::from(window.contains(time)),
        );
        match self.state {
            State::Running(cpu) if passed > 0 => {
                self.running_ns += passed;
                self.cpus.insert(cpu);
            }
            State::Preempted => {
                (self.preempted_ns, self.longest_preempted_ns) = (
                    self.preempted_ns + passed,
                    self.longest_preempted_ns.max(passed),
                )
            }
            State::Blocked => self.blocked_ns += passed,
            _ => {}
        }
        match (self.state, state) {
            (State::Running(_), State::Preempted) => self.preemptions += counts,
            (State::Running(_), State::Blocked) => self.blocks += counts,
            (_, State::Running(cpu)) => {
                self.migrations +=
                    counts * u64::from(self.last_cpu.replace(cpu).is_some_and(|last| last != cpu))
            }
            _ => {}
        }
        self.is_known |= !matches!(state, State::Unknown | State::Gone);
        (self.state, self.since) = (state, time);
    }
}

pub(crate) struct ThreadProfile<'a> {
    pub recording: &'a Recording,
    pub thread: &'a Thread,
    pub schedule: Schedule,
    /// The samples of the chosen event.
    pub stacks: FxHashMap<StackId, Amount>,
    pub page_faults: Option<u64>,
    /// Where the kernel cannot be sampled: the CPU time that has no ticks, and the samples that it would have had.
    pub unsampled_ns: Option<u64>,
    pub unsampled: Amount,
    missed: u64,
}

impl<'a> ThreadProfile<'a> {
    fn new(recording: &'a Recording, thread: &'a Thread) -> Self {
        let (chosen, faults, clock) = (
            recording.sampler(),
            recording.fault_counter(),
            recording.user_clock(),
        );
        let (schedule, stacks, unsampled) = Default::default();
        let mut this = Self {
            recording,
            thread,
            schedule,
            stacks,
            page_faults: faults.map(|_| 0),
            unsampled_ns: None,
            unsampled,
            missed: 0,
        };
        let mut ticks = 0;
        recording.source.read(
            &[thread.id],
            Tracks::Samples,
            recording.window,
            |_, time, event| {
                match event {
                    Event::State(state) => this.schedule.change(time, state, recording.window),
                    _ if !recording.window.contains(time) => {}
                    Event::Sample {
                        sampler,
                        stack,
                        weight,
                    } => {
                        let is = |other: Option<&Sampler>| other.is_some_and(|it| it.id == sampler);
                        if is(chosen) {
                            *this.stacks.entry(stack).or_default() += Amount {
                                samples: if chosen.is_some_and(|it| it.is_tally) {
                                    weight
                                } else {
                                    1
                                },
                                weight: weight as f64,
                            };
                        }
                        this.page_faults =
                            this.page_faults.map(|count| count + u64::from(is(faults)));
                        ticks += u64::from(is(clock));
                    }
                    Event::Missed { records } => this.missed = this.missed.saturating_add(records),
                    _ => {}
                }
                ControlFlow::Continue(())
            },
        );
        if let Some(period) = clock
            .and_then(|clock| clock.period)
            .filter(|&period| period > 0)
        {
            // Each CPU has its own timer, and up to a period on each is too short for a tick.
            let missing = (this.schedule.running_ns / period)
                .saturating_sub(ticks + this.schedule.cpus.len().saturating_sub(1) as u64);
            this.unsampled_ns = Some(missing * period);
            let seen = this.total();
            this.unsampled = match chosen {
                Some(it) if Some(it) == clock => Amount {
                    samples: missing,
                    weight: (missing * period) as f64,
                },
                Some(it) if it.event.starts_with("cycles") && !it.sees_kernel => {
                    let scale = missing as f64 / ticks.max(1) as f64;
                    Amount {
                        samples: (seen.samples as f64 * scale).round() as u64,
                        weight: seen.weight * scale,
                    }
                }
                _ => Amount::default(),
            };
        }
        this
    }

    pub fn total(&self) -> Amount {
        let mut total = Amount::default();
        self.stacks.values().for_each(|&amount| total += amount);
        total
    }
}

pub(crate) struct SampleProfile<'a> {
    pub dataset: &'a Dataset,
    pub threads: Vec<ThreadProfile<'a>>,
    stacks: Vec<(&'a Recording, StackId, Amount)>,
    /// With what the kernel's time would have had.
    pub weight: f64,
}

impl<'a> SampleProfile<'a> {
    pub fn new(dataset: &'a Dataset) -> Self {
        let threads: Vec<_> = dataset
            .recordings
            .iter()
            .flat_map(|recording| {
                recording
                    .threads_with(Tracks::Samples)
                    .map(move |thread| (recording, thread))
            })
            .collect();
        let threads: Vec<_> = threads
            .into_par_iter()
            .with_min_len(4)
            .map(|(recording, thread)| ThreadProfile::new(recording, thread))
            .collect();
        let mut stacks = Vec::new();
        for of_input in threads.chunk_by(|a, b| std::ptr::eq(a.recording, b.recording)) {
            let mut sums: FxHashMap<StackId, Amount> = FxHashMap::default();
            of_input
                .iter()
                .flat_map(|it| &it.stacks)
                .for_each(|(&stack, &amount)| *sums.entry(stack).or_default() += amount);
            stacks.extend(
                sums.into_iter()
                    .map(|(stack, amount)| (of_input[0].recording, stack, amount)),
            );
        }
        Self {
            dataset,
            stacks,
            weight: threads
                .iter()
                .map(|it| it.total().weight + it.unsampled.weight)
                .sum(),
            threads,
        }
    }

    /// Each recording's distinct stacks.
    pub fn stacks(&self) -> impl Iterator<Item = (&'a Recording, StackId, Amount)> {
        self.stacks.iter().copied()
    }

    pub fn unsampled(&self) -> Amount {
        let mut total = Amount::default();
        self.threads.iter().for_each(|it| total += it.unsampled);
        total
    }

    pub fn share(&self, amount: Amount) -> f64 {
        if self.weight > 0.0 {
            amount.weight / self.weight
        } else {
            0.0
        }
    }

    pub fn sampler(&self) -> Option<&'a Sampler> {
        self.dataset.recordings.iter().find_map(Recording::sampler)
    }

    /// The time that samples stand for, if they are of a clock.
    pub fn ns(&self, amount: Amount) -> Option<u64> {
        self.sampler()
            .filter(|it| it.is_clock)
            .map(|_| amount.weight as u64)
    }

    pub fn sampling(&self) -> Sampling {
        let count = |only_complete: bool| -> u64 {
            self.stacks()
                .filter(|(recording, stack, _)| {
                    !only_complete || recording.stacks.is_complete(*stack)
                })
                .fold(0, |sum, it| it.2.samples.saturating_add(sum))
        };
        let samples = count(false);
        let has_stacks = samples > 0 && self.sampler().is_some_and(|it| it.role != Role::Counter);
        Sampling {
            event: self.sampler().map(|it| it.event.clone()),
            samples,
            complete_stacks: has_stacks.then(|| count(true) as f64 / samples as f64),
        }
    }

    pub fn trust(&self) -> Trust {
        let mut trust = self.dataset.trust(0);
        trust.lost_events = self
            .threads
            .iter()
            .fold(0, |sum, it| it.missed.saturating_add(sum));
        trust.complete &= trust.lost_events == 0;
        Trust {
            sampling: Some(self.sampling()),
            ..trust
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn time_in_an_unknown_state_or_outside_the_window_counts_as_nothing() {
        let mut schedule = Schedule::default();
        let (on, off) = (State::Running, [State::Preempted, State::Blocked]);
        for (time, state) in [
            (0, on(0)),
            (150, off[0]),
            (170, on(3)),
            (200, State::Unknown),
            (300, off[1]),
            (900, on(3)),
        ] {
            schedule.change(time, state, TimeRange { from: 100, to: 400 });
        }
        let Schedule {
            running_ns,
            preempted_ns,
            blocked_ns,
            preemptions,
            migrations,
            ..
        } = schedule;
        assert_eq!(
            (
                running_ns,
                preempted_ns,
                blocked_ns,
                preemptions,
                migrations
            ),
            (80, 20, 100, 1, 1)
        );
    }
}
