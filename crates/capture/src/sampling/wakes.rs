//! Records which thread or interrupt woke a recorded thread, from the `sched_waking` tracepoint.
//!
//! The tracepoint fires in the waker. The kernel also delivers the sample to the events of the thread
//! that is woken, so wakers outside the target are seen without tracing the whole system.

use std::os::unix::fs::MetadataExt;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use taillight_builder::procfs;
use taillight_builder::task_table::PidTid;
use taillight_builder::tasks::TaskRegistry;
use taillight_perf::{Event as PerfEvent, Tracefs};
use taillight_recording::{Event, State, ThreadId, Waker};

use super::recorder_threads;
use super::tasks::Tasks;

const TRACEPOINT: &str = "sched/sched_waking";
/// The inode of the initial pid namespace: the kernel's `PROC_PID_INIT_INO`.
const INITIAL_PID_NAMESPACE: u64 = 0xefff_fffc;
/// Where every tracepoint's record has its `common_flags`.
const FLAGS_OFFSET: usize = 2;
/// `TRACE_FLAG_HARDIRQ | TRACE_FLAG_SOFTIRQ`
const INTERRUPT_FLAGS: u8 = 0x18;
/// The tid of a CPU's idle task, which wakes a thread only on behalf of an interrupt.
const IDLE_TID: u32 = 0;
/// How many wakers that are not recorded get a definition of their own.
const MAX_OUTSIDE_THREADS: usize = 16 << 10;
/// Stands for all the wakers past that limit.
const ANY_OTHER_THREAD: PidTid = PidTid { pid: 0, tid: 0 };

/// The `sched_waking` tracepoint of this kernel.
pub struct Tracepoint {
    pub event: PerfEvent,
    /// Where the tracepoint's record has the tid of the thread that is woken.
    pub tid_offset: usize,
}

impl Tracepoint {
    /// Returns `None` if the kernel lacks the tracepoint, or if the recorder is in a nested pid
    /// namespace. The tracepoint's tids are those of the initial namespace.
    pub fn find(tracefs: &Tracefs) -> Option<Self> {
        if std::fs::metadata("/proc/self/ns/pid").ok()?.ino() != INITIAL_PID_NAMESPACE {
            return None;
        }
        Some(Self {
            event: tracefs.event(TRACEPOINT).ok()?,
            tid_offset: tracefs.offset(TRACEPOINT, "pid")?,
        })
    }
}

/// The fields of a `sched_waking` record that are used.
struct Waking {
    woken_tid: u32,
    /// If set, the sampled thread is not the waker. It only happened to be interrupted.
    is_in_interrupt: bool,
}

impl Waking {
    fn parse(raw: &[u8], tid_offset: usize) -> Option<Self> {
        Some(Self {
            woken_tid: u32::from_ne_bytes(*raw.get(tid_offset..)?.first_chunk()?),
            is_in_interrupt: raw.get(FLAGS_OFFSET)? & INTERRUPT_FLAGS != 0,
        })
    }
}

/// Turns `sched_waking` samples into `Woken` events.
pub struct Wakers {
    registry: Arc<TaskRegistry>,
    /// The ids of the wakers that are not recorded.
    outside_threads: FxHashMap<PidTid, ThreadId>,
}

impl Wakers {
    pub fn new(registry: Arc<TaskRegistry>) -> Self {
        Self {
            registry,
            outside_threads: FxHashMap::default(),
        }
    }

    /// Handles the `raw` record of a sample that was taken in thread `sampled`.
    pub fn handle_wake(
        &mut self,
        tasks: &mut Tasks,
        sampled: PidTid,
        raw: &[u8],
        tid_offset: usize,
        time: u64,
    ) {
        let Some(waking) = Waking::parse(raw, tid_offset) else {
            return;
        };
        // A wake between two recorded threads arrives twice. The first ends the `Blocked` state.
        let woken = tasks.thread(waking.woken_tid);
        if woken.is_none_or(|thread| thread.data.state != State::Blocked) {
            return;
        }
        let waker = if waking.is_in_interrupt || sampled.tid == IDLE_TID {
            Waker::Interrupt
        } else {
            Waker::Thread(self.thread_id(tasks, sampled))
        };
        tasks.push(waking.woken_tid, Event::Woken(waker), time);
        // The thread now waits for a CPU.
        tasks.set_state(waking.woken_tid, State::Preempted, time);
    }

