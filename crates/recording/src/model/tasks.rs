//! The processes and threads of a recording.

use serde::{Deserialize, Serialize};

use super::ids::{ProcessId, ThreadId};
use super::run::Rank;

/// One process image, from `fork` or `exec` to the next `exec` or to its end.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Process {
    pub id: ProcessId,
    pub pid: u32,
    pub command: Vec<String>,
    pub began_ns: u64,
    pub ended_ns: Option<u64>,
    /// Whether it ended without running its exit handlers: by a signal, `_exit` or `exec`.
    pub cut_short: bool,
    /// Whether any of its function calls were recorded.
    #[serde(default)]
    pub has_calls: bool,
    /// In a recording that holds several ranks.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rank: Option<Rank>,
}

/// A thread whose events are recorded.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Thread {
    pub id: ThreadId,
    pub process: ProcessId,
    pub tid: u32,
    pub name: String,
    /// Whether it is Taillight's and not the program's. With `tid` 0 it is the process's control track.
    pub control: bool,
}

/// A thread that is not recorded, and that an event mentions, as a waker for one. No [`Thread`] has
/// the same id.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct OutsideThread {
    pub id: ThreadId,
    pub pid: u32,
    pub tid: u32,
    pub name: String,
}
