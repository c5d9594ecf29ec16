//! The one place that chooses between the architectures.

use crate::instruction::{Instruction, NumberWrite};
use crate::refusal::StubError;
use crate::{aarch64, x86_64};

/// An instruction set. A file of either can be planned on any machine.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arch {
    X86_64,
    AArch64,
}

impl Arch {
    /// The size of the jump that replaces a region.
    pub(crate) fn jump_bytes(self) -> u64 {
        match self {
            Arch::X86_64 => x86_64::encode::JUMP_BYTES,
            Arch::AArch64 => aarch64::INSTRUCTION_BYTES,
        }
    }

    /// Whether one instruction is always a whole region. No jump can then land inside a region,
    /// so the targets of indirect jumps need not be known.
    pub(crate) fn has_fixed_width(self) -> bool {
        self == Arch::AArch64
    }

    /// The CFA minus the stack pointer, at a function's first instruction.
    pub(crate) fn entry_cfa_offset(self) -> i64 {
        match self {
            Arch::X86_64 => 8,
            Arch::AArch64 => 0,
        }
    }

    pub(crate) fn stack_pointer(self) -> gimli::Register {
        match self {
            Arch::X86_64 => gimli::X86_64::RSP,
            Arch::AArch64 => gimli::AArch64::SP,
        }
    }

    /// Whether `instruction` passes `PROT_READ | PROT_EXEC`, perhaps with `PROT_WRITE`, as a third argument.
    pub(crate) fn passes_executable_protection(self, instruction: &[u8]) -> bool {
        match self {
            // `mov edx, 5` and `mov edx, 7`
            Arch::X86_64 => matches!(instruction, [0xba, 5 | 7, 0, 0, 0]),
            // The same for `w2`.
            Arch::AArch64 => matches!(instruction, [0xa2 | 0xe2, 0x00, 0x80, 0x52]),
        }
    }

    /// Whether `instruction` is `syscall`, or `svc 0`.
    pub(crate) fn is_system_call(self, instruction: &[u8]) -> bool {
        match self {
            Arch::X86_64 => instruction == [0x0f, 0x05],
            Arch::AArch64 => instruction == [0x01, 0x00, 0x00, 0xd4],
        }
    }

    pub(crate) fn number_write(self, instruction: &[u8]) -> NumberWrite {
        match self {
            Arch::X86_64 => x86_64::decode::number_write(instruction),
            Arch::AArch64 => aarch64::decode::number_write(instruction),
        }
    }

    /// Decodes all of `code`, which is at `address`.
    pub(crate) fn decode(self, code: &[u8], address: u64, each: impl FnMut(Instruction)) {
        match self {
            Arch::X86_64 => x86_64::decode::decode(code, address, each),
            Arch::AArch64 => aarch64::decode::decode(code, address, each),
        }
    }

    /// A jump of [`Self::jump_bytes`] at `at`.
    pub(crate) fn jump(self, at: u64, target: u64) -> Result<Vec<u8>, StubError> {
        match self {
            Arch::X86_64 => x86_64::encode::jump(at, target),
            Arch::AArch64 => aarch64::encode::jump(at, target),
        }
    }

    /// Code for `at` that goes to `target` when the conditional jump `original` would be taken.
    /// Its size does not depend on `target`.
    pub(crate) fn conditional_jump(
        self,
        original: &[u8],
        at: u64,
        target: u64,
    ) -> Result<Vec<u8>, StubError> {
        match self {
            Arch::X86_64 => x86_64::encode::conditional_jump(original, at, target),
            Arch::AArch64 => aarch64::encode::conditional_jump(original, at, target),
        }
    }

    /// Code for `at` that does what `original` did at `from`. It is not a direct jump or a call.
    pub(crate) fn relocate(
        self,
        original: &[u8],
        from: u64,
        at: u64,
    ) -> Result<Vec<u8>, StubError> {
        match self {
            Arch::X86_64 => x86_64::encode::relocate(original, from, at),
            Arch::AArch64 => aarch64::encode::relocate(original, from, at),
        }
    }

    /// The call or jump `original`, which is at `at` and reaches far, with another target.
    pub(crate) fn retarget(
        self,
        original: &[u8],
        at: u64,
        target: u64,
    ) -> Result<Vec<u8>, StubError> {
        match self {
            Arch::X86_64 => x86_64::encode::retarget(original, at, target),
            Arch::AArch64 => aarch64::encode::jump(at, target),
        }
    }
}
