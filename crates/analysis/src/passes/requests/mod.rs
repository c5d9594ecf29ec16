//! The pass over requests. `spans` turns `tracing`'s spans into requests' events, and `matcher` turns
//! those events into whole requests. `waits` finds what a wait was behind, and `stats` sums the
//! requests up by name.

pub mod matcher;
pub mod request;
mod spans;
pub mod stats;
mod waits;
