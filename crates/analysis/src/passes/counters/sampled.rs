//! The pass that sums the samples of perf counters, by interval of time and by function. A sample's
//! weight is how much its counter rose.

use std::collections::BTreeMap;

use taillight_recording::{Event, Role, Sampler, SamplerId};

use super::intervals::{INTERVAL_COUNT, Intervals};
use crate::dataset::Dataset;
use crate::dataset::catalog::Symbol;
use crate::dataset::recording::Recording;

/// One counter over time.
pub struct Series {
    /// The count in each interval.
    pub values: [f64; INTERVAL_COUNT],
    pub samples: u64,
}

impl Default for Series {
    fn default() -> Self {
        Self {
            values: [0.0; INTERVAL_COUNT],
            samples: 0,
        }
    }
}

impl Series {
    pub fn total(&self) -> f64 {
        self.values.iter().sum()
    }

    fn merge(&mut self, other: &Self) {
        self.samples += other.samples;
        for (value, more) in self.values.iter_mut().zip(other.values) {
            *value += more;
        }
    }
}

/// The pass's result. Counters go by the names of their events, which recordings have in common.
#[derive(Default)]
pub struct SampledCounts<'a> {
    /// Every counter that was measured, even if it has no samples.
    pub series: BTreeMap<&'a str, Series>,
    /// What each counter counted in each function's own code.
    pub by_function: BTreeMap<Symbol, BTreeMap<&'a str, f64>>,
}

impl<'a> SampledCounts<'a> {
    pub fn merge(&mut self, other: Self) {
        for (event, series) in other.series {
            self.series.entry(event).or_default().merge(&series);
        }
        for (symbol, counts) in other.by_function {
            for (event, count) in counts {
                self.add_to_function(symbol, event, count);
            }
        }
    }

    fn add_to_function(&mut self, symbol: Symbol, event: &'a str, count: f64) {
        let counts = self.by_function.entry(symbol).or_default();
        *counts.entry(event).or_default() += count;
    }
}

/// The counters that the recording asked for, whether or not they could be measured.
pub fn counters_of(recording: &Recording) -> impl Iterator<Item = &Sampler> {
    let samplers = recording.definitions().samplers.values();
    samplers.filter(|sampler| sampler.role == Role::Counter)
}

/// What one counter has counted on the thread so far.
struct Counter<'a> {
    sampler: &'a Sampler,
    series: Series,
    by_function: BTreeMap<Symbol, f64>,
}

/// Is fed one thread's track of samples.
pub struct SampledPass<'a> {
    dataset: &'a Dataset,
    recording: &'a Recording,
    intervals: Intervals,
    counters: BTreeMap<SamplerId, Counter<'a>>,
}

impl<'a> SampledPass<'a> {
    pub fn new(dataset: &'a Dataset, recording: &'a Recording, intervals: Intervals) -> Self {
        let mut counters = BTreeMap::new();
        for sampler in counters_of(recording).filter(|sampler| sampler.missing.is_none()) {
            let counter = Counter {
                sampler,
                series: Series::default(),
                by_function: BTreeMap::new(),
            };
            counters.insert(sampler.id, counter);
        }
        Self {
            dataset,
            recording,
            intervals,
            counters,
        }
    }

    pub fn event(&mut self, time: u64, event: Event) {
        let Event::Sample {
            sampler,
            stack,
            weight,
        } = event
        else {
            return;
        };
        let Some(counter) = self.counters.get_mut(&sampler) else {
            return;
        };
        let function = self.recording.stacks.leaf(stack);
        if !self.dataset.is_named(function) {
            return;
        }
        // A multiplexed counter ran for only a share of the time, and is scaled up.
        let count = weight as f64 / counter.sampler.running.unwrap_or(1.0);
        counter.series.values[self.intervals.index_of(self.recording.origin, time)] += count;
        counter.series.samples += 1;
        *counter.by_function.entry(function).or_default() += count;
    }

    pub fn finish(self) -> SampledCounts<'a> {
        let mut counts = SampledCounts::default();
        for counter in self.counters.into_values() {
            let event = counter.sampler.event.as_str();
            counts
                .series
                .entry(event)
                .or_default()
                .merge(&counter.series);
            for (symbol, count) in counter.by_function {
                counts.add_to_function(symbol, event, count);
            }
        }
        counts
    }
}
