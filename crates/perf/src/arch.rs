//! The registers of a sample.

#[cfg(target_arch = "x86_64")]
pub use x86_64::*;

#[cfg(target_arch = "x86_64")]
mod x86_64 {
    /// The general registers and the instruction pointer, by perf's numbers.
    pub const REGISTER_MASK: u64 = 0xff_01ff;
    /// DWARF's number for each of those, in the order that a sample has them.
    pub const DWARF_NUMBERS: [usize; 17] = [0, 3, 2, 1, 4, 5, 6, 7, 16, 8, 9, 10, 11, 12, 13, 14, 15];
}
