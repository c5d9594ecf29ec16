//! Tells the time in which a request awaited something from the time in which its executor was busy.
//!
//! Nothing records when a task becomes ready. But an executor that asks for work, and does not then poll
//! the task, shows that the task was not ready. So a long stretch in which the executor never asked, and
//! soon after which it polled the task, is taken to have held the task up.
//!
//! An *executor* is the threads of one process that share a name, if one of them waits for work in a
//! poll such as `epoll_wait`. With several threads, one that does not poll the task can still hold it
//! up: in tokio only one waits for timers and I/O at a time, and none does while that one runs a task.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use taillight_recording::{Action, ThreadId, TimeRange};

use super::instance::{ExecutorHold, Instance, RecordedThread};
use super::sleeps::touches_any;
use crate::dataset::catalog::Symbol;
use crate::dataset::recording::Recording;
use crate::passes::requests::request::StageInterval;
use crate::passes::requests::stats::RecordedJob;
use crate::passes::shared::SharedPasses;
use crate::passes::waits::census::Place;
use crate::passes::waits::follower::read_waits_around;

/// A shorter stretch, or a shorter excess over the usual wait, is not looked at.
const SHORTEST_HOLD_NS: u64 = 100_000;
/// After a hold, the task's thread asks for work at most this often before it polls the task.
const MOST_ASKS: usize = 4;
/// In those calls, it also sleeps for no more than the hold's length divided by this.
const SLEEP_DIVISOR: u64 = 4;
/// If a wait had taken this many times its usual length before the hold began, what it awaited was late.
const OVERDUE_RATIO: u64 = 3;
const MOST_THREADS: usize = 256;

/// One call in which a thread asked for work.
#[derive(Clone, Copy)]
struct Ask {
    time: TimeRange,
    is_poll: bool,
    slept_ns: u64,
}

/// What one thread did around the waits. Both lists are in order of time.
#[derive(Default)]
struct History {
    asks: Vec<Ask>,
    /// The times in which its system calls were not recorded.
    gaps: Vec<TimeRange>,
}

impl History {
    fn asks_in(&self, time: TimeRange) -> &[Ask] {
        let first = self.asks.partition_point(|ask| ask.time.to <= time.from);
        let end = self.asks.partition_point(|ask| ask.time.from < time.to);
        &self.asks[first..end.max(first)]
    }

    fn is_whole_in(&self, time: TimeRange) -> bool {
        !(self.gaps.iter()).any(|gap| time.overlap(gap.from, gap.to) > 0)
    }

    /// The parts of `time` in which the thread is known not to have asked, each with the ask that ended it.
    fn stretches(&self, time: TimeRange) -> Vec<Stretch> {
        let mut stretches = Vec::new();
        let mut from = time.from;
        for ask in self.asks_in(time).iter().map(Some).chain([None]) {
            let to = ask.map_or(time.to, |ask| ask.time.from).max(from);
            stretches.push(Stretch {
                time: TimeRange { from, to },
                ends_in_poll: ask.is_some_and(|ask| ask.is_poll),
            });
            from = ask.map_or(to, |ask| time.clamp(ask.time.to));
        }
        stretches.retain(|it| it.time.length() >= SHORTEST_HOLD_NS && self.is_whole_in(it.time));
        stretches
    }

    /// Whether the thread spent most of `time` waiting for timers and I/O, or may have.
    fn polls_in(&self, time: TimeRange) -> bool {
        let polls = self.asks_in(time).iter().filter(|ask| ask.is_poll);
        let polling_ns: u64 = polls
            .clone()
            .map(|ask| time.overlap(ask.time.from, ask.time.to))
            .sum();
        polling_ns > time.length() / 2 || polls.count() > MOST_ASKS
    }

    /// Whether the thread polled the task, at `resumed`, soon after `held` and with hardly any sleep between.
    fn resumes_after(&self, held: TimeRange, resumed: u64) -> bool {
        let between = TimeRange {
            from: held.to,
            to: resumed,
        };
        let asks = self.asks_in(between);
        let slept = |ask: &Ask| {
            ask.slept_ns
                .min(between.overlap(ask.time.from, ask.time.to))
        };
        asks.len() <= MOST_ASKS
            && asks.iter().map(slept).sum::<u64>() <= held.length() / SLEEP_DIVISOR
    }
}

/// A time in which a thread did not ask for work.
struct Stretch {
    time: TimeRange,
    ends_in_poll: bool,
}

