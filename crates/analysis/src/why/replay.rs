//! Reads the events around the instances that `why` explains, and makes a breakdown of each.
//!
//! First each thread that worked on an instance is replayed. Then one pass over all threads' samples
//! finds what lies outside the instances: who preempted them, and the baseline profile.
//!
//! An *instance* is one call, span, request, busy period or stall.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::ControlFlow;

use taillight_recording::{Event, NameKind, TimeRange, Tracks};

use super::attribution::Interval;
use super::baseline::{BaselineProfile, BaselineSamples};
use super::breakdown::{Breakdown, HoldupKind, Preemption, TimeBucket};
use super::instance::{ExecutorHold, Instance, InstanceKind, RecordedThread};
use super::paths::PathTable;
use super::preemption::PreemptionMatcher;
use super::server::{self, ServerCandidate};
use super::sleeps::Sleeps;
use super::thread_state::ThreadState;
use crate::dataset::Dataset;
use crate::dataset::recording::Recording;
use crate::dataset::stops::Stops;
use crate::passes::shared::SharedPasses;

/// After this many events outside every interval, seeking is faster than reading on.
const EVENTS_BEFORE_SEEK: u64 = 200_000;

/// The result of [`replay`].
pub struct Replayed<'a> {
    /// One for each instance, in the same order.
    pub breakdowns: Vec<Breakdown<'a>>,
    /// The paths that the breakdowns refer to.
    pub paths: PathTable,
    pub baseline: BaselineProfile,
}

/// Makes a breakdown of each instance. Samples in the `outliers` are left out of the baseline profile,
/// which is empty if there is no such list.
pub fn replay<'a>(
    passes: &SharedPasses<'a>,
    instances: &[&Instance],
    outliers: Option<&[TimeRange]>,
) -> Replayed<'a> {
    let dataset = passes.dataset;
    let mut plan = Plan::default();
    for instance in instances {
        plan.add_instance(&dataset.recordings[instance.recording], instance);
    }
    let instance_of_candidate = plan.add_server_candidates(dataset, instances);
    let Plan {
        mut breakdowns,
        intervals,
    } = plan;

    // The baseline profile is of the replayed threads.
    let replayed_threads = match outliers {
        Some(_) => Vec::from_iter(intervals.keys().copied()),
        None => Vec::new(),
    };
    let mut paths = PathTable::default();
    for (thread, mut pending) in intervals {
        pending.sort_by_key(|interval| Reverse(interval.time.from));
        let recording = &dataset.recordings[thread.recording];
        let sleeps = match recording.has(NameKind::SystemCall) {
            true => Sleeps::read(
                passes,
                recording,
                thread.id,
                pending.iter().map(|interval| interval.time),
            ),
            false => Sleeps::default(),
        };
        while !pending.is_empty() {
            let state = ThreadState::new(dataset, thread, &sleeps);
            replay_until_seek(state, &mut pending, &mut breakdowns, &mut paths);
        }
    }

    let outliers = TimeRange::join(outliers.unwrap_or_default().iter().copied());
    let mut baseline = BaselineProfile::default();
    for recording in &dataset.recordings {
        let samples = read_samples(recording, &replayed_threads, &outliers, &mut breakdowns);
        baseline.add(recording, samples);
    }
    for breakdown in &breakdowns {
        debug_assert!(
            breakdown.adds_up(),
            "{} of {} ns are in no bucket",
            breakdown.unattributed_ns(),
            breakdown.duration_ns
        );
    }

    let candidates = instance_of_candidate
        .into_iter()
        .zip(breakdowns.split_off(instances.len()))
        .map(|(instance, breakdown)| ServerCandidate {
            instance,
            breakdown,
        });
    server::choose(&mut breakdowns, candidates.collect(), &paths, &baseline);
    Replayed {
        breakdowns,
        paths,
        baseline,
    }
}

/// The breakdowns to fill, and each thread's intervals that fill them.
#[derive(Default)]
struct Plan<'a> {
    breakdowns: Vec<Breakdown<'a>>,
    intervals: BTreeMap<RecordedThread, Vec<Interval>>,
}

