//! Pure analyses of recorded events. Internal to Taillight.
//!
//! Each takes a [`Study`], which is the recordings and the part of them to look at. Memory follows
//! what is distinct, such as functions and call paths, and never the number of events.

#![forbid(unsafe_code)]

pub mod calls;
mod catalog;
pub mod chart;
pub mod checkup;
pub mod compare;
pub mod counters;
mod coverage;
mod distribution;
pub mod dossier;
pub mod events;
mod excerpt;
mod gauges;
pub mod histogram;
mod latencies;
pub mod load;
pub mod offload;
mod outliers;
mod pairing;
mod patterns;
mod phases;
pub mod ranks;
pub mod requests;
pub mod samples;
mod stacks;
mod study;
pub mod summary;
mod survey;
pub mod syscalls;
pub mod threads;
#[cfg(test)]
mod timeline;
mod tracker;
pub mod tree;
pub mod watch;
pub mod why;

pub use catalog::{Catalog, Symbol, near};
pub use distribution::{Bucket, Distribution, Spread};
pub use excerpt::excerpt;
pub use outliers::Outlier;
pub use patterns::Patterns;
pub use study::{Filter, NoMatch, Sampling, Study, ThreadName, Trust};
pub use taillight_recording::{NameKind, Snapshot, SnapshotReason};

/// The hint for a recording without calls.
pub const NO_CALLS: &str = "no function calls were recorded. To trace them, compile the program with -finstrument-functions";
