//! All that depends on the processor.

#[cfg(target_arch = "aarch64")]
mod aarch64;
#[cfg(target_arch = "x86_64")]
mod x86_64;
#[cfg(target_arch = "aarch64")]
pub use aarch64::{COUNTER_CLOCK_SOURCE, RETURN_POPS, SYSTEM_CALL, cycles, scan};
#[cfg(target_arch = "x86_64")]
pub use x86_64::{COUNTER_CLOCK_SOURCE, RETURN_POPS, SYSTEM_CALL, cycles, scan};

use taillight_symbols::FileAddress;

/// What one function's machine code says about the hook calls and system calls in it.
#[derive(Debug, Default)]
pub struct Body {
    /// Each call that might be patched, as its return address and its own, in order.
    pub calls: Vec<(FileAddress, FileAddress)>,
    /// Jumps out of the function, any of which may be a tail call of the exit hook.
    pub jumps_out: Vec<FileAddress>,
    pub returns: Vec<FileAddress>,
    /// The return address of the call that follows the prologue, and at least how far the
    /// stack pointer at the function's entry then lies above the one at the callee's.
    pub first_call: Option<(FileAddress, u32)>,
    /// Whether it moves the stack pointer by amounts that are known only at run time.
    pub moves_stack: bool,
    /// The address after each system call, and its number if that is a constant.
    pub system_calls: Vec<(FileAddress, Option<u32>)>,
}

impl Body {
    pub fn call_returning_to(&self, address: FileAddress) -> Option<FileAddress> {
        self.calls
            .binary_search_by_key(&address, |call| call.0)
            .ok()
            .map(|index| self.calls[index].1)
    }
}
