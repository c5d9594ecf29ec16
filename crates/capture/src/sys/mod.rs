//! The kernel's services that the standard library lacks, behind safe functions.

mod cpus;
mod futex;
mod inherited;
mod limits;
mod process;
mod random;
mod remote_memory;
mod robust_futex;
mod segment;

pub use cpus::{affinity, cpu_numbers, is_real_time, set_affinity};
pub use futex::{futex_wait, futex_wake};
pub use inherited::{
    keep_exit_statuses, restore_closed_descriptors, restore_ignored_signals, was_signal_ignored,
};
pub use limits::{
    Rlimit, descriptor_limit, free_descriptors, locked_memory_limit, raise_descriptor_limit,
    set_descriptor_limit,
};
pub use process::{
    effective_uid, is_thread_gone, reap, resume, seccomp_filters, seccomp_filters_of,
};
pub use random::random;
pub use remote_memory::RemoteMemory;
pub use robust_futex::RobustFutex;
pub use segment::Segment;
