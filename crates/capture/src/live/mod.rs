//! Hands a recording to `taillight top` while it is being made.
//!
//! The recorder's threads write to a `sink`, which puts everything in the `feed`. The reader takes copies
//! from there at its own pace. A reader that is slow or stuck holds nothing up, and misses what has left memory.

mod feed;
mod sink;

pub use feed::{Batch, Feed, Progress};
pub use sink::FeedSink;
