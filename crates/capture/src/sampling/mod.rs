//! Records samples, scheduling and counters, through perf events or else a timer in the runtime.

mod attach;
mod channels;
mod plan;
mod probed;
mod sampler;
mod service;
mod tasks;
mod timer;
mod uprobes;
mod wakes;

pub use plan::{Plan, probe, remedy_for_denial};
pub use service::Sampling;
