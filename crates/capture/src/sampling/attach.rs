//! Opens perf events on every thread of running processes, for `record -p`. Doing so neither
//! stops nor changes them.

use std::io;

use rustc_hash::FxHashSet;
use taillight_builder::task_table::PidTid;
use taillight_builder::{clock, procfs};
use taillight_perf::Start;
use taillight_recording::State;

use super::perf_events::Starts;
use super::plan::Plan;
use super::reader::Reader;
use crate::family::Family;
use crate::{Error, sys};

/// How often a process's list of threads is read. A thread that starts while events are being opened
/// may inherit only some of them, and needs a full set of its own.
const THREAD_LIST_READS: usize = 4;

/// Attaches to the processes, and starts their side-band events. The other events stay disabled.
///
/// Fails if a process that the user named cannot be attached to. For a descendant, a warning is returned.
pub fn attach(
    reader: &mut Reader,
    plan: &Plan,
    family: &Family,
    sources_never_pause: bool,
) -> Result<Vec<String>, Error> {
    let mut opener = Opener {
        starts: Starts {
            side_band: Start::Later,
            sources: Start::Later,
            sources_never_pause,
        },
        seen_tids: FxHashSet::default(),
        attached: Vec::new(),
    };
    for &id in &family.named {
        opener.open(reader, plan, running_process(id)?)?;
    }
    let mut warnings = Vec::new();
    for &pid in &family.descendants {
        if let Err(error) = opener.open(reader, plan, pid) {
            warnings.push(format!("a descendant is not recorded: {error}"));
        }
    }
    // States are read after the side-band events start, so that no context switch is missed.
    reader.events.enable_side_band();
    let now = clock::now_ns();
    let tasks = &mut reader.interpreter.tasks;
    tasks.advance(now);
    for task in opener.attached {
        if let Some(status) = procfs::status(task.pid, task.tid)
            && !status.has_exited()
        {
            let state = if status.is_runnable() {
                State::Running(status.cpu)
            } else {
                State::Blocked
            };
            tasks.add_thread(task, &status.name, task.tid, now);
            tasks.set_state(task.tid, state, now);
        }
    }
    Ok(warnings)
}

struct Opener {
    starts: Starts,
    seen_tids: FxHashSet<u32>,
    /// The threads that have events.
    attached: Vec<PidTid>,
}

impl Opener {
    /// Opens disabled events on every thread of a process.
    fn open(&mut self, reader: &mut Reader, plan: &Plan, pid: u32) -> Result<(), Error> {
        for _ in 0..THREAD_LIST_READS {
            for tid in procfs::threads(pid) {
                if !self.seen_tids.insert(tid) {
                    continue;
                }
                match reader.events.open(plan, &reader.rings, tid, self.starts) {
                    Ok(()) => self.attached.push(PidTid { pid, tid }),
                    // The thread has ended.
                    Err(error) if error.raw_os_error() == Some(libc::ESRCH) => {}
                    Err(error) => return Err(explain_failure(pid, &error)),
                }
            }
        }
        Ok(())
    }
}

/// The pid of the running process that has this pid or tid.
fn running_process(id: u32) -> Result<u32, Error> {
    match procfs::status_number(id, "Tgid") {
        Some(pid) if procfs::is_alive(pid) => Ok(pid),
        _ => Err(Error::Refused(format!(
            "cannot attach to {id}: no such process is running. `pgrep -a NAME` finds a pid"
        ))),
    }
}

/// Adds the likely cause and remedy to an error from `perf_event_open`.
fn explain_failure(pid: u32, error: &io::Error) -> Error {
    let reason = match error.raw_os_error() {
        Some(libc::EACCES | libc::EPERM) => match procfs::status_number(pid, "Uid") {
            Some(owner) if owner != sys::effective_uid() => {
                format!("it belongs to user {owner}. Run taillight as that user, or with sudo")
            }
            _ => {
                "it has changed its privileges, or forbids being looked at. Run taillight with sudo"
                    .into()
            }
        },
        Some(libc::EMFILE) => {
            "each of its threads takes a few descriptors for each CPU. Raise `ulimit -Hn`".into()
        }
        _ => error.to_string(),
    };
    Error::Refused(format!("cannot attach to {pid}: {reason}"))
}
