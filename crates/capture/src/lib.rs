//! Launches or attaches to a program, and records it. Internal to Taillight.
//!
//! The recorder may be root while the target is not, so nothing in shared memory is trusted: a
//! target that scribbles over it spoils its own recording and no more.

mod arch;
mod archive;
mod calls;
pub mod checkup;
pub mod clock;
mod error;
mod flight;
mod journal;
mod launch;
mod modules;
mod namer;
mod output;
mod procfs;
mod recorder;
mod roster;
mod sampling;
mod sys;
mod target;
mod transcript;

pub use calls::replay_ring;
pub use error::Error;
pub use journal::{Journal, Pen};
pub use launch::run_dormant;
pub use output::Output;
pub use recorder::{Options, Outcome, Totals, record};
pub use sys::raise_descriptor_limit;
pub use taillight_perf::EventError;
pub use transcript::Transcript;
