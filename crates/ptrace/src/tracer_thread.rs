//! Runs one stop on a thread of its own.
//!
//! ptrace cannot detach from a thread that has not stopped. But when a tracer's thread exits, the
//! kernel detaches everything that it traced, so nothing outlives a stop that failed.

use std::io;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use crate::clock::Poll;
use crate::procfs::{self, Task};
use crate::tracee::{RUN_LIMIT, Tracee};

const REAPING_INTERVAL: Duration = Duration::from_millis(50);

/// Runs `trace` on a new thread, and returns once that thread traces nothing.
pub fn run<T: Send>(pid: u32, trace: impl FnOnce() -> T + Send) -> io::Result<T> {
    let (sender, receiver) = mpsc::channel();
    std::thread::scope(|scope| {
        let builder = std::thread::Builder::new().name("tracer".into());
        let tracer = builder.spawn_scoped(scope, move || {
            let _ = sender.send(Task::current());
            trace()
        })?;
        let task = receiver.recv();
        while receiver.recv_timeout(REAPING_INTERVAL) == Err(RecvTimeoutError::Timeout) {
            reap_exited_threads(pid);
        }
        let result = tracer.join();
        // `join` returns before the kernel has got as far as detaching.
        if let Ok(task) = task {
            let poll = Poll::for_at_most(RUN_LIMIT);
            while !task.has_exited() && poll.pause() {}
        }
        Ok(result.unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
    })
}

/// Breaks a deadlock: `exec` waits until the tracer has reaped the program's other threads, and
/// meanwhile holds a lock that the tracer needs for seizing the next one.
fn reap_exited_threads(pid: u32) {
    for task in procfs::tasks(pid).unwrap_or_default() {
        Tracee { task }.peek();
    }
}
