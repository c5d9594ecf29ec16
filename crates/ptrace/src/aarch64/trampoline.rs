//! The code through which a thread makes a system call for us, and finds its own way back.
//!
//! A jump needs a register, so only `rt_sigreturn` can restore them all. But it also cancels the
//! kernel's restart block. A thread that is about to call `restart_syscall` therefore takes a second
//! way, and jumps through x0, which that call ignores and overwrites.

use std::io;

use super::registers::{NO_CALL, NUMBER, PC, SP, set_call_in_progress};
use super::vectors::Vectors;
use super::{Registers, SVC, signal_frame};
use crate::memory::Memory;
use crate::thread::HeldThread;

const CODE: [u32; 10] = [
    SVC,
    0xd280_1168, // mov x8, #139 (rt_sigreturn)
    SVC,
    // The way that keeps the restart block.
    SVC,
    0xa940_0be1, // ldp x1, x2, [sp]
    0xa941_13e3, // ldp x3, x4, [sp, #16]
    0xa942_23e5, // ldp x5, x8, [sp, #32]
    0xf940_1be0, // ldr x0, [sp, #48]
    0x9101_83ff, // add sp, sp, #96
    0xd65f_0000, // ret x0, which unlike `br` needs no landing pad
];
const SECOND_WAY: u64 = 12;

/// The registers that the second way loads, in order. The last goes to x0.
const LOADED: [usize; 7] = [1, 2, 3, 4, 5, NUMBER, PC];

/// What the second way adds to the stack pointer: its block, and the scratch space.
const SECOND_WAY_STACK: u64 = 96;

pub fn trampoline_code() -> &'static [u8] {
    const BYTES: [[u8; 4]; CODE.len()] = {
        let mut bytes = [[0; 4]; CODE.len()];
        let mut index = 0;
        while index < CODE.len() {
            bytes[index] = CODE[index].to_le_bytes();
            index += 1;
        }
        bytes
    };
    BYTES.as_flattened()
}

/// A thread's way through the trampoline.
pub struct Detour {
    /// The registers with which to enter the trampoline, but for the call itself.
    pub registers: Registers,
    vectors: Vectors,
}

impl Detour {
    /// Saves the thread's state on its stack, in a block that ends at or below `block_end`.
    pub fn prepare(
        thread: &HeldThread,
        trampoline: u64,
        block_end: u64,
        memory: &Memory,
    ) -> io::Result<Self> {
        let mut registers = thread.registers;
        let vectors = Vectors::read(thread.tracee)?;
        if thread.restart.uses_restart_block(&registers) {
            let block = LOADED.map(|index| registers.words[index]);
            let address = registers.stack_pointer() - SECOND_WAY_STACK;
            assert!(address + size_of_val(&block) as u64 <= block_end);
            memory.write_words(address, &block)?;
            registers.words[SP] = address;
            registers.words[PC] = trampoline + SECOND_WAY;
        } else {
            let frame = signal_frame::build(&registers, &vectors, thread.tracee.blocked_signals()?)
                .ok_or_else(|| {
                    io::Error::other("the thread's SVE vectors are over 512 bits long")
                })?;
            let address = block_end.wrapping_sub(frame.len() as u64) & !15;
            memory.write(address, &frame)?;
            registers.words[SP] = address;
            registers.words[PC] = trampoline;
        }
        Ok(Self { registers, vectors })
    }

    /// Takes the thread out of the trampoline.
    pub fn undo(&self, thread: &HeldThread) -> io::Result<()> {
        // Otherwise the kernel could take the program's x0 for a request to restart our call.
        set_call_in_progress(thread.tracee, NO_CALL)?;
        self.vectors.restore(thread.tracee)?;
        thread.write_registers()
    }
}
