//! Makes one recording of many ranks' recordings.
//!
//! Each function, frame and stack is defined once, so memory follows what is distinct in the job and
//! not the number of its ranks.

mod id_map;
mod interner;
mod merger;

pub use merger::Merger;
