//! Gives each process and thread one id in the recording.
//!
//! The tracer and the sampler each discover a task on their own, in either order, and each asks
//! for the task's id exactly once. So the first request from a [`Producer`] joins the entry that the
//! other producer made. A second request from the same producer means a new task under an old
//! number: the process has called `exec`, or the kernel has reused the pid or tid.
//!
//! A process does not wait for the tracer, which may hear of it after the sampler has seen it end. So
//! the sampler's latest entries are kept, and the tracer picks among them by time.

use std::collections::VecDeque;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, Weak};

use rustc_hash::FxHashMap;
use taillight_recording::{
    Definition, EarlierName, OutsideThread, Process, ProcessId, Rank, Thread, ThreadId,
};

use crate::builder::RecordingBuilder;
use crate::mutex::lock;
pub use crate::producer::Producer;

/// How long an ended thread keeps its id for the producer that lags behind.
const MAX_LAG_NS: u64 = 5_000_000_000;
/// How many of the sampler's latest processes are kept for a tracer that lags behind.
const RECENT_PROCESSES: usize = 4096;
/// How many earlier names of a process's threads are kept.
const MAX_RENAMES: u32 = 65_536;

/// Gives out the recording's process ids and thread ids.
pub struct TaskRegistry {
    ids: Arc<Ids>,
    /// The latest entry for each pid.
    processes: Mutex<FxHashMap<u32, Weak<ProcessEntry>>>,
    /// The sampler's latest entries, newest first.
    recent: Mutex<VecDeque<RecentProcess>>,
}

struct Ids {
    /// Where the ids are defined.
    builder: Arc<RecordingBuilder>,
    next_process: AtomicU32,
    next_thread: AtomicU32,
}

impl Ids {
    fn new_thread(&self) -> ThreadId {
        ThreadId(self.next_thread.fetch_add(1, Relaxed))
    }
}

struct RecentProcess {
    pid: u32,
    began_ns: u64,
    entry: Arc<ProcessEntry>,
}

/// A process, from one `exec` to the next. Each change to the entry is written to the recording.
pub struct ProcessEntry {
    ids: Arc<Ids>,
    pub id: ProcessId,
    state: Mutex<ProcessState>,
}

struct ProcessState {
    definition: Process,
    seen_by: SeenBy,
    /// By tid.
    threads: FxHashMap<u32, ThreadEntry>,
    renames: u32,
}

struct ThreadEntry {
    definition: Thread,
    seen_by: SeenBy,
    ended_ns: Option<u64>,
}

impl ThreadEntry {
    /// Whether the thread ended so long ago that no producer can still be about to discover it.
    fn has_expired(&self, now_ns: u64) -> bool {
        self.ended_ns
            .is_some_and(|ended_ns| now_ns >= ended_ns + MAX_LAG_NS)
    }
}

/// The set of producers that have asked for a task's id.
#[derive(Default)]
struct SeenBy([bool; 2]);

impl SeenBy {
    fn contains(&self, producer: Producer) -> bool {
        self.0[producer as usize]
    }

    fn insert(&mut self, producer: Producer) {
        self.0[producer as usize] = true;
    }
}

impl TaskRegistry {
    pub fn new(builder: Arc<RecordingBuilder>) -> Arc<Self> {
        Arc::new(Self {
            ids: Arc::new(Ids {
                builder,
                next_process: AtomicU32::new(0),
                next_thread: AtomicU32::new(0),
            }),
            recent: Mutex::default(),
            processes: Mutex::default(),
        })
    }

