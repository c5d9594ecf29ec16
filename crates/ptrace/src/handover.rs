//! Hands the deadline of a restarted call on a socket to the kernel, so that no later stop is needed.
//!
//! The kernel reads a socket's timeout once, as a call begins. So the timeout is shortened for just that
//! moment. The thread is traced meanwhile, and cannot begin another call.

use std::io;

use crate::clock::Poll;
use crate::procfs::State;
use crate::sockets::{copy_descriptor, read_option, write_option};
use crate::thread::HeldThread;
use crate::tracee::{RUN_LIMIT, Tracee};
use crate::waits::{Timeout, Wait};

/// Restarts the thread's call with the time that it has left. If that returns `true`, the thread is no
/// longer held, and the kernel detaches it when the tracer's thread exits.
pub fn restart_with_time_left(thread: &mut HeldThread) -> io::Result<bool> {
    let call = thread.registers.next_call();
    let (Some(timed_call), Some(Timeout::Socket { option })) =
        (thread.timed_call, Wait::of(&call).map(|wait| wait.timeout))
    else {
        return Ok(false);
    };
    let tracee = thread.tracee;
    let Some(socket) = copy_descriptor(tracee.task.pid, call.arguments[0] as libc::c_int) else {
        return Ok(false);
    };
    let original = read_option(&socket, option)?;
    if let Some(signal) = tracee.enter_call()? {
        thread.deliver(signal)?;
        return Ok(false);
    }
    let left = timed_call.time_left();
    // Zero would mean no timeout at all.
    let shortened = [left.as_secs(), left.subsec_micros().max(1).into()];
    write_option(&socket, option, shortened)?;
    let entered = run_into_call(tracee);
    write_option(&socket, option, original)?;
    entered.map(|()| true)
}

/// Resumes a thread at the entry of a call, until it sleeps in the call or is about to return.
fn run_into_call(tracee: Tracee) -> io::Result<()> {
    tracee.run_to_system_call(0)?;
    let poll = Poll::for_at_most(RUN_LIMIT);
    while tracee.peek().is_none() && tracee.task.stat()?.state != State::Sleeping && poll.pause() {}
    Ok(())
}
