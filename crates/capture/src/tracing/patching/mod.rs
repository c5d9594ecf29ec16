//! Patches hook calls out of a running process's code, and back in, from outside.
//!
//! This mutes functions that the compiler gave hooks. Code that has no hooks is patched by `stubs`.
//!
//! A change is one byte on x86-64 and one instruction on AArch64, which threads may run meanwhile. So
//! no thread is stopped, and a recorder that dies at any moment leaves code that works.
//!
//! What an instruction is, and what it becomes, is decided from the module's file. Memory is written
//! only where it holds one of those two forms.

#[cfg(target_arch = "aarch64")]
mod aarch64;
mod file_code;
mod page;
mod patcher;
#[cfg(target_arch = "x86_64")]
mod x86_64;

#[cfg(target_arch = "aarch64")]
use aarch64 as arch;
pub use patcher::{HookCallPatcher, HookCalls, undo_inherited};
#[cfg(target_arch = "x86_64")]
use x86_64 as arch;

use taillight_symbols::FileAddress;

/// A call or a jump through the GOT, and the change that turns it off.
#[derive(Clone, Copy)]
struct IndirectCall {
    /// The instruction's first bytes, as compiled.
    live: [u8; arch::CHANGED_BYTES],
    muted: [u8; arch::CHANGED_BYTES],
    /// The word that holds the destination.
    got_slot: FileAddress,
}
