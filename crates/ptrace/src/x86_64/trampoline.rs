//! The code through which a thread makes a system call for us, and finds its own way back.

use std::io;

use super::Registers;
use super::registers::{ARGUMENTS, FLAGS, R11, RAX, RCX, RIP, RSP};
use crate::memory::Memory;
use crate::thread::HeldThread;

/// The registers in the block, in the order in which the trampoline pops them.
const POPPED: [usize; 11] = {
    let [rdi, rsi, rdx, r10, r8, r9] = ARGUMENTS;
    [RAX, RCX, R11, rdi, rsi, rdx, r10, r8, r9, FLAGS, RIP]
};

/// From the end of the block to the thread's stack pointer: the scratch space and the red zone.
const GAP: u8 = 160;

#[rustfmt::skip]
pub fn trampoline_code() -> &'static [u8] {
    &[
        0x0f, 0x05,   // syscall
        0x58,         // pop rax
        0x59,         // pop rcx
        0x41, 0x5b,   // pop r11
        0x5f,         // pop rdi
        0x5e,         // pop rsi
        0x5a,         // pop rdx
        0x41, 0x5a,   // pop r10
        0x41, 0x58,   // pop r8
        0x41, 0x59,   // pop r9
        0x9d,         // popfq
        0xc2, GAP, 0, // ret GAP
    ]
}

/// A thread's way through the trampoline.
pub struct Detour {
    /// The registers with which to enter the trampoline, but for the call itself.
    pub registers: Registers,
}

impl Detour {
    /// Saves the thread's state on its stack, in a block that ends at `block_end`.
    pub fn prepare(
        thread: &HeldThread,
        trampoline: u64,
        block_end: u64,
        memory: &Memory,
    ) -> io::Result<Self> {
        let mut registers = thread.registers.as_resumed();
        assert_eq!(
            block_end.wrapping_add(GAP.into()),
            registers.stack_pointer()
        );
        let block = POPPED.map(|index| registers.words[index]);
        let address = block_end.wrapping_sub(size_of_val(&block) as u64);
        memory.write_words(address, &block)?;
        registers.words[RSP] = address;
        registers.words[RIP] = trampoline;
        Ok(Self { registers })
    }

    /// Takes the thread out of the trampoline.
    ///
    /// Detaching sends it through the kernel's signal code, which restarts an interrupted call.
    pub fn undo(&self, thread: &HeldThread) -> io::Result<()> {
        thread.write_registers()
    }
}
