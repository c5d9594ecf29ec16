//! Measures compression engines, each request by its own tag. Internal to Taillight.

mod corpus;
mod engine;
pub mod engines;
pub mod results;
mod round;
mod run;
mod stopwatch;
mod workload;

pub use corpus::corpus;
pub use engine::{Completion, Engine, Instance, Session, Setup, Status};
pub use run::{Bench, Length};
pub use stopwatch::Stopwatch;

/// With the cause and the remedy.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(pub String);

pub type Result<T> = std::result::Result<T, Error>;

fn fail<T>(why: impl Into<String>) -> Result<T> {
    Err(Error(why.into()))
}
