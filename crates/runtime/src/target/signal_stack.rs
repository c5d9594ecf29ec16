//! Makes room for the sampling timer's signal on a program's alternate signal stack.
//!
//! The kernel's signal frame alone takes up to 11 kB, and the timer may interrupt the program's own
//! handler. So while the timer runs, a larger stack stands in for a small one. The program is still
//! told of its own.

use core::ffi::c_int;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;

use super::{loader, sys, thread, timer};

const SS_DISABLE: c_int = 2;
/// The kernel refuses a smaller stack.
const MIN_BYTES: usize = if cfg!(target_arch = "aarch64") {
    5120
} else {
    2048
};
const SMALL_BYTES: usize = 64 << 10;
const STAND_IN_BYTES: usize = 2 * SMALL_BYTES;

/// `stack_t`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Stack {
    address: usize,
    flags: c_int,
    bytes: usize,
}

/// One thread's stand-in, and the stack that it stands for.
pub struct SignalStack {
    stand_in: AtomicUsize,
    programs_address: AtomicUsize,
    programs_bytes: AtomicUsize,
}

type Sigaltstack = unsafe extern "C" fn(*const Stack, *mut Stack) -> c_int;

fn real() -> Sigaltstack {
    static REAL: AtomicUsize = AtomicUsize::new(0);
    // SAFETY: the symbol has this type.
    unsafe { core::mem::transmute(loader::next_symbol(&REAL, c"sigaltstack")) }
}

/// Looks up the C library's function, which a signal handler could not.
pub fn prepare() {
    real();
}

/// # Safety
/// As for the C library's `sigaltstack`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sigaltstack(new: *const Stack, old: *mut Stack) -> c_int {
    if !timer::is_running() {
        // SAFETY: the caller's promise.
        return unsafe { real()(new, old) };
    }
    let state = &thread::current().signal_stack;
    // SAFETY: the caller's promise.
    let asked = unsafe { new.as_ref() }.copied();
    let stand_in = asked.and_then(|asked| state.stand_in_for(asked));
    let installed = stand_in.as_ref().map_or(new, core::ptr::from_ref);
    // SAFETY: the caller's promise, and the stand-in is mapped.
    let result = unsafe { real()(installed, old) };
    if result != 0 {
        return result;
    }
    // SAFETY: the caller's promise.
    if let Some(old) = unsafe { old.as_mut() }
        && old.address != 0
        && old.address == state.stand_in.load(Relaxed)
    {
        old.address = state.programs_address.load(Relaxed);
        old.bytes = state.programs_bytes.load(Relaxed);
    }
    if let Some(asked) = asked {
        state.programs_address.store(asked.address, Relaxed);
        state.programs_bytes.store(asked.bytes, Relaxed);
    }
    0
}

impl SignalStack {
    fn stand_in_for(&self, asked: Stack) -> Option<Stack> {
        if asked.flags & SS_DISABLE != 0 || !(MIN_BYTES..SMALL_BYTES).contains(&asked.bytes) {
            return None;
        }
        if self.stand_in.load(Relaxed) == 0 {
            self.stand_in.store(sys::map(STAND_IN_BYTES).ok()?, Relaxed);
        }
        Some(Stack {
            address: self.stand_in.load(Relaxed),
            flags: asked.flags,
            bytes: STAND_IN_BYTES,
        })
    }

    /// Frees the stand-in of a thread that is ending.
    pub fn free(&self) {
        let stand_in = self.stand_in.swap(0, Relaxed);
        // Disabling fails while the thread runs on the stack.
        if stand_in != 0 && sys::disable_signal_stack().is_ok() {
            // SAFETY: the kernel no longer knows the stack.
            unsafe { sys::unmap(stand_in, STAND_IN_BYTES) };
        }
    }
}
