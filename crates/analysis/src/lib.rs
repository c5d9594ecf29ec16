#![forbid(unsafe_code)]

pub mod compare;
mod dataset;
mod excerpt;
pub mod page;
mod passes;
mod stats;
pub mod summary;
#[cfg(test)]
mod timeline;
mod views;
pub mod why;

pub use dataset::catalog::{Catalog, Symbol, near};
pub use dataset::dataset::{Dataset, Filter, NoMatch, Sampling, ThreadName, Trust};
pub use dataset::patterns::Patterns;
pub use excerpt::excerpt;
pub use passes::triggers;
pub use stats::distribution::{Bucket, Distribution, Spread};
pub(crate) use stats::phases;
pub use taillight_recording::{NameKind, Snapshot, SnapshotReason};
pub use views::calls::Timing;
pub use views::outliers::Outlier;
pub use views::{
    calls, counters, events, histogram, ranks, requests, samples, syscalls, threads, tree,
};

/// The hint for a recording without calls.
pub const NO_CALLS: &str = "no function calls were recorded. To trace them, compile the program with -finstrument-functions";
