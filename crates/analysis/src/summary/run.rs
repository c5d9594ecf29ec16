//! The totals of a run: what was recorded, how it ended, and what the scheduler did with it.

use rustc_hash::FxHashSet;
use serde::Serialize;
use taillight_recording::Snapshot;

use crate::dataset::Dataset;
use crate::dataset::thread_name::ThreadName;
use crate::passes::calls::reader::{CallsRead, ThreadRead};
use crate::passes::samples::profile::SampleProfile;
use crate::views::{calls, threads};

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

/// The sums over all threads. `None` where it was not measured.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Scheduling {
    pub threads: usize,
    pub cpu_ns: Option<u64>,
    pub preempted_ns: Option<u64>,
    pub page_faults: Option<u64>,
}

pub(super) fn scheduling(profile: &SampleProfile) -> Scheduling {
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
pub(super) fn snapshots(dataset: &Dataset) -> Option<Vec<Snapshot>> {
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

pub(super) fn run(dataset: &Dataset, read: &CallsRead, rows: &[calls::Row]) -> Run {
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
