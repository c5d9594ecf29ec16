//! What the parent of a traced program needs: holding it at its start, and waiting for its end.

use std::io;
use std::mem::MaybeUninit;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};

use crate::arch::Registers;
use crate::clock::Poll;
use crate::procfs::{State, Task};
use crate::tracee::{Event, RUN_LIMIT, Tracee, wait_for_change};

/// A C library stores what `set_tid_address` returns within this many instructions.
const STEPS_TO_STORE_THREAD_ID: u32 = 16;
/// C libraries set up their first thread within their first ten or so system calls.
const MOST_CALLS_BEFORE_THREAD_POINTER: u32 = 48;

/// Returns once the child is a zombie, without reaping it.
///
/// A parent sees the ptrace stops that its other threads cause, and a plain `wait4` would take
/// them for the child's status.
pub fn wait_until_ended(pid: u32) {
    while let Ok(Some(change)) = wait_for_change(pid, libc::WEXITED | libc::WNOWAIT) {
        if change.code != libc::CLD_TRAPPED {
            return;
        }
        std::thread::sleep(Duration::from_millis(2));
    }
}

/// Makes the program stop at its `exec`, unless ptrace is refused.
///
/// The thread that spawns `command` must then call [`hold_at_start`].
pub fn trace_exec(command: &mut Command) {
    let ask_to_be_traced = || {
        let mut blocked = MaybeUninit::<libc::sigset_t>::zeroed();
        // SAFETY: the first call fills `blocked`, and `PTRACE_TRACEME` takes no pointers.
        unsafe {
            libc::sigprocmask(libc::SIG_BLOCK, std::ptr::null(), blocked.as_mut_ptr());
            // The stop at `exec` is a SIGTRAP, which would never arrive.
            if libc::sigismember(blocked.as_ptr(), libc::SIGTRAP) == 0 {
                libc::ptrace(libc::PTRACE_TRACEME, 0, 0_usize, 0_usize);
            }
        }
        Ok(())
    };
    // SAFETY: the closure calls only async-signal-safe functions.
    unsafe { command.pre_exec(ask_to_be_traced) };
}

/// Runs a static program that was spawned with [`trace_exec`] until its C library has set the thread
/// pointer, and stored the thread's id.
///
/// If this returns true, the program is stopped, no longer traced, and waits for `SIGCONT`.
/// Otherwise it runs on, or has ended. It is never reaped.
pub fn hold_at_start(pid: u32) -> bool {
    let task = Task::leader(pid);
    if !task.is_our_tracee() {
        return false;
    }
    let tracee = Tracee { task };
    let is_held = run_until_thread_is_set_up(tracee).unwrap_or(false) && send_stop(pid);
    if tracee.detach(0).is_err() || !is_held {
        return false;
    }
    let poll = Poll::for_at_most(RUN_LIMIT);
    loop {
        match task.stat().map(|stat| stat.state) {
            Ok(State::Exited) | Err(_) => return false,
            Ok(State::GroupStopped) => return true,
            Ok(_) if poll.pause() => {}
            // The signal is still on its way, so the caller must send SIGCONT.
            Ok(_) => return true,
        }
    }
}

fn send_stop(pid: u32) -> bool {
    Pid::from_raw(pid as i32).is_some_and(|pid| kill_process(pid, Signal::STOP).is_ok())
}

/// Leaves the program between two instructions, where stopping it interrupts nothing.
fn run_until_thread_is_set_up(tracee: Tracee) -> io::Result<bool> {
    let mut has_executed = false;
    let mut is_in_call = false;
    let mut calls = 0;
    let mut call_number = 0;
    loop {
        wait_for_change(tracee.task.tid, libc::WEXITED | libc::WNOWAIT)?;
        let mut signal = 0;
        match tracee.wait()? {
            Event::Signal(libc::SIGTRAP) if !has_executed => {
                has_executed = true;
                tracee.set_options()?;
            }
            Event::Signal(number) => signal = number,
            Event::SystemCall if !is_in_call => {
                is_in_call = true;
                call_number = Registers::read(tracee)?.entered_call();
            }
            Event::SystemCall => {
                is_in_call = false;
                calls += 1;
                if call_number == libc::SYS_set_tid_address {
                    return step_until_id_is_stored(tracee);
                }
                if calls == MOST_CALLS_BEFORE_THREAD_POINTER {
                    return Ok(false);
                }
            }
            Event::Trap { .. } | Event::Exited => {}
        }
        tracee.run_to_system_call(signal)?;
    }
}

/// Steps on from the return of `set_tid_address`. Returns whether the thread pointer is set.
fn step_until_id_is_stored(tracee: Tracee) -> io::Result<bool> {
    let mut signal = 0;
    for _ in 0..STEPS_TO_STORE_THREAD_ID {
        tracee.step(signal)?;
        // This has no time limit, since a program that is let go in mid-step dies of SIGTRAP.
        wait_for_change(tracee.task.tid, libc::WEXITED | libc::WNOWAIT)?;
        signal = match tracee.wait()? {
            Event::Signal(number) if number != libc::SIGTRAP => number,
            _ => 0,
        };
    }
    Ok(Registers::read(tracee)?.thread_pointer(tracee)? != 0)
}
