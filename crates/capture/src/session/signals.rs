//! The signals that the recorder handles. Each handler only sets a flag, which the main loop polls.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGXFSZ};
use signal_hook::flag;

use crate::sys;

/// Makes a write past `RLIMIT_FSIZE` fail, as on a full disk, instead of killing the recorder.
pub fn survive_file_size_limit() -> io::Result<()> {
    flag::register(SIGXFSZ, Arc::default())?;
    Ok(())
}

/// `SIGUSR1`, which asks the flight recorder for a snapshot.
pub struct SnapshotSignal {
    is_pending: Arc<AtomicBool>,
}

impl SnapshotSignal {
    pub fn register() -> io::Result<Self> {
        let is_pending = Arc::new(AtomicBool::new(false));
        flag::register(SIGUSR1, is_pending.clone())?;
        Ok(Self { is_pending })
    }

    /// Whether the signal has come since the last call.
    pub fn take(&self) -> bool {
        self.is_pending.swap(false, Relaxed)
    }
}

/// `SIGINT`, `SIGQUIT`, `SIGTERM` and `SIGHUP`, which ask the recorder to finish the recording.
pub struct StopSignals {
    /// The number of the latest signal, or 0.
    last: Arc<AtomicUsize>,
}

impl StopSignals {
    pub fn register() -> io::Result<Self> {
        let mut signals = vec![SIGINT, SIGQUIT, SIGTERM];
        // Under `nohup`, the recording goes on after a hangup.
        if !sys::was_signal_ignored(SIGHUP) {
            signals.push(SIGHUP);
        }
        let last = Arc::new(AtomicUsize::new(0));
        for signal in signals {
            flag::register_usize(signal, last.clone(), signal as usize)?;
        }
        Ok(Self { last })
    }

    /// The latest of these signals, if any has come.
    pub fn last(&self) -> Option<i32> {
        match self.last.load(Relaxed) {
            0 => None,
            signal => Some(signal as i32),
        }
    }
}
