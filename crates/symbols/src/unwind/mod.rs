//! Steps from a frame to its caller, by `.eh_frame`.
//!
//! Unwinders that follow only the stack and frame pointers are faster, but cannot pass a signal
//! handler or the loader's lazy binding, nor tell the outermost frame from a failed unwind.
//!
//! Once a [`Table`] is loaded nothing here allocates or locks, so a signal handler may unwind.

mod arch;
mod expr;
mod machine_state;
mod rule;
mod table;

pub use arch::{register, registers_of_signal};
pub use machine_state::{Memory, Registers, StackCopy};
pub use rule::{Rule, StopReason};
pub use table::Table;
