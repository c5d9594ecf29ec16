//! System calls that can wait, or that can end another thread's wait.

use super::ids::{FunctionId, StackId, ThreadId};

/// The start of a system call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SystemCall {
    /// Such as `futex`.
    pub name: FunctionId,
    pub action: Action,
    /// The stack pointer, as in [`Event::Enter`](crate::Event::Enter). It tells a thread's call sites apart
    /// when no [`WaitDetail::Stack`] was recorded.
    pub stack: u32,
    /// What the call may sleep on.
    pub awaits: Option<Channel>,
    /// What the call may wake sleepers on.
    pub signals: Option<Channel>,
}

impl SystemCall {
    const STACK_BITS: u32 = 29;

    /// Converts a stack pointer to the units of the field `stack`.
    pub fn stack_of(pointer: u64) -> u32 {
        (pointer as u32) >> (u32::BITS - Self::STACK_BITS)
    }
}

/// What a system call is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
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
    /// Waits for a child process or a thread to end.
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
    /// It returned any other error, or it was to wake sleepers and found none.
    Failed,
}

/// One fact about a system call that has lasted long.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WaitDetail {
    Stack(StackId),
    /// What it waits on, such as a file's path. For a futex, the variable that holds it.
    Object(FunctionId),
    /// The thread that the lock named as its owner, or whose end the call waits for.
    Holder(ThreadId),
}
