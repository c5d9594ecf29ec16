//! The unit that `why` explains: one call, span, request, busy period or stall.

use taillight_recording::{Thread, ThreadId, TimeRange};

use crate::dataset::catalog::Symbol;
use crate::dataset::recording::Recording;
use crate::passes::requests::request::StageInterval;

/// A thread of one of a dataset's recordings.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RecordedThread {
    /// The recording's index in the dataset.
    pub recording: usize,
    pub id: ThreadId,
}

impl RecordedThread {
    pub fn new(recording: &Recording, thread: &Thread) -> Self {
        Self {
            recording: recording.index,
            id: thread.id,
        }
    }
}

/// What an instance's time is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum InstanceKind {
    /// A call, a span, a request or a busy period.
    #[default]
    Work,
    Stall,
    /// The times in which a thread held another up.
    Holdup,
    /// The times in which a thread had been woken, and had yet to run on this CPU.
    WakingUp {
        cpu: Option<u32>,
    },
}

/// One call, span, request, busy period or stall.
#[derive(Clone, Debug, Default)]
pub struct Instance {
    pub kind: InstanceKind,
    /// The recording's index in the dataset.
    pub recording: usize,
    /// Only calls, spans and requests have names.
    pub name: Option<Symbol>,
    /// Only a request has an id.
    pub id: Option<u64>,
    pub label: Option<Symbol>,
    pub duration_ns: u64,
    /// Whether it went on before or after the time that was recorded and selected.
    pub is_partial: bool,
    /// The intervals that cover the instance. A request has one for each stage, in order and with no
    /// gaps. A `Holdup` or a `WakingUp` has one for each of its separate times. Any other has only one.
    pub intervals: Vec<StageInterval>,
    /// At most one for each of a request's waits.
    pub holds: Vec<ExecutorHold>,
}

/// A part of a request's wait in which its executor could not have polled it.
#[derive(Clone, Copy, Debug)]
pub struct ExecutorHold {
    pub time: TimeRange,
    /// The executor's thread that was busy, and the request that it worked on, if that is known.
    pub thread: ThreadId,
    pub task: Option<Symbol>,
    /// Whether there is reason to doubt that the task was ready meanwhile.
    pub is_inferred: bool,
}

impl Instance {
    pub fn stall(thread: RecordedThread, time: TimeRange) -> Self {
        Self {
            kind: InstanceKind::Stall,
            ..Self::on_thread(thread, None, time)
        }
    }

    /// A call or span of `name`, or a busy period if there is no name.
    pub fn on_thread(thread: RecordedThread, name: Option<Symbol>, time: TimeRange) -> Self {
        Self {
            kind: InstanceKind::Work,
            recording: thread.recording,
            name,
            id: None,
            label: None,
            holds: Vec::new(),
            is_partial: false,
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
