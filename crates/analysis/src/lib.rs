//! Turns recorded events into the results of `taillight report`, `why`, `top`, `view`, `diff` and `compare`.
//! Internal to Taillight.
//!
//! Nothing here opens a file or reads a clock. Every analysis takes a [`Dataset`], whose events come
//! from an event source, and its memory grows with the number of distinct functions and call paths,
//! never with the number of events. Each module uses only the modules above it in this table, with two
//! exceptions: `passes::waits` names system calls with `views::syscalls`, and `views::waits` finds
//! holders with `why`.
//!
//! | Module | Its job |
//! | --- | --- |
//! | `dataset` | The recordings, one catalog of their names, and the user's filter |
//! | `stats` | Distributions and series |
//! | `passes` | Accumulate totals from events, in parallel, and merge the totals |
//! | `views` | Turn passes' results into the rows of `report` |
//! | `why` | Splits the time of the slowest calls, spans, requests, busy periods or stalls into causes |
//! | `summary` | Chooses what to show first |
//! | `live` | Analyses a recording that is still being made, one interval at a time |
//! | `page`, `compare` | Gather what the HTML page shows, and compare runs |

#![forbid(unsafe_code)]

pub mod compare;
mod dataset;
pub mod live;
pub mod mpi;
pub mod page;
mod passes;
mod stats;
pub mod summary;
#[cfg(test)]
mod timeline;
mod views;
pub mod why;

pub use dataset::Dataset;
pub use dataset::catalog::{Catalog, Symbol};
pub use dataset::filter::{Filter, NoMatch};
pub use dataset::live::LiveDefinitions;
pub use dataset::patterns::{Patterns, near};
pub use dataset::recording::Recording;
pub use dataset::thread_name::ThreadName;
pub use dataset::trust::{NO_CALLS, Sampling, Trust};
pub use passes::triggers;
pub use stats::distribution::{Bucket, Distribution, Spread};
pub use stats::timing::Timing;
pub use taillight_recording::{NameKind, Snapshot, SnapshotReason};
pub use views::outliers::Outlier;
pub use views::{
    by_value, calls, counters, events, histogram, late_ranks, process_stacks, ranks, requests,
    samples, syscalls, threads, tree, unpatched, waits,
};
