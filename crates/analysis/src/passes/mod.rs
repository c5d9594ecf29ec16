//! Passes over events. A *pass* accumulates totals from events, with one entry for each distinct
//! function, path or name. Several copies of a pass read different events in parallel, and are then
//! merged. Views turn the passes' results into rows.

pub mod calls;
pub mod counters;
pub mod muting;
mod ordered;
pub mod requests;
pub mod samples;
pub mod shared;
pub mod triggers;
pub mod waits;
