//! Builds a recording: gives ids and names to its processes, threads, code and stacks, and writes
//! it to a sink. Internal to Taillight.
//!
//! The live recorder, the importers, `load` and `offload` all write through this crate.
//!
//! | Part | Modules |
//! | --- | --- |
//! | Writing | [`builder`], [`sink`], [`output`], [`run`] |
//! | Processes and threads | [`tasks`] gives out their ids; [`task_table`] follows fork, exec, rename and mmap |
//! | Code | [`modules`], [`address_space`], [`added_code`], [`arch`], [`stacks`], [`symbolizer`] |
//! | Whole recordings | [`ImportWriter`] for importers, [`RequestLog`] for `load` and `offload` |
//! | This machine | [`clock`], [`procfs`] |

pub mod added_code;
pub mod address_space;
pub mod arch;
pub mod builder;
pub mod clock;
mod import;
pub mod links;
pub mod modules;
mod mutex;
pub mod output;
mod perf_map;
pub mod procfs;
mod producer;
mod request_log;
pub mod run;
pub mod sink;
pub mod stacks;
pub mod symbolizer;
pub mod task_table;
pub mod tasks;

pub use import::ImportWriter;
pub use output::Output;
pub use request_log::{RequestLog, TrackWriter};
