//! The instructions with which a stub calls the runtime. Their size never depends on an address.

#[cfg(target_arch = "aarch64")]
mod aarch64;
mod code;
#[cfg(target_arch = "x86_64")]
mod x86_64;

#[cfg(target_arch = "aarch64")]
pub use aarch64::*;
pub use code::HookCall;
#[cfg(target_arch = "x86_64")]
pub use x86_64::*;