    /// The entry for the process that `producer` has just discovered under `pid`.
    pub fn process(
        &self,
        producer: Producer,
        pid: u32,
        command: Vec<String>,
        began_ns: u64,
    ) -> Arc<ProcessEntry> {
        let mut processes = lock(&self.processes);
        let mut recent = lock(&self.recent);
        let is_candidate =
            |recent: &&RecentProcess| recent.pid == pid && recent.began_ns <= began_ns;
        let at_that_time = match producer {
            Producer::Tracer => recent.iter().find(is_candidate),
            Producer::Sampler => None,
        };
        let known = at_that_time
            .map(|recent| recent.entry.clone())
            .or_else(|| processes.get(&pid).and_then(Weak::upgrade))
            .filter(|entry| {
                let state = lock(&entry.state);
                let had_ended = state.definition.ended_ns.is_some_and(|ns| ns < began_ns);
                !state.seen_by.contains(producer) && !had_ended
            });
        let entry = known.unwrap_or_else(|| {
            let entry = self.new_process(pid, began_ns);
            // Drop dead entries before the map would grow.
            if processes.len() == processes.capacity() {
                processes.retain(|_, entry| entry.strong_count() > 0);
            }
            processes.insert(pid, Arc::downgrade(&entry));
            entry
        });
        if producer == Producer::Sampler {
            recent.truncate(RECENT_PROCESSES - 1);
            recent.push_front(RecentProcess {
                pid,
                began_ns,
                entry: entry.clone(),
            });
        }
        lock(&entry.state).seen_by.insert(producer);
        entry.redefine(|definition| definition.command = command);
        entry
    }

    fn new_process(&self, pid: u32, began_ns: u64) -> Arc<ProcessEntry> {
        let id = ProcessId(self.ids.next_process.fetch_add(1, Relaxed));
        let state = ProcessState {
            definition: Process {
                id,
                pid,
                began_ns,
                ..Process::default()
            },
            seen_by: SeenBy::default(),
            threads: FxHashMap::default(),
            renames: 0,
        };
        Arc::new(ProcessEntry {
            ids: self.ids.clone(),
            id,
            state: Mutex::new(state),
        })
    }

    /// The pids of the processes that are not known to have ended.
    pub fn live_pids(&self) -> Vec<u32> {
        let is_live = |entry: Arc<ProcessEntry>| lock(&entry.state).definition.ended_ns.is_none();
        let processes = lock(&self.processes);
        let live = processes
            .iter()
            .filter(|(_, entry)| entry.upgrade().is_some_and(is_live));
        live.map(|(&pid, _)| pid).collect()
    }

    /// The latest thread that has had `tid` in the latest process that has had `pid`.
    pub fn thread_id(&self, pid: u32, tid: u32) -> Option<ThreadId> {
        let process = lock(&self.processes).get(&pid)?.upgrade()?;
        let state = lock(&process.state);
        Some(state.threads.get(&tid)?.definition.id)
    }

    /// Defines a thread that is not recorded but that events mention, such as a waker.
    pub fn outside_thread(&self, pid: u32, tid: u32, name: String) -> ThreadId {
        let id = self.ids.new_thread();
        let thread = OutsideThread { id, pid, tid, name };
        self.ids.builder.define(Definition::OutsideThread(thread));
        id
    }
}

impl ProcessEntry {
    fn define(&self, definition: Definition) {
        self.ids.builder.define(definition);
    }

    /// Changes the process's definition, and writes the new version.
    fn redefine(&self, change: impl FnOnce(&mut Process)) {
        let definition = &mut lock(&self.state).definition;
        change(definition);
        self.define(Definition::Process(definition.clone()));
    }

    pub fn is_seen_by(&self, producer: Producer) -> bool {
        lock(&self.state).seen_by.contains(producer)
    }

    pub fn command(&self) -> Vec<String> {
        lock(&self.state).definition.command.clone()
    }

    pub fn rank(&self) -> Option<Rank> {
        lock(&self.state).definition.rank.clone()
    }

    pub fn set_rank(&self, rank: Rank) {
        self.redefine(|definition| definition.rank = Some(rank));
    }

    /// Marks the process as one whose function calls are recorded.
    pub fn mark_has_calls(&self) {
        self.mark_calls(false);
    }