/// A wait that took longer than usual.
struct LateWait {
    instance: usize,
    time: TimeRange,
    usual_ns: u64,
    is_await: bool,
    /// The thread that ended it.
    resumer: RecordedThread,
}

/// The `instances`, with their holds. `typical` say how long each stage's wait usually is.
pub fn with_holds(
    passes: &SharedPasses,
    instances: &[&Instance],
    typical: &[&Instance],
    long_jobs: &[RecordedJob],
) -> Vec<Instance> {
    let waits = late_waits(instances, &usual_waits(typical));
    let mut executors: BTreeMap<RecordedThread, Vec<ThreadId>> = BTreeMap::new();
    let mut times: BTreeMap<RecordedThread, Vec<TimeRange>> = BTreeMap::new();
    for wait in &waits {
        let recording = &passes.dataset.recordings[wait.resumer.recording];
        let threads = executors
            .entry(wait.resumer)
            .or_insert_with(|| executor_of(passes, recording, wait.resumer.id));
        for &id in threads.iter() {
            times
                .entry(RecordedThread { id, ..wait.resumer })
                .or_default()
                .push(wait.time);
        }
    }
    let histories = BTreeMap::from_iter(
        times
            .into_iter()
            .map(|(thread, times)| (thread, read_history(passes, thread, times))),
    );

    let mut instances = Vec::from_iter(instances.iter().copied().cloned());
    for wait in &waits {
        let threads = executors[&wait.resumer].iter();
        let executor = Vec::from_iter(threads.map(|&id| Member {
            id,
            history: &histories[&RecordedThread { id, ..wait.resumer }],
        }));
        let jobs = long_jobs
            .iter()
            .filter(|it| it.recording == wait.resumer.recording);
        let jobs = jobs.map(|it| it.job);
        let resumer = executor.iter().find(|member| member.id == wait.resumer.id);
        let hold = match resumer.filter(|resumer| resumer.history.is_whole_in(wait.time)) {
            Some(resumer) => longest_stretch(wait, resumer, &executor),
            // Without the system calls, a long poll of another task just before is the only evidence.
            None => jobs
                .clone()
                .filter(|job| wait.is_await && job.thread == wait.resumer.id)
                .map(|job| TimeRange {
                    from: wait.time.clamp(job.time.from),
                    to: wait.time.clamp(job.time.to),
                })
                .filter(|time| wait.time.to - time.to < time.length() / SLEEP_DIVISOR)
                .max_by_key(|time| time.length())
                .map(|time| ExecutorHold {
                    time,
                    thread: wait.resumer.id,
                    task: None,
                    is_inferred: true,
                }),
        };
        let Some(mut hold) = hold.and_then(|hold| while_ready(hold, wait)) else {
            continue;
        };
        let overlap_ns = |time: TimeRange| hold.time.overlap(time.from, time.to);
        hold.task = jobs
            .filter(|job| {
                job.thread == hold.thread && overlap_ns(job.time) > hold.time.length() / 2
            })
            .map(|job| job.request.name)
            .next();
        instances[wait.instance].holds.push(hold);
    }
    instances
}

/// The median, over the `typical` instances, of the longest wait in each stage.
fn usual_waits(typical: &[&Instance]) -> FxHashMap<Symbol, u64> {
    let mut lengths: FxHashMap<Symbol, Vec<u64>> = FxHashMap::default();
    for instance in typical {
        let mut longest: FxHashMap<Symbol, u64> = FxHashMap::default();
        for wait in instance.intervals.iter().filter(|interval| interval.waits) {
            let ns = longest.entry(wait.stage).or_default();
            *ns = wait.length().max(*ns);
        }
        for (stage, ns) in longest {
            lengths.entry(stage).or_default().push(ns);
        }
    }
    let median = |mut lengths: Vec<u64>| {
        lengths.sort_unstable();
        lengths[lengths.len() / 2]
    };
    FxHashMap::from_iter(
        lengths
            .into_iter()
            .map(|(stage, lengths)| (stage, median(lengths))),
    )
}

fn late_waits(instances: &[&Instance], usual: &FxHashMap<Symbol, u64>) -> Vec<LateWait> {
    let mut waits = Vec::new();
    for (index, instance) in instances.iter().enumerate() {
        for pair in instance.intervals.windows(2) {
            let [wait, next]: [StageInterval; 2] = [pair[0], pair[1]];
            let usual_ns = usual.get(&wait.stage).copied().unwrap_or(0);
            let is_late = wait.length() >= usual_ns.saturating_add(SHORTEST_HOLD_NS);
            if wait.waits && !next.waits && is_late && !wait.is_behind_job {
                waits.push(LateWait {
                    instance: index,
                    time: wait.time(),
                    usual_ns,
                    is_await: wait.is_await,
                    resumer: RecordedThread {
                        recording: instance.recording,
                        id: next.thread,
                    },
                });
            }
        }
    }
    waits
}

