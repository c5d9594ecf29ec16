//! Keeps the tracepoint for wakes from slowing a target that starts many threads.
//!
//! A new thread inherits the tracepoint's event once for each CPU, and each time the kernel searches its
//! list of all tracepoints, under a global lock. When that would cost too much, the inherited events are
//! closed. From then on the recorder opens the event itself, on each thread that has lived for a while.

use rustc_hash::FxHashMap;
use taillight_perf::{Descriptor, Request, Start};
use taillight_recording::{Role, SamplerId, ThreadId};

use super::perf_events::{EventInfo, PerfEvents};
use super::permission::THIS_THREAD;
use super::plan::Plan;
use super::rings::CpuRing;
use super::tasks::Tasks;
use crate::sys;

/// About what inheriting one event costs.
const INHERIT_NS: u64 = 30_000;
/// Inheriting may take one part in this many of the time, and a burst on top.
const TIME_PARTS: u64 = 200;
const BURST_NS: u64 = 5_000_000;
/// How long a thread lives before it gets events of its own.
const MIN_AGE_NS: u64 = 20_000_000;
/// Opening takes as long as inheriting, and the rings are not read meanwhile.
const MAX_OPENS_PER_UPDATE: usize = 64;
/// A thread with events of its own is slower to switch to, since it shares them with no other.
const MAX_THREADS: usize = 512;

pub enum WakeEvents {
    Inherited {
        /// When the cost so far will have been earned.
        paid_off_ns: u64,
        tasks_seen: u64,
    },
    OpenedByRecorder {
        /// Closing a tracepoint's last event takes tens of milliseconds, so one stays open.
        _anchor: Option<Descriptor>,
        threads: FxHashMap<ThreadId, WatchedThread>,
        /// How many threads may have events at once.
        max_threads: usize,
    },
}

pub struct WatchedThread {
    tid: u32,
    first_seen_ns: u64,
    /// `None` until the thread is old enough.
    events: Option<Vec<Descriptor>>,
}

impl WakeEvents {
    pub fn new(now_ns: u64) -> Self {
        Self::Inherited {
            paid_off_ns: now_ns,
            tasks_seen: 0,
        }
    }

    /// Call this after each reading of the rings. Returns advice for the user, if some threads get no events.
    pub fn update(
        &mut self,
        plan: &Plan,
        events: &mut PerfEvents,
        rings: &[CpuRing],
        tasks: &Tasks,
        now_ns: u64,
    ) -> Option<String> {
        let (source, request) = wake_source(plan)?;
        let mut advice = None;
        match self {
            Self::Inherited {
                paid_off_ns,
                tasks_seen,
            } => {
                let new_tasks = tasks.started - std::mem::replace(tasks_seen, tasks.started);
                let cost_ns = new_tasks * plan.cpus.len() as u64 * INHERIT_NS;
                *paid_off_ns = now_ns.max(*paid_off_ns) + cost_ns * TIME_PARTS;
                if *paid_off_ns > now_ns + BURST_NS * TIME_PARTS {
                    let anchor = request.open(THIS_THREAD, plan.cpus[0], Start::Later).ok();
                    events.close_source(source);
                    *self = Self::OpenedByRecorder {
                        _anchor: anchor,
                        threads: FxHashMap::default(),
                        max_threads: MAX_THREADS.min(sys::free_descriptors() / 2 / plan.cpus.len()),
                    };
                }
            }
            Self::OpenedByRecorder {
                threads,
                max_threads,
                ..
            } => {
                let is_over = |id: &ThreadId, thread: &mut WatchedThread| {
                    !tasks.is_recording()
                        || tasks.thread(thread.tid).is_none_or(|live| live.id != *id)
                };
                for (_, thread) in threads.extract_if(is_over) {
                    events.close(thread.events.unwrap_or_default());
                }
                if !tasks.is_recording() {
                    return None;
                }
                let mut opens_left = MAX_OPENS_PER_UPDATE;
                for live in tasks.threads() {
                    if threads.len() >= *max_threads && !threads.contains_key(&live.id) {
                        advice.get_or_insert_with(|| format!("wakers are recorded for {max_threads} threads at a time, because more would slow the program"));
                        continue;
                    }
                    let thread = threads.entry(live.id).or_insert(WatchedThread {
                        tid: live.task.tid,
                        first_seen_ns: now_ns,
                        events: None,
                    });
                    if thread.events.is_none()
                        && now_ns >= thread.first_seen_ns + MIN_AGE_NS
                        && opens_left > 0
                    {
                        let info = EventInfo {
                            source: Some(source),
                            opened_on: thread.tid,
                        };
                        // Opening fails if the thread has just ended.
                        let opened = events.open_uninherited(request, info, rings);
                        thread.events = Some(opened.unwrap_or_default());
                        opens_left = opens_left.saturating_sub(plan.cpus.len());
                    }
                }
            }
        }
        advice
    }
}

fn wake_source(plan: &Plan) -> Option<(SamplerId, &Request)> {
    let mut sources = plan.sources.iter();
    let source = sources.find(|source| source.definition.role == Role::Wakes)?;
    Some((source.definition.id, source.request.as_ref()?))
}
