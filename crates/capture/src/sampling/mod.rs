//! Records samples, scheduling and counters, through perf events or else a timer in the runtime.
//!
//! 1. `planner` tries which events this machine and user allow, and makes a [`Plan`].
//! 2. `perf_events` opens the planned events on the target. The events write to `rings`.
//! 3. `service` runs the sampler's thread, on which `reader` merges the rings in order of time.
//! 4. `interpreter` turns each record into events on a thread's track, which `tasks` holds.

mod attach;
mod interpreter;
mod perf_events;
mod permission;
mod plan;
mod planner;
mod reader;
mod rings;
mod service;
mod tasks;
mod timer;
mod uprobe_stack;
mod uprobes;
mod wakes;
mod warnings;

pub use permission::{remedy_for_denial, try_open};
pub use plan::Plan;
pub use service::Sampling;
