//! Which part of the recordings the user asked for.

/// The command line's filters. Times count from the start of each recording.
#[derive(Clone, Debug, Default)]
pub struct Filter {
    /// A glob for the names of functions, spans and requests.
    pub name: Option<String>,
    /// A glob for the labels of requests.
    pub label: Option<String>,
    pub pid: Option<u32>,
    pub rank: Option<u32>,
    /// A glob for the thread's name, or its tid.
    pub thread: Option<String>,
    pub from_ns: Option<u64>,
    pub to_ns: Option<u64>,
    /// The event whose samples to use, in place of the first that was sampled.
    pub event: Option<String>,
}

/// The filter that matches nothing, with what would help the user to correct it.
#[derive(Debug, PartialEq, Eq)]
pub enum NoMatch {
    Name {
        near: Vec<String>,
    },
    Label {
        recorded: Vec<String>,
    },
    Pid {
        recorded: Vec<u32>,
    },
    Rank {
        recorded: Vec<u32>,
    },
    Thread {
        recorded: Vec<String>,
    },
    /// `from_ns` lies past the end of every recording.
    Time {
        length_ns: u64,
    },
    Event {
        recorded: Vec<String>,
    },
    /// The event was asked for while recording, and the machine could not sample it.
    NotMeasured {
        why: String,
    },
}
