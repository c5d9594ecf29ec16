//! One file for each view of `taillight report`, and for each other command that prints figures.
//!
//! Each has a `print`, which writes rows if the screen wants JSON or CSV, and otherwise text.

pub mod by_value;
pub mod calls;
pub mod compare;
pub mod counters;
pub mod events;
pub(crate) mod footer;
pub mod histogram;
pub mod load;
pub mod offload;
pub mod ranks;
pub mod requests;
pub mod samples;
pub mod summary;
pub mod syscalls;
pub mod threads;
pub mod top;
pub mod tree;
pub mod unpatched;
pub mod waits;
pub mod why;
