//! The command that the recorder waits for, and the signals that ask it to stop waiting.

use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::channel;
use std::sync::{Arc, OnceLock};
use std::thread;

use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use taillight_recording::End;

use crate::tracing::Session;
use crate::{Error, sys};
use taillight_builder::clock;

pub struct Launched {
    pub pid: u32,
    pub began_ns: u64,
}

impl Launched {
    pub fn wait(self) -> (ExitStatus, End) {
        let (status, cpu_ns) = sys::reap(self.pid);
        let (status, ended_ns) = (ExitStatus::from_raw(status), clock::now_ns());
        let name = |signal| {
            signal_hook::low_level::signal_name(signal)
                .map_or_else(|| format!("signal {signal}"), String::from)
        };
        (
            status,
            End {
                ended_ns,
                exit_code: status.code(),
                signal: status.signal().map(name),
                wall_ns: Some(ended_ns - self.began_ns),
                cpu_ns: Some(cpu_ns),
            },
        )
    }
}

pub struct Command {
    pub pid: u32,
    status: Arc<OnceLock<(ExitStatus, End)>>,
}

impl Command {
    /// Calls `spawn` on a thread that does nothing else, since a child inherits its thread's perf events.
    pub fn launch(
        spawn: impl FnOnce() -> Result<Launched, Error> + Send + 'static,
        session: Arc<Session>,
    ) -> Result<Self, Error> {
        let (launched, outcome) = channel();
        let status = Arc::<OnceLock<_>>::default();
        let slot = status.clone();
        let run = move || match spawn() {
            Ok(child) => {
                let _ = launched.send(Ok(child.pid));
                slot.get_or_init(|| child.wait());
                session.rouse();
            }
            Err(error) => _ = launched.send(Err(error)),
        };
        thread::Builder::new()
            .name("wait".into())
            .spawn(run)
            .map_err(Error::system("start a thread"))?;
        Ok(Self {
            pid: outcome.recv().expect("the thread answers")?,
            status,
        })
    }

    pub fn status(&self) -> Option<ExitStatus> {
        self.status.get().map(|it| it.0)
    }

    pub fn end(&self) -> Option<End> {
        self.status.get().map(|it| it.1.clone())
    }
}

pub struct Signals(Arc<AtomicUsize>);

impl Signals {
    /// Call this after the launch, so that the command inherits what the recorder did.
    pub fn watch() -> io::Result<Self> {
        let last = Arc::<AtomicUsize>::default();
        for signal in [SIGINT, SIGTERM]
            .into_iter()
            .chain((!sys::is_ignored(SIGHUP)).then_some(SIGHUP))
        {
            signal_hook::flag::register_usize(signal, last.clone(), signal as usize)?;
        }
        Ok(Self(last))
    }

    pub fn last(&self) -> Option<i32> {
        Some(self.0.load(Relaxed) as i32).filter(|&signal| signal != 0)
    }
}
