//! Why a file or a function is left unpatched.

use serde::{Deserialize, Serialize};

/// Why no function of a file is patched.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum FileRefusal {
    #[error("it is malformed: {0}")]
    Malformed(String),
    #[error("it is not a program or a library for x86-64 or AArch64")]
    Unsupported,
    #[error("its code spans more than 1 GiB")]
    TooLarge,
    #[error("it has no .eh_frame section to say where its functions are")]
    NoUnwindTable,
    #[error("its code is writable, or is changed as it loads")]
    ChangingCode,
    #[error("it is written in Go, whose runtime must know every address that a thread can be at")]
    Go,
    #[error("it holds {0}, which reads or changes the program's code")]
    ReadsCode(&'static str),
}

impl FileRefusal {
    pub(crate) fn malformed(cause: impl ToString) -> Self {
        Self::Malformed(cause.to_string())
    }
}

/// Why one function is not patched.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, thiserror::Error,
)]
pub enum Refusal {
    #[error("its unwind information is malformed")]
    BadUnwindInformation,
    #[error("it starts a thread or ends a signal handler, so nothing calls it")]
    NotCalled,
    #[error("it has bytes that are not instructions")]
    Undecodable,
    #[error("the program reads its bytes, or takes an address inside it")]
    DataInCode,
    #[error("it has code that no known jump reaches")]
    UnreachedCode,
    #[error("it has an indirect jump whose targets are unknown")]
    UnknownJump,
    #[error("it shares code with another function")]
    SharedCode,
    #[error("an address inside it is called")]
    CalledInside,
    #[error("it runs on into the next function")]
    FallsThrough,
    #[error("it jumps away with its frame still on the stack")]
    LeavesWithFrame,
    #[error("it has a restartable sequence, which the kernel knows by address")]
    RestartableSequence,
    #[error("there is no room for a jump at its entry or at one of its exits")]
    NoRoom,
}

/// Why a stub cannot be assembled.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum StubError {
    #[error("its stub is too far away for a jump")]
    OutOfReach,
    #[error("its plan is for another file")]
    WrongFile,
}
