//! Explains the time that a message of `taillight load` spent at its server, from a recording of that
//! server on the same clock.
//!
//! Nothing says which thread served a message, so each of the server's busiest threads is replayed over
//! the message's time. Of those that ran then, and that run during many messages, the one that was held
//! up longest is chosen.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;
use taillight_recording::Tracks;

use super::baseline::BaselineProfile;
use super::breakdown::{Breakdown, Location, TimeBucket};
use super::instance::RecordedThread;
use super::paths::PathTable;
use crate::dataset::Dataset;
use crate::dataset::recording::Recording;

/// How many of the server's threads are replayed.
const MOST_THREADS: usize = 8;
/// A thread does not serve if the busiest has this many times its events.
const QUIET_RATIO: u64 = 100;
/// A thread is preferred if it ran during this share of the messages.
const SERVING_SHARE: f64 = 0.125;
/// How much of its time in usual code a thread counts as held up.
const USUAL_CODE_WEIGHT: f64 = 0.1;
/// The same for its waits for work, in which it may have been stopped.
const IDLE_WEIGHT: f64 = 0.01;

/// The breakdown of a message, supposing that one of the server's threads served it.
pub struct ServerCandidate<'a> {
    /// The message's index among the replayed instances.
    pub instance: usize,
    pub breakdown: Breakdown<'a>,
}

/// The threads that may have served the messages of `load`. Empty unless it is a recording of a load.
pub fn threads(dataset: &Dataset, load: &Recording) -> Vec<RecordedThread> {
    let load_run = &load.definitions().run;
    if load_run.target.is_none() {
        return Vec::new();
    }
    let mut threads = Vec::new();
    for recording in &dataset.recordings {
        let run = &recording.definitions().run;
        let may_be_server = run.target.is_none()
            && run.boot_id == load_run.boot_id
            && recording
                .source
                .time_range()
                .touches(load.source.time_range());
        if !may_be_server {
            continue;
        }
        for thread in recording.threads_with(Tracks::All) {
            if recording.own_clock(thread.id).is_none() {
                threads.push(RecordedThread::new(recording, thread));
            }
        }
    }
    let events = |thread: &RecordedThread| {
        dataset.recordings[thread.recording]
            .source
            .events(thread.id)
    };
    threads.sort_by_cached_key(|thread| Reverse(events(thread)));
    let fewest_events = threads.first().map_or(0, events) / QUIET_RATIO;
    threads.retain(|thread| events(thread) >= fewest_events);
    threads.truncate(MOST_THREADS);
    threads
}

/// Replaces each message's breakdown with its best candidate, if any of the server's threads ran.
pub fn choose<'a>(
    breakdowns: &mut [Breakdown<'a>],
    mut candidates: Vec<ServerCandidate<'a>>,
    paths: &PathTable,
    baseline: &BaselineProfile,
) {
    candidates.retain(|candidate| has_run(&candidate.breakdown));
    let thread_of = |breakdown: &Breakdown| (breakdown.recording, breakdown.server);
    let mut messages_by_thread: FxHashMap<_, f64> = FxHashMap::default();
    for candidate in &candidates {
        *messages_by_thread
            .entry(thread_of(&candidate.breakdown))
            .or_default() += 1.0;
    }
    let fewest_messages = SERVING_SHARE * breakdowns.len() as f64;
    // The best candidates come last, and so overwrite the others.
    candidates.sort_by_cached_key(|ServerCandidate { breakdown, .. }| {
        let is_serving = messages_by_thread[&thread_of(breakdown)] >= fewest_messages;
        (is_serving, held_up_ns(breakdown, paths, baseline))
    });
    for candidate in candidates {
        breakdowns[candidate.instance] = candidate.breakdown;
    }
}

/// Whether the thread was on a CPU at all.
fn has_run(breakdown: &Breakdown) -> bool {
    breakdown.buckets.keys().any(|bucket| {
        matches!(
            bucket,
            TimeBucket::Code(_)
                | TimeBucket::UntracedCode(_)
                | TimeBucket::PageFaults(_)
                | TimeBucket::Unsampled { .. }
        )
    })
}

/// For how long the thread was kept from its usual work.
fn held_up_ns(breakdown: &Breakdown, paths: &PathTable, baseline: &BaselineProfile) -> u64 {
    let is_rare = |location: Location| {
        let mut nodes = paths.nodes(location.path);
        nodes.any(|node| node.is_sampled && baseline.is_rare(node.symbol))
    };
    let mut ns = (IDLE_WEIGHT - 1.0) * breakdown.idle_ns as f64;
    for (&bucket, amount) in &breakdown.buckets {
        let weight = match bucket {
            TimeBucket::Code(location) if is_rare(location) => 1.0,
            TimeBucket::Code(_) | TimeBucket::UntracedCode(_) => USUAL_CODE_WEIGHT,
            TimeBucket::Recorder(_) => 0.0,
            _ => 1.0,
        };
        ns += weight * amount.ns;
    }
    ns as u64
}
