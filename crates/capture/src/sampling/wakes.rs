//! Who woke a recorded thread, from the scheduler's tracepoint. The kernel hands that to the thread that is woken.

use std::os::unix::fs::MetadataExt;

use taillight_analysis::ThreadName;
use taillight_perf::{Event as PerfEvent, Tracefs};
use taillight_recording::{Event, NameKind, State};

use super::sampler::Sampler;
use taillight_builder::procfs;

const TRACEPOINT: &str = "sched/sched_waking";
/// The tracepoint numbers threads as the first pid namespace does, which has this inode.
const FIRST_NAMESPACE: u64 = 0xefff_fffc;
/// A record's third byte has these bits for a hard or a soft interrupt.
const IN_INTERRUPT: u8 = 0x18;
const MOST_WAKERS: usize = 4096;

/// The event, and where its records have the thread that is woken.
pub fn event(tracefs: &Tracefs) -> Option<(PerfEvent, usize)> {
    std::fs::metadata("/proc/self/ns/pid")
        .ok()
        .filter(|namespace| namespace.ino() == FIRST_NAMESPACE)?;
    tracefs
        .event(TRACEPOINT)
        .ok()
        .zip(tracefs.offset(TRACEPOINT, "pid"))
}

impl Sampler {
    pub fn wake(&mut self, pid: u32, tid: u32, raw: &[u8], offset: usize, time: u64) -> Option<()> {
        let woken = u32::from_ne_bytes(*raw.get(offset..)?.first_chunk()?);
        self.tasks
            .threads
            .get(&woken)
            .filter(|task| task.state == State::Blocked)?;
        let tid = if raw.get(2)? & IN_INTERRUPT == 0 {
            tid
        } else {
            0
        };
        if self.wakers.len() == MOST_WAKERS {
            self.wakers.clear();
        }
        let name = || {
            let name = self.tasks.threads.get(&tid).map(|task| task.name.clone());
            let name = name
                .or_else(|| Some(procfs::status(pid, tid)?.name))
                .unwrap_or_else(|| b"a thread".into());
            ThreadName {
                pid,
                tid,
                thread: String::from_utf8_lossy(&name).into(),
                rank: None,
            }
            .to_string()
        };
        let label = || {
            self.builder.label(
                NameKind::Waker,
                if tid == 0 {
                    "a timer or another interrupt".into()
                } else {
                    name()
                },
            )
        };
        let waker = (*self.wakers.entry(tid).or_insert_with(label))?;
        self.tasks.push(
            woken,
            Event::Woken(taillight_recording::Waker::Text(waker)),
            time,
        );
        self.tasks.set_state(woken, State::Preempted, time);
        Some(())
    }
}
