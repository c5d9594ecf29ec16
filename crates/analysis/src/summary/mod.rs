//! The default view of `report`, and the top of the page: what stands out, where the time went, and how
//! far to trust that.

pub mod busy;
mod ending;
mod findings;
mod run;
mod same_path;

use std::cmp::Reverse;

use serde::Serialize;
use taillight_recording::Snapshot;

pub use self::ending::LastStack;
pub use self::findings::{Finding, Longer, Slow};
pub use self::run::{Run, Scheduling};
pub use self::same_path::SamePath;
use crate::dataset::Dataset;
use crate::dataset::patterns::Patterns;
use crate::dataset::trust::Sampling;
use crate::passes::requests::stats::RequestStats;
use crate::passes::shared::{CallResults, SharedPasses};
use crate::views::calls::{self, Calls};
use crate::views::cost::{self, Cost};
use crate::views::outliers::{Outlier, outliers};
use crate::views::unpatched::{self, Patching};
use crate::views::{ranks, requests, samples, syscalls, waits};
use crate::why::{self, Why};

/// The holders are found for this many of the longest waits.
const FOLLOWED_WAITS: usize = 6;
/// Threads do little if they have less than all the CPU time divided by this.
const WORKING_THREADS_DIVISOR: u64 = 20;

/// The whole view.
#[derive(Serialize)]
pub struct Summary {
    pub run: Run,
    pub cost: Cost,
    /// `None` if the recorder tried to patch nothing.
    pub patching: Option<Patching>,
    pub requests: Vec<requests::Row>,
    /// A flight recording's snapshots. Their times count from its start.
    pub saved: Option<Vec<Snapshot>>,
    pub outliers: Vec<Outlier>,
    /// The slowest instance of whatever has the worst tail, if it stands out.
    pub why: Option<why::Row>,
    pub same_path: Option<SamePath>,
    pub last_stacks: Vec<LastStack>,
    pub scheduling: Scheduling,
    pub sampling: Sampling,
    #[serde(skip)]
    pub findings: Vec<Finding>,
    /// Indices in `calls.rows` of the spans, and of the functions that `--keep`, `--probe` or `--value` names.
    #[serde(skip)]
    pub marked: Vec<usize>,
    /// What `why` explains.
    #[serde(skip)]
    pub subject: Option<why::Subject>,
    #[serde(skip)]
    pub busy: Vec<busy::Row>,
    /// Whether the samples stand for most of the CPU time.
    #[serde(skip)]
    samples_cover_run: bool,
    #[serde(skip)]
    pub waits: Vec<waits::Row>,
    #[serde(skip)]
    pub samples: Vec<samples::Row>,
    #[serde(skip)]
    pub syscalls: Vec<syscalls::Row>,
    /// Its trust is the whole summary's.
    #[serde(skip)]
    pub calls: Calls,
}

impl Summary {
    /// Whether the samples say where the time went, or say it better than the calls do.
    pub fn has_telling_samples(&self) -> bool {
        let has_calls = self.run.calls > 0;
        let are_enough = self.sampling.samples >= findings::FEWEST_SAMPLES;
        !self.busy.is_empty() && (!has_calls || (are_enough && self.samples_cover_run))
    }

    /// The traced functions, the most self time on a CPU first. Without context switches, sleeps count too.
    pub fn by_self_time(&self) -> Vec<&calls::Row> {
        let mut rows = Vec::from_iter(&self.calls.rows);
        rows.sort_by_key(|row| Reverse(row.self_cpu_ns.unwrap_or(row.self_ns)));
        rows
    }

    /// The longest first. Left out are the waits of threads that do little, such as a script's that drives
    /// the program, and waits for a thread or a process to end.
    pub fn waits_in_work(&self) -> impl Iterator<Item = &waits::Row> {
        let least_cpu_ns = self.scheduling.cpu_ns.unwrap_or(0) / WORKING_THREADS_DIVISOR;
        self.waits.iter().filter(move |row| {
            !row.idle && row.has_place() && !row.is_for_child && row.threads_cpu_ns >= least_cpu_ns
        })
    }
}

