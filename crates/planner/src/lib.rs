//! Finds where the functions of an ELF file can be patched, and assembles their stubs.
//!
//! A patch replaces a few instructions at a function's entry, and at each of its exits, with a
//! jump to a stub. The stub runs a hook and the displaced instructions, and jumps back. Calls are
//! never displaced and no frame is added, so every return address stays what the compiler made it.
//!
//! The invariant: control enters a displaced region only at its first byte. A function is refused,
//! with the reason, unless every way into its code is known.
//!
//! Copying whole functions would need no regions. It was rejected because return addresses would
//! then point into the copy, and the program's exception tables would not cover them.
//!
//! This crate reads bytes that it cannot trust, and does no I/O. All addresses are the file's own.

#![forbid(unsafe_code)]

mod aarch64;
mod address_set;
mod arch;
mod elf;
mod frames;
mod function;
mod instruction;
mod join;
mod jump_tables;
mod landing_pads;
mod plan;
mod planner;
mod refusal;
mod regions;
mod stubs;
mod survey;
mod system_calls;
mod x86_64;

pub use arch::Arch;
pub use elf::ElfFile;
pub use plan::{Entry, FunctionPlan, Plan, RefusedFunction, Region, Route};
pub use planner::{plan, plan_with_system_calls};
pub use refusal::{FileRefusal, Refusal, StubError};
pub use stubs::{Hook, Hop, Patch, Piece, PieceKind, Write, assemble, keeps_arguments};
