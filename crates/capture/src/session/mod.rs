//! One run of `taillight record` or `top`, from launching or attaching to finishing the file.
//!
//! `record` sets everything up and takes it down again. In between, `main_loop` drains the rings
//! and decides when to stop.

mod command;
mod launch;
mod main_loop;
mod outcome;
mod output;
mod placement;
mod record;
mod signals;

pub use launch::{Streams, run_dormant};
pub use outcome::{CommandOutcome, Outcome};
pub use record::{record, record_live};
