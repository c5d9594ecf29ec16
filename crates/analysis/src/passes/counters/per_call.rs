//! The pass that finds how much each perf counter rose in each call of a `--keep` function.
//!
//! The hooks of such a function read the counters. So within a call, the first `Count` event of a
//! counter is from the entry, and the second is from the exit.

use std::collections::BTreeMap;

use taillight_recording::{Event, Layer, MAX_DEPTH, OpenLayers, SamplerId};

use crate::dataset::Dataset;
use crate::dataset::catalog::Symbol;
use crate::dataset::recording::Recording;
use crate::stats::distribution::Distribution;

/// The runtime records only the low 48 bits of a count.
const COUNT_MASK: u64 = (1 << 48) - 1;

/// One counter in one function.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct FunctionCounter<'a> {
    pub function: Symbol,
    /// The name of the counter's event.
    pub event: &'a str,
}

/// The pass's result.
#[derive(Default)]
pub struct PerCallCounts<'a> {
    /// Each distribution has one value for each call.
    pub distributions: BTreeMap<FunctionCounter<'a>, Distribution>,
}

impl PerCallCounts<'_> {
    pub fn merge(&mut self, other: Self) {
        for (counter, counts) in other.distributions {
            self.distributions
                .entry(counter)
                .or_default()
                .absorb(&counts);
        }
    }
}

/// A counter's value at the entry of a call.
struct Reading {
    sampler: SamplerId,
    value: u64,
}

struct OpenCall {
    function: Symbol,
    at_entry: Vec<Reading>,
}

/// Is fed one thread's track of calls.
pub struct PerCallPass<'a> {
    dataset: &'a Dataset,
    recording: &'a Recording,
    open: OpenLayers<OpenCall>,
    counts: PerCallCounts<'a>,
}

impl<'a> PerCallPass<'a> {
    pub fn new(dataset: &'a Dataset, recording: &'a Recording) -> Self {
        Self {
            dataset,
            recording,
            open: OpenLayers::default(),
            counts: PerCallCounts::default(),
        }
    }

    #[inline]
    pub fn event(&mut self, event: Event) {
        self.open.follow(event, |opening| OpenCall {
            function: self.recording.symbols.get(opening.function),
            at_entry: Vec::new(),
        });
        if let Event::Count { sampler, value } = event {
            self.count(sampler, value);
        }
    }

    fn count(&mut self, sampler: SamplerId, value: u64) {
        let calls = self.open.layer_mut(Layer::Call).calls_mut();
        // At the depth limit, the count may belong to a deeper call that is not tracked.
        if calls.len() == MAX_DEPTH {
            return;
        }
        let Some(call) = calls.last_mut() else {
            return;
        };
        let Some(definition) = self.recording.definitions().samplers.get(&sampler) else {
            return;
        };
        if !self.dataset.is_named(call.function) {
            return;
        }
        match call
            .at_entry
            .iter()
            .find(|reading| reading.sampler == sampler)
        {
            None => call.at_entry.push(Reading { sampler, value }),
            Some(at_entry) => {
                let counter = FunctionCounter {
                    function: call.function,
                    event: &definition.event,
                };
                let rise = value.wrapping_sub(at_entry.value) & COUNT_MASK;
                self.counts
                    .distributions
                    .entry(counter)
                    .or_default()
                    .add(rise as f64);
            }
        }
    }

    pub fn finish(self) -> PerCallCounts<'a> {
        self.counts
    }
}
