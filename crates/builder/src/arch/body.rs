//! The result of scanning one function's machine code.
//!
//! The tracer uses a [`Body`] to find the hook calls that muting patches, `--probe` to find the
//! function's exits, and the symbolizer to name system calls.

use taillight_symbols::FileAddress;

/// A call instruction.
#[derive(Debug, PartialEq, Eq)]
pub struct Call {
    pub address: FileAddress,
    pub return_address: FileAddress,
}

/// A system call instruction.
#[derive(Debug, PartialEq, Eq)]
pub struct SystemCall {
    /// The address of the next instruction.
    pub return_address: FileAddress,
    /// `None` unless the function loads the number as a constant.
    pub number: Option<u32>,
}

/// The calls, exits and stack use of one function. Each list is in order of address.
#[derive(Debug, Default)]
pub struct Body {
    /// The calls whose form could be a call of a hook.
    pub calls: Vec<Call>,
    /// Jumps out of the function, any of which may be a tail call of the exit hook.
    pub jumps_out: Vec<FileAddress>,
    /// The return instructions.
    pub returns: Vec<FileAddress>,
    pub first_call: Option<FirstCall>,
    /// Whether the function moves the stack pointer by a run-time amount, as `alloca` does.
    pub moves_stack: bool,
    pub system_calls: Vec<SystemCall>,
}

/// The call that follows a function's prologue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FirstCall {
    pub return_address: FileAddress,
    /// At least how far the stack pointer at the function's entry lies above the one at the callee's.
    pub frame_bytes: u32,
}

impl Body {
    /// The address of the call in [`Self::calls`] that has this return address.
    pub fn call_returning_to(&self, return_address: FileAddress) -> Option<FileAddress> {
        let index = self
            .calls
            .binary_search_by_key(&return_address, |call| call.return_address)
            .ok()?;
        Some(self.calls[index].address)
    }
}