    /// As [`Self::mark_has_calls`]. `are_patched` says that the calls were timed by patches, and not by
    /// compiled-in hooks.
    pub fn mark_calls(&self, are_patched: bool) {
        let state = lock(&self.state);
        let had_calls = state.definition.has_calls;
        let had_only_patched = state.definition.has_only_patched_calls;
        drop(state);
        if !had_calls || (had_only_patched && !are_patched) {
            self.redefine(|definition| {
                definition.has_calls = true;
                definition.has_only_patched_calls = are_patched;
            });
        }
    }

    /// Records that the process had ended by `time_ns`. Of several such times the earliest is kept.
    /// `cut_short` says that the process did not run its exit handlers.
    pub fn end(&self, time_ns: u64, cut_short: bool) {
        self.redefine(|definition| {
            definition.ended_ns = Some(definition.ended_ns.unwrap_or(time_ns).min(time_ns));
            definition.cut_short |= cut_short;
        });
    }

    /// Defines a pseudo-thread, whose track holds what Taillight does to the process, such as muting.
    pub fn control_track(&self) -> ThreadId {
        self.control_thread(0, "taillight".into())
    }

    /// Defines one of Taillight's own threads.
    pub fn control_thread(&self, tid: u32, name: String) -> ThreadId {
        let id = self.ids.new_thread();
        self.define(Definition::Thread(Thread {
            id,
            process: self.id,
            tid,
            name,
            control: true,
            ..Thread::default()
        }));
        id
    }

    /// The id of the thread that `producer` has just discovered under `tid`.
    pub fn thread(&self, producer: Producer, tid: u32, now_ns: u64) -> ThreadId {
        let threads = &mut lock(&self.state).threads;
        // Drop expired entries before the map would grow. The spare room keeps such sweeps rare.
        if threads.len() == threads.capacity() {
            threads.retain(|_, thread| !thread.has_expired(now_ns));
            threads.reserve(threads.len());
        }
        let mut thread = match threads.remove(&tid) {
            Some(thread) if !thread.seen_by.contains(producer) && !thread.has_expired(now_ns) => {
                thread
            }
            _ => self.new_thread(tid),
        };
        thread.seen_by.insert(producer);
        let id = thread.definition.id;
        threads.insert(tid, thread);
        id
    }

    fn new_thread(&self, tid: u32) -> ThreadEntry {
        let definition = Thread {
            id: self.ids.new_thread(),
            process: self.id,
            tid,
            ..Thread::default()
        };
        self.define(Definition::Thread(definition.clone()));
        ThreadEntry {
            definition,
            seen_by: SeenBy::default(),
            ended_ns: None,
        }
    }

    /// Sets a thread's name. The kernel reports every change of name to the sampler, so the tracer's
    /// names are ignored for a thread that the sampler knows.
    pub fn rename(&self, producer: Producer, tid: u32, name: &[u8]) {
        self.rename_from(producer, tid, name, None);
    }

    /// As [`Self::rename`]. With `time_ns`, the old name still applies before that time.
    pub fn rename_from(&self, producer: Producer, tid: u32, name: &[u8], time_ns: Option<u64>) {
        let state = &mut *lock(&self.state);
        let Some(thread) = state.threads.get_mut(&tid) else {
            return;
        };
        if producer == Producer::Tracer && thread.seen_by.contains(Producer::Sampler) {
            return;
        }
        let text = String::from_utf8_lossy(name);
        if thread.definition.name != text {
            let old_name = std::mem::replace(&mut thread.definition.name, text.into());
            let mut definition = thread.definition.clone();
            if let Some(until_ns) = time_ns
                && !old_name.is_empty()
            {
                state.renames += 1;
                if state.renames <= MAX_RENAMES {
                    definition.earlier_names.push(EarlierName {
                        name: old_name,
                        until_ns,
                    });
                } else if state.renames == MAX_RENAMES + 1 {
                    let pid = state.definition.pid;
                    self.ids.builder.warn(false, format!(
                        "the threads of pid {pid} were renamed over {MAX_RENAMES} times, so their later time counts under their last names"
                    ));
                }
            }
            self.define(Definition::Thread(definition));
        }
    }

