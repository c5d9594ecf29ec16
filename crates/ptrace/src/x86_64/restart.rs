//! Restarts an interrupted call.
//!
//! The kernel decides between a restart and `EINTR` after the stop, from the registers alone. So
//! nothing is lost by moving a thread, and the steps that AArch64 needs are empty here.

use std::io;

use super::RED_ZONE;
use super::registers::RAX;
use crate::call::{Call, ERESTARTNOHAND, failure};
use crate::memory::Memory;
use crate::thread::HeldThread;
use crate::waits::Wait;

/// What must be known about a restart besides the registers.
#[derive(Default)]
pub struct Restart {}

/// The call that is about to return `EINTR`, if it is one that a stop fails.
pub fn failed_call(thread: &HeldThread, _: &Memory) -> io::Result<Option<Call>> {
    let mut registers = thread.registers;
    if !registers.is_in_call() || registers.result() != failure(libc::EINTR) {
        return Ok(None);
    }
    registers.words[RAX] = failure(ERESTARTNOHAND);
    let call = registers.next_call();
    Ok(Wait::of(&call)
        .is_some_and(|wait| wait.fails_with_eintr)
        .then_some(call))
}

/// Makes the failed call restart, unless a signal handler runs first.
pub fn restart(thread: &mut HeldThread, _: &Call) {
    thread.registers.words[RAX] = failure(ERESTARTNOHAND);
}

/// Where a call from the C library's wrapper can keep a `timespec`.
///
/// It is the far end of the red zone, which a wrapper's few locals don't reach. Any lower, a signal
/// that came just before the restart would put its frame there.
pub fn room_for_timespec(call: &Call) -> Option<u64> {
    call.stack_pointer.checked_sub(RED_ZONE)
}

/// Called before the thread is sent to another address.
pub fn before_leaving(_: &mut HeldThread, _: &Memory) -> io::Result<()> {
    Ok(())
}

/// Called before a signal is delivered to the thread.
pub fn before_signal(_: &mut HeldThread, _: libc::c_int) -> io::Result<()> {
    Ok(())
}

/// Called last before the thread is released.
pub fn before_detaching(thread: &mut HeldThread, _: &Memory) -> io::Result<()> {
    // Only AArch64 has a use for the field. This keeps it from being reported as never read.
    let Restart {} = thread.restart;
    Ok(())
}