impl Plan<'_> {
    fn add_instance(&mut self, recording: &Recording, instance: &Instance) {
        let mut breakdown = Breakdown {
            recording: instance.recording,
            duration_ns: instance.duration_ns,
            ..Breakdown::default()
        };
        let longest = instance.intervals.iter().max_by_key(|stage| stage.length());
        for (index, stage) in instance.intervals.iter().enumerate() {
            let time = stage.time();
            if let InstanceKind::WakingUp { cpu } = instance.kind {
                let own_clock = recording.own_clock(stage.thread);
                breakdown.preemptions.push(Preemption {
                    time,
                    cpu,
                    own_clock,
                    was_woken: true,
                });
            } else if stage.waits {
                let process = recording.thread(stage.thread).process;
                let is_inside =
                    |hold: &&ExecutorHold| time.overlap(hold.time.from, hold.time.to) > 0;
                if let Some(&hold) = instance.holds.iter().find(is_inside) {
                    breakdown.charge_held_wait(*stage, hold, recording.stops(process));
                    continue;
                }
                breakdown.charge_wait(*stage, recording.stops(process));
                let next = instance.intervals.get(index + 1);
                if let Some(next) = next.filter(|next| !next.waits && stage.behind.is_some()) {
                    let bucket = TimeBucket::queued(stage);
                    breakdown.add_holdup(bucket, time, HoldupKind::HeldBy(next.thread));
                }
            } else {
                let thread = RecordedThread {
                    recording: instance.recording,
                    id: stage.thread,
                };
                let mut interval = Interval::new(self.breakdowns.len(), instance, stage);
                interval.sets_final_path =
                    instance.kind == InstanceKind::Holdup && longest == Some(stage);
                self.intervals.entry(thread).or_default().push(interval);
            }
        }
        self.breakdowns.push(breakdown);
    }

    /// Adds a breakdown for each message of a load and each thread that may have served it. Returns
    /// the index of each new breakdown's instance.
    fn add_server_candidates(&mut self, dataset: &Dataset, instances: &[&Instance]) -> Vec<usize> {
        let servers: Vec<_> = dataset
            .recordings
            .iter()
            .map(|recording| server::threads(dataset, recording))
            .collect();
        let mut indices = Vec::new();
        for (index, instance) in instances.iter().enumerate() {
            // A message is at the server in its last stage.
            let Some((at_server, earlier)) = instance
                .intervals
                .split_last()
                .filter(|_| instance.kind == InstanceKind::Work)
            else {
                continue;
            };
            for &thread in &servers[instance.recording] {
                let mut breakdown = Breakdown {
                    recording: thread.recording,
                    server: Some(thread.id),
                    duration_ns: instance.duration_ns,
                    ..Breakdown::default()
                };
                for &wait in earlier {
                    // These waits are the sender's, which the recorder never stops.
                    breakdown.charge_wait(wait, Stops::default());
                }
                let interval = Interval::new(self.breakdowns.len(), instance, at_server);
                self.intervals.entry(thread).or_default().push(interval);
                self.breakdowns.push(breakdown);
                indices.push(index);
            }
        }
        indices
    }
}

/// Seeks to the earliest `pending` interval, which is the last, and charges intervals until the next
/// is far away. It always charges at least one.
fn replay_until_seek<'a>(
    mut state: ThreadState<'a, '_>,
    pending: &mut Vec<Interval>,
    breakdowns: &mut [Breakdown<'a>],
    paths: &mut PathTable,
) {
    let thread = state.id;
    let range = TimeRange {
        from: pending.last().map_or(0, |interval| interval.time.from),
        ..TimeRange::ALL
    };
    let pending_at_start = pending.len();
    let mut active = Vec::new();
    let mut idle_events = 0;
    let mut next_is_far = false;
    let mut stopped_early = false;
    let source = &state.recording.source;
    source.read(
        &[thread],
        Tracks::CallsAndSamples,
        range,
        |_, time, event| {
            while let Some(interval) = pending.pop_if(|interval| interval.time.from < time) {
                active.push(interval);
            }
            if active.is_empty() {
                idle_events += 1;
            } else {
                idle_events = 0;
                active.retain_mut(|interval| {
                    let breakdown = &mut breakdowns[interval.breakdown];
                    interval.follow(time, event, &mut state, breakdown, paths)
                });
                // The index of chunks may show at once that the next interval is far off.
                if active.is_empty()
                    && let Some(next) = pending.last()
                {
                    let between = TimeRange {
                        from: time,
                        to: next.time.from,
                    };
                    next_is_far = source.calls_within(thread, between) > EVENTS_BEFORE_SEEK;
                }
            }
            state.follow(time, event);
            stopped_early = active.is_empty()
                && pending.len() < pending_at_start
                && (pending.is_empty() || next_is_far || idle_events > EVENTS_BEFORE_SEEK);
            if stopped_early {
                ControlFlow::Break(())
            } else {
                ControlFlow::Continue(())
            }
        },
    );
    if !stopped_early {
        for interval in active.into_iter().chain(pending.drain(..)) {
            let breakdown = &mut breakdowns[interval.breakdown];
            interval.finish(&mut state, breakdown, paths);
        }
    }
}

/// Reads a recording's tracks of samples once, to charge the breakdowns' preemptions and to gather the
/// baseline's samples. `replayed_threads` and `outliers` are sorted.
fn read_samples<'o>(
    recording: &Recording,
    replayed_threads: &[RecordedThread],
    outliers: &'o [TimeRange],
    breakdowns: &mut [Breakdown],
) -> BaselineSamples<'o> {
    let mut preemptions = PreemptionMatcher::new(recording, breakdowns);
    let mut samples = BaselineSamples::new(recording, outliers);
    for thread in recording.definitions().threads.values() {
        let key = RecordedThread::new(recording, thread);
        let was_replayed = replayed_threads.binary_search(&key).is_ok();
        if !was_replayed && preemptions.is_empty() {
            continue;
        }
        preemptions.begin_thread();
        let source = &recording.source;
        source.read(
            &[thread.id],
            Tracks::Samples,
            if was_replayed {
                recording.range
            } else {
                preemptions.time_range()
            },
            |_, time, event| {
                match event {
                    Event::Sample { sampler, stack, .. } if was_replayed => {
                        samples.add(time, sampler, stack)
                    }
                    Event::State(state) => preemptions.follow(thread, time, state),
                    _ => {}
                }
                ControlFlow::Continue(())
            },
        );
    }
    preemptions.finish();
    samples
}
