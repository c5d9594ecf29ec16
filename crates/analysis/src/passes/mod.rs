//! Passes over events. A pass is fed events, keeps memory only for what is distinct, and merges with
//! the pass that read other events. Views turn the passes' results into rows.

pub mod calls;
pub mod counters;
pub mod muting;
mod ordered;
pub mod requests;
pub mod samples;
pub mod shared;
pub mod triggers;
