//! System calls that can wait, or that can end another thread's wait.

use super::ids::{FunctionId, StackId, ThreadId};

/// The start of a system call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SystemCall {
    /// Such as `futex`.
    pub name: FunctionId,
    pub action: Action,
    /// The same for a thread's calls from one instruction at one depth of stack. It tells places apart
    /// where there is no [`WaitDetail`].
    pub place: u32,
    /// What the call may sleep on.
    pub awaits: Option<Channel>,
    /// What the call may wake sleepers on.
    pub signals: Option<Channel>,
}

/// What a system call is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Action {
    /// Waits for a mutex or a read-write lock.
    Lock,
    /// Waits on any other futex, or on a semaphore.
    Condition,
    /// Wakes a futex's or a semaphore's sleepers, or sends a signal.
    Wake,
    /// Reads a pipe, a socket, a terminal or an eventfd, or accepts a connection.
    Receive,
    /// Writes to one of those, or connects.
    Send,
    /// Waits for any of several descriptors.
    Poll,
    /// Sleeps for a time.
    Sleep,
    /// Reads, writes, flushes or locks a file.
    File,
    /// Waits for a child process.
    Child,
    Other,
}

/// A hash of one thing that threads wait for, such as a futex's word, data in a pipe or room in it.
/// It is the same in all processes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Channel(pub std::num::NonZeroU32);

/// How a system call ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Done,
    /// Its own timeout ended it.
    TimedOut,
    /// It returned any other error.
    Failed,
}

/// One fact about a system call that has lasted long.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WaitDetail {
    Stack(StackId),
    /// What it waits on, such as ``the mutex `table` `` or a file's path.
    Object(FunctionId),
    /// The thread that the lock named as its owner, while the call was still waiting.
    Holder(ThreadId),
}
