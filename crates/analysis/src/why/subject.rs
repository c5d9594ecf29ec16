//! Chooses what to explain, and gathers its instances.
//!
//! What the user marked comes first: requests, then spans and probed functions. Then come calls.

use std::cmp::Reverse;

use taillight_recording::{Layer, NameKind, ThreadId, TimeRange};

use super::pool::{Instance, Pool};
use super::{Of, Pools, stalls};
use crate::passes::calls::pass::{Call, CallPass, ThreadLayer};
use crate::passes::requests::request::StageInterval;
use crate::passes::requests::stats::RequestStats;
use crate::passes::requests::stats::Waits;
use crate::passes::shared::{CallResults, SharedPasses};
use crate::stats::distribution::Distribution;
use crate::stats::latencies::Latencies;
use crate::views::calls::Row;
use crate::views::outliers::{FEWEST_CALLS, outliers};
use crate::{Dataset, Symbol, Trust};

const OTHERS: usize = 3;
/// With functions muted, the calls that are left speak for the program only if one has this share of its CPU time.
const TELLING_SHARE: f64 = 0.1;
/// The summary reads about this many calls on each side of the slowest.
const NEIGHBOURS: u64 = 200;

pub struct Found {
    pub of: Of,
    pub name: Option<Symbol>,
    pub pool: Pool,
    /// All durations, where the pool has seen only some.
    pub whole: Option<Distribution>,
    pub others: Vec<String>,
    pub trust: Trust,
}

pub fn requests(dataset: &Dataset, top: usize) -> (RequestStats, Pools) {
    let mut pools = Pools::default();
    let followed = RequestStats::visiting(dataset, Waits::Explained, |recording, request| {
        let recording = recording.index;
        let (name, ns) = (request.name, request.ended - request.began);
        let make = || Instance {
            recording,
            name: Some(name),
            id: Some(request.id),
            ns,
            legs: request.intervals.into(),
        };
        pools.entry(name).or_insert_with(|| Pool::new(top)).add(
            TimeRange {
                from: request.began,
                to: request.ended,
            },
            make,
        );
    });
    (followed, pools)
}

pub fn of_requests(dataset: &Dataset, followed: &RequestStats, pools: Pools) -> Option<Found> {
    let mut pools: Vec<_> = pools.into_iter().collect();
    let is_of_load = |pool: &Pool| {
        pool.slowest(1).iter().any(|it| {
            dataset.recordings[it.recording]
                .source
                .definitions
                .run
                .target
                .is_some()
        })
    };
    pools.sort_by_cached_key(|(name, pool)| {
        (
            !is_of_load(pool),
            Reverse(pool.durations.max() - pool.durations.quantile(0.5)),
            *name,
        )
    });
    let others = pools
        .iter()
        .skip(1)
        .take(OTHERS)
        .map(|it| dataset.catalog.name(it.0).into())
        .collect();
    let (name, pool) = pools.into_iter().next()?;
    let whole = followed
        .by_name
        .get(&name)
        .map(|it| it.durations.clone())
        .filter(|it| it.count() > pool.durations.count());
    Some(Found {
        of: Of::Requests,
        name: Some(name),
        pool,
        whole,
        others,
        trust: followed.trust(dataset),
    })
}

/// The rows that may be explained, the likeliest first.
fn candidates(dataset: &Dataset, calls: &CallResults, rows: &[Row]) -> Vec<Symbol> {
    let by_tail = |wanted: &dyn Fn(&Row) -> bool| {
        let mut timed: Vec<_> = rows
            .iter()
            .filter(|row| wanted(row))
            .filter_map(|row| Some((row.timing.0?.0, row)))
            .collect();
        timed.sort_by_key(|(spread, _)| Reverse((spread.max - spread.p50, spread.max)));
        timed.into_iter().map(|it| it.1.symbol).collect::<Vec<_>>()
    };
    let mut symbols = by_tail(&|row| dataset.filter.name.is_some() || !row.kind.is_code());
    symbols.extend(
        outliers(calls, rows)
            .iter()
            .map(|it| it.symbol)
            .filter(|it| !symbols.contains(it))
            .collect::<Vec<_>>(),
    );
    if symbols.is_empty() {
        by_tail(&|row| row.count >= FEWEST_CALLS)
    } else {
        symbols
    }
}

