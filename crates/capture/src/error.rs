//! Why a recording could not be made.

use std::io;
use std::path::PathBuf;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot run {command}: {cause}")]
    Launch { command: String, cause: io::Error },
    #[error("cannot write {path}: {cause}")]
    Output { path: PathBuf, cause: io::Error },
    #[error("cannot {what}: {cause}")]
    System {
        what: &'static str,
        cause: io::Error,
    },
    #[error(transparent)]
    Event(#[from] taillight_perf::EventError),
    /// With the cause and the remedy.
    #[error("{0}")]
    Refused(String),
}

impl Error {
    pub(crate) fn system(what: &'static str) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::System { what, cause }
    }
}
