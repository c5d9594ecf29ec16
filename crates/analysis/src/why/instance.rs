//! The unit that `why` explains: one call, span, request or stall.

use taillight_recording::{ThreadId, TimeRange};

use crate::dataset::catalog::Symbol;
use crate::passes::requests::request::StageInterval;

/// A thread of one of a dataset's recordings.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RecordedThread {
    /// The recording's index in the dataset.
    pub recording: usize,
    pub id: ThreadId,
}

/// One call, span, request or stall.
#[derive(Clone, Debug, Default)]
pub struct Instance {
    /// The recording's index in the dataset.
    pub recording: usize,
    /// `None` for a stall.
    pub name: Option<Symbol>,
    /// Only a request has an id.
    pub id: Option<u64>,
    pub duration_ns: u64,
    /// The intervals that cover the instance, in order and with no gaps. A request has one for each
    /// stage. A call, span or stall has only one.
    pub intervals: Vec<StageInterval>,
}

impl Instance {
    /// A call or span of `name`, or a stall if there is no name.
    pub fn on_thread(thread: RecordedThread, name: Option<Symbol>, time: TimeRange) -> Self {
        Self {
            recording: thread.recording,
            name,
            id: None,
            duration_ns: time.length(),
            intervals: vec![StageInterval {
                from: time.from,
                to: time.to,
                thread: thread.id,
                stage: name.unwrap_or_default(),
                ..StageInterval::default()
            }],
        }
    }
}