/// A summary, with the results behind it that the page shows more of.
pub(crate) struct Summarised {
    pub summary: Summary,
    pub requests: RequestStats,
    pub why: Option<Why>,
}

pub fn summary(dataset: &Dataset) -> Summary {
    summarise(&SharedPasses::counting_paths(dataset), None).summary
}

/// With `top`, that many of the slowest instances are explained in full. `passes` must count paths.
pub(crate) fn summarise(passes: &SharedPasses, top: Option<usize>) -> Summarised {
    let dataset = passes.dataset;
    let CallResults { stats, read } = passes.calls();
    let profile = passes.samples();
    let mut calls = calls::from_passes(passes);
    let (requests, why) = why::beside_summary(passes, &calls.rows, top);
    // The findings are the same with and without `top`.
    let brief_why = (top.is_some()
        && why
            .as_ref()
            .is_some_and(|why| why::has_shortcut(passes, why)))
    .then(|| why::beside_summary(passes, &calls.rows, None).1)
    .flatten();
    let leading_why = brief_why.as_ref().or(why.as_ref());

    let sample_trust = profile.trust();
    let sampling = sample_trust.sampling.unwrap_or_default();
    calls.trust.complete &= sample_trust.complete;
    let coverage_warning = profile.coverage_warning();
    calls.trust.warnings.extend(coverage_warning.clone());
    calls.trust.warnings.extend(profile.other_events_warning());
    if !dataset.has_calls() {
        calls.trust.lost_events = calls
            .trust
            .lost_events
            .saturating_add(sample_trust.lost_events);
    }
    requests.warn_of_overflow(&mut calls.trust);
    // Samples and requests are answers too, so the lack of calls is then no fault.
    if sampling.samples > 0 || !requests.by_name.is_empty() {
        calls.trust.drop_no_calls_hint();
    }
    let run = run::run(dataset, read, &calls.rows);
    let ranks = (run.ranks > 1 && sampling.samples > 0).then(|| ranks::from_profile(profile, 0));
    let mut summary = Summary {
        run,
        cost: cost::measure(read, profile),
        patching: unpatched::patching(dataset),
        requests: requests::rows(dataset, &requests),
        saved: run::snapshots(dataset),
        outliers: outliers(passes, &calls.rows),
        why: leading_why.and_then(Why::top_finding).cloned(),
        same_path: same_path::same_path(stats, &calls.rows),
        last_stacks: ending::last_stacks(dataset, read),
        scheduling: run::scheduling(profile),
        sampling,
        findings: Vec::new(),
        marked: marked(dataset, &calls.rows),
        subject: leading_why.and_then(|why| why.subject.clone()),
        busy: busy::rows(passes),
        samples_cover_run: coverage_warning.is_none(),
        waits: waits::with_holders(passes, FOLLOWED_WAITS).rows,
        samples: samples::rows(passes),
        syscalls: syscalls::rows(profile),
        calls,
    };
    summary.findings = findings::choose(dataset, &summary, leading_why, ranks);
    Summarised {
        summary,
        requests,
        why,
    }
}

/// See [`Summary::marked`].
pub(crate) fn marked(dataset: &Dataset, rows: &[calls::Row]) -> Vec<usize> {
    let mut globs = Vec::new();
    for recording in &dataset.recordings {
        let settings = &recording.definitions().run.settings;
        globs.extend(
            settings
                .keep
                .iter()
                .chain(&settings.probes)
                .map(String::as_str),
        );
        let values = settings.values.iter();
        globs.extend(values.filter_map(|value| Some(value.rsplit_once(':')?.0)));
    }
    let patterns = Patterns::new(globs);
    let is_marked = |row: &calls::Row| !row.kind.is_code() || patterns.matches(&row.name);
    (0..rows.len())
        .filter(|&index| is_marked(&rows[index]))
        .collect()
}
