//! AArch64.

mod hooks;
mod kernel;
mod patch;

pub use hooks::{
    calibrate, calibration_function, cycles, probe, read_counter, reserve, set_thread_slot,
    thread_slot,
};
pub use kernel::{
    Context, PAGE, READABLE_COUNTER, STACK_REGISTER, STAT_UID_WORD, number, registers, spawn,
    syscall, thread_pointer, trap,
};
pub use patch::Instruction;
