//! One pass over every thread's samples and states, for what lies outside the instances: who had the
//! CPU while they did not, and what their threads ordinarily run.

use std::ops::ControlFlow;

use rustc_hash::{FxHashMap, FxHashSet};
use taillight_recording::{Event, StackId, State, ThreadId, TimeRange, Tracks};

use super::sweep::Ticker;
use super::tab::{self, Charge, Tab};
use crate::{Dataset, Symbol};

/// It takes this many ordinary samples to call a function rare, which is one in under this share of them.
const FEWEST_SAMPLES: u64 = 20;
const RARE_SHARE: f64 = 0.02;

/// How many samples outside the outliers each function is in.
#[derive(Default)]
pub struct Ordinary {
    by_symbol: FxHashMap<Symbol, u64>,
    samples: u64,
}

impl Ordinary {
    pub fn is_known(&self) -> bool {
        self.samples >= FEWEST_SAMPLES
    }

    pub fn is_rare(&self, symbol: Symbol) -> bool {
        self.is_known()
            && (self.by_symbol.get(&symbol).copied().unwrap_or(0) as f64)
                < RARE_SHARE * self.samples as f64
    }
}

/// Charges the tabs' preemptions. `threads` are those that worked on the instances.
pub fn survey(
    dataset: &Dataset,
    tabs: &mut [Tab],
    threads: &FxHashSet<(usize, ThreadId)>,
    outliers: &[TimeRange],
) -> Ordinary {
    let (outliers, mut ordinary) = (
        TimeRange::join(outliers.iter().copied()),
        Ordinary::default(),
    );
    let is_outlying = |time: u64| {
        outliers
            .get(outliers.partition_point(|it| it.to < time))
            .is_some_and(|it| it.contains(time))
    };
    for (number, recording) in dataset.recordings.iter().enumerate() {
        // Each with its tab, and the part of it that no rival accounts for yet.
        let mut waits = Vec::new();
        for (index, tab) in tabs
            .iter_mut()
            .enumerate()
            .filter(|it| it.1.recording == number)
        {
            waits.extend(
                tab.preemptions
                    .drain(..)
                    .map(|it| (it, index, it.time.to - it.time.from)),
            );
        }
        waits.sort_by_key(|it| it.0.time.from);
        let longest = waits.iter().map(|it| it.2).max().unwrap_or(0);
        let sampler = Ticker::of(recording).and_then(|ticker| ticker.stacks);
        let mut stacks: FxHashMap<StackId, u64> = FxHashMap::default();
        for thread in recording.source.definitions.threads.values() {
            let is_worker = threads.contains(&(number, thread.id));
            let rival = if thread.control {
                tab::PATCHING
            } else {
                Charge::Preempted(Ok(thread.id))
            };
            let (mut running, own_clock) = (None, recording.own_clock(thread.id));
            let wanted = (is_worker || !waits.is_empty()).then_some(thread.id);
            recording.source.read(
                wanted.as_slice(),
                Tracks::Samples,
                recording.range,
                |_, time, event| {
                    match event {
                        Event::Sample {
                            sampler: id, stack, ..
                        } if is_worker && sampler == Some(id) && !is_outlying(time) => {
                            *stacks.entry(stack).or_default() += 1;
                        }
                        Event::State(state) => {
                            let next = if let State::Running(cpu) = state {
                                Some((cpu, time))
                            } else {
                                None
                            };
                            if let Some((cpu, from)) = std::mem::replace(&mut running, next) {
                                let first =
                                    waits.partition_point(|it| it.0.time.from + longest < from);
                                let near = waits[first..]
                                    .iter_mut()
                                    .take_while(|it| it.0.time.from < time);
                                for (wait, index, left) in near.filter(|it| {
                                    (it.0.cpu, it.0.own_clock) == (Some(cpu), own_clock)
                                }) {
                                    let ns = wait.time.overlap(from, time).min(*left);
                                    *left -= ns;
                                    tabs[*index].charge(rival, ns as f64, u64::from(ns > 0));
                                }
                            }
                        }
                        _ => {}
                    }
                    ControlFlow::Continue(())
                },
            );
        }
        for (wait, index, left) in waits.into_iter().filter(|it| it.2 > 0) {
            tabs[index].charge(Charge::Preempted(Err(wait.was_woken)), left as f64, 1);
        }
        for (stack, count) in stacks {
            ordinary.samples += count;
            let symbols: FxHashSet<_> = recording.stacks.symbols(stack).collect();
            symbols
                .into_iter()
                .for_each(|symbol| *ordinary.by_symbol.entry(symbol).or_default() += count);
        }
    }
    ordinary
}
