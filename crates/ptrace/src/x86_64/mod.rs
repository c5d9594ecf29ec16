//! What is particular to x86-64.

mod registers;
mod restart;
mod signal_frame;
mod trampoline;

pub use registers::Registers;
pub use restart::{
    Restart, before_detaching, before_leaving, before_signal, failed_call, restart,
    room_for_timespec,
};
pub use signal_frame::{
    CONTEXT_PREFIX, CONTEXT_PROGRAM_COUNTER, CONTEXT_STACK_POINTER, is_signal_context,
};
pub use trampoline::{Detour, trampoline_code};

/// The length of the `syscall` instruction.
pub const SYSCALL_LENGTH: u64 = 2;

/// The bytes below the stack pointer that a function may use.
pub const RED_ZONE: u64 = 128;
