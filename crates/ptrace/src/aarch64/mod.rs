//! What is particular to AArch64.

mod registers;
mod restart;
mod signal_frame;
mod trampoline;
mod vectors;

pub use registers::Registers;
pub use restart::{
    Restart, before_detaching, before_leaving, before_signal, failed_call, restart,
    room_for_timespec,
};
pub use signal_frame::{
    CONTEXT_PREFIX, CONTEXT_PROGRAM_COUNTER, CONTEXT_STACK_POINTER, is_signal_context,
};
pub use trampoline::{Detour, trampoline_code};

/// The length of the `svc` instruction.
pub const SYSCALL_LENGTH: u64 = 4;

/// The bytes below the stack pointer that a function may use.
pub const RED_ZONE: u64 = 0;

/// `svc #0`.
const SVC: u32 = 0xd400_0001;
