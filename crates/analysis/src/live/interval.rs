//! Analyses one interval of a live recording.

use std::cmp::Reverse;

use serde::Serialize;
use taillight_recording::{Calls, Patches, TimeRange};

use super::functions::{Function, functions};
use super::threads::{Thread, threads};
use crate::dataset::Dataset;
use crate::dataset::trust::Trust;
use crate::passes::shared::SharedPasses;
use crate::stats::timing::{Durations, Timing};
use crate::summary;
use crate::views::{calls, cost, waits};
use crate::why::live::{Timed, work};
use crate::why::{self, Of};

/// How many of an interval's slowest instances are explained.
const MOST_OUTLIERS: usize = 3;
/// The holders are found for this many of the longest waits.
const FOLLOWED_WAITS: usize = 3;
const MOST_WAITS: usize = 100;

const UNMATCHED: &str =
    "some requests are not timed, because their beginnings were not recorded or are too long ago";

/// The durations of one name's requests, spans or calls, or of the busy periods.
#[derive(Clone, Debug, Serialize)]
pub struct Latency {
    /// For busy periods, the functions that wait for work.
    pub name: String,
    pub of: Of,
    pub count: u64,
    #[serde(flatten)]
    pub timing: Timing,
    #[serde(skip)]
    pub(super) durations: Durations,
}

impl Latency {
    pub(super) fn new(name: String, of: Of, durations: Durations) -> Self {
        Self {
            name,
            of,
            count: durations.count(),
            timing: durations.timing(),
            durations,
        }
    }

    /// Whether both time the same work. There is one set of busy periods, wherever its threads wait.
    pub(super) fn is_of_same(&self, other: &Self) -> bool {
        self.of == other.of && (self.of == Of::BusyPeriods || self.name == other.name)
    }
}

/// The results for one interval.
#[derive(Clone, Debug, Default)]
pub struct Interval {
    /// From the start of the recording.
    pub time: TimeRange,
    pub command: Vec<String>,
    /// Of the work that ended in the interval. The most instances first.
    pub latencies: Vec<Latency>,
    pub outliers: Vec<why::Row>,
    pub functions: Vec<Function>,
    /// Only the part of each sleep that lies in the interval counts.
    pub waits: Vec<waits::Row>,
    pub threads: Vec<Thread>,
    /// The largest share of a busy thread's running time that Taillight took.
    pub worst_share: Option<f64>,
    /// Whether functions that no flag names may be patched, and whether system calls may.
    pub patches_functions: bool,
    pub patches_system_calls: bool,
    /// Requests that ended in the interval, and whose beginnings are not in the dataset.
    pub unmatched_requests: u64,
    pub trust: Trust,
    /// The weight of all samples, of which each function has its share.
    pub(super) sample_weight: f64,
}

/// `dataset` must come from [`LiveDefinitions`](crate::LiveDefinitions).
pub fn interval(dataset: &Dataset) -> Interval {
    let passes = SharedPasses::new(dataset);
    let profile = passes.samples();
    let calls = calls::from_passes(&passes);
    let marked = summary::marked(dataset, &calls.rows).into_iter();
    let marked = Vec::from_iter(marked.map(|index| calls.rows[index].symbol));
    let work = work(&passes, &calls.rows, &marked, MOST_OUTLIERS);
    let latency = |timed: Timed| Latency::new(timed.name, timed.of, timed.durations);
    let mut latencies = Vec::from_iter(work.timed.into_iter().map(latency));
    latencies.sort_by_cached_key(|latency| (Reverse(latency.count), latency.name.clone()));
    let mut waits = waits::with_holders(&passes, FOLLOWED_WAITS);
    waits.rows.truncate(MOST_WAITS);

    let mut trust = calls.trust;
    trust.drop_no_calls_hint();
    add_trust(&mut trust, profile.trust());
    add_trust(&mut trust, waits.trust);
    work.requests.warn_of_overflow(&mut trust);
    let requests = work.requests.by_name.values();
    let unmatched_ends: u64 = requests.map(|latencies| latencies.unmatched).sum();
    let unmatched_requests = unmatched_ends + work.requests.unmatched_spans;
    if unmatched_requests > 0 {
        trust.warnings.push(UNMATCHED.into());
    }

    let recording = &dataset.recordings[0];
    let run = &recording.definitions().run;
    let settings = &run.settings;
    Interval {
        time: TimeRange {
            from: recording.range.from - recording.origin,
            to: recording.range.to - recording.origin,
        },
        command: run.command.clone(),
        latencies,
        outliers: work.outliers,
        functions: functions(&passes),
        waits: waits.rows,
        threads: threads(profile),
        worst_share: cost::measure(&passes.calls().read, profile).worst_share,
        patches_functions: settings.patches == Patches::All && settings.calls != Calls::Off,
        patches_system_calls: settings.patches != Patches::None,
        unmatched_requests,
        trust,
        sample_weight: profile.weight,
    }
}

/// Adds what `other` says is missing, without repeating a warning.
fn add_trust(trust: &mut Trust, other: Trust) {
    trust.complete &= other.complete;
    trust.lost_events = trust.lost_events.saturating_add(other.lost_events);
    trust.sampling = trust.sampling.take().or(other.sampling);
    for warning in other.warnings {
        if !trust.warnings.contains(&warning) {
            trust.warnings.push(warning);
        }
    }
}
