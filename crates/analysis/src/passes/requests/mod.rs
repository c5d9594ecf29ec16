//! The pass over requests: `matcher` turns their events into whole requests, `waits` finds what a
//! wait was behind, and `stats` sums the requests up by name.

pub mod matcher;
pub mod request;
mod spans;
pub mod stats;
mod waits;
