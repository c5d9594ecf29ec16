//! A request, as the intervals that it spent in its stages.

use taillight_recording::{Step, ThreadId, TimeRange};

use crate::dataset::catalog::Symbol;
use crate::stats::latencies::StageTime;

/// What identifies an open request within its process.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RequestKey {
    pub name: Symbol,
    pub id: u64,
}

/// One event of a request.
#[derive(Clone, Copy, Debug)]
pub struct RequestEvent {
    pub time_ns: u64,
    pub thread: ThreadId,
    pub step: Step,
    pub request: RequestKey,
    /// The stage that the request goes into. A beginning repeats the request's name.
    pub stage: Symbol,
}

/// A request's time in one stage.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct StageInterval {
    pub from: u64,
    pub to: u64,
    /// The thread that works on the request. For a wait, the thread that handed the request off.
    pub thread: ThreadId,
    /// Before the first stage, the request's own name.
    pub stage: Symbol,
    /// Whether no thread works on the request. The remaining fields are for waits.
    pub waits: bool,
    /// Whether the request is a span's, whose task is suspended.
    pub is_await: bool,
    /// How many requests were already waiting in the stage.
    pub ahead: u32,
    /// The request that this one waited for, if there is evidence of a queue.
    pub behind: Option<RequestKey>,
    /// Whether the evidence is that the next thread worked on that request for much of the wait.
    pub is_behind_job: bool,
    /// For how much of the wait Taillight held the thread that ended it.
    pub delayed_ns: u32,
}

impl StageInterval {
    #[inline]
    pub fn time(&self) -> TimeRange {
        TimeRange {
            from: self.from,
            to: self.to,
        }
    }

    pub fn length(&self) -> u64 {
        self.to - self.from
    }

    pub(crate) fn stage_time(&self) -> StageTime {
        StageTime {
            stage: self.stage,
            is_wait: self.waits,
            total_ns: self.length(),
        }
    }
}

/// A request that was seen from its beginning to its end.
pub struct Request<'a> {
    pub name: Symbol,
    pub id: u64,
    pub label: Option<Symbol>,
    pub began: u64,
    pub ended: u64,
    /// The request's stages, in order, with no gaps. There is at least one.
    pub intervals: &'a [StageInterval],
}

/// A thread's work on one stage of one request.
#[derive(Clone, Copy, Debug)]
pub struct Job {
    pub time: TimeRange,
    pub thread: ThreadId,
    pub request: RequestKey,
}
