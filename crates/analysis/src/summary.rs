//! What a user should know first: what was recorded, how far to trust it, and what stands out.

use rustc_hash::FxHashSet;
use serde::Serialize;
use taillight_recording::Snapshot;

use crate::dataset::dataset::{Pass, Visited};
use crate::passes::sample_profile::SampleProfile;
use crate::views::calls::{Calls, Row, Tallies};
use crate::views::outliers::{Outlier, outliers};
use crate::views::requests::RequestStats;
use crate::why::Why;
use crate::{Dataset, Sampling, ThreadName, requests, samples, syscalls, threads, why};

/// A loop is called idle from this many calls, of which this share take one path.
const IDLE_CALLS: u64 = 1000;
const IDLE_SHARE: f64 = 0.999;
/// Threads that lived less than this say little about the hooks' share of their time.
const SHORTEST_THREAD_NS: u64 = 1_000_000;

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
    pub processes: usize,
    pub threads: usize,
    pub calls: u64,
    pub functions: usize,
    pub muted_functions: usize,
    /// How often muted functions were brought back, over all processes.
    pub windows: u64,
    pub lost_ns: u64,
}

/// What measuring cost.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Cost {
    /// What the hooks added to a call, on average.
    pub hook_ns: Option<f64>,
    /// The largest share of a thread's time that hooks took, and whose it was.
    pub worst_share: Option<f64>,
    pub worst_thread: Option<ThreadName>,
    /// Time that threads waited for room in a ring.
    pub waited_ns: u64,
    pub patching_ns: u64,
}

/// A function that made the same calls, in the same order, nearly every time.
#[derive(Clone, Debug, Serialize)]
pub struct SamePath {
    pub name: String,
    /// Its calls during which nothing was muted, and how many of them took that path.
    pub count: u64,
    pub same: u64,
}

/// Where a thread was when its process was cut short.
#[derive(Clone, Debug, Serialize)]
pub struct LastStack {
    #[serde(flatten)]
    pub thread: ThreadName,
    /// Root first.
    pub path: Vec<String>,
}

/// All threads together. `None` where it was not measured.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Scheduling {
    pub threads: usize,
    pub cpu_ns: Option<u64>,
    pub preempted_ns: Option<u64>,
    pub page_faults: Option<u64>,
}

#[derive(Serialize)]
pub struct Summary {
    pub run: Run,
    pub cost: Cost,
    pub requests: Vec<requests::Row>,
    /// For a flight recording, the windows that it saved. Times are from its start.
    pub saved: Option<Vec<Snapshot>>,
    pub outliers: Vec<Outlier>,
    /// The slowest of whatever has the worst tail.
    pub why: Option<why::Row>,
    pub same_path: Option<SamePath>,
    pub last_stacks: Vec<LastStack>,
    pub scheduling: Scheduling,
    pub sampling: Sampling,
    #[serde(skip)]
    pub samples: Vec<samples::Row>,
    #[serde(skip)]
    pub syscalls: Vec<syscalls::Row>,
    #[serde(skip)]
    pub calls: Calls,
}

pub fn summary(dataset: &Dataset) -> Summary {
    summarise(dataset, None).0
}

/// With `top`, that many of the slowest are explained in full.
pub(crate) fn summarise(
    dataset: &Dataset,
    top: Option<usize>,
) -> (Summary, Tallies, RequestStats, Option<Why>) {
    let (tallies, pass) = Tallies::gather(dataset);
    let survey = SampleProfile::new(dataset);
    let (mut calls, sampled) = (tallies.calls(&survey, &pass), survey.trust());
    calls.trust.complete &= sampled.complete;
    let sampling = sampled.sampling.unwrap_or_default();
    let threads = threads::rows(&survey);
    let (followed, why) = why::beside_summary(&survey, &tallies, &pass, &calls.rows, top);
    for warning in followed
        .trust(dataset)
        .warnings
        .into_iter()
        .filter(|it| *it == requests::too_many_open())
    {
        calls.trust.warnings.push(warning);
        calls.trust.complete = false;
    }
    // Samples and requests are answers too, so the lack of calls is then no fault.
    calls.trust.warnings.retain(|it| {
        (sampling.samples == 0 && followed.by_name.is_empty()) || it != crate::NO_CALLS
    });
    let sum = |figure: fn(&threads::Row) -> Option<u64>| {
        threads
            .iter()
            .filter_map(figure)
            .reduce(u64::saturating_add)
    };
    let summary = Summary {
        scheduling: Scheduling {
            threads: threads.len(),
            cpu_ns: sum(|it| it.cpu_ns),
            preempted_ns: sum(|it| it.preempted_ns),
            page_faults: sum(|it| it.page_faults),
        },
        requests: followed.rows(dataset),
        saved: saved(dataset),
        why: why.as_ref().and_then(Why::top_finding).cloned(),
        sampling,
        samples: samples::rows(&survey),
        syscalls: syscalls::rows(&survey),
        run: run(dataset, &pass, &calls.rows),
        cost: cost(&pass, calls.hook_ns),
        outliers: outliers(&tallies, &pass, &calls.rows),
        same_path: same_path(&tallies, &calls.rows),
        last_stacks: pass
            .threads
            .iter()
            .filter_map(|thread| last_stack(dataset, thread))
            .collect(),
        calls,
    };
    (summary, tallies, followed, why)
}

