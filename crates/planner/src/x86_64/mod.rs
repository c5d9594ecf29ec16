//! x86-64 instructions.

pub mod decode;
pub mod encode;
