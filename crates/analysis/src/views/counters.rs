//! `--view counters`: perf counters and gauges over time, counters by function, and the exact counts
//! in each call of a kept function.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::dataset::Dataset;
use crate::dataset::thread_name::ThreadName;
use crate::dataset::trust::Trust;
use crate::passes::counters::Counts;
use crate::passes::counters::intervals::Intervals;
use crate::passes::counters::per_call::PerCallCounts;
use crate::passes::counters::sampled::{SampledCounts, counters_of};
use crate::stats::phases;

/// A figure that is one counter divided by another.
struct Ratio<T> {
    name: &'static str,
    numerator: T,
    denominator: T,
}

const fn ratio<T>(name: &'static str, numerator: T, denominator: T) -> Ratio<T> {
    Ratio {
        name,
        numerator,
        denominator,
    }
}

/// The known ratios, with the names of their counters' events.
const RATIOS: [Ratio<&str>; 7] = [
    ratio("IPC", "instructions", "cycles"),
    ratio("cache miss rate", "cache-misses", "cache-references"),
    ratio("branch miss rate", "branch-misses", "branches"),
    ratio("L1 miss rate", "L1-dcache-load-misses", "L1-dcache-loads"),
    ratio("L2 miss rate", "L2-misses", "L2-accesses"),
    ratio("LLC miss rate", "LLC-load-misses", "LLC-loads"),
    ratio("dTLB miss rate", "dTLB-load-misses", "dTLB-loads"),
];

/// What a row's figures measure.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Unit {
    #[default]
    Events,
    Ns,
    Ratio,
    /// A gauge from `TL_COUNTER`. The row's `total` is the mean, and its `values` are peaks.
    Value,
}

/// One counter, ratio or gauge over time.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Row {
    /// `None` if the row is of all threads.
    #[serde(flatten)]
    pub thread: Option<ThreadName>,
    pub name: String,
    pub unit: Unit,
    /// `None` if the counter was not measured. Then `missing` says why.
    pub total: Option<f64>,
    pub missing: Option<String>,
    /// One for each interval, from `from_ns` on.
    pub values: Vec<Option<f64>>,
    pub from_ns: u64,
    pub interval_ns: u64,
    /// When the warm-up ends, if there is one.
    pub steady_from_ns: Option<u64>,
    /// When each interval with a spike begins.
    pub spikes_ns: Vec<u64>,
}

/// The counters of one function.
#[derive(Clone, Debug, Serialize)]
pub struct Function {
    pub name: String,
    /// What each counter counted in the function's own code, and the ratios of those counts.
    pub counts: BTreeMap<String, f64>,
}

/// One counter in the calls of one kept function.
#[derive(Clone, Debug, Serialize)]
pub struct PerCall {
    pub name: String,
    pub event: String,
    /// How many calls were measured.
    pub count: u64,
    pub min: u64,
    pub mean: f64,
    pub p99: u64,
    pub max: u64,
}

/// The whole view.
#[derive(Serialize)]
pub struct Counters {
    #[serde(skip)]
    pub rows: Vec<Row>,
    /// The function with the largest share of any counter comes first.
    pub functions: Vec<Function>,
    pub calls: Vec<PerCall>,
    #[serde(skip)]
    pub trust: Trust,
}

/// With `by_thread`, each thread has its own rows.
pub fn counters(dataset: &Dataset, by_thread: bool) -> Counters {
    let intervals = Intervals::covering(dataset.time_range());
    let mut rows = Vec::new();
    let total = Counts::read(dataset, intervals, |recording, thread, counts| {
        if by_thread {
            for mut row in rows_of(dataset, intervals, counts) {
                row.thread = Some(recording.thread_name(thread));
                rows.push(row);
            }
        }
    });
    if !by_thread {
        rows = rows_of(dataset, intervals, &total);
    }
    Counters {
        rows,
        functions: functions(dataset, &total.sampled),
        calls: per_call(dataset, &total.per_call),
        trust: dataset.trust(0),
    }
}

impl Row {
    /// A row with no figures.
    fn empty(name: &str, unit: Unit, intervals: Intervals) -> Self {
        Self {
            name: name.into(),
            unit,
            from_ns: intervals.from_ns,
            interval_ns: intervals.length_ns,
            ..Self::default()
        }
    }

    /// Finds the warm-up and the spikes in `values`. `resolution` is the least change that a value
    /// can show.
    fn find_phases(&mut self, intervals: Intervals, resolution: f64) {
        let median = phases::median(self.values.iter().flatten().copied());
        let filled: Vec<_> = self
            .values
            .iter()
            .map(|value| value.unwrap_or(median))
            .collect();
        let phases = phases::find(&filled, resolution);
        let start_of = |index| intervals.start_of(index);
        self.steady_from_ns = phases.steady_from.map(start_of);
        self.spikes_ns = phases.spikes.into_iter().map(start_of).collect();
    }
}

