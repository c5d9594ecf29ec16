//! Resource limits, of the recorder and of the command that it launches.

use std::os::unix::process::CommandExt;
use std::process::Command;

pub use rustix::process::Rlimit;
use rustix::process::{Resource, getrlimit, setrlimit};

/// The bytes that this process may lock in memory, or `u64::MAX` if there is no limit.
pub fn locked_memory_limit() -> u64 {
    getrlimit(Resource::Memlock).current.unwrap_or(u64::MAX)
}

/// This process's limits on file descriptors.
pub fn descriptor_limit() -> Rlimit {
    getrlimit(Resource::Nofile)
}

/// How many more descriptors this process may open.
pub fn free_descriptors() -> usize {
    let limit = descriptor_limit().current.unwrap_or(u64::MAX) as usize;
    std::fs::read_dir("/proc/self/fd").map_or(0, |open| limit.saturating_sub(open.count()))
}

/// Raises this process's soft limit on file descriptors to the hard limit. Returns the old limits.
pub fn raise_descriptor_limit() -> Rlimit {
    let old = descriptor_limit();
    let raised = Rlimit {
        current: old.maximum,
        ..old
    };
    // The old limit may be enough. If not, whatever opens too many descriptors reports the error.
    let _ = setrlimit(Resource::Nofile, raised);
    old
}

/// Makes `command` start with `limit` on its file descriptors, whatever this process's limit is.
pub fn set_descriptor_limit(command: &mut Command, limit: Rlimit) {
    // SAFETY: the closure makes one system call and does not allocate, so it may run between
    // `fork` and `exec`.
    unsafe { command.pre_exec(move || Ok(setrlimit(Resource::Nofile, limit)?)) };
}
