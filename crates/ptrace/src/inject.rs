//! Has a held thread make a system call.
//!
//! The thread is sent to a trampoline, which makes the call, restores the registers from a block on
//! the stack, and resumes the program. Normally the tracer catches it as the call returns and
//! restores the registers itself. The rest of the trampoline is for when the tracer has died.
//!
//! The trampoline is the same bytes every time. So a later tracer does no harm to a thread that is
//! still in a trampoline which an earlier one left.

use std::io;

use libc::{c_int, c_long};

use crate::arch::{self, Registers};
use crate::call::{asks_for_restart, errno_of};
use crate::memory::AddressSpace;
use crate::thread::HeldThread;
use crate::tracee::{Event, Tracee};
use crate::{rseq, spare_code};

const SCRATCH_SIZE: u64 = 32;

/// A handler blocks its own signal, so only ignored signals can keep coming.
const MOST_ATTEMPTS: u32 = 1000;

/// The address of 32 bytes on the thread's stack, for the data of one [`attempt`].
pub fn scratch_address(thread: &HeldThread) -> u64 {
    thread
        .registers
        .stack_pointer()
        .wrapping_sub(arch::RED_ZONE + SCRATCH_SIZE)
}

/// Makes the call. Signals that arrive first are delivered, but their handlers don't run yet.
pub fn system_call(
    thread: &mut HeldThread,
    number: c_long,
    arguments: [u64; 6],
    space: &AddressSpace,
) -> io::Result<u64> {
    for _ in 0..MOST_ATTEMPTS {
        if let Some(value) = attempt(thread, number, arguments, space)? {
            return Ok(value);
        }
    }
    Err(io::Error::from_raw_os_error(libc::EINTR))
}

/// Makes the call, or returns None if a signal was delivered instead.
pub fn attempt(
    thread: &mut HeldThread,
    number: c_long,
    arguments: [u64; 6],
    space: &AddressSpace,
) -> io::Result<Option<u64>> {
    let memory = &space.memory;
    let stack_pointer = thread.registers.stack_pointer();
    arch::before_leaving(thread, memory)?;
    if thread.registers.stack_pointer() != stack_pointer {
        return Ok(None);
    }
    if let Some(abort) = rseq::abort_address(thread, memory) {
        thread.registers.set_resume_address(abort);
    }
    let code = arch::trampoline_code();
    let address = spare_code::find(space, code.len())?;
    let mut original = vec![0; code.len()];
    memory.read(address, &mut original)?;
    let mut detour = arch::Detour::prepare(thread, address, scratch_address(thread), memory)?;
    detour.registers.set_call(number, arguments);

    memory.write(address, code)?;
    detour.registers.write(thread.tracee)?;
    // If this fails the thread may be in the trampoline, which must then stay.
    let outcome = run(thread.tracee)?;
    detour.undo(thread)?;
    memory.write(address, &original)?;

    match outcome {
        Outcome::Signal(signal) => thread.deliver(signal).map(|()| None),
        Outcome::Returned(result) => match errno_of(result) {
            None => Ok(Some(result)),
            Some(errno) if asks_for_restart(errno) => {
                Err(io::Error::from_raw_os_error(libc::EINTR))
            }
            Some(errno) => Err(io::Error::from_raw_os_error(errno)),
        },
    }
}

enum Outcome {
    Returned(u64),
    /// The thread stopped for this signal before it made the call.
    Signal(c_int),
}

fn run(tracee: Tracee) -> io::Result<Outcome> {
    let mut has_entered = false;
    loop {
        tracee.run_to_system_call(0)?;
        match tracee.wait()? {
            Event::SystemCall if has_entered => {
                return Ok(Outcome::Returned(Registers::read(tracee)?.result()));
            }
            Event::SystemCall => has_entered = true,
            Event::Signal(signal) => return Ok(Outcome::Signal(signal)),
            // An earlier `PTRACE_INTERRUPT` was still pending, or a group stop began or ended.
            Event::Trap { .. } | Event::Exited => {}
        }
    }
}