    /// The id of a waker. A thread that is not recorded is defined as an outside thread on first use.
    fn thread_id(&mut self, tasks: &Tasks, waker: PidTid) -> ThreadId {
        if let Some(thread) = tasks.thread(waker.tid) {
            return thread.id;
        }
        if let Some(&id) = self.outside_threads.get(&waker) {
            return id;
        }
        // An exiting thread wakes its parent, or a thread that joins it, after `PERF_RECORD_EXIT`.
        if let Some(id) = tasks.recently_ended(waker) {
            return id;
        }
        let has_room = self.outside_threads.len() < MAX_OUTSIDE_THREADS;
        let task = if has_room { waker } else { ANY_OTHER_THREAD };
        *self.outside_threads.entry(task).or_insert_with(|| {
            let name = match procfs::status(task.pid, task.tid) {
                _ if task.pid == std::process::id() => recorder_threads::name_of(task.tid),
                Some(status) => String::from_utf8_lossy(&status.name).into(),
                None => "a thread".into(),
            };
            self.registry.outside_thread(task.pid, task.tid, name)
        })
    }
}

#[cfg(test)]
mod tests {
    use taillight_builder::builder::RecordingBuilder;
    use taillight_builder::task_table::TaskTable;
    use taillight_recording::{Run, TimeRange};

    use super::*;

    /// Above the kernel's `PID_MAX_LIMIT`, so that `/proc` knows none of these tasks.
    const FIRST_PID: u32 = 5_000_000;

    fn main_thread(number: usize) -> PidTid {
        let pid = FIRST_PID + number as u32;
        PidTid { pid, tid: pid }
    }

    fn start() -> (Wakers, Tasks) {
        let file = tempfile::tempfile().unwrap();
        let builder = Arc::new(RecordingBuilder::for_file(file, &Run::default()).unwrap());
        let registry = TaskRegistry::new(builder.clone());
        let table = TaskTable::new(builder.clone(), registry.clone(), Arc::default());
        let tasks = Tasks::new(builder, table, TimeRange { from: 0, to: 100 });
        (Wakers::new(registry), tasks)
    }

    #[test]
    fn a_recorded_waker_has_its_own_id_even_just_after_its_exit() {
        let (mut wakers, mut tasks) = start();
        let waker = main_thread(0);
        tasks.exec(waker.pid, b"server", 0, 1);
        let id = tasks.thread(waker.tid).unwrap().id;
        assert_eq!(wakers.thread_id(&tasks, waker), id);
        tasks.end_thread(waker.tid, 2);
        assert_eq!(wakers.thread_id(&tasks, waker), id);
        assert_ne!(wakers.thread_id(&tasks, main_thread(1)), id);
    }

    #[test]
    fn outside_wakers_past_the_limit_share_one_id_and_earlier_ones_keep_theirs() {
        let (mut wakers, tasks) = start();
        let ids: Vec<ThreadId> = (0..MAX_OUTSIDE_THREADS + 2)
            .map(|number| wakers.thread_id(&tasks, main_thread(number)))
            .collect();
        assert_ne!(ids[MAX_OUTSIDE_THREADS - 1], ids[MAX_OUTSIDE_THREADS]);
        assert_eq!(ids[MAX_OUTSIDE_THREADS], ids[MAX_OUTSIDE_THREADS + 1]);
        assert_eq!(wakers.thread_id(&tasks, main_thread(0)), ids[0]);
    }
}
