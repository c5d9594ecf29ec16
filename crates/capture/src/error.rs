//! The error type of this crate.

use std::io;
use std::path::PathBuf;

/// Why a recording could not be made.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The command could not be executed.
    #[error("cannot run {command}: {cause}")]
    Launch { command: String, cause: io::Error },
    /// The recording's file could not be created or written.
    #[error("cannot write {path}: {cause}")]
    Output { path: PathBuf, cause: io::Error },
    /// The kernel refused the recorder a resource. `what` is a verb phrase, as in "start a thread".
    #[error("cannot {what}: {cause}")]
    System {
        what: &'static str,
        cause: io::Error,
    },
    /// A perf event's name could not be resolved.
    #[error(transparent)]
    Event(#[from] taillight_perf::EventError),
    /// The settings cannot be met on this machine. The message has the cause and the remedy.
    #[error("{0}")]
    Refused(String),
}

impl Error {
    /// Returns a function for `map_err` that makes an [`Error::System`].
    pub(crate) fn system(what: &'static str) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::System { what, cause }
    }
}
