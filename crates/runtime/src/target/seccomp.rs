//! Keeps the runtime from making a system call that a seccomp filter would punish.
//!
//! Programs install filters through the C library's `prctl` or `syscall`, which this file stands in
//! for. Each filter is examined first, and the calls that it could punish are forbidden to the runtime.
//! The result is written into the environment, so that it holds after `exec`, as the filter does.
//! A filter that came another way shows only as a count in `/proc`, and forbids every call.

use core::ffi::{c_int, c_long};
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicPtr, AtomicU8, AtomicU32, AtomicUsize};

use super::arch::{self, number};
use super::process::PROCESS;
use super::session::Patience;
use super::status::Status;
use super::{loader, modules, sys, timer};
use crate::abi::SessionVariable;
use crate::bpf;

pub const PR_SET_SECCOMP: usize = 22;
const EVERY_CALL: u32 = u32::MAX;

/// A bit for each of [`number::ALL`].
static FORBIDDEN_CALLS: AtomicU32 = AtomicU32::new(0);
static KNOWN_FILTERS: AtomicU32 = AtomicU32::new(0);
/// The end of the session variable's text.
static TEXT: AtomicPtr<[AtomicU8; SessionVariable::FILTERS_BYTES]> =
    AtomicPtr::new(core::ptr::null_mut());

type Variadic = unsafe extern "C" fn(usize, usize, usize, usize, usize, usize, usize) -> c_long;

/// The C library's functions, to which the stand-ins jump. Before `configure`, plain system calls.
pub static REAL_SYSCALL: AtomicPtr<()> = AtomicPtr::new(plain_syscall as *mut ());
pub static REAL_PRCTL: AtomicPtr<()> = AtomicPtr::new(plain_prctl as *mut ());

/// The kernel's `struct sock_fprog`.
#[repr(C)]
struct Program {
    length: u16,
    instructions: *const bpf::Instruction,
}

/// What a system call is about to install.
enum Installation {
    Nothing,
    Strict,
    /// The address of a [`Program`].
    Filter(usize),
}

unsafe extern "C" {
    safe fn __errno_location() -> *mut c_int;
}

pub fn find_real_functions() {
    for (real, name) in [(&REAL_SYSCALL, c"syscall"), (&REAL_PRCTL, c"prctl")] {
        real.store(
            loader::next_symbol(&AtomicUsize::new(0), name) as *mut (),
            Relaxed,
        );
    }
}

/// `text` is the variable's value, where it lies in the environment.
pub fn configure(variable: &SessionVariable, text: &'static [u8]) {
    FORBIDDEN_CALLS.store(variable.forbidden_calls, Relaxed);
    KNOWN_FILTERS.store(variable.known_filters, Relaxed);
    if let Some(end) = text.last_chunk::<{ SessionVariable::FILTERS_BYTES }>() {
        TEXT.store(end.as_ptr().cast_mut().cast(), Relaxed);
    }
}

/// For an injected runtime, which has no session variable.
pub fn trust_filters(count: u32) {
    KNOWN_FILTERS.store(count, Relaxed);
}

/// The bit that stands for `call` in a set such as [`FORBIDDEN_CALLS`].
#[inline(always)]
fn bit_of(call: usize) -> Option<u32> {
    let index = number::ALL.iter().position(|&listed| listed == call)?;
    Some(1 << index)
}

#[inline(always)]
pub fn allows(call: usize) -> bool {
    bit_of(call).is_some_and(|bit| FORBIDDEN_CALLS.load(Relaxed) & bit == 0)
}

/// Forbids every call if the process has more filters than were examined.
///
/// Reading `/proc` takes only calls that the dynamic loader makes too, so it is safe after `exec`. After
/// `fork` a filter could punish even those, but that is less likely than for the runtime's other calls.
/// Only one thread at a time may call this.
#[inline(never)]
pub fn notice_unknown_filters() {
    let status = Status::read();
    // Before Linux 5.9 there is only the mode, which shows that there is at least one filter.
    let filters = status
        .number(b"\nSeccomp_filters:\t")
        .or_else(|| status.number(b"\nSeccomp:\t").map(|mode| mode.min(1)));
    if filters.is_some_and(|filters| filters > KNOWN_FILTERS.load(Relaxed)) {
        FORBIDDEN_CALLS.store(EVERY_CALL, Relaxed);
    }
}

/// Where `prctl(PR_SET_SECCOMP, …)` leads.
///
/// # Safety
/// As for the C library's `prctl`.
pub unsafe extern "C" fn on_prctl(option: usize, mode: usize, program: usize) -> c_long {
    // SAFETY: the caller's promise.
    unsafe { on_syscall(number::PRCTL, option, mode, program, 0, 0) }
}

