//! Why code is left unpatched.

use std::io;

use taillight_planner::FileRefusal;
use taillight_ptrace::StopError;

use crate::sys::RemoteMemory;

/// Why a process, or one of its files, is not patched. The text follows "because".
#[derive(Debug, thiserror::Error)]
pub enum PatchError {
    #[error(transparent)]
    Stop(#[from] StopError),
    #[error("the process runs with more privilege than the user who started it")]
    Privileged,
    #[error(
        "the process has a seccomp filter, which might kill it for mapping stubs or sharing memory"
    )]
    Seccomp,
    #[error("the process is in another IPC namespace, and cannot share memory with the recorder")]
    OtherNamespace,
    #[error("another recorder has the process")]
    OtherRecorder,
    #[error("the process has no C library whose threads Taillight can tell apart")]
    UnknownThreads,
    #[error("the process has no vDSO to read the time from")]
    NoVdso,
    #[error("the process has no free addresses within a jump's reach of the code")]
    NoSpace,
    #[error("the process has too many patched files")]
    TooManyAreas,
    #[error("the process may not map memory for stubs: {0}")]
    Mapping(io::Error),
    #[error("the process's code cannot be changed: {0}")]
    Memory(io::Error),
    #[error(transparent)]
    File(#[from] FileError),
}

/// Why a file cannot be planned.
#[derive(Clone, Debug, thiserror::Error)]
pub enum FileError {
    #[error("it cannot be read: {0}")]
    Unreadable(String),
    #[error(transparent)]
    Refused(#[from] FileRefusal),
    #[error("the recording has patched as many functions as it can")]
    TooManySites,
}

impl From<io::Error> for PatchError {
    fn from(error: io::Error) -> Self {
        if RemoteMemory::means_ended(&error) {
            StopError::Ended.into()
        } else {
            Self::Memory(error)
        }
    }
}
