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
    /// Whether all of those were timed by patches.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_only_patched_calls: bool,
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
    /// The names that it had before `name`, oldest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub earlier_names: Vec<EarlierName>,
}

/// A name that a thread has given up.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct EarlierName {
    pub name: String,
    pub until_ns: u64,
}

/// A thread that is not recorded, but that an event mentions, for example as a waker. No [`Thread`] has
/// the same id.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct OutsideThread {
    pub id: ThreadId,
    pub pid: u32,
    pub tid: u32,
    pub name: String,
}

impl Thread {
    /// The name of the control track that holds a process's [`Stopped`](crate::Event::Stopped) events. The
    /// recorder learns of a stop late, so these would be out of order on the process's main control track.
    pub const STOPS: &str = "taillight-stops";

    /// The name that the thread had at `time_ns`.
    pub fn name_at(&self, time_ns: u64) -> &str {
        let given_up = self
            .earlier_names
            .partition_point(|earlier| earlier.until_ns <= time_ns);
        self.earlier_names
            .get(given_up)
            .map_or(&self.name, |earlier| &earlier.name)
    }

    /// Every name that the thread had, oldest first.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        let earlier = self.earlier_names.iter().map(|earlier| &*earlier.name);
        earlier.chain([&*self.name])
    }

    /// Replaces this definition with `later`, but keeps the earlier names that `later` does not repeat.
    pub fn update(&mut self, mut later: Self) {
        let mut names = std::mem::take(&mut self.earlier_names);
        if let Some(first) = later.earlier_names.first() {
            names.truncate(names.partition_point(|known| known.until_ns < first.until_ns));
        }
        names.append(&mut later.earlier_names);
        *self = Self {
            earlier_names: names,
            ..later
        };
    }

    /// Whether this is a thread that Taillight ran inside the target, as version 1 files have.
    pub fn is_patching_agent(&self) -> bool {
        self.control && self.name == "taillight-agent"
    }

    /// Whether this is a thread of the recorder's own process. It has only the times at which it
    /// kept a recorded thread from a CPU.
    pub fn is_recorders(&self) -> bool {
        self.control && self.tid != 0 && !self.is_patching_agent()
    }
}
