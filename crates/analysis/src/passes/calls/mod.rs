//! Passes over calls, spans and uprobed calls.
//!
//! `reader` splits the threads' events into batches for all cores. In each batch, `pairing` turns
//! events into calls and feeds them to a pass. `stitcher` joins the calls that cross from one batch
//! to the next. `pass` has the trait, which `stats`, `tree`, `callee_sets` and `values` implement.

pub mod callee_sets;
pub mod overhead;
mod pairing;
pub mod pass;
mod piece;
pub mod reader;
pub mod stats;
mod stitcher;
#[cfg(test)]
mod tests;
pub mod tree;
pub mod values;