/// Without `top`, only the neighbourhood of the slowest is read.
pub fn otherwise(passes: &SharedPasses, rows: &[Row], top: Option<usize>) -> Option<Found> {
    let dataset = passes.dataset;
    let profile = passes.samples();
    let calls = passes.calls();
    let symbols = candidates(dataset, calls, rows);
    let cpu_ns: u64 = profile
        .threads
        .iter()
        .map(|it| it.schedule.running_ns)
        .sum();
    let is_telling = |row: &Row| {
        !row.muted
            && row.count >= FEWEST_CALLS
            && row.cpu_ns.unwrap_or(row.total_ns) as f64 >= TELLING_SHARE * cpu_ns as f64
    };
    let is_blind = rows.iter().any(|row| row.muted) && !rows.iter().any(is_telling);
    let name = symbols.first().copied();
    let mut trust = calls.read.trust(dataset);
    trust.warnings.retain(|warning| warning != crate::NO_CALLS);
    let others = |skipped| {
        symbols
            .iter()
            .skip(skipped)
            .take(OTHERS)
            .map(|&it| dataset.catalog.name(it).into())
            .collect()
    };
    if dataset.filter.name.is_none()
        && name.is_none_or(|name| is_blind && dataset.kind(name).is_code())
        && let Some(pool) = stalls::gather(profile, top.unwrap_or(1))
    {
        return Some(Found {
            of: Of::Stalls,
            name: None,
            pool,
            whole: None,
            others: others(0),
            trust,
        });
    }
    let name = name?;
    let (of, layer) = match dataset.kind(name) {
        NameKind::Span => (Of::Spans, Layer::Span),
        NameKind::Uprobed => (Of::Calls, Layer::Uprobe),
        _ => (Of::Calls, Layer::Call),
    };
    let never_called = Default::default();
    let tally = calls.stats.get(name).unwrap_or(&never_called);
    let longest = tally.longest;
    let reader = passes.call_reader();
    let mut layers: Vec<_> = reader
        .layers
        .iter()
        .filter(|it| {
            it.layer == layer && (top.is_some() || it.thread_number == longest.thread_number)
        })
        .cloned()
        .collect();
    if top.is_none() {
        for layer in &mut layers {
            let overhead = &calls.read.threads[layer.thread_number].overhead;
            let life = overhead
                .last_ns
                .saturating_sub(overhead.first_ns.unwrap_or(0));
            let reach = (life / tally.durations.raw.count().max(1)).saturating_mul(NEIGHBOURS);
            layer.range = TimeRange {
                from: layer.range.clamp(longest.began.saturating_sub(reach)),
                to: layer
                    .range
                    .clamp((longest.began + longest.raw_ns).saturating_add(reach)),
            };
        }
    }
    let new_gatherer = || Gatherer {
        name,
        pool: None,
        found: Vec::new(),
        recording: 0,
        thread: ThreadId(0),
    };
    let mut gatherer = Gatherer {
        pool: Some(Pool::new(top.unwrap_or(1))),
        ..new_gatherer()
    };
    reader.read(&layers, &mut gatherer, new_gatherer);
    let whole =
        of_flight(dataset, name).or_else(|| top.is_none().then(|| tally.durations.raw.clone()));
    Some(Found {
        of,
        name: Some(name),
        pool: gatherer.pool?,
        whole,
        others: others(1),
        trust,
    })
}

fn of_flight(dataset: &Dataset, name: Symbol) -> Option<Distribution> {
    let mut latencies = Latencies::default();
    for recording in &dataset.recordings {
        for stored in dataset.run_histograms(recording)? {
            if stored.symbol == name {
                latencies.add_stored(stored.histogram, &recording.symbols);
            }
        }
    }
    Some(latencies.durations).filter(|it| it.count() > 0)
}

struct FoundCall {
    recording: usize,
    thread: ThreadId,
    time: TimeRange,
}

/// A batch only lists its calls, and the total adds them to the pool in order. So the pool's random
/// choices do not depend on how the events were divided.
struct Gatherer {
    name: Symbol,
    /// Only the total has one.
    pool: Option<Pool>,
    found: Vec<FoundCall>,
    recording: usize,
    thread: ThreadId,
}

impl Gatherer {
    #[inline(always)]
    fn add(&mut self, call: FoundCall) {
        let Some(pool) = &mut self.pool else {
            return self.found.push(call);
        };
        let FoundCall {
            recording,
            thread,
            time,
        } = call;
        let TimeRange { from, to } = time;
        pool.add(time, || Instance {
            recording,
            name: Some(self.name),
            id: None,
            ns: to - from,
            legs: vec![StageInterval {
                from,
                to,
                thread,
                stage: self.name,
                ..StageInterval::default()
            }],
        });
    }
}

impl CallPass for Gatherer {
    type Frame = ();
    type Suspended = ();

    fn begin_layer(&mut self, layer: &ThreadLayer) {
        self.recording = layer.recording.index;
        self.thread = layer.thread.id;
    }

    #[inline(always)]
    fn enter(&mut self, _: Symbol, _: Option<&()>) {}

    #[inline(always)]
    fn leave(&mut self, call: &Call, (): (), _: Option<&mut ()>) {
        if call.symbol == self.name && call.is_whole() {
            let time = TimeRange {
                from: call.began,
                to: call.began + call.raw_ns,
            };
            self.add(FoundCall {
                recording: self.recording,
                thread: self.thread,
                time,
            });
        }
    }

    fn suspend(&mut self, (): ()) {}

    fn merge(&mut self, later: Self) {
        for call in later.found {
            self.add(call);
        }
    }
}
