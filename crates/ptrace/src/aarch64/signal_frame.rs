//! The kernel's `struct rt_sigframe`: a `siginfo_t`, and then a `ucontext_t`.

use std::mem::offset_of;

use libc::ucontext_t;

use super::Registers;
use super::registers::PC;
use super::vectors::Vectors;
use crate::memory::{Memory, word_at};

const REGISTERS: usize = offset_of!(ucontext_t, uc_mcontext.regs);
pub const CONTEXT_PROGRAM_COUNTER: usize = offset_of!(ucontext_t, uc_mcontext.pc);
pub const CONTEXT_STACK_POINTER: usize = offset_of!(ucontext_t, uc_mcontext.sp);

/// Where the records for further state start, each with a magic number and its size.
const RECORDS: usize = (offset_of!(ucontext_t, uc_mcontext.pstate) + 8).next_multiple_of(16);
const RECORDS_SIZE: usize = 4096;

/// The header of the floating-point record, which is always the first.
pub const FPSIMD_HEADER: u64 = 528 << 32 | 0x4650_8001;

/// How many bytes of a context are looked at.
pub const CONTEXT_PREFIX: usize = RECORDS + 8;

/// Whether `context` has the layout that the kernel gives one.
pub fn is_signal_context(context: &[u8], _address: u64) -> bool {
    word_at(context, RECORDS) == FPSIMD_HEADER
        && word_at(context, offset_of!(ucontext_t, uc_flags)) == 0
        && word_at(context, offset_of!(ucontext_t, uc_link)) == 0
}

/// Whether a frame just below the stack pointer holds these very registers.
pub fn was_just_left(registers: &Registers, memory: &Memory) -> bool {
    // The kernel puts a frame record of 16 bytes above the frame.
    let distance = (RECORDS + RECORDS_SIZE + 16 - REGISTERS) as u64;
    let saved =
        memory.read_words::<{ PC + 1 }>((registers.stack_pointer() & !15).wrapping_sub(distance));
    saved.is_ok_and(|saved| saved == registers.words[..=PC])
}

/// A frame from which `rt_sigreturn` restores the given state. None if the state does not fit.
pub fn build(registers: &Registers, vectors: &Vectors, blocked_signals: u64) -> Option<Vec<u8>> {
    let context = size_of::<libc::siginfo_t>();
    let mut frame = vec![0; context + RECORDS];
    let mut put = |offset: usize, word: u64| {
        frame[context + offset..][..8].copy_from_slice(&word.to_ne_bytes());
    };
    // These flags are invalid, so the kernel leaves the alternate stack as it is.
    put(
        offset_of!(ucontext_t, uc_stack.ss_flags),
        (libc::SS_ONSTACK | libc::SS_DISABLE) as u64,
    );
    put(offset_of!(ucontext_t, uc_sigmask), blocked_signals);
    for (index, &word) in registers.words.iter().enumerate() {
        put(REGISTERS + 8 * index, word);
    }
    frame.extend(vectors.signal_records());
    // A record of zeros ends the list.
    frame.extend([0; 16]);
    (frame.len() <= context + RECORDS + RECORDS_SIZE).then_some(frame)
}
