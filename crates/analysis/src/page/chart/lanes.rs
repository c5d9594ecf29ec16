//! The lanes of the page's timeline: which threads are drawn, in what order, and what each lane shows.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;
use serde::Serialize;
use taillight_recording::{Thread, ThreadId, Tracks};

use crate::dataset::Dataset;
use crate::dataset::recording::Recording;
use crate::dataset::thread_name::ThreadName;

/// Only this many threads are drawn: those with the most events.
const MAX_THREADS: usize = 128;

/// What a lane shows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Content {
    /// The scheduler's states. A segment's name is 0 for running, 1 for preempted and 2 for blocked.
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
const THREAD_CONTENTS: [Content; 6] = [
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
}

/// A thread that has lanes.
#[derive(Clone, Copy)]
pub(super) struct DrawnThread<'a> {
    pub recording: &'a Recording,
    pub thread: &'a Thread,
    first_lane: usize,
}

impl DrawnThread<'_> {
    /// The index of the thread's lane for `content`, which must not be requests.
    pub fn lane(&self, content: Content) -> usize {
        self.first_lane + content as usize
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
    pub fn choose(dataset: &'a Dataset) -> Self {
        let mut threads = Vec::new();
        for recording in &dataset.recordings {
            for thread in recording.threads_with(Tracks::All) {
                threads.push(DrawnThread {
                    recording,
                    thread,
                    first_lane: 0,
                });
            }
        }
        threads.sort_by_cached_key(|drawn| Reverse(drawn.recording.source.events(drawn.thread.id)));
        let left_out = threads.len().saturating_sub(MAX_THREADS);
        threads.truncate(MAX_THREADS);

        let process = |drawn: &DrawnThread| (drawn.recording.index, drawn.thread.process);
        let busiest_first: Vec<_> = threads.iter().map(process).collect();
        threads.sort_by_key(|drawn| {
            busiest_first
                .iter()
                .position(|&other| other == process(drawn))
        });

        let mut positions = FxHashMap::default();
        for (position, drawn) in threads.iter_mut().enumerate() {
            drawn.first_lane = position * THREAD_CONTENTS.len();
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

    /// The lanes of all the threads, by index.
    pub fn lanes(&self) -> Vec<Lane> {
        let mut lanes = Vec::new();
        for drawn in &self.in_order {
            for content in THREAD_CONTENTS {
                let thread = drawn.recording.thread_name(drawn.thread);
                lanes.push(Lane { content, thread });
            }
        }
        lanes
    }
}
