//! What the unwinder reads: a frame's registers, and the memory of its stack.

use super::register::COUNT;

/// Register values, indexed by DWARF's numbers.
pub type Registers = [u64; COUNT];

/// The stack of the thread that is being unwound.
pub trait Memory {
    /// The eight bytes at `address`, or `None` if they cannot be read.
    fn word(&self, address: u64) -> Option<u64>;
}

/// A copy of the top of a stack, as a perf sample has it.
#[derive(Clone, Copy)]
pub struct StackCopy<'a> {
    /// The address that the first byte had.
    pub start: u64,
    pub bytes: &'a [u8],
}

impl Memory for StackCopy<'_> {
    #[inline]
    fn word(&self, address: u64) -> Option<u64> {
        let offset = usize::try_from(address.checked_sub(self.start)?).ok()?;
        Some(u64::from_ne_bytes(
            *self.bytes.get(offset..)?.first_chunk()?,
        ))
    }
}
