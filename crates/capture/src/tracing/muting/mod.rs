//! Keeps the overhead of hooks within `--budget`, by muting the functions that are called most.
//!
//! Each thread's [`budget`] decides which functions to mute. Each process's [`muter`] has
//! their hook calls patched out, and opens windows: short periods in which muted functions are
//! traced again. Each such change is a [`transition`].
//!
//! A patched function's stub still counts calls while the function is muted. The [`counter`] reads those
//! counts, and has a function's patch removed if even counting costs too much.
//!
//! The budget is split. Functions that stay traced may use 60% of it, the stubs of muted functions 40%,
//! and windows 25%. Muting and removal aim at three quarters of the first two parts, so the sum fits.
//!
//! To mute a function is to stop tracing its calls, to save overhead.

pub mod budget;
pub mod counter;
pub mod muter;
pub mod transition;
mod windows;
