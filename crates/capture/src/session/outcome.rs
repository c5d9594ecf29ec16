//! The result of [`record`](crate::record), from which the command line takes its exit status.

use std::process::ExitStatus;

use crate::totals::Totals;

/// How a recording ended.
pub struct Outcome {
    /// `None` if the recorder only attached to running processes.
    pub command: Option<CommandOutcome>,
    /// The signal that asked the recorder to stop, if one did.
    pub signal: Option<i32>,
    /// `None` if the file could not be written to its end. The user has already been told so.
    pub totals: Option<Totals>,
}

/// The state of the launched command when the recording ended.
#[derive(Clone, Copy)]
pub enum CommandOutcome {
    Ended(ExitStatus),
    StillRunning { pid: u32 },
}
