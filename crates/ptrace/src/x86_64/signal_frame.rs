//! The `ucontext_t` in the kernel's `struct rt_sigframe`.

use std::mem::offset_of;

use libc::ucontext_t;

use crate::memory::word_at;

const fn register(index: libc::c_int) -> usize {
    offset_of!(ucontext_t, uc_mcontext.gregs) + 8 * index as usize
}

pub const CONTEXT_PROGRAM_COUNTER: usize = register(libc::REG_RIP);
pub const CONTEXT_STACK_POINTER: usize = register(libc::REG_RSP);
const FLOATING_POINT_STATE: usize = offset_of!(ucontext_t, uc_mcontext.fpregs);

/// How many bytes of a context are looked at.
pub const CONTEXT_PREFIX: usize = FLOATING_POINT_STATE + 8;

/// Whether the kernel wrote `context` at `address`. A copy of a context does not pass.
pub fn is_signal_context(context: &[u8], address: u64) -> bool {
    const USER_CODE_SEGMENT: u16 = 0x33;
    // The rest of the context, a `siginfo_t` and padding lie before the floating-point state.
    let state = word_at(context, FLOATING_POINT_STATE);
    (432..=512).contains(&state.wrapping_sub(address))
        && state.is_multiple_of(64)
        && word_at(context, register(libc::REG_CSGSFS)) as u16 == USER_CODE_SEGMENT
        && word_at(context, offset_of!(ucontext_t, uc_link)) == 0
}
