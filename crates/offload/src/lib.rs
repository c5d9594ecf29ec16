//! The benchmark behind `taillight offload`: measures the latency and CPU cost of compression
//! engines, request by request. Internal to Taillight.
//!
//! [`Bench::row`] measures one case. Its threads each open a [`Session`] on an [`Engine`], run
//! timed rounds of requests, and verify the outputs between rounds. [`results`] turns the totals
//! into rows.

mod affinity;
mod clock;
mod corpus;
mod engine;
pub mod engines;
pub mod results;
mod round;
mod run;
mod track;
mod workload;

pub use clock::TickClock;
pub use corpus::corpus;
pub use engine::{Completion, Engine, Instance, Session, Setup, Status};
pub use run::{Bench, Length};

/// A message for the user, which gives the cause and the remedy.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(pub String);

pub type Result<T> = std::result::Result<T, Error>;

fn fail<T>(why: impl Into<String>) -> Result<T> {
    Err(Error(why.into()))
}
