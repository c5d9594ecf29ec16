//! Launches or attaches to a program, and records it. Internal to Taillight.
//!
//! The recorder may be root while the target is not, so nothing in shared memory is trusted: a
//! target that scribbles over it spoils its own recording and no more.

pub mod doctor;
mod error;
mod flight;
mod launch;
mod recorder;
mod sampling;
mod sys;
mod target;
mod tracing;

pub use error::Error;
pub use launch::run_dormant;
pub use recorder::{Options, Outcome, Totals, record};
pub use sys::raise_descriptor_limit;
pub use taillight_perf::EventError;
pub use tracing::replay_ring;
