//! Stops the threads of a process without the program noticing.
//!
//! While they are held, the caller can change their code, move them, and have one make a system
//! call. No call fails with `EINTR`, no timeout changes, and no signal is lost.
//!
//! The invariant: whenever the tracer dies, every thread can run on from the state that it is in.
//! So no stop is ever consumed, no signal is blocked, and a thread that makes a system call for us
//! does so in code that leads back to the program.
//!
//! Staying attached between stops was rejected: every signal would then wait for the tracer, and
//! no debugger could attach. `SIGSTOP` was rejected because the program's parent sees it.

#[cfg(target_arch = "aarch64")]
mod aarch64;
mod call;
mod child;
mod clock;
mod deadlines;
mod error;
mod gather;
mod handover;
mod inject;
mod maps;
mod memory;
mod permission;
mod priority;
mod procfs;
mod reads;
mod rseq;
mod signal_frames;
mod sockets;
mod spare_code;
mod stopped;
mod stopper;
mod survey;
mod task_clock;
mod thread;
mod timeouts;
mod tracee;
mod tracer_thread;
mod transfers;
mod waits;
#[cfg(target_arch = "x86_64")]
mod x86_64;

#[cfg(target_arch = "aarch64")]
use aarch64 as arch;
#[cfg(target_arch = "x86_64")]
use x86_64 as arch;

pub use call::Call;
pub use child::{hold_at_start, trace_exec, wait_until_ended};
pub use error::{Obstacle, Prohibition, StopError};
pub use permission::check_permission;
pub use procfs::blocked_call;
pub use stopped::{Stopped, StoppedThread};
pub use stopper::{Paused, Stopper};