/// Where `syscall` leads for `seccomp` and `prctl`.
///
/// # Safety
/// As for the C library's `syscall`.
pub unsafe extern "C" fn on_syscall(
    call: usize,
    first: usize,
    second: usize,
    third: usize,
    fourth: usize,
    fifth: usize,
) -> c_long {
    const SET_MODE_STRICT: u32 = 0;
    const SET_MODE_FILTER: u32 = 1;
    const MODE_STRICT: u32 = 1;
    const MODE_FILTER: u32 = 2;
    let is_prctl = call as u32 == number::PRCTL as u32;
    let installation = match (first as u32, second as u32) {
        (option, _) if is_prctl && option != PR_SET_SECCOMP as u32 => Installation::Nothing,
        (_, MODE_STRICT) if is_prctl => Installation::Strict,
        (_, MODE_FILTER) if is_prctl => Installation::Filter(third),
        (SET_MODE_STRICT, 0) if !is_prctl => Installation::Strict,
        (SET_MODE_FILTER, _) if !is_prctl => Installation::Filter(third),
        _ => Installation::Nothing,
    };
    // SAFETY: the pointer is to a function of this type, and the rest is the caller's promise.
    let install = || unsafe {
        let real: Variadic = core::mem::transmute(REAL_SYSCALL.load(Relaxed));
        real(call, first, second, third, fourth, fifth, 0)
    };
    let punished = match installation {
        // libseccomp passes a null program to learn which flags the kernel has.
        Installation::Nothing | Installation::Filter(0) => return install(),
        Installation::Strict => EVERY_CALL,
        // SAFETY: the caller's promise.
        Installation::Filter(program) => unsafe { punished_calls(program) },
    };

    if punished != 0 && loader::is_ready() {
        if modules::are_listed() {
            PROCESS.connect(Patience::IfNeeded);
        }
        timer::prepare_for_filter(|call| bit_of(call).is_some_and(|bit| punished & bit != 0));
        // Strict mode turns reading the cycle counter into a fatal signal.
        if let Installation::Strict = installation {
            PROCESS.stop_for_good();
        }
    }
    let forbidden_before = FORBIDDEN_CALLS.fetch_or(punished, SeqCst);
    let result = install();
    if result < 0 {
        FORBIDDEN_CALLS.fetch_and(forbidden_before | !punished, SeqCst);
    } else {
        KNOWN_FILTERS.fetch_add(1, SeqCst);
        write_to_environment();
    }
    result
}

/// A bit for each of [`number::ALL`] that the [`Program`] at `address` could punish. An unreadable program
/// punishes nothing, since the kernel will refuse it.
///
/// # Safety
/// If an earlier filter forbids [`sys::is_readable`], the program and its instructions must be readable.
unsafe fn punished_calls(address: usize) -> u32 {
    let is_readable = |start: usize, bytes: usize| {
        let ends = [start, start.wrapping_add(bytes - 8)];
        start != 0
            && ends
                .into_iter()
                .all(|word| sys::is_readable(word) != Some(false))
    };
    if !is_readable(address, size_of::<Program>()) {
        return 0;
    }
    // SAFETY: checked, or the caller's promise.
    let program = unsafe { &*(address as *const Program) };
    let length = usize::from(program.length);
    if length == 0
        || !is_readable(
            program.instructions as usize,
            length * size_of::<bpf::Instruction>(),
        )
    {
        return 0;
    }
    // SAFETY: as above.
    let instructions = unsafe { core::slice::from_raw_parts(program.instructions, length) };
    let mut punished = 0;
    for (bit, &call) in number::ALL.iter().enumerate() {
        if bpf::may_punish(instructions, arch::AUDIT_ARCHITECTURE, call as u32) {
            punished |= 1 << bit;
        }
    }
    punished
}

fn write_to_environment() {
    // SAFETY: null, or part of the environment that the process started with, which is writable.
    if let Some(text) = unsafe { TEXT.load(Relaxed).as_ref() } {
        // A program that sets its title may have put other text there.
        let is_own = |byte: &AtomicU8| matches!(byte.load(Relaxed), b'0'..=b':' | b'a'..=b'f');
        let new_text = SessionVariable::filters_text(
            KNOWN_FILTERS.load(Relaxed),
            FORBIDDEN_CALLS.load(Relaxed),
        );
        if text.iter().all(is_own) {
            for (to, byte) in text.iter().zip(new_text) {
                to.store(byte, Relaxed);
            }
        }
    }
}

unsafe extern "C" fn plain_syscall(
    call: usize,
    a: usize,
    b: usize,
    c: usize,
    d: usize,
    e: usize,
    f: usize,
) -> c_long {
    // SAFETY: the program asked for this call.
    match sys::checked(unsafe { arch::syscall(call, [a, b, c, d, e, f]) }) {
        Ok(result) => result as c_long,
        Err(error) => {
            // SAFETY: the C library gives the address of this thread's `errno`.
            unsafe { __errno_location().write(error.0) };
            -1
        }
    }
}

unsafe extern "C" fn plain_prctl(a: usize, b: usize, c: usize, d: usize, e: usize) -> c_long {
    // SAFETY: the program asked for this call.
    unsafe { plain_syscall(number::PRCTL, a, b, c, d, e, 0) }
}
