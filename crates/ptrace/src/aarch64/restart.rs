//! Restarts an interrupted call.
//!
//! The kernel's `do_signal` reads the call's result before the stop, keeps it in a local variable,
//! and acts on it afterwards only if the program counter is unchanged. A tracer can neither see nor
//! change that result. So a failed call is rewound by hand, and moving a thread loses two things:
//! the switch to `restart_syscall`, and the `EINTR` that a signal handler should cause.
//!
//! Both are recovered by letting the thread enter its call again with an interrupt pending, so that
//! the call returns at once. Detaching at the call's entry would not do: a detach looks like a
//! pending signal, and would fail the call again.

use std::io;

use libc::{c_int, c_long};

use super::registers::{NO_CALL, PC, set_call_in_progress};
use super::{Registers, SVC, SYSCALL_LENGTH, signal_frame};
use crate::call::{Call, ERESTARTNOHAND, failure};
use crate::memory::Memory;
use crate::procfs::field;
use crate::thread::HeldThread;
use crate::tracee::Event;
use crate::waits::{SYS_IO_PGETEVENTS, Timeout, Wait};

/// Calls that may go on as `restart_syscall`.
const WITH_RESTART_BLOCK: [c_long; 3] = [
    libc::SYS_nanosleep,
    libc::SYS_clock_nanosleep,
    libc::SYS_futex,
];

/// Calls that the kernel restarts after a stop, but never after a signal handler.
const ENDED_BY_ANY_HANDLER: [c_long; 7] = [
    libc::SYS_restart_syscall,
    libc::SYS_nanosleep,
    libc::SYS_clock_nanosleep,
    libc::SYS_ppoll,
    libc::SYS_pselect6,
    libc::SYS_rt_sigsuspend,
    SYS_IO_PGETEVENTS,
];

/// What must be known about a restart besides the registers.
#[derive(Default)]
pub struct Restart {
    /// The registers alone describe how the thread goes on.
    is_in_registers: bool,
    /// A signal handler must end the next call with `EINTR`, and the kernel does not know that.
    owes_eintr: bool,
}

impl Restart {
    /// Whether a thread with these registers will resume by calling `restart_syscall`.
    pub(super) fn uses_restart_block(&self, registers: &Registers) -> bool {
        self.owes_eintr && registers.next_call().number == libc::SYS_restart_syscall
    }
}

/// The call that is about to return `EINTR`, if it is one that a stop fails.
pub fn failed_call(thread: &HeldThread, memory: &Memory) -> io::Result<Option<Call>> {
    let mut call = thread.registers.next_call();
    call.address = call.address.wrapping_sub(SYSCALL_LENGTH);
    let Some(wait) = Wait::of(&call).filter(|wait| wait.fails_with_eintr) else {
        return Ok(None);
    };
    if thread.registers.result() != failure(libc::EINTR) || !is_svc(memory, call.address) {
        return Ok(None);
    }
    // The result has overwritten the first argument. `/proc` shows the kernel's copy, but only
    // while the thread counts as being in a call.
    set_call_in_progress(thread.tracee, call.number as i32)?;
    let shown = thread.tracee.task.blocked_call();
    set_call_in_progress(thread.tracee, NO_CALL)?;
    let Some(shown) = shown? else {
        return Ok(None);
    };
    call.arguments[0] = shown.arguments[0];
    // A thread that has just returned from a signal handler to a real `EINTR` looks the same, but
    // the kernel's copy is then whatever the handler left in x0.
    let is_ours = thread.sighting.call == Some(call)
        || (!signal_frame::was_just_left(&thread.registers, memory)
            && first_argument_fits(thread, &call, wait));
    Ok(is_ours.then_some(call))
}

