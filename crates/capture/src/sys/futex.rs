//! Futexes in memory shared with a target. None is `FUTEX_PRIVATE`, since they cross processes.

use std::sync::atomic::AtomicU32;
use std::time::Duration;

use rustix::thread::futex::{self, Flags, Timespec};

/// The kernel reads the number of waiters to wake as an `int`.
const ALL_WAITERS: u32 = i32::MAX as u32;

/// Sleeps while `word` holds `value`, for at most `timeout`. The wait may end early, as on a signal.
pub fn futex_wait(word: &AtomicU32, value: u32, timeout: Duration) {
    let timeout = Timespec {
        tv_sec: timeout.as_secs() as i64,
        tv_nsec: timeout.subsec_nanos().into(),
    };
    // Callers check their condition again, whatever ended the wait.
    let _ = futex::wait(word, Flags::empty(), value, Some(&timeout));
}

/// Wakes every thread that waits on `word`.
pub fn futex_wake(word: &AtomicU32) {
    let _ = futex::wake(word, Flags::empty(), ALL_WAITERS);
}
