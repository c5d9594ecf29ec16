//! x86-64.

mod hooks;
mod kernel;
mod patch;

pub use hooks::{calibrate, calibration_function, cycles, reserve, set_thread_slot, thread_slot};
pub use kernel::{PAGE, STAT_UID_WORD, number, spawn, syscall, trap};
pub use patch::Instruction;
