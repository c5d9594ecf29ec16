//! The event model, the clock, and the `.tl` file. Internal to Taillight.
//!
//! `docs/format.md` specifies the file.

#![forbid(unsafe_code)]

mod burst;
mod chunk;
mod clock;
mod code;
mod decode;
mod definition;
mod event;
mod flight;
mod index;
mod merge;
mod pack;
mod reader;
mod sampling;
mod track;
mod varint;
mod writer;

pub use burst::{Burst, BurstBuffers};
pub use chunk::FILE_MAGIC;
pub use clock::{Clock, Ticks};
pub use definition::*;
pub use event::*;
pub use flight::*;
pub use merge::Merger;
pub use pack::{Chunk, Packer};
pub use reader::{EventSource, OpenError, TimeRange, Tracks};
pub use sampling::*;
pub use track::Track;
pub use writer::Writer;

/// The version of the format that this code writes, and the newest that it reads.
pub const VERSION: u32 = 1;

/// Calls that can be open on one thread.
pub const MAX_DEPTH: usize = 16_384;

/// Function ids are below this.
pub const MAX_FUNCTIONS: u32 = 1 << 24;
