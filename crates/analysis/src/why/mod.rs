//! Why the slow ones were slow.
//!
//! The slowest instances of one name, and some typical ones, are each followed through their
//! threads' events. Every nanosecond is charged to one cause, so the causes add up. A cause's excess
//! is what it took beyond its mean in the typical instances.

mod causes;
mod company;
mod pool;
mod rhythm;
mod server;
mod stalls;
mod stint;
mod subject;
mod sweep;
mod tab;

use rustc_hash::FxHashMap;
use serde::Serialize;

use self::causes::Judge;
use self::pool::{Instance, Pool};
use self::subject::Found;
use crate::Timing;
use crate::passes::requests::stats::RequestStats;
use crate::passes::shared::SharedPasses;
use crate::views::calls;
use crate::{Dataset, ThreadName, Trust};

/// Causes that a row lists one by one. The rest are merged by kind.
const CAUSES: usize = 10;
/// The tail is the slowest thousandth, hundredth or tenth: the first that has this many.
const FEWEST_IN_TAIL: f64 = 5.0;
const STANDS_OUT_NS: u64 = 10_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Code,
    Blocked,
    Preempted,
    PageFaults,
    Queued,
    Recorder,
    Unexplained,
}

#[derive(Clone, Debug, Serialize)]
pub struct Cause {
    pub kind: Kind,
    /// Functions read `callee < caller`.
    #[serde(rename = "where")]
    pub place: String,
    pub ns: u64,
    pub excess_ns: i64,
    /// Of calls, sleeps, preemptions or faults, or of the requests that were ahead.
    pub count: Option<u64>,
    /// The thread that woke or preempted it, or the request that it was behind.
    pub by: Option<String>,
    pub detail: Option<String>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Row {
    pub name: String,
    /// A request's.
    pub id: Option<u64>,
    /// As recorded. What measuring added is a cause.
    pub duration_ns: u64,
    /// The median. For a stall it is 0.
    pub typical_ns: u64,
    /// When it began, from the start of the recording, and on which thread.
    pub time_ns: u64,
    #[serde(flatten)]
    pub thread: ThreadName,
    /// The largest excess first.
    pub causes: Vec<Cause>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Of {
    Calls,
    Spans,
    Requests,
    Stalls,
}

#[derive(Clone, Debug, Serialize)]
pub struct Subject {
    /// `None` for stalls.
    pub name: Option<String>,
    pub of: Of,
    pub count: u64,
    #[serde(flatten, serialize_with = "Timing::serialize_as_recorded")]
    pub timing: Timing,
}

#[derive(Clone, Debug, Serialize)]
pub struct Tail {
    /// It is the `count` instances from this percentile up, which is `from_ns`.
    pub percentile: f64,
    pub from_ns: u64,
    pub count: u64,
    /// The mean of each cause.
    pub causes: Vec<Cause>,
    /// The time between outliers, if that is regular.
    pub period_ns: Option<u64>,
    /// When the last outlier ended, if all are in the first tenth of the run.
    pub warm_up_until_ns: Option<u64>,
}

#[derive(Serialize)]
pub struct Why {
    /// The slowest first.
    #[serde(skip)]
    pub rows: Vec<Row>,
    pub subject: Option<Subject>,
    /// The mean of each cause in instances near the median.
    pub typical: Vec<Cause>,
    pub tail: Option<Tail>,
    /// Other names that have a tail.
    pub others: Vec<String>,
    /// The start and duration of a random few, and of the slowest.
    #[serde(skip)]
    pub points: Vec<(u64, u64)>,
    #[serde(skip)]
    pub trust: Trust,
}

fn row(dataset: &Dataset, instance: &Instance, typical_ns: u64, causes: Vec<Cause>) -> Row {
    let recording = &dataset.recordings[instance.recording];
    let thread =
        recording.thread_name(&recording.source.definitions.threads[&instance.legs[0].thread]);
    Row {
        name: instance.name.map_or_else(
            || thread.thread.clone(),
            |name| dataset.catalog.name(name).into(),
        ),
        id: instance.id,
        duration_ns: instance.ns,
        typical_ns,
        time_ns: instance.began().saturating_sub(recording.origin),
        thread,
        causes: shortened(causes),
    }
}

fn shortened(mut causes: Vec<Cause>) -> Vec<Cause> {
    let order = |cause: &Cause| {
        (
            -cause.excess_ns,
            std::cmp::Reverse(cause.ns),
            cause.kind,
            cause.place.clone(),
        )
    };
    causes.retain(|cause| cause.ns > 0);
    causes.sort_by_cached_key(|cause| {
        (
            std::cmp::Reverse(cause.excess_ns.abs().max(cause.ns as i64 / 4)),
            order(cause),
        )
    });
    let mut rest: Vec<Cause> = Vec::new();
    for cause in causes.split_off(CAUSES.min(causes.len())) {
        match rest.iter_mut().find(|it| it.kind == cause.kind) {
            Some(it) => {
                *it = Cause::plain(
                    it.kind,
                    "elsewhere".into(),
                    it.ns + cause.ns,
                    it.excess_ns + cause.excess_ns,
                )
            }
            None => rest.push(cause),
        }
    }
    causes.extend(rest);
    causes.sort_by_cached_key(order);
    causes
}

impl Cause {
    fn plain(kind: Kind, place: String, ns: u64, excess_ns: i64) -> Self {
        Self {
            kind,
            place,
            ns,
            excess_ns,
            count: None,
            by: None,
            detail: None,
        }
    }
}

fn mean<'a>(weighted: impl Iterator<Item = (f64, &'a Vec<Cause>)>) -> Vec<Cause> {
    let (mut sums, mut total) = (FxHashMap::<_, (f64, f64)>::default(), 0.0);
    for (weight, causes) in weighted {
        total += weight;
        for cause in causes {
            let sum = sums.entry((cause.kind, &cause.place)).or_default();
            *sum = (
                sum.0 + weight * cause.ns as f64,
                sum.1 + weight * cause.excess_ns as f64,
            );
        }
    }
    let cause = |((kind, place), (ns, excess)): ((Kind, &String), (f64, f64))| {
        Cause::plain(
            kind,
            place.clone(),
            (ns / total).round() as u64,
            (excess / total).round() as i64,
        )
    };
    shortened(sums.into_iter().map(cause).collect())
}

