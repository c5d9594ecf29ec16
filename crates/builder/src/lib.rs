//! Builds a recording: gives ids and names to its processes, threads, code and stacks, and writes
//! it to a sink. Internal to Taillight.
//!
//! The live recorder, the importers, `load` and `offload` all write through this crate.

pub mod address_space;
pub mod arch;
pub mod builder;
pub mod clock;
mod import;
pub mod modules;
pub mod output;
pub mod procfs;
mod request_log;
pub mod run;
pub mod sink;
pub mod stacks;
pub mod symbolizer;
pub mod tasks;

pub use import::ImportWriter;
pub use output::Output;
pub use request_log::{RequestLog, TrackWriter};
