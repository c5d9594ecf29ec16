//! The `.tl` file: a header, chunks, and an index of the chunks.

pub mod index;
pub mod layout;
pub mod writer;
