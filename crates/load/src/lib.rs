//! The UDP and QUIC load generator behind `taillight load`, and the server behind `taillight sink`.
//! Internal to Taillight.
//!
//! A [`Plan`] says what to send. [`run`] starts one sender thread for each share of the plan. A
//! sender takes due times from its schedule, sends through a UDP or QUIC transport, and records
//! each message's outcome in its tracker. [`results`] turns the counters into rows and warnings.

mod messages;
mod mmsg;
mod plan;
mod progress;
mod quic;
pub mod results;
mod run;
mod schedule;
mod sender;
pub mod sink;
mod sockets;
mod tracker;
mod udp;

pub use messages::{Messages, decode_payloads, read_payloads};
pub use plan::{Address, Pace, Plan, Tls};
pub use progress::Progress;
pub use run::run;

/// A message for the user, which gives the cause and the remedy.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

type Result<T> = std::result::Result<T, Error>;

/// For `map_err`: makes the error "cannot `what`: cause".
fn cannot<E: std::fmt::Display>(what: impl std::fmt::Display) -> impl FnOnce(E) -> Error {
    move |cause| Error(format!("cannot {what}: {cause}"))
}
