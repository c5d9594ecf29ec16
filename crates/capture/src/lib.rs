//! Launches a program and records it. Internal to Taillight.
//!
//! The recorder may be root while the target is not, so nothing in shared memory is trusted: a
//! target that scribbles over it spoils its own recording and no more.

mod arch;
mod archive;
mod calls;
mod clock;
mod error;
mod launch;
mod modules;
mod output;
mod recorder;
mod sources;
mod sys;

pub use archive::Totals;
pub use error::Error;
pub use recorder::{Options, Outcome, record};
