//! Records samples, scheduling and counters, through perf events.
//!
//! Where perf events are denied, samples come from a timer signal in the runtime, which is
//! Taillight's library inside the target (the recorded program). `timer` reads those samples.
//!
//! With perf events, the steps are:
//!
//! 1. `planner` opens perf events on trial to see which are allowed, and makes a plan, for the
//!    `cpus` that the target may use and within `limits`.
//!    `prepare` then allocates the ring buffers, or plans again without perf events.
//! 2. `perf_events` opens the planned perf events on the target, or on the threads that `attach`
//!    finds. The kernel writes their records to the ring buffers (`rings`).
//! 3. `service` runs the sampler's thread, on which `reader` merges the rings in order of time.
//! 4. `interpreter` turns each record into the recording's events. `tasks` holds each thread's
//!    state, and writes the thread's events.
//!
//! Besides, `uprobes` and `uprobe_stack` serve `--probe`, `wakes` records what woke each thread,
//! `wake_events` keeps that cheap, `recorder_threads` records when the recorder took a CPU from the target,
//! `sleepers` looks at threads that sleep for long, `multiplexing` finds events that shared a counter,
//! `permission` tests for access to perf events, and `warnings` reports what was lost.

mod attach;
mod cpus;
mod interpreter;
mod limits;
mod multiplexing;
mod perf_events;
mod permission;
mod plan;
mod planner;
mod prepare;
mod reader;
mod recorder_threads;
mod rings;
mod service;
mod sleepers;
mod tasks;
mod timer;
mod uprobe_stack;
mod uprobes;
mod wake_events;
mod wakes;
mod warnings;

pub use permission::{remedy_for_denial, try_open};
pub use prepare::prepare;
pub use service::Sampling;
