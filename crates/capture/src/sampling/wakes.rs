//! Records which thread or interrupt woke a recorded thread, from the `sched_waking` tracepoint.
//!
//! The tracepoint fires in the waker. The kernel also delivers the sample to the events of the thread
//! that is woken, so wakers outside the target are seen without tracing the whole system.

use std::os::unix::fs::MetadataExt;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use taillight_analysis::ThreadName;
use taillight_builder::builder::RecordingBuilder;
use taillight_builder::procfs;
use taillight_builder::task_table::PidTid;
use taillight_perf::{Event as PerfEvent, Tracefs};
use taillight_recording::{Event, FunctionId, NameKind, State, Waker};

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
const MAX_CACHED_WAKERS: usize = 4096;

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
    builder: Arc<RecordingBuilder>,
    /// By tid.
    labels: FxHashMap<u32, Option<FunctionId>>,
}

impl Wakers {
    pub fn new(builder: Arc<RecordingBuilder>) -> Self {
        Self {
            builder,
            labels: FxHashMap::default(),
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
        let tid = if waking.is_in_interrupt {
            IDLE_TID
        } else {
            sampled.tid
        };
        let Some(label) = self.label(tasks, sampled.pid, tid) else {
            return;
        };
        tasks.push(waking.woken_tid, Event::Woken(Waker::Text(label)), time);
        // The thread now waits for a CPU.
        tasks.set_state(waking.woken_tid, State::Preempted, time);
    }

    fn label(&mut self, tasks: &Tasks, pid: u32, tid: u32) -> Option<FunctionId> {
        if self.labels.len() == MAX_CACHED_WAKERS {
            self.labels.clear();
        }
        *self.labels.entry(tid).or_insert_with(|| {
            if tid == IDLE_TID {
                let text = "a timer or another interrupt".into();
                return self.builder.label(NameKind::Waker, text);
            }
            let name = match tasks.thread(tid) {
                Some(thread) => thread.name.clone(),
                None => procfs::status(pid, tid).map_or(b"a thread".into(), |status| status.name),
            };
            let name = ThreadName {
                pid,
                tid,
                thread: String::from_utf8_lossy(&name).into(),
                rank: None,
            };
            self.builder.label(NameKind::Waker, name.to_string())
        })
    }
}