/// The threads of the executor that `resumer` belongs to. Empty if it belongs to no executor.
fn executor_of(passes: &SharedPasses, recording: &Recording, resumer: ThreadId) -> Vec<ThreadId> {
    let resumer = recording.thread(resumer);
    let census = |id| passes.waits().thread(recording, id);
    let mut threads = Vec::new();
    for thread in recording.definitions().threads.values() {
        let is_peer = thread.process == resumer.process && thread.name == resumer.name;
        if is_peer && census(thread.id).main_idle.is_some() {
            threads.push(thread.id);
        }
    }
    let polls = |&id: &ThreadId| {
        let census = census(id);
        let mut places = census
            .idle
            .iter()
            .filter(|place| matches!(place, Place::Call { .. }));
        places.any(|place| census.places[place].action == Some(Action::Poll))
    };
    if threads.len() > MOST_THREADS || !threads.iter().any(polls) {
        threads.clear();
    }
    threads
}

fn read_history(passes: &SharedPasses, thread: RecordedThread, times: Vec<TimeRange>) -> History {
    let recording = &passes.dataset.recordings[thread.recording];
    let census = passes.waits().thread(recording, thread.id);
    let times = TimeRange::join(times);
    let is_wanted = |time: TimeRange| touches_any(&times, time);
    // Nothing is known of the thread before it first asked.
    let first_asks = census
        .idle
        .iter()
        .map(|place| census.places[place].called.from);
    let mut history = History {
        asks: Vec::new(),
        gaps: vec![TimeRange {
            from: 0,
            to: first_asks.min().unwrap_or(u64::MAX),
        }],
    };
    read_waits_around(recording, thread.id, &times, |wait, sleeps| {
        history
            .gaps
            .extend(wait.gap_before.filter(|&gap| is_wanted(gap)));
        if census.is_idle(wait) && is_wanted(wait.time) {
            history.asks.push(Ask {
                // Where wake-ups are recorded, the wait for a CPU after one is not a part of the sleep.
                time: TimeRange {
                    to: sleeps.last().map_or(wait.time, |sleep| sleep.time).to,
                    ..wait.time
                },
                is_poll: wait.action() == Some(Action::Poll),
                slept_ns: sleeps.iter().map(|sleep| sleep.time.length()).sum(),
            });
        }
    });
    history
}

/// One thread of an executor.
struct Member<'h> {
    id: ThreadId,
    history: &'h History,
}

/// The longest stretch, on any thread of the executor, that may have kept the task from being polled.
fn longest_stretch(wait: &LateWait, resumer: &Member, executor: &[Member]) -> Option<ExecutorHold> {
    let mut holds = Vec::new();
    for member in executor {
        for Stretch { time, ends_in_poll } in member.history.stretches(wait.time) {
            let mut others = executor.iter().filter(|other| other.id != member.id);
            let is_polled_elsewhere = others.any(|other| other.history.polls_in(time));
            let is_resumers = member.id == resumer.id;
            // Another thread's work matters only if that thread had been the one to poll.
            let could_hold = is_resumers || (ends_in_poll && !is_polled_elsewhere);
            if could_hold && resumer.history.resumes_after(time, wait.time.to) {
                holds.push(ExecutorHold {
                    time,
                    thread: member.id,
                    task: None,
                    is_inferred: is_polled_elsewhere,
                });
            }
        }
    }
    holds.into_iter().max_by_key(|hold| hold.time.length())
}

/// The part of `hold` in which the task is likely to have been ready.
fn while_ready(mut hold: ExecutorHold, wait: &LateWait) -> Option<ExecutorHold> {
    let waited_ns = hold.time.from - wait.time.from;
    if waited_ns
        > OVERDUE_RATIO
            .saturating_mul(wait.usual_ns)
            .saturating_add(hold.time.length() / SLEEP_DIVISOR)
    {
        // What it awaited was late already, and may have come at any time in the hold.
        hold.time.from = hold.time.from.midpoint(hold.time.to);
        hold.is_inferred = true;
    } else {
        hold.time.from = hold.time.clamp(wait.time.from + wait.usual_ns);
    }
    (hold.time.length() >= SHORTEST_HOLD_NS).then_some(hold)
}
