//! Pure analyses of recorded events. Internal to Taillight.
//!
//! Each takes a [`Study`], which is the recordings and the part of them to look at. Memory follows
//! what is distinct, such as functions and call paths, and never the number of events.

#![forbid(unsafe_code)]

pub mod calls;
mod catalog;
mod coverage;
mod distribution;
pub mod events;
pub mod histogram;
mod pairing;
mod patterns;
mod study;
pub mod summary;
#[cfg(test)]
mod timeline;
pub mod tree;

pub use catalog::{Catalog, Symbol};
pub use distribution::{Bucket, Spread};
pub use patterns::Patterns;
pub use study::{Filter, NoMatch, Study, ThreadName, Trust};

/// The hint for a recording without calls.
pub const NO_CALLS: &str =
    "no function calls were recorded. To trace them, compile the program with -finstrument-functions";
