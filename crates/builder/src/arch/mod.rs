//! All that depends on the processor: the cycle counter, and a scan of a function's machine code.
//!
//! Each architecture's module has the same public items.

#[cfg(target_arch = "aarch64")]
mod aarch64;
mod body;
#[cfg(target_arch = "x86_64")]
mod x86_64;

#[cfg(target_arch = "aarch64")]
pub use aarch64::{COUNTER_CLOCK_SOURCE, RETURN_POPS, SYSTEM_CALL, cycles, scan};
pub use body::{Body, Call, SystemCall};
#[cfg(target_arch = "x86_64")]
pub use x86_64::{COUNTER_CLOCK_SOURCE, RETURN_POPS, SYSTEM_CALL, cycles, scan};
