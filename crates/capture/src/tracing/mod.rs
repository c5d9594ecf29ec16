//! Records function calls and probes from the rings that the runtime fills inside the target.
//!
//! Three threads do the work. The acceptor thread maps the shared memory of each new process, and the
//! patcher thread gives it stubs. The drain thread, which runs the recorder's main loop, reads the rings through
//! [`Tracer`] and writes their events to the recording.
//!
//! Each part uses only the parts below it:
//!
//! | Part | Job |
//! | --- | --- |
//! | `tracer`, `replay` | The entry points: for a recording, and for the fuzzer |
//! | `process`, `warnings` | Drives the parts below for one process |
//! | `drain` | Turns a ring's records into a track's events |
//! | `muting` | Keeps the hooks' overhead within the budget |
//! | `patching` | Takes the calls of muted hooks out of the target's code |
//! | `sites` | What is known of each place that calls a hook or a probe |
//! | `stubs` | Patches code that has no hooks |
//! | `connect` | How processes find the recorder, and how their shared memory is mapped |
//! | `shadow_stack` | Pairs entries with exits |
//! | `polling` | Tells a DPDK poller's loop from other hot code |
//! | `ring` | Reads records from shared memory |
//! | `plan`, `writer` | What to record, and where the events go |
//!
//! The runtime is Taillight's library inside the target.

mod connect;
mod drain;
mod muting;
mod patching;
mod plan;
mod polling;
mod process;
mod replay;
mod ring;
mod shadow_stack;
mod sites;
mod stubs;
mod tracer;
mod warnings;
mod writer;

pub use connect::attach::AttachTarget;
pub use connect::session::Session;
pub use replay::replay_ring;
pub use stubs::{ProbeSupport, Requests, Selection};
pub use tracer::Tracer;
