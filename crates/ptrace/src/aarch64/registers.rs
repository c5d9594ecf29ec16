//! A thread's general registers.
//!
//! The kernel prepares the restart of an interrupted call before the thread stops. So the thread is
//! seen at its `svc` instruction, with the call's number and arguments in place.

use std::io;

use super::SYSCALL_LENGTH;
use crate::call::Call;
use crate::tracee::Tracee;

// Indices into `struct user_pt_regs`, which starts with x0 to x30.
pub const NUMBER: usize = 8;
pub const SP: usize = 31;
pub const PC: usize = 32;
const PSTATE: usize = 33;

const NT_ARM_TLS: libc::c_int = 0x401;
const NT_ARM_SYSTEM_CALL: libc::c_int = 0x404;

/// The kernel's number for the call of a thread that is not in one.
pub const NO_CALL: i32 = -1;

#[derive(Clone, Copy)]
pub struct Registers {
    pub(super) words: [u64; PSTATE + 1],
}

impl Registers {
    /// At a system call stop x7 reads as 0 or 1, and the kernel ignores what is written to it.
    pub fn read(tracee: Tracee) -> io::Result<Self> {
        let mut registers = Self { words: [0; _] };
        tracee.read_general_registers(&mut registers.words)?;
        Ok(registers)
    }

    pub fn write(&self, tracee: Tracee) -> io::Result<()> {
        tracee.write_register_set(libc::NT_PRSTATUS, &self.words)
    }

    pub fn thread_pointer(&self, tracee: Tracee) -> io::Result<u64> {
        let mut value = [0_u64];
        tracee.read_register_set(NT_ARM_TLS, &mut value)?;
        Ok(value[0])
    }

    pub fn stack_pointer(&self) -> u64 {
        self.words[SP]
    }

    pub fn result(&self) -> u64 {
        self.words[0]
    }

    /// The first instruction that the thread will run, unless a signal comes.
    pub fn resume_address(&self) -> u64 {
        self.words[PC]
    }

    pub fn set_resume_address(&mut self, address: u64) {
        self.words[PC] = address;
    }

    /// The call that the thread will make, if it resumes at an `svc` instruction.
    pub fn next_call(&self) -> Call {
        Call {
            number: (self.words[NUMBER] as i32).into(),
            arguments: std::array::from_fn(|index| self.words[index]),
            address: self.words[PC],
            stack_pointer: self.words[SP],
        }
    }

    /// The number of the call that the thread is stopped at the entry of.
    pub fn entered_call(&self) -> libc::c_long {
        self.next_call().number
    }

    pub fn set_call(&mut self, number: libc::c_long, arguments: [u64; 6]) {
        self.words[NUMBER] = number as u64;
        self.words[..arguments.len()].copy_from_slice(&arguments);
    }

    pub fn set_argument(&mut self, index: usize, value: u64) {
        self.words[index] = value;
    }

    /// Makes the next call return `result` without being made.
    pub fn end_call(&mut self, result: u64) {
        self.words[PC] += SYSCALL_LENGTH;
        self.words[0] = result;
    }

    /// Tells the next call apart from a later one with the same arguments.
    ///
    /// The kernel ignores the upper half of x8, and a wrapper loads x8 anew for each call. Inline
    /// code has no register to spare.
    pub fn mark(&mut self, is_in_c_library: bool) {
        if is_in_c_library {
            self.words[NUMBER] |= 1 << 32;
        }
    }

    /// Whether both will run the same code with the same values.
    pub fn resumes_like(&self, other: &Self) -> bool {
        self.words[..PSTATE] == other.words[..PSTATE]
    }
}

/// Sets the kernel's own record of which call the thread is in.
pub fn set_call_in_progress(tracee: Tracee, number: i32) -> io::Result<()> {
    tracee.write_register_set(NT_ARM_SYSTEM_CALL, &[number])
}
