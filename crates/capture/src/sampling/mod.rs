//! Records samples, scheduling and counters, through perf events or else a timer in the runtime.

mod attach;
mod channels;
mod plan;
mod probed;
mod sampler;
mod service;
mod space;
mod stacks;
mod tasks;
mod timer;
mod uprobes;
mod wakes;

pub use plan::{Plan, probe, remedy_for_denial};
pub use service::Sampling;
pub use space::{Space, files_of};
pub use stacks::{Scene, Stacks};
