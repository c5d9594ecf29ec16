//! A thread's general registers.
//!
//! A thread in an interrupted call stops just after its `syscall` instruction, with the call's
//! number in `orig_rax` and a request for a restart in `rax`. The kernel acts on them when the
//! thread resumes.

use std::io;

use super::SYSCALL_LENGTH;
use crate::call::{Call, ERESTART_RESTARTBLOCK, asks_for_restart, errno_of, failure};
use crate::tracee::Tracee;

// Indices into `struct user_regs_struct`.
pub const RAX: usize = libc::RAX as usize;
pub const RCX: usize = libc::RCX as usize;
pub const R11: usize = libc::R11 as usize;
pub const RIP: usize = libc::RIP as usize;
pub const RSP: usize = libc::RSP as usize;
pub const FLAGS: usize = libc::EFLAGS as usize;
pub const ORIG_RAX: usize = libc::ORIG_RAX as usize;
pub const ARGUMENTS: [usize; 6] = [
    libc::RDI as usize,
    libc::RSI as usize,
    libc::RDX as usize,
    libc::R10 as usize,
    libc::R8 as usize,
    libc::R9 as usize,
];

/// In `orig_rax`: the thread is not in a system call.
const NO_CALL: u64 = u64::MAX;
const AUXILIARY_CARRY: u64 = 1 << 4;
const ARITHMETIC_FLAGS: u64 = 0x8d5;

#[derive(Clone, Copy)]
pub struct Registers {
    pub(super) words: [u64; size_of::<libc::user_regs_struct>() / 8],
}

impl Registers {
    pub fn read(tracee: Tracee) -> io::Result<Self> {
        let mut registers = Self { words: [0; _] };
        tracee.read_general_registers(&mut registers.words)?;
        Ok(registers)
    }

    pub fn write(&self, tracee: Tracee) -> io::Result<()> {
        tracee.write_register_set(libc::NT_PRSTATUS, &self.words)
    }

    pub fn thread_pointer(&self, _: Tracee) -> io::Result<u64> {
        Ok(self.words[libc::FS_BASE as usize])
    }

    pub fn stack_pointer(&self) -> u64 {
        self.words[RSP]
    }

    pub fn result(&self) -> u64 {
        self.words[RAX]
    }

    /// The first instruction that the thread will run, unless a signal comes.
    pub fn resume_address(&self) -> u64 {
        self.as_resumed().words[RIP]
    }

    pub fn set_resume_address(&mut self, address: u64) {
        let rewind = self.words[RIP] - self.resume_address();
        self.words[RIP] = address + rewind;
    }

    /// The number of the call that the thread is stopped at the entry of.
    pub fn entered_call(&self) -> libc::c_long {
        self.words[ORIG_RAX] as libc::c_long
    }

    /// The call that the thread will make, if it resumes at a `syscall` instruction.
    pub fn next_call(&self) -> Call {
        let words = self.as_resumed().words;
        Call {
            number: words[RAX] as libc::c_long,
            arguments: ARGUMENTS.map(|index| words[index]),
            address: words[RIP],
            stack_pointer: words[RSP],
        }
    }

    pub fn set_call(&mut self, number: libc::c_long, arguments: [u64; 6]) {
        self.words[RAX] = number as u64;
        for (index, value) in arguments.into_iter().enumerate() {
            self.set_argument(index, value);
        }
    }

    pub fn set_argument(&mut self, index: usize, value: u64) {
        self.words[ARGUMENTS[index]] = value;
    }

    /// Makes the next call return `result` without being made.
    pub fn end_call(&mut self, result: u64) {
        *self = self.as_resumed();
        self.words[RIP] += SYSCALL_LENGTH;
        self.words[RAX] = result;
    }

    /// Tells the next call apart from a later one with the same arguments.
    ///
    /// Compiled code never reads the auxiliary carry flag, and most arithmetic overwrites it.
    pub fn mark(&mut self, _is_in_c_library: bool) {
        self.words[FLAGS] ^= AUXILIARY_CARRY;
    }

    /// Whether both will run the same code with the same values, but for what `syscall` destroys.
    pub fn resumes_like(&self, other: &Self) -> bool {
        let essence = |registers: &Self| {
            let mut words = registers.as_resumed().words;
            words[RCX] = 0;
            words[R11] = 0;
            words[FLAGS] &= ARITHMETIC_FLAGS;
            words
        };
        essence(self) == essence(other)
    }

    pub(super) fn is_in_call(&self) -> bool {
        self.words[ORIG_RAX] as i32 >= 0
    }

    /// The registers after the kernel has prepared the restart of an interrupted call.
    pub(super) fn as_resumed(&self) -> Self {
        let mut words = self.words;
        if self.is_in_call() && errno_of(words[RAX]).is_some_and(asks_for_restart) {
            words[RIP] -= SYSCALL_LENGTH;
            words[RAX] = if words[RAX] == failure(ERESTART_RESTARTBLOCK) {
                libc::SYS_restart_syscall as u64
            } else {
                words[ORIG_RAX]
            };
        }
        words[ORIG_RAX] = NO_CALL;
        Self { words }
    }
}
