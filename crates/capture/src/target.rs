//! The command that the recorder waits for, and the signals that ask it to stop waiting.

use std::io;
use std::process::{Child, ExitStatus};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::channel;
use std::sync::{Arc, OnceLock};
use std::thread;

use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

use crate::calls::Session;
use crate::{Error, sys};

pub struct Command {
    pub pid: u32,
    status: Arc<OnceLock<ExitStatus>>,
}

impl Command {
    /// Calls `spawn` on a thread that does nothing else, since a child inherits its thread's perf events.
    pub fn launch(
        spawn: impl FnOnce() -> Result<Child, Error> + Send + 'static,
        session: Arc<Session>,
    ) -> Result<Self, Error> {
        let (launched, outcome) = channel();
        let status = Arc::<OnceLock<_>>::default();
        let slot = status.clone();
        let run = move || match spawn() {
            Ok(mut child) => {
                let _ = launched.send(Ok(child.id()));
                slot.get_or_init(|| child.wait().unwrap_or_default());
                session.rouse();
            }
            Err(error) => _ = launched.send(Err(error)),
        };
        thread::Builder::new().name("wait".into()).spawn(run).map_err(Error::system("start a thread"))?;
        Ok(Self { pid: outcome.recv().expect("the thread answers")?, status })
    }

    pub fn status(&self) -> Option<ExitStatus> {
        self.status.get().copied()
    }
}

pub struct Signals(Arc<AtomicUsize>);

impl Signals {
    /// Call this after the launch, so that the command inherits what the recorder did.
    pub fn watch() -> io::Result<Self> {
        let last = Arc::<AtomicUsize>::default();
        for signal in [SIGINT, SIGTERM].into_iter().chain((!sys::is_ignored(SIGHUP)).then_some(SIGHUP)) {
            signal_hook::flag::register_usize(signal, last.clone(), signal as usize)?;
        }
        Ok(Self(last))
    }

    pub fn last(&self) -> Option<i32> {
        Some(self.0.load(Relaxed) as i32).filter(|&signal| signal != 0)
    }
}