    /// Records that thread `id` has ended, unless `tid` already belongs to a newer thread.
    pub fn end_thread(&self, tid: u32, id: ThreadId, now_ns: u64) {
        if let Some(thread) = lock(&self.state).threads.get_mut(&tid)
            && thread.definition.id == id
        {
            thread.ended_ns.get_or_insert(now_ns);
        }
    }
}

#[cfg(test)]
mod tests {
    use taillight_recording::Run;

    use super::Producer::{Sampler, Tracer};
    use super::*;

    const PID: u32 = 10;
    const TID: u32 = 11;

    fn registry() -> Arc<TaskRegistry> {
        let file = tempfile::tempfile().unwrap();
        let builder = RecordingBuilder::for_file(file, &Run::default()).unwrap();
        TaskRegistry::new(Arc::new(builder))
    }

    fn process() -> Arc<ProcessEntry> {
        registry().process(Sampler, PID, Vec::new(), 0)
    }

    fn thread_name(process: &ProcessEntry) -> String {
        lock(&process.state).threads[&TID].definition.name.clone()
    }

    #[test]
    fn both_producers_get_one_id_for_a_process_until_it_calls_exec() {
        let registry = registry();
        let sampled = registry.process(Sampler, PID, Vec::new(), 0);
        let traced = registry.process(Tracer, PID, Vec::new(), 1);
        assert_eq!(sampled.id, traced.id);

        let traced_after_exec = registry.process(Tracer, PID, Vec::new(), 2);
        let sampled_after_exec = registry.process(Sampler, PID, Vec::new(), 2);
        assert_ne!(traced_after_exec.id, traced.id);
        assert_eq!(traced_after_exec.id, sampled_after_exec.id);
    }

    #[test]
    fn a_late_tracer_gets_the_image_that_ran_at_its_time() {
        let registry = registry();
        let ids = [10, 20, 30].map(|began_ns| {
            let entry = registry.process(Sampler, PID, Vec::new(), began_ns);
            entry.end(began_ns + 10, false);
            entry.id
        });
        assert_eq!(registry.process(Tracer, PID, Vec::new(), 25).id, ids[1]);
        assert_eq!(registry.process(Tracer, PID, Vec::new(), 15).id, ids[0]);
        let after_all = registry.process(Tracer, PID, Vec::new(), 45);
        assert!(!ids.contains(&after_all.id));
    }

    #[test]
    fn a_reused_tid_gets_a_new_id() {
        let process = process();
        let first = process.thread(Sampler, TID, 0);
        assert_eq!(process.thread(Tracer, TID, 0), first);
        assert_ne!(process.thread(Sampler, TID, 1), first);
    }

    #[test]
    fn an_ended_thread_keeps_its_id_for_a_lagging_producer_but_not_for_ever() {
        for (asked_ns, is_same) in [(MAX_LAG_NS - 1, true), (MAX_LAG_NS, false)] {
            let process = process();
            let id = process.thread(Sampler, TID, 0);
            process.end_thread(TID, id, 0);
            assert_eq!(process.thread(Tracer, TID, asked_ns) == id, is_same);
        }
    }

    #[test]
    fn the_tracer_names_only_threads_that_the_sampler_does_not_know() {
        let process = process();
        process.thread(Tracer, TID, 0);
        process.rename(Tracer, TID, b"early");
        assert_eq!(thread_name(&process), "early");

        process.thread(Sampler, TID, 0);
        process.rename(Sampler, TID, b"current");
        process.rename(Tracer, TID, b"stale");
        assert_eq!(thread_name(&process), "current");
    }

    #[test]
    fn a_process_keeps_its_earliest_end() {
        let process = process();
        process.end(20, true);
        process.end(10, false);
        process.end(30, false);
        let definition = &lock(&process.state).definition;
        assert_eq!(definition.ended_ns, Some(10));
        assert!(definition.cut_short);
    }
}