/// The counters, then their ratios, and then the gauges.
fn rows_of(dataset: &Dataset, intervals: Intervals, counts: &Counts) -> Vec<Row> {
    let mut rows: Vec<Row> = Vec::new();
    for counter in dataset.recordings.iter().flat_map(counters_of) {
        if rows.iter().any(|row| row.name == counter.event) {
            continue;
        }
        let unit = if counter.is_clock {
            Unit::Ns
        } else {
            Unit::Events
        };
        let mut row = Row::empty(&counter.event, unit, intervals);
        match counts.sampled.series.get(counter.event.as_str()) {
            Some(series) => {
                row.total = Some(series.total());
                row.values = series.values.map(Some).into();
                let count_per_sample = series.total() / series.samples.max(1) as f64;
                row.find_phases(intervals, count_per_sample);
            }
            None => row.missing = counter.missing.clone(),
        }
        rows.push(row);
    }

    let divide =
        |numerator: f64, denominator: f64| (denominator > 0.0).then(|| numerator / denominator);
    for ratio in ratios(&counts.sampled.series) {
        let mut row = Row::empty(ratio.name, Unit::Ratio, intervals);
        row.total = divide(ratio.numerator.total(), ratio.denominator.total());
        for (&numerator, denominator) in ratio.numerator.values.iter().zip(ratio.denominator.values)
        {
            row.values.push(divide(numerator, denominator));
        }
        row.find_phases(intervals, 0.0);
        rows.push(row);
    }

    for (&symbol, gauge) in &counts.gauges.by_name {
        let mut row = Row::empty(dataset.catalog.name(symbol), Unit::Value, intervals);
        row.total = Some(gauge.mean());
        row.values = gauge.peaks.into();
        row.find_phases(intervals, 1.0);
        rows.push(row);
    }
    rows
}

/// The ratios that have both their counters in `by_event`. A modifier, as in `cycles:u`, is ignored.
fn ratios<'a, T>(by_event: &'a BTreeMap<&str, T>) -> impl Iterator<Item = Ratio<&'a T>> {
    let find = |wanted: &str| {
        let mut counters = by_event.iter();
        let (_, counter) = counters.find(|(event, _)| event.split(':').next() == Some(wanted))?;
        Some(counter)
    };
    RATIOS.iter().filter_map(move |known| {
        Some(ratio(
            known.name,
            find(known.numerator)?,
            find(known.denominator)?,
        ))
    })
}

fn functions(dataset: &Dataset, sampled: &SampledCounts) -> Vec<Function> {
    let mut totals: BTreeMap<&str, f64> = BTreeMap::new();
    for (event, count) in sampled.by_function.values().flatten() {
        *totals.entry(event).or_default() += count;
    }
    let largest_share = |by_event: &BTreeMap<&str, f64>| {
        let shares = by_event.iter().map(|(event, count)| count / totals[event]);
        shares.fold(0.0, f64::max)
    };
    let mut in_order: Vec<_> = sampled.by_function.iter().collect();
    in_order.sort_by(|(_, a), (_, b)| largest_share(b).total_cmp(&largest_share(a)));

    let mut functions = Vec::new();
    for (&symbol, by_event) in in_order {
        let mut counts = BTreeMap::new();
        for (&event, &count) in by_event {
            counts.insert(event.into(), count);
        }
        for ratio in ratios(by_event) {
            counts.insert(ratio.name.into(), ratio.numerator / ratio.denominator);
        }
        let name = dataset.catalog.name(symbol).into();
        functions.push(Function { name, counts });
    }
    functions
}

fn per_call(dataset: &Dataset, counts: &PerCallCounts) -> Vec<PerCall> {
    let mut rows = Vec::new();
    for (counter, distribution) in &counts.distributions {
        if let Some(spread) = distribution.spread() {
            rows.push(PerCall {
                name: dataset.catalog.name(counter.function).into(),
                event: counter.event.into(),
                count: distribution.count(),
                min: spread.min,
                mean: spread.mean,
                p99: spread.p99,
                max: spread.max,
            });
        }
    }
    rows
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_ratio_needs_both_of_its_counters() {
        let counts = BTreeMap::from([
            ("cycles:u", 400),
            ("instructions:u", 900),
            ("branch-misses", 7),
        ]);
        let found: Vec<_> = ratios(&counts)
            .map(|ratio| (ratio.name, *ratio.numerator, *ratio.denominator))
            .collect();
        assert_eq!(found, [("IPC", 900, 400)]);
    }
}
