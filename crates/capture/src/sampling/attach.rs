//! Attaches to every thread of running processes, without stopping or changing them.

use std::io;

use rustc_hash::FxHashSet;
use taillight_perf::Start;
use taillight_recording::State;

use super::sampler::Sampler;
use crate::{Error, sys};
use taillight_builder::{clock, procfs};

/// A thread that starts meanwhile may inherit only some events, so the list is read again.
const ROUNDS: usize = 4;

impl Sampler {
    pub fn attach(&mut self, pids: &[u32]) -> Result<(), Error> {
        let (mut seen, mut attached) = (FxHashSet::default(), Vec::new());
        for &typed in pids {
            let pid = procfs::fact(typed, "Tgid").filter(|&pid| procfs::is_alive(pid));
            let pid = pid.ok_or_else(|| {
                Error::Refused(format!(
                    "cannot attach to {typed}: no such process is running. `pgrep -a NAME` finds a pid"
                ))
            })?;
            for tid in (0..ROUNDS)
                .flat_map(|_| procfs::threads(pid))
                .filter(|&tid| seen.insert(tid))
            {
                match self
                    .channels
                    .open(&self.plan, &self.rings, tid, [Start::Later; 2])
                {
                    Ok(()) => attached.push((pid, tid)),
                    Err(error) if error.raw_os_error() == Some(libc::ESRCH) => {}
                    Err(error) => return Err(explain(pid, &error)),
                }
            }
        }
        self.channels.start_changes();
        let now = clock::now_ns();
        self.tasks.advance(now);
        for (pid, tid) in attached {
            if let Some(status) =
                procfs::status(pid, tid).filter(|status| !matches!(status.state, b'Z' | b'X'))
            {
                self.tasks.add_thread(pid, tid, &status.name, tid, now);
                self.tasks.set_state(
                    tid,
                    if status.state == b'R' {
                        State::Running(status.cpu)
                    } else {
                        State::Blocked
                    },
                    now,
                );
            }
        }
        Ok(())
    }
}

fn explain(pid: u32, error: &io::Error) -> Error {
    let why = match (error.raw_os_error(), procfs::fact(pid, "Uid")) {
        (Some(libc::EACCES | libc::EPERM), Some(owner)) if owner != sys::user() => {
            format!("it belongs to user {owner}. Run taillight as that user, or with sudo")
        }
        (Some(libc::EACCES | libc::EPERM), _) => {
            "it has changed its privileges, or forbids being looked at. Run taillight with sudo"
                .into()
        }
        (Some(libc::EMFILE), _) => {
            "each of its threads takes a few descriptors for each CPU. Raise `ulimit -Hn`".into()
        }
        _ => error.to_string(),
    };
    Error::Refused(format!("cannot attach to {pid}: {why}"))
}
