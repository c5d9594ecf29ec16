//! Steps from a frame to its caller, by `.eh_frame`.
//!
//! Unwinders that follow only the stack and frame pointers are faster, but cannot pass a signal
//! handler or the loader's lazy binding, nor tell the outermost frame from one that they lost.
//!
//! Once a [`Table`] is loaded nothing here allocates or locks, so a signal handler may unwind.

mod arch;
mod expr;
mod rule;
mod table;

pub use arch::{register, registers_of_signal};
pub use rule::{Memory, Registers, Rule, StackCopy, StopReason};
pub use table::Table;
