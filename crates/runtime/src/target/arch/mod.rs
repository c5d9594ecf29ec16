//! All that depends on the processor.

/// Defines the module `number`: a constant for each system call that the runtime makes, and their list.
macro_rules! system_calls {
    ($($name:ident = $number:literal,)*) => {
        pub mod number {
            $(pub const $name: usize = $number;)*
            pub const ALL: &[usize] = &[$($name),*];
            const _: () = assert!(ALL.len() <= u32::BITS as usize);
        }
    };
}

/// The system call that a stub is about to make.
pub struct CallRegisters {
    pub number: u32,
    pub arguments: [u64; 3],
    pub stack: u64,
}

/// Where a stub is while its hook runs.
pub struct StubFrame {
    pub instruction: u64,
    pub frame: u64,
    pub stack: u64,
}

#[cfg(target_arch = "x86_64")]
mod x86_64;
#[cfg(target_arch = "x86_64")]
pub use x86_64::*;

#[cfg(target_arch = "aarch64")]
mod aarch64;
#[cfg(target_arch = "aarch64")]
pub use aarch64::*;
