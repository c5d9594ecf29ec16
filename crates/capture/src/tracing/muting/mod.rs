//! Keeps the overhead of hooks within `--budget`, by muting the functions that are called most.
//!
//! Each thread's [`budget`] decides which functions to mute. Each process's [`muter`] has
//! their hook calls patched out, and opens windows: short periods in which muted functions are
//! traced again. Each such change is a [`transition`].
//!
//! The budget is split. Functions that stay traced may use 60% of it, and windows 25%. The rest is
//! margin, for the recorder's own share of a busy processor.
//!
//! To mute a function is to stop tracing its calls, to save overhead.

pub mod budget;
pub mod counter;
pub mod muter;
pub mod transition;
mod windows;
