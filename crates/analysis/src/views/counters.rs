//! Counters over time, by function, and exactly for each call of a kept function.

use std::collections::BTreeMap;
use std::ops::ControlFlow;

use serde::Serialize;
use taillight_recording::{Event, MAX_DEPTH, Role, Sampler, SamplerId, Thread, Tracks};

use crate::dataset::recording::Recording;
use crate::stats::distribution::Distribution;
use crate::views::gauges::{self, Gauge};
use crate::{Dataset, Symbol, ThreadName, Trust, stats::phases};

pub(crate) const INTERVALS: usize = 60;
/// The runtime passes on this many bits of a count.
const COUNT_MASK: u64 = (1 << 48) - 1;

/// Each ratio's name, and the counters above and below its line.
const RATIOS: [[&str; 3]; 7] = [
    ["IPC", "instructions", "cycles"],
    ["cache miss rate", "cache-misses", "cache-references"],
    ["branch miss rate", "branch-misses", "branches"],
    ["L1 miss rate", "L1-dcache-load-misses", "L1-dcache-loads"],
    ["L2 miss rate", "L2-misses", "L2-accesses"],
    ["LLC miss rate", "LLC-load-misses", "LLC-loads"],
    ["dTLB miss rate", "dTLB-load-misses", "dTLB-loads"],
];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Unit {
    #[default]
    Events,
    Ns,
    Ratio,
    /// The program's own. Its `total` is the mean of its values, and its `values` are peaks.
    Value,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Row {
    #[serde(flatten)]
    pub thread: Option<ThreadName>,
    pub name: String,
    pub unit: Unit,
    /// `None` if it was not measured. Then `missing` says why.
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

#[derive(Clone, Debug, Serialize)]
pub struct Function {
    pub name: String,
    /// What was counted in its own code, and the ratios of that.
    pub counts: BTreeMap<String, f64>,
}

/// One counter in the calls of one kept function.
#[derive(Clone, Debug, Serialize)]
pub struct PerCall {
    pub name: String,
    pub event: String,
    pub count: u64,
    pub min: u64,
    pub mean: f64,
    pub p99: u64,
    pub max: u64,
}

#[derive(Serialize)]
pub struct Counters {
    #[serde(skip)]
    pub rows: Vec<Row>,
    /// The largest share of any counter first.
    pub functions: Vec<Function>,
    pub calls: Vec<PerCall>,
    #[serde(skip)]
    pub trust: Trust,
}

#[derive(Clone)]
struct Series {
    values: [f64; INTERVALS],
    samples: u64,
}

/// The ratios that can be made from `counts`, each with its two parts.
fn ratios<T>(counts: &BTreeMap<String, T>) -> impl Iterator<Item = (&'static str, &T, &T)> {
    let find = |name: &str| {
        counts
            .iter()
            .find(|it| it.0.split(':').next() == Some(name))
            .map(|it| it.1)
    };
    RATIOS
        .into_iter()
        .filter_map(move |[name, above, below]| Some((name, find(above)?, find(below)?)))
}

fn counters_of(recording: &Recording) -> impl Iterator<Item = &Sampler> {
    recording
        .source
        .definitions
        .samplers
        .values()
        .filter(|sampler| sampler.role == Role::Counter)
}

struct Gatherer<'a> {
    dataset: &'a Dataset,
    from_ns: u64,
    interval_ns: u64,
    functions: BTreeMap<Symbol, BTreeMap<String, f64>>,
    gauges: BTreeMap<Symbol, Gauge>,
}

impl Gatherer<'_> {
    fn add(&mut self, recording: &Recording, thread: &Thread, all: &mut BTreeMap<String, Series>) {
        let (from, interval_ns) = (
            recording.origin.saturating_add(self.from_ns),
            self.interval_ns,
        );
        let interval =
            |time: u64| ((time.saturating_sub(from) / interval_ns) as usize).min(INTERVALS - 1);
        gauges::add(self.dataset, recording, thread, interval, &mut self.gauges);
        let counters: BTreeMap<_, _> = counters_of(recording)
            .filter(|it| it.missing.is_none())
            .map(|it| (it.id, it))
            .collect();
        for counter in counters.values() {
            all.entry(counter.event.clone()).or_insert(Series {
                values: [0.0; INTERVALS],
                samples: 0,
            });
        }
        let mut by_function: BTreeMap<(Symbol, SamplerId), f64> = BTreeMap::new();
        recording.source.read(
            &[thread.id],
            Tracks::Samples,
            recording.range,
            |_, time, event| {
                if let Event::Sample {
                    sampler,
                    stack,
                    weight,
                } = event
                    && let Some(counter) = counters
                        .get(&sampler)
                        .filter(|_| recording.range.contains(time))
                    && let Some(symbol) = Some(recording.stacks.leaf(stack))
                        .filter(|&symbol| self.dataset.is_named(symbol))
                    && let Some(series) = all.get_mut(&counter.event)
                {
                    let count = weight as f64 / counter.running.unwrap_or(1.0);
                    series.values[interval(time)] += count;
                    series.samples += 1;
                    *by_function.entry((symbol, sampler)).or_default() += count;
                }
                ControlFlow::Continue(())
            },
        );
        for ((symbol, sampler), count) in by_function {
            *self
                .functions
                .entry(symbol)
                .or_default()
                .entry(counters[&sampler].event.clone())
                .or_default() += count;
        }
    }

    fn row(
        &self,
        name: &str,
        unit: Unit,
        total: Option<f64>,
        values: Vec<Option<f64>>,
        grain: f64,
    ) -> Row {
        let level = phases::median(values.iter().flatten().copied());
        let phases = phases::find(
            &values
                .iter()
                .map(|value| value.unwrap_or(level))
                .collect::<Vec<_>>(),
            grain,
        );
        let Self {
            from_ns,
            interval_ns,
            ..
        } = *self;
        let time = |interval: usize| from_ns + interval as u64 * interval_ns;
        let (steady_from_ns, spikes_ns) = (
            phases.steady_from.map(time),
            phases.spikes.into_iter().map(time).collect(),
        );
        Row {
            name: name.into(),
            unit,
            total,
            values,
            from_ns,
            interval_ns,
            steady_from_ns,
            spikes_ns,
            ..Row::default()
        }
    }

    fn rows(&self, all: &BTreeMap<String, Series>) -> Vec<Row> {
        let mut rows: Vec<Row> = Vec::new();
        let total = |series: &Series| series.values.iter().sum::<f64>();
        for counter in self.dataset.recordings.iter().flat_map(counters_of) {
            let unit = if counter.is_clock {
                Unit::Ns
            } else {
                Unit::Events
            };
            let row = match all.get(&counter.event) {
                _ if rows.iter().any(|row| row.name == counter.event) => continue,
                Some(it) => self.row(
                    &counter.event,
                    unit,
                    Some(total(it)),
                    it.values.map(Some).into(),
                    total(it) / it.samples.max(1) as f64,
                ),
                None => Row {
                    missing: counter.missing.clone(),
                    ..self.row(&counter.event, unit, None, Vec::new(), 0.0)
                },
            };
            rows.push(row);
        }
        let divide = |above: f64, below: f64| (below > 0.0).then(|| above / below);
        rows.extend(ratios(all).map(|(name, above, below)| {
            let values = above
                .values
                .iter()
                .zip(below.values)
                .map(|(&above, below)| divide(above, below))
                .collect();
            self.row(
                name,
                Unit::Ratio,
                divide(total(above), total(below)),
                values,
                0.0,
            )
        }));
        rows.extend(self.gauges.iter().map(|(&name, gauge)| {
            self.row(
                self.dataset.catalog.name(name),
                Unit::Value,
                Some(gauge.mean()),
                gauge.peaks.into(),
                1.0,
            )
        }));
        rows
    }

    fn functions(self) -> Vec<Function> {
        let mut totals: BTreeMap<String, f64> = BTreeMap::new();
        self.functions
            .values()
            .flatten()
            .for_each(|(event, count)| *totals.entry(event.clone()).or_default() += count);
        let mut functions = Vec::new();
        for (symbol, mut counts) in self.functions {
            let share = counts
                .iter()
                .map(|(event, count)| count / totals[event])
                .fold(0.0, f64::max);
            let derived: Vec<_> = ratios(&counts)
                .map(|(name, above, below)| (name.to_owned(), above / below))
                .collect();
            counts.extend(derived);
            functions.push((
                share,
                Function {
                    name: self.dataset.catalog.name(symbol).into(),
                    counts,
                },
            ));
        }
        functions.sort_by(|a, b| b.0.total_cmp(&a.0));
        functions.into_iter().map(|it| it.1).collect()
    }
}

