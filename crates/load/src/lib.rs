//! Drives a UDP or QUIC target on a schedule, and is such a target. Internal to Taillight.

mod lane;
mod ledger;
mod messages;
mod plan;
mod quic;
pub mod results;
mod run;
mod schedule;
pub mod sink;
mod sockets;
mod sys;
mod udp;

pub use messages::{Messages, decode_payloads, read_payloads};
pub use plan::{Address, Pace, Plan, Tls};
pub use run::{Progress, run};

/// With the cause and the remedy.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

type Result<T> = std::result::Result<T, Error>;

/// Turns a cause into the error that something could not be done.
fn cannot<E: std::fmt::Display>(what: impl std::fmt::Display) -> impl FnOnce(E) -> Error {
    move |cause| Error(format!("cannot {what}: {cause}"))
}
