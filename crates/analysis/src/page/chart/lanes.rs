//! The lanes of the page's timeline: which threads are drawn, in what order, and what each lane shows.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;
use serde::Serialize;
use taillight_recording::{Thread, ThreadId, Tracks};

use super::canvas::Segment;
use super::drawing::LaneId;
use crate::dataset::Dataset;
use crate::dataset::recording::Recording;
use crate::dataset::thread_name::ThreadName;

/// Only this many threads are drawn: those of slow instances, and then those with the most events.
const MAX_THREADS: usize = 128;

/// What a lane shows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Content {
    /// The scheduler's states. A segment's name is 0 for running, 1 for preempted, 2 for blocked and
    /// 3 for stopped by the recorder.
    States,
    /// The times for which a thread's calls are missing.
    Gaps,
    Calls,
    Spans,
    #[serde(rename = "probed")]
    UprobedCalls,
    Samples,
    Requests,
}

/// Each drawn thread has these lanes, in the order in which `Content` declares them.
pub(super) const THREAD_CONTENTS: [Content; 6] = [
    Content::States,
    Content::Gaps,
    Content::Calls,
    Content::Spans,
    Content::UprobedCalls,
    Content::Samples,
];

/// One horizontal band of the timeline.
pub struct Lane {
    pub content: Content,
    /// A lane of requests has their pid, and their name in place of a thread's.
    pub thread: ThreadName,
    /// The segments by depth. No two in a row overlap, and each row is in order of time.
    pub rows: Vec<Vec<Segment>>,
}

/// A thread that has lanes.
#[derive(Clone, Copy)]
pub(super) struct DrawnThread<'a> {
    pub recording: &'a Recording,
    pub thread: &'a Thread,
    /// Its position among the drawn threads.
    group: usize,
}

impl DrawnThread<'_> {
    /// The thread's lane for `content`, which must not be requests.
    pub fn lane(&self, content: Content) -> LaneId {
        LaneId {
            group: self.group,
            index: content as usize,
        }
    }

    pub fn name(&self) -> ThreadName {
        self.recording.thread_name(self.thread)
    }

    pub fn events(&self) -> u64 {
        self.recording.source.events(self.thread.id)
    }

    /// Whether it is one of `threads`, whatever it was called at the time.
    pub fn is_among(&self, threads: &[&ThreadName]) -> bool {
        threads.iter().any(|other| {
            other.tid == self.thread.tid && {
                let own = self.name();
                own.pid == other.pid && own.rank == other.rank
            }
        })
    }
}

/// The threads that have lanes.
pub(super) struct DrawnThreads<'a> {
    /// The threads, top first. The process with the busiest thread comes first, with all its threads.
    pub in_order: Vec<DrawnThread<'a>>,
    /// How many selected threads have events and no lanes.
    pub left_out: usize,
    /// Indices into `in_order`, by the recording's index and the thread's id.
    positions: FxHashMap<(usize, ThreadId), usize>,
}

impl<'a> DrawnThreads<'a> {
    /// The `preferred` threads are the last to be left out.
    pub fn choose(dataset: &'a Dataset, preferred: &[&ThreadName]) -> Self {
        let mut threads = Vec::new();
        for recording in &dataset.recordings {
            for thread in recording.threads_with(Tracks::All) {
                threads.push(DrawnThread {
                    recording,
                    thread,
                    group: 0,
                });
            }
        }
        threads.sort_by_cached_key(|drawn| Reverse((drawn.is_among(preferred), drawn.events())));
        let left_out = threads.len().saturating_sub(MAX_THREADS);
        threads.truncate(MAX_THREADS);
        threads.sort_by_cached_key(|drawn| Reverse(drawn.events()));

        let process = |drawn: &DrawnThread| (drawn.recording.index, drawn.thread.process);
        let busiest_first: Vec<_> = threads.iter().map(process).collect();
        threads.sort_by_key(|drawn| {
            busiest_first
                .iter()
                .position(|&other| other == process(drawn))
        });

        let mut positions = FxHashMap::default();
        for (position, drawn) in threads.iter_mut().enumerate() {
            drawn.group = position;
            positions.insert((drawn.recording.index, drawn.thread.id), position);
        }
        Self {
            in_order: threads,
            left_out,
            positions,
        }
    }

    /// `None` for a thread that is left out.
    pub fn find(&self, recording: &Recording, thread: &Thread) -> Option<&DrawnThread<'a>> {
        let &position = self.positions.get(&(recording.index, thread.id))?;
        Some(&self.in_order[position])
    }
}