/// A call's first count of an event is from its entry, and its second from its exit.
fn per_call(dataset: &Dataset) -> Vec<PerCall> {
    let mut all: BTreeMap<(Symbol, &str), Distribution> = BTreeMap::new();
    for recording in dataset
        .recordings
        .iter()
        .filter(|recording| !recording.source.definitions.run.settings.keep.is_empty())
    {
        for thread in recording.threads_with(Tracks::Calls) {
            let mut open: Vec<(Symbol, Vec<(SamplerId, u64)>)> = Vec::new();
            recording.source.read(
                &[thread.id],
                Tracks::Calls,
                recording.range,
                |_, time, event| {
                    match (event, open.last_mut()) {
                        (Event::Enter { function, .. } | Event::Resume { function, .. }, _) => {
                            open.truncate(MAX_DEPTH);
                            open.push((recording.symbols.get(function), Vec::new()));
                        }
                        (Event::Exit | Event::Close(_), _) => _ = open.pop(),
                        (Event::Gap, _) => open.clear(),
                        (Event::Count { sampler, value }, Some((symbol, counts)))
                            if recording.range.contains(time) && dataset.is_named(*symbol) =>
                        {
                            match (
                                counts.iter().find(|it| it.0 == sampler),
                                recording.source.definitions.samplers.get(&sampler),
                            ) {
                                (Some(first), Some(it)) => all
                                    .entry((*symbol, &it.event))
                                    .or_default()
                                    .add((value.wrapping_sub(first.1) & COUNT_MASK) as f64),
                                (None, Some(_)) => counts.push((sampler, value)),
                                _ => {}
                            }
                        }
                        _ => {}
                    }
                    ControlFlow::Continue(())
                },
            );
        }
    }
    let row = |((symbol, event), counts): ((Symbol, &str), Distribution)| {
        let it = counts.spread()?;
        Some(PerCall {
            name: dataset.catalog.name(symbol).into(),
            event: event.into(),
            count: counts.count(),
            min: it.min,
            mean: it.mean,
            p99: it.p99,
            max: it.max,
        })
    };
    all.into_iter().filter_map(row).collect()
}

