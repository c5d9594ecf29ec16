//! Turns samples into stack ids.
//!
//! Samples are unwound while recording, so no stack memory reaches the file. Each distinct frame
//! and each distinct stack is defined once, and a sample stores only the id of its stack.

mod address;
mod frames;
mod interner;
mod owner;
mod unwinder;

pub use address::FrameAddress;
pub use frames::UnwindContext;
pub use interner::{StackInterner, UnwoundStack};
