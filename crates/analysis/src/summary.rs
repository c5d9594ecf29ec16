//! The default view of `report`: what was recorded, how far to trust it, and what stands out.

use rustc_hash::FxHashSet;
use serde::Serialize;
use taillight_recording::Snapshot;

use crate::dataset::Dataset;
use crate::dataset::thread_name::ThreadName;
use crate::dataset::trust::Sampling;
use crate::passes::calls::reader::{CallsRead, ThreadRead};
use crate::passes::calls::stats::CallStats;
use crate::passes::requests::stats::RequestStats;
use crate::passes::samples::profile::SampleProfile;
use crate::passes::shared::{CallResults, SharedPasses};
use crate::views::calls::{self, Calls};
use crate::views::cost::{self, Cost};
use crate::views::outliers::{Outlier, outliers};
use crate::views::unpatched::{self, Patching};
use crate::views::{requests, samples, syscalls, threads};
use crate::why::{self, Why};

/// A function has a [`SamePath`] if it has this many calls, and this share of them take one path.
const SAME_PATH_CALLS: u64 = 1000;
const SAME_PATH_SHARE: f64 = 0.999;
/// How many later processes are searched for the image that replaced one by `exec`.
const EXEC_SEARCH_PROCESSES: usize = 256;

/// What was recorded. With several recordings, the command and its end are the first one's.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Run {
    pub command: Vec<String>,
    pub host: String,
    pub imported_from: Option<String>,
    /// The running processes that were attached to.
    pub attached: Vec<u32>,
    pub duration_ns: u64,
    pub exit_code: Option<i32>,
    pub signal: Option<String>,
    pub recordings: usize,
    pub ranks: usize,
    /// These two count only what has traced calls.
    pub processes: usize,
    pub threads: usize,
    pub calls: u64,
    pub functions: usize,
    pub muted_functions: usize,
    /// The muted functions whose patches were removed.
    pub removed_functions: usize,
    /// Calls that were counted and not timed. They are not among `calls`.
    pub counted_calls: u64,
    /// How often muted functions were traced again for a short time, over all processes.
    pub windows: u64,
    /// The time that lost events cover, over all threads.
    pub lost_ns: u64,
}

/// A function that made the same calls, in the same order, nearly every time, as an idle loop does.
#[derive(Clone, Debug, Serialize)]
pub struct SamePath {
    pub name: String,
    /// Its calls during which nothing was muted.
    pub count: u64,
    /// How many of those calls took the one path.
    pub same: u64,
}

/// Where a thread was when its process was cut short, as by a crash.
#[derive(Clone, Debug, Serialize)]
pub struct LastStack {
    #[serde(flatten)]
    pub thread: ThreadName,
    /// The outermost function first.
    pub path: Vec<String>,
}

/// The sums over all threads. `None` where it was not measured.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Scheduling {
    pub threads: usize,
    pub cpu_ns: Option<u64>,
    pub preempted_ns: Option<u64>,
    pub page_faults: Option<u64>,
}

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
    pub samples: Vec<samples::Row>,
    #[serde(skip)]
    pub syscalls: Vec<syscalls::Row>,
    /// Its trust is the whole summary's.
    #[serde(skip)]
    pub calls: Calls,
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
    let call_results = passes.calls();
    let CallResults { stats, read } = call_results;
    let profile = passes.samples();
    let mut calls = calls::from_passes(passes);
    let (requests, why) = why::beside_summary(passes, &calls.rows, top);

    let sample_trust = profile.trust();
    let sampling = sample_trust.sampling.unwrap_or_default();
    calls.trust.complete &= sample_trust.complete;
    requests.warn_of_overflow(&mut calls.trust);
    // Samples and requests are answers too, so the lack of calls is then no fault.
    if sampling.samples > 0 || !requests.by_name.is_empty() {
        calls.trust.drop_no_calls_hint();
    }
    let summary = Summary {
        run: run(dataset, read, &calls.rows),
        cost: cost::measure(read, profile),
        patching: unpatched::patching(dataset),
        requests: requests::rows(dataset, &requests),
        saved: snapshots(dataset),
        outliers: outliers(call_results, &calls.rows),
        why: why.as_ref().and_then(Why::top_finding).cloned(),
        same_path: same_path(stats, &calls.rows),
        last_stacks: read
            .threads
            .iter()
            .filter_map(|thread| last_stack(dataset, thread))
            .collect(),
        scheduling: scheduling(profile),
        sampling,
        samples: samples::rows(passes),
        syscalls: syscalls::rows(profile),
        calls,
    };
    Summarised {
        summary,
        requests,
        why,
    }
}

