//! Keeps the overhead of hooks within `--budget`, by muting the functions that are called most.
//!
//! Each thread's [`budget`] decides which functions to mute. Each process's [`muter`] asks the
//! process to patch their hook calls out, and opens windows: short periods in which muted functions
//! are traced again.
//!
//! The budget is split. Functions that stay traced may use 60% of it, and windows 25%. The rest is
//! margin, for the recorder's own share of a busy processor.
//!
//! To mute a function is to stop tracing its calls, to save overhead.

pub mod budget;
pub mod muter;
mod patches;
mod windows;
