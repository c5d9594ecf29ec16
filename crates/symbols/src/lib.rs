//! Names, extents, source lines, unwinding and parameters for the code in an ELF file. Internal to Taillight.
//!
//! Files are read, not mapped: a library that is overwritten during a run must not crash its reader.

#![deny(unsafe_code)]

mod binary;
mod debug_file;
mod demangle;
mod dwarf;
mod elf;
mod go;
mod lines;
mod listing;
mod mappings;
mod table;
pub mod unwind;
mod value;
mod variables;

pub use binary::{Binary, FileVersion, Function, OpenError};
pub use debug_file::{Search, find_by_build_id, open_regular};
pub use lines::{Inlined, Lines, Location};
pub use listing::Listing;
pub use mappings::{Mapping, executable_mappings, mappings};
pub use value::{ValueError, ValueKind, ValueLocation, ValueName, ValueNameError};
pub use variables::Variable;

/// An address as the file's program headers give it: neither a file offset nor a run-time address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FileAddress(pub u64);

impl FileAddress {
    /// `bias` is what the loader added to every address of the file.
    pub fn from_run_time(address: u64, bias: u64) -> Self {
        Self(address.wrapping_sub(bias))
    }

    pub fn at_run_time(self, bias: u64) -> u64 {
        self.0.wrapping_add(bias)
    }
}
