//! Chooses what to explain, and gathers its instances.
//!
//! What the user marked comes first: requests, then spans and probed functions. Then come calls.

use std::cmp::Reverse;

use taillight_recording::{Layer, NameKind, ThreadId, TimeRange};

use super::pool::{Instance, Pool};
use super::{Of, Pools, stalls};
use crate::dataset::dataset::Pass;
use crate::passes::pairing::{Call, Observer};
use crate::passes::request_matcher::StageInterval;
use crate::passes::sample_profile::SampleProfile;
use crate::stats::distribution::Distribution;
use crate::stats::latencies::Latencies;
use crate::views::calls::{Row, Tallies};
use crate::views::outliers::{FEWEST_CALLS, outliers};
use crate::views::requests::RequestStats;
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
    let followed = RequestStats::new(dataset, true, |recording, request| {
        let (name, ns) = (request.name, request.ended - request.began);
        let make = || Instance {
            recording,
            name: Some(name),
            id: Some(request.id),
            ns,
            legs: request.legs.into(),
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
fn candidates(dataset: &Dataset, tallies: &Tallies, pass: &Pass, rows: &[Row]) -> Vec<Symbol> {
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
        outliers(tallies, pass, rows)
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
pub fn otherwise(
    survey: &SampleProfile,
    tallies: &Tallies,
    pass: &Pass,
    rows: &[Row],
    top: Option<usize>,
) -> Option<Found> {
    let dataset = survey.dataset;
    let symbols = candidates(dataset, tallies, pass, rows);
    let cpu_ns: u64 = survey.threads.iter().map(|it| it.schedule.running_ns).sum();
    let is_telling = |row: &Row| {
        !row.muted
            && row.count >= FEWEST_CALLS
            && row.cpu_ns.unwrap_or(row.total_ns) as f64 >= TELLING_SHARE * cpu_ns as f64
    };
    let is_blind = rows.iter().any(|row| row.muted) && !rows.iter().any(is_telling);
    let name = symbols.first().copied();
    let mut trust = dataset.trust_after(pass);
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
        && let Some(pool) = stalls::gather(survey, top.unwrap_or(1))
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
    let tally = &tallies.by_symbol[name.index()];
    let mut gatherer = Gatherer {
        name,
        pool: Pool::new(top.unwrap_or(1)),
        recording: 0,
        thread: ThreadId(0),
    };
    let mut depths = vec![0; dataset.catalog.len()];
    let (worst, began, ns) = tally.worst;
    for (_, visited) in pass
        .threads
        .iter()
        .enumerate()
        .filter(|it| top.is_some() || it.0 == worst)
    {
        let mut window = visited.recording.window;
        if top.is_none() {
            let life = visited
                .facts
                .last_ns
                .saturating_sub(visited.facts.first_ns.unwrap_or(0));
            let reach = (life / tally.durations.raw.count().max(1)).saturating_mul(NEIGHBOURS);
            window = TimeRange {
                from: window.clamp(began.saturating_sub(reach)),
                to: window.clamp(began + ns + reach),
            };
        }
        gatherer.recording = dataset
            .recordings
            .iter()
            .position(|recording| std::ptr::eq(recording, visited.recording))?;
        gatherer.thread = visited.thread.id;
        visited
            .recording
            .pair(&mut gatherer, &mut depths, visited.thread.id, layer, window);
    }
    let whole =
        of_flight(dataset, name).or_else(|| top.is_none().then(|| tally.durations.raw.clone()));
    Some(Found {
        of,
        name: Some(name),
        pool: gatherer.pool,
        whole,
        others: others(1),
        trust,
    })
}

fn of_flight(dataset: &Dataset, name: Symbol) -> Option<Distribution> {
    let mut latencies = Latencies::default();
    for recording in &dataset.recordings {
        recording
            .histograms(dataset)?
            .into_iter()
            .filter(|it| it.0 == name)
            .for_each(|it| latencies.merge(it.1, &recording.symbols));
    }
    Some(latencies.durations).filter(|it| it.count() > 0)
}

struct Gatherer {
    name: Symbol,
    pool: Pool,
    recording: usize,
    thread: ThreadId,
}

impl Observer for Gatherer {
    type Frame = ();

    #[inline(always)]
    fn enter(&mut self, _: Symbol, _: Option<&()>) {}

    #[inline(always)]
    fn leave(&mut self, call: &Call, (): (), _: Option<&mut ()>) {
        if call.symbol == self.name && call.is_whole() {
            let (from, to) = (call.began, call.began + call.raw_ns);
            let Self {
                name,
                recording,
                thread,
                ..
            } = *self;
            let legs = || {
                vec![StageInterval {
                    from,
                    to,
                    thread,
                    stage: name,
                    ..StageInterval::default()
                }]
            };
            self.pool.add(TimeRange { from, to }, || Instance {
                recording,
                name: Some(name),
                id: None,
                ns: to - from,
                legs: legs(),
            });
        }
    }
}
