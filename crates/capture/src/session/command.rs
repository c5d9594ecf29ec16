//! Launches the command and waits for it on a thread, so that the main loop can poll for its exit.

use std::sync::mpsc::channel;
use std::sync::{Arc, OnceLock};
use std::thread;

use rustix::process::{Pid, Signal, kill_process, kill_process_group};

use super::launch::{Child, Exit};
use super::outcome::CommandOutcome;
use crate::error::Error;

/// The command that the recorder has launched. The command may have ended since.
pub struct LaunchedCommand {
    pub pid: u32,
    /// Set by the waiting thread.
    exit: Arc<OnceLock<Exit>>,
}

impl LaunchedCommand {
    /// Calls `spawn`, and later `on_exit`, on a new thread. Returns once the command has started.
    ///
    /// A child inherits the perf events of the thread that spawns it. `spawn` may open such events,
    /// and they then measure nothing else of the recorder, since this thread only waits.
    pub fn start(
        spawn: impl FnOnce() -> Result<Child, Error> + Send + 'static,
        on_exit: impl FnOnce() + Send + 'static,
    ) -> Result<Self, Error> {
        let (pid_sender, pid_receiver) = channel();
        let exit = Arc::new(OnceLock::new());
        let exit_slot = exit.clone();
        let spawn_and_wait = move || match spawn() {
            Ok(child) => {
                let _ = pid_sender.send(Ok(child.pid));
                let _ = exit_slot.set(child.wait());
                on_exit();
            }
            Err(error) => {
                let _ = pid_sender.send(Err(error));
            }
        };
        thread::Builder::new()
            .name("wait".into())
            .spawn(spawn_and_wait)
            .map_err(Error::system("start a thread"))?;
        let pid = pid_receiver.recv().expect("the thread always sends")?;
        Ok(Self { pid, exit })
    }

    /// `None` while the command is running.
    pub fn exit(&self) -> Option<&Exit> {
        self.exit.get()
    }

    pub fn has_ended(&self) -> bool {
        self.exit().is_some()
    }

    /// Sends `signal` to the command's process group if it `leads_group`, and else to the command if it runs.
    pub fn send(&self, signal: i32, leads_group: bool) {
        let (Some(pid), Some(signal)) = (
            Pid::from_raw(self.pid as i32),
            Signal::from_named_raw(signal),
        ) else {
            return;
        };
        // A command that outlasts the signal, or may not be sent it, is reported as still running.
        if leads_group {
            let _ = kill_process_group(pid, signal);
        } else if !self.has_ended() {
            let _ = kill_process(pid, signal);
        }
    }

    pub fn outcome(&self) -> CommandOutcome {
        match self.exit() {
            Some(exit) => CommandOutcome::Ended(exit.status),
            None => CommandOutcome::StillRunning { pid: self.pid },
        }
    }
}
