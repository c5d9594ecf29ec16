//! The input of [`record`](crate::record).

use std::ffi::OsString;
use std::path::PathBuf;

use taillight_recording::{Rank, Settings};

/// What to record, how, and where to write the recording.
#[derive(Default)]
pub struct Options {
    /// The program and its arguments. If `settings.pids` names processes to attach to, the command
    /// is not recorded: it only sets how long the recording lasts, and may be empty.
    pub command: Vec<OsString>,
    pub output: PathBuf,
    /// The recorder's MPI rank, under a parallel launcher.
    pub rank: Option<Rank>,
    pub settings: Settings,
}
