//! Launches or attaches to a program, and records it. Internal to Taillight.
//!
//! [`record`] is the entry point. It lives in `session`, which starts the two producers of events:
//! `tracing` reads calls and probes from the target's rings, and `sampling` reads perf events.
//! Both write through one `RecordingBuilder`, to a file, to the `flight` recorder, or to the `live`
//! feed that `taillight top` reads.
//!
//! `tracing` also patches code that has no hooks, once `activity` finds it busy or `lifetimes` finds its
//! process long-lived. Both producers use `waits` to tell what a system call waits on.
//!
//! The recorder may be root while the target is not, so nothing in shared memory is trusted: a
//! target that overwrites shared memory spoils its own recording and no more.

mod activity;
pub mod doctor;
mod error;
mod family;
mod flight;
mod launchers;
mod lifetimes;
mod live;
mod named_functions;
mod options;
mod preload;
mod rank;
mod sampling;
mod session;
mod shared;
mod sys;
mod totals;
mod tracing;
mod waits;

pub use error::Error;
pub use live::{Batch, Feed, Progress};
pub use options::Options;
pub use rank::own_rank;
pub use session::{CommandOutcome, Outcome, Streams, record, record_live, run_dormant};
pub use sys::{keep_exit_statuses, raise_descriptor_limit, restore_ignored_signals};
pub use taillight_perf::EventError;
pub use totals::Totals;
pub use tracing::replay_ring;
