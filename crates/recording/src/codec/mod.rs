//! Turns a thread's events into compressed chunks, and chunks back into events.

pub mod burst;
pub mod chunk;
pub mod decoder;
pub mod operations;
pub mod packer;
pub mod rewriter;
pub mod track;
pub mod varint;
