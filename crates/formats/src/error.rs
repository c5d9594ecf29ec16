//! Why a file could not be opened as a recording.

/// Why a file could not be opened as a recording.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Io(#[from] std::io::Error),
    #[error(transparent)]
    Recording(#[from] taillight_recording::OpenError),
    /// The file is unsupported, too damaged or over a limit. The text gives the cause, worded to
    /// follow "cannot read FILE: ".
    #[error("{0}")]
    Refused(String),
}

/// Shorthand for returning [`Error::Refused`].
pub(crate) fn refuse<T>(cause: impl Into<String>) -> Result<T, Error> {
    Err(Error::Refused(cause.into()))
}
