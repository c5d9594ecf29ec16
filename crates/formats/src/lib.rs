//! Other tools' files, in and out. Internal to Taillight.
//!
//! An import becomes a recording in a temporary file, so every analysis works on it and memory stays flat.

#![forbid(unsafe_code)]

mod ctf;
mod detect;
pub mod folded;
mod folder;
mod job;
pub mod parquet;
mod perf_data;
pub mod perfetto;
pub mod pflw;
pub mod pprof;

pub use detect::open;
pub use folder::{open_all, runs};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Io(#[from] std::io::Error),
    #[error(transparent)]
    Recording(#[from] taillight_recording::OpenError),
    /// With the cause.
    #[error("{0}")]
    Refused(String),
}

fn refuse<T>(why: impl Into<String>) -> Result<T, Error> {
    Err(Error::Refused(why.into()))
}

fn cut_short(what: &str) -> String {
    format!("{what} is cut short or damaged. What is whole was read")
}
