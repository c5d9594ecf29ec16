//! How results name a thread.

use std::fmt;

use serde::Serialize;

/// A thread as the user knows it. It displays as `worker (rank 2, pid 10, tid 11)`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct ThreadName {
    pub pid: u32,
    pub tid: u32,
    /// The thread's name, as `ps` shows it.
    pub thread: String,
    /// The MPI rank of its process.
    pub rank: Option<u32>,
}

impl fmt::Display for ThreadName {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{} (", self.thread)?;
        if let Some(rank) = self.rank {
            write!(out, "rank {rank}, ")?;
        }
        write!(out, "pid {}", self.pid)?;
        if self.tid != self.pid {
            write!(out, ", tid {}", self.tid)?;
        }
        write!(out, ")")
    }
}
