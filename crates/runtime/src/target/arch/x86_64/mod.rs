//! x86-64.

mod hooks;
mod kernel;
mod stubs;

pub use hooks::{
    HOOKS, calibrate, calibration_function, cycles, probe, read_counter, reserve, thread_state,
};
pub use kernel::{
    AUDIT_ARCHITECTURE, Context, PAGE, READABLE_COUNTER, STACK_REGISTER, number, registers,
    syscall, thread_pointer, trap,
};
pub use stubs::{Registers, SIGNATURE_BITS, calibrate_stubs, call_registers, stub_frame};
