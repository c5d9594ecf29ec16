//! Steps from a frame to its caller, by `.eh_frame`.
//!
//! Unwinders that follow only the stack and frame pointers are faster, but cannot pass a signal
//! handler or the loader's lazy binding, nor tell the outermost frame from one that they lost.

mod rule;
mod table;
mod term;

pub use rule::{Lost, Memory, Registers, Rule};
pub use table::Table;

/// DWARF's numbers for registers.
#[cfg(target_arch = "x86_64")]
pub mod register {
    pub const FRAME: usize = 6;
    pub const STACK: usize = 7;
    pub const INSTRUCTION: usize = 16;
    pub const COUNT: usize = 17;
}