fn saved(dataset: &Dataset) -> Option<Vec<Snapshot>> {
    let flights = dataset
        .recordings
        .iter()
        .filter(|recording| recording.saved.is_some())
        .map(|recording| {
            let since = |ns: u64| ns.saturating_sub(recording.origin);
            let saved = recording.source.definitions.snapshots.iter().cloned();
            saved
                .map(|it| Snapshot {
                    from_ns: since(it.from_ns),
                    to_ns: since(it.to_ns),
                    time_ns: since(it.time_ns),
                    ..it
                })
                .collect()
        });
    flights.reduce(|all: Vec<_>, more| [all, more].concat())
}

fn run(dataset: &Dataset, pass: &Pass, rows: &[Row]) -> Run {
    let first = &dataset.recordings[0].source.definitions;
    let pids: FxHashSet<_> = pass
        .threads
        .iter()
        .map(|it| (&it.recording.label, it.recording.thread_name(it.thread)))
        .map(|it| (it.0, it.1.rank, it.1.pid))
        .collect();
    Run {
        command: first.run.command.clone(),
        host: first.run.host.clone(),
        imported_from: first.run.imported_from.clone(),
        attached: first.run.settings.pids.clone(),
        duration_ns: dataset.length_ns(),
        exit_code: first.end.as_ref().and_then(|end| end.exit_code),
        signal: first.end.as_ref().and_then(|end| end.signal.clone()),
        recordings: dataset.recordings.len(),
        ranks: dataset
            .recordings
            .iter()
            .flat_map(|recording| {
                recording
                    .selected
                    .keys()
                    .filter_map(|&id| Some(recording.source.definitions.rank_of(id)?.number))
            })
            .collect::<FxHashSet<_>>()
            .len(),
        processes: pids.len(),
        threads: pass.threads.len(),
        calls: rows.iter().map(|row| row.count).sum(),
        functions: rows.len(),
        muted_functions: rows.iter().filter(|row| row.muted).count(),
        windows: pass.windows,
        lost_ns: pass
            .threads
            .iter()
            .fold(0, |sum, it| it.facts.lost_ns.saturating_add(sum)),
    }
}

fn cost(pass: &Pass, hook_ns: Option<f64>) -> Cost {
    let shares = pass.threads.iter().filter_map(|it| {
        let life = it
            .facts
            .last_ns
            .saturating_sub(it.facts.first_ns?)
            .saturating_sub(it.facts.lost_ns);
        (life >= SHORTEST_THREAD_NS).then(|| ((it.facts.hooks_ns / life as f64).min(1.0), it))
    });
    let worst = shares.max_by(|a, b| a.0.total_cmp(&b.0));
    Cost {
        hook_ns,
        worst_share: worst.map(|it| it.0),
        worst_thread: worst.map(|(_, it)| it.recording.thread_name(it.thread)),
        waited_ns: pass
            .threads
            .iter()
            .fold(0, |sum, it| it.facts.waited_ns.saturating_add(sum)),
        patching_ns: pass.patching_ns,
    }
}

/// Only the repeating function that took the most time is looked at, since helpers often have one path.
fn same_path(tallies: &Tallies, rows: &[Row]) -> Option<SamePath> {
    let row = rows
        .iter()
        .filter(|row| row.count >= IDLE_CALLS)
        .max_by_key(|row| row.raw_total_ns)?;
    let tally = &tallies.by_symbol[row.symbol.index()];
    let (count, same) = (tally.calls_in_full_sight, tally.same_path());
    (count >= IDLE_CALLS && same as f64 >= IDLE_SHARE * count as f64).then(|| SamePath {
        name: row.name.clone(),
        count,
        same,
    })
}

fn last_stack(dataset: &Dataset, visited: &Visited) -> Option<LastStack> {
    let Visited {
        recording,
        thread,
        facts,
    } = visited;
    let process = recording
        .process(thread.process)
        .filter(|process| process.cut_short && !facts.unfinished.is_empty())?;
    // An image that `exec` replaced with another traced one ended as it meant to.
    let replaced = recording
        .source
        .definitions
        .processes
        .range(process.id..)
        .skip(1)
        .take(256)
        .any(|(_, later)| later.pid == process.pid);
    let path = facts
        .unfinished
        .iter()
        .rev()
        .map(|&symbol| dataset.catalog.name(symbol).to_owned())
        .collect();
    (!replaced).then(|| LastStack {
        thread: recording.thread_name(thread),
        path,
    })
}
