//! Why a process could not be stopped.

use std::io;

/// Why a process could not be stopped. The text completes "... is not patched, because".
#[derive(Debug, thiserror::Error)]
pub enum StopError {
    /// The process is gone, or is a zombie.
    #[error("the process has ended")]
    Ended,
    /// The kernel refuses ptrace.
    #[error(transparent)]
    Forbidden(Prohibition),
    /// The process cannot be stopped invisibly now. Try again later.
    #[error(transparent)]
    Busy(Obstacle),
    /// Any other failure.
    #[error("stopping the process failed: {0}")]
    System(#[source] io::Error),
}

/// What forbids ptrace, and the way round it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Prohibition {
    #[error(
        "kernel.yama.ptrace_scope is 1, which allows ptrace only on descendants: run the program \
         under `taillight record --`, run Taillight as root or with CAP_SYS_PTRACE, or run \
         `sudo sysctl kernel.yama.ptrace_scope=0`"
    )]
    YamaDescendantsOnly,
    #[error(
        "kernel.yama.ptrace_scope is 2, which reserves ptrace for administrators: run Taillight \
         as root or with CAP_SYS_PTRACE, or run `sudo sysctl kernel.yama.ptrace_scope=0`"
    )]
    YamaAdministratorsOnly,
    #[error(
        "kernel.yama.ptrace_scope is 3, which forbids ptrace even to root: lower it in the \
         sysctl configuration, and reboot"
    )]
    YamaNobody,
    #[error(
        "the process belongs to user {uid}: run Taillight as that user, as root or with \
         CAP_SYS_PTRACE"
    )]
    OtherUser { uid: u32 },
    #[error(
        "the process runs as group {gid}: run Taillight with that primary group, as root or with \
         CAP_SYS_PTRACE"
    )]
    OtherGroup { gid: u32 },
    #[error(
        "the process is not dumpable (it changed its credentials, or cleared PR_SET_DUMPABLE): \
         run Taillight as root or with CAP_SYS_PTRACE"
    )]
    NotDumpable,
    #[error(
        "the process has capabilities that Taillight lacks: run Taillight as root or with \
         CAP_SYS_PTRACE"
    )]
    MoreCapable,
    #[error("process {tracer} already traces the process: detach that debugger or tracer")]
    AlreadyTraced { tracer: u32 },
    #[error(
        "a seccomp profile filters out ptrace: start the container with `--cap-add SYS_PTRACE`, \
         or with a profile that allows ptrace"
    )]
    Seccomp,
    #[error("the kernel refuses ptrace, perhaps by an SELinux or AppArmor policy")]
    Unexplained,
}

/// What keeps a process from being stopped for the moment.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Obstacle {
    #[error("thread {tid} is blocked in a transfer that a stop would cut short")]
    Transfer { tid: u32 },
    #[error("thread {tid} did not stop in time")]
    SlowThread { tid: u32 },
    #[error("threads started or ended faster than they could be stopped")]
    ThreadChurn,
}

impl From<io::Error> for StopError {
    fn from(error: io::Error) -> Self {
        if is_gone(&error) {
            Self::Ended
        } else {
            Self::System(error)
        }
    }
}

/// Whether ptrace or `/proc` failed because the thread no longer exists.
pub(crate) fn is_gone(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::ESRCH | libc::ENOENT))
}
