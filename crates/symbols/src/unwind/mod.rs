//! Steps from a frame to its caller, by `.eh_frame`.
//!
//! Unwinders that follow only the stack and frame pointers are faster, but cannot pass a signal
//! handler or the loader's lazy binding, nor tell the outermost frame from one that they lost.
//!
//! Once a [`Table`] is loaded nothing here allocates or locks, so a signal handler may unwind.

mod arch;
mod rule;
mod table;
mod term;

pub use arch::{register, registers_of_signal};
pub use rule::{Lost, Memory, Registers, Rule, Snapshot};
pub use table::Table;