fn explain(passes: &SharedPasses, found: Found, top: usize, with_tail: bool) -> Why {
    let dataset = passes.dataset;
    let Found {
        of,
        name,
        pool,
        whole,
        others,
        trust,
    } = found;
    let durations = whole.as_ref().unwrap_or(&pool.durations);
    let (count, is_stalls) = (durations.count(), of == Of::Stalls);
    let typical_ns = if is_stalls {
        0
    } else {
        durations.quantile(0.5)
    };
    let share = [0.001, 0.01]
        .into_iter()
        .find(|share| share * count as f64 >= FEWEST_IN_TAIL)
        .unwrap_or(0.1);
    let from_ns = if is_stalls {
        0
    } else {
        durations.quantile(1.0 - share)
    };

    let slowest = pool.slowest(top);
    let tail = if with_tail {
        pool.tail(from_ns)
    } else {
        Vec::new()
    };
    let typical = if is_stalls {
        Vec::new()
    } else {
        pool.typical(typical_ns)
    };
    let all = slowest
        .iter()
        .copied()
        .chain(tail.iter().map(|it| it.1))
        .chain(typical.iter().copied());
    let outliers = pool.outliers(typical_ns);
    let (tabs, context) =
        sweep::follow(dataset, passes.muted(), &all.collect::<Vec<_>>(), &outliers);
    let judge = Judge::new(dataset, &context, &tabs[slowest.len() + tail.len()..]);
    let mut causes: Vec<_> = tabs.iter().map(|tab| judge.causes(tab)).collect();

    let (usual, in_tail) = (
        causes.split_off(slowest.len() + tail.len()),
        causes.split_off(slowest.len()),
    );
    let origin = dataset.recordings[0].origin;
    let is_one_run = dataset.recordings.len() == 1;
    Why {
        rows: slowest
            .iter()
            .zip(causes)
            .map(|(instance, causes)| row(dataset, instance, typical_ns, causes))
            .collect(),
        subject: Some(Subject {
            name: name.map(|name| dataset.catalog.name(name).into()),
            of,
            count,
            timing: Timing::as_recorded(durations),
        }),
        typical: mean(usual.iter().map(|causes| (1.0, causes))),
        tail: (!tail.is_empty()).then(|| Tail {
            percentile: if is_stalls {
                0.0
            } else {
                100.0 - 100.0 * share
            },
            from_ns,
            count: tail.iter().map(|it| it.0).sum::<f64>().round() as u64,
            causes: mean(tail.iter().map(|it| it.0).zip(&in_tail)),
            period_ns: rhythm::period(&outliers, pool.spacing_ns()).filter(|_| is_one_run),
            warm_up_until_ns: rhythm::warm_up(&outliers, pool.span)
                .filter(|_| is_one_run && whole.is_none() && !is_stalls)
                .map(|ns| ns.saturating_sub(origin)),
        }),
        others,
        points: pool
            .points()
            .map(|it| (it.from.saturating_sub(origin), it.to - it.from))
            .collect(),
        trust,
    }
}

/// Explains the `top` slowest of the filter's name, or of whatever has the worst tail.
pub fn why(dataset: &Dataset, top: usize) -> Why {
    let (followed, pools) = subject::requests(dataset, top);
    let passes = SharedPasses::new(dataset);
    let found = subject::of_requests(dataset, &followed, pools)
        .or_else(|| subject::otherwise(&passes, &calls::from_passes(&passes).rows, Some(top)));
    match found {
        Some(found) => explain(&passes, found, top, true),
        None => {
            let (rows, typical, others, points) = Default::default();
            Why {
                rows,
                subject: None,
                typical,
                tail: None,
                others,
                points,
                trust: followed.trust(dataset),
            }
        }
    }
}

/// As [`why`], from what the summary has read anyway. Without `top` it reads little more, and has one row.
pub(crate) fn beside_summary(
    passes: &SharedPasses,
    rows: &[calls::Row],
    top: Option<usize>,
) -> (RequestStats, Option<Why>) {
    let (dataset, count) = (passes.dataset, top.unwrap_or(1));
    let (followed, pools) = subject::requests(dataset, count);
    let found = subject::of_requests(dataset, &followed, pools)
        .or_else(|| subject::otherwise(passes, rows, top));
    let why = found.map(|found| explain(passes, found, count, top.is_some()));
    (followed, why)
}

impl Why {
    /// The slowest, if it stands out.
    pub fn top_finding(&self) -> Option<&Row> {
        self.rows
            .first()
            .filter(|row| row.duration_ns > 2 * row.typical_ns + STANDS_OUT_NS)
    }
}

type Pools = FxHashMap<crate::Symbol, Pool>;