fn first_argument_fits(thread: &HeldThread, call: &Call, wait: Wait) -> bool {
    let first = call.arguments[0];
    let is_open_on = |kind: &str| {
        let link = thread.tracee.task.path(&format!("fd/{}", first as c_int));
        std::fs::read_link(link).is_ok_and(|target| target.to_string_lossy().starts_with(kind))
    };
    match call.number {
        libc::SYS_epoll_pwait | libc::SYS_epoll_pwait2 => is_open_on("anon_inode:[eventpoll]"),
        libc::SYS_rt_sigtimedwait | libc::SYS_io_getevents => first >= 4096,
        _ if matches!(wait.timeout, Timeout::Socket { .. }) => is_open_on("socket:"),
        _ => true,
    }
}

/// Makes the failed call restart, unless a signal handler runs first.
pub fn restart(thread: &mut HeldThread, call: &Call) {
    thread.registers.set_resume_address(call.address);
    thread.registers.set_argument(0, call.arguments[0]);
    thread.restart = Restart {
        is_in_registers: true,
        owes_eintr: true,
    };
}

/// There is no red zone, so a signal just before the restart could overwrite any copy.
pub fn room_for_timespec(_: &Call) -> Option<u64> {
    None
}

/// Called before the thread is sent to another address. May deliver signals.
pub fn before_leaving(thread: &mut HeldThread, memory: &Memory) -> io::Result<()> {
    while !thread.restart.is_in_registers {
        let call = thread.registers.next_call();
        // The caller may have patched over the instruction already, and then it must not be run.
        if WITH_RESTART_BLOCK.contains(&call.number) && is_svc(memory, call.address) {
            if let Some(signal) = thread.tracee.enter_call()? {
                thread.deliver(signal)?;
                continue;
            }
            thread.tracee.run_to_trap(0)?;
            let event = thread.tracee.wait()?;
            thread.registers = Registers::read(thread.tracee)?;
            if let Event::Signal(signal) = event {
                thread.deliver(signal)?;
                continue;
            }
        }
        let call = thread.registers.next_call();
        thread.restart = Restart {
            is_in_registers: true,
            owes_eintr: ENDED_BY_ANY_HANDLER.contains(&call.number) && is_svc(memory, call.address),
        };
    }
    Ok(())
}

/// Called before a signal is delivered to the thread.
pub fn before_signal(thread: &mut HeldThread, signal: c_int) -> io::Result<()> {
    if !thread.restart.owes_eintr {
        return Ok(());
    }
    let status = thread.tracee.task.read("status")?;
    let caught = field(&status, "SigCgt").and_then(|mask| u64::from_str_radix(mask, 16).ok());
    if caught.is_some_and(|mask| mask >> (signal - 1) & 1 != 0) {
        thread.registers.end_call(failure(libc::EINTR));
        thread.restart = Restart::default();
        thread.write_registers()?;
    }
    Ok(())
}

/// Called last before the thread is released. Hands a restart back to the kernel.
pub fn before_detaching(thread: &mut HeldThread, memory: &Memory) -> io::Result<()> {
    while thread.restart.owes_eintr
        && !thread.group_stopped
        && is_svc(memory, thread.registers.words[PC])
    {
        if let Some(signal) = thread.tracee.enter_call()? {
            thread.deliver(signal)?;
            continue;
        }
        thread.restart = Restart::default();
        thread.tracee.interrupt()?;
        thread.tracee.run_to_system_call(0)?;
        thread.tracee.wait()?;
        let mut at_exit = Registers::read(thread.tracee)?;
        let wait = Wait::of(&at_exit.next_call());
        if at_exit.result() == failure(libc::EINTR) && wait.is_some_and(|it| it.fails_with_eintr) {
            at_exit.words[0] = failure(ERESTARTNOHAND);
            at_exit.write(thread.tracee)?;
        }
    }
    Ok(())
}

fn is_svc(memory: &Memory, address: u64) -> bool {
    let mut instruction = [0; 4];
    memory.read(address, &mut instruction).is_ok() && u32::from_le_bytes(instruction) == SVC
}
