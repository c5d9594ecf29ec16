//! Which user registers a stack sample asks for on each processor, and how perf's register numbers
//! map to DWARF's.

#[cfg(target_arch = "aarch64")]
pub use aarch64::*;
#[cfg(target_arch = "x86_64")]
pub use x86_64::*;

#[cfg(target_arch = "x86_64")]
mod x86_64 {
    /// The general registers and the instruction pointer, by perf's numbers.
    pub const REGISTER_MASK: u64 = 0xff_01ff;
    /// DWARF's number for each register in the mask, in the order of a sample.
    pub const DWARF_NUMBERS: [usize; 17] =
        [0, 3, 2, 1, 4, 5, 6, 7, 16, 8, 9, 10, 11, 12, 13, 14, 15];
}

#[cfg(target_arch = "aarch64")]
mod aarch64 {
    /// The general registers, the stack pointer and the program counter, which perf numbers as DWARF does.
    pub const REGISTER_MASK: u64 = (1 << 33) - 1;
    pub const DWARF_NUMBERS: [usize; 33] = [
        0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21, 22, 23, 24,
        25, 26, 27, 28, 29, 30, 31, 32,
    ];
}