pub fn counters(dataset: &Dataset, by_thread: bool) -> Counters {
    let span = dataset.time_range();
    let interval_ns = (span.to - span.from).div_ceil(INTERVALS as u64).max(1);
    let mut gatherer = Gatherer {
        dataset,
        from_ns: span.from,
        interval_ns,
        functions: BTreeMap::new(),
        gauges: BTreeMap::new(),
    };
    let (mut rows, mut all) = (Vec::new(), BTreeMap::new());
    for recording in &dataset.recordings {
        for thread in recording.threads_with(Tracks::Both) {
            gatherer.add(recording, thread, &mut all);
            if by_thread {
                let own = gatherer.rows(&std::mem::take(&mut all));
                gatherer.gauges.clear();
                rows.extend(own.into_iter().map(|row| Row {
                    thread: Some(recording.thread_name(thread)),
                    ..row
                }));
            }
        }
    }
    if !by_thread {
        rows = gatherer.rows(&all);
    }
    Counters {
        rows,
        functions: gatherer.functions(),
        calls: per_call(dataset),
        trust: dataset.trust(0),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_ratio_needs_both_of_its_counters() {
        let counts = BTreeMap::from([
            ("cycles:u".into(), 400),
            ("instructions:u".into(), 900),
            ("branch-misses".into(), 7),
        ]);
        assert_eq!(ratios(&counts).collect::<Vec<_>>(), [("IPC", &900, &400)]);
    }
}