fn scheduling(profile: &SampleProfile) -> Scheduling {
    let rows = threads::rows(profile);
    let sum = |figure: fn(&threads::Row) -> Option<u64>| {
        rows.iter().filter_map(figure).reduce(u64::saturating_add)
    };
    Scheduling {
        threads: rows.len(),
        cpu_ns: sum(|row| row.cpu_ns),
        preempted_ns: sum(|row| row.preempted_ns),
        page_faults: sum(|row| row.page_faults),
    }
}

/// `None` unless there is a flight recording.
fn snapshots(dataset: &Dataset) -> Option<Vec<Snapshot>> {
    let mut all: Option<Vec<Snapshot>> = None;
    for recording in dataset
        .recordings
        .iter()
        .filter(|recording| recording.snapshots.is_some())
    {
        let since_origin = |ns: u64| ns.saturating_sub(recording.origin);
        let snapshots = recording
            .definitions()
            .snapshots
            .iter()
            .map(|snapshot| Snapshot {
                from_ns: since_origin(snapshot.from_ns),
                to_ns: since_origin(snapshot.to_ns),
                time_ns: since_origin(snapshot.time_ns),
                ..snapshot.clone()
            });
        all.get_or_insert_default().extend(snapshots);
    }
    all
}

fn run(dataset: &Dataset, read: &CallsRead, rows: &[calls::Row]) -> Run {
    let first = dataset.recordings[0].definitions();
    // The images that one pid runs by `exec` count as one process.
    let mut processes = FxHashSet::default();
    for ThreadRead {
        recording, thread, ..
    } in &read.threads
    {
        let ThreadName { rank, pid, .. } = recording.thread_name(thread);
        processes.insert((&recording.label, rank, pid));
    }
    let mut ranks = FxHashSet::default();
    for recording in &dataset.recordings {
        for &process in recording.selected.keys() {
            ranks.extend(
                recording
                    .definitions()
                    .rank_of(process)
                    .map(|rank| rank.number),
            );
        }
    }
    Run {
        command: first.run.command.clone(),
        host: first.run.host.clone(),
        imported_from: first.run.imported_from.clone(),
        attached: first.run.settings.pids.clone(),
        duration_ns: dataset.length_ns(),
        exit_code: first.end.as_ref().and_then(|end| end.exit_code),
        signal: first.end.as_ref().and_then(|end| end.signal.clone()),
        recordings: dataset.recordings.len(),
        ranks: ranks.len(),
        processes: processes.len(),
        threads: read.threads.len(),
        calls: rows.iter().map(calls::Row::timed).sum(),
        functions: rows.len(),
        muted_functions: rows.iter().filter(|row| row.muted).count(),
        removed_functions: rows.iter().filter(|row| row.removed).count(),
        counted_calls: rows
            .iter()
            .map(|row| row.counted)
            .fold(0, u64::saturating_add),
        windows: read.processes.iter().map(|muting| muting.windows).sum(),
        lost_ns: read.sum(|overhead| overhead.lost_ns),
    }
}

/// Only the repeating function that took the most time is looked at, since helpers often have one path.
fn same_path(stats: &CallStats, rows: &[calls::Row]) -> Option<SamePath> {
    let repeating = rows.iter().filter(|row| row.timed() >= SAME_PATH_CALLS);
    let row = repeating.max_by_key(|row| row.raw_total_ns)?;
    let function = stats.get(row.symbol)?;
    let count = function.fully_visible_calls;
    let same = function.calls_on_common_path();
    let has_one_path = count >= SAME_PATH_CALLS && same as f64 >= SAME_PATH_SHARE * count as f64;
    has_one_path.then(|| SamePath {
        name: row.name.clone(),
        count,
        same,
    })
}

fn last_stack(dataset: &Dataset, read: &ThreadRead) -> Option<LastStack> {
    let ThreadRead {
        recording,
        thread,
        overhead,
    } = read;
    let process = recording.process(thread.process)?;
    if !process.cut_short || overhead.unfinished.is_empty() {
        return None;
    }
    // An image that `exec` replaced with another traced image ended as it meant to.
    let later = recording
        .definitions()
        .processes
        .range(process.id..)
        .skip(1);
    if later
        .take(EXEC_SEARCH_PROCESSES)
        .any(|(_, later)| later.pid == process.pid)
    {
        return None;
    }
    let path = overhead
        .unfinished
        .iter()
        .rev()
        .map(|&symbol| dataset.catalog.name(symbol).to_owned());
    Some(LastStack {
        thread: recording.thread_name(thread),
        path: path.collect(),
    })
}
