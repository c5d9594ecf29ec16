//! Splits one thread's events into parts that different cores can read.
//!
//! A part is a range of chunks of the track of calls, with the samples of the same time. The parts
//! together hold each event once. Where the cuts fall depends on the recording alone, never on the
//! number of cores, and a cut is made only between two sound chunks that follow each other. So each
//! gap lies inside one part, and reads as it does in a single pass.

use std::ops::{ControlFlow, Range};

use super::cursor::{self, Cursor};
use super::event_source::EventSource;
use crate::model::event::{Event, State};
use crate::model::ids::ThreadId;
use crate::model::time_range::TimeRange;

/// Some consecutive events of one thread.
#[derive(Clone, Debug)]
pub struct Part {
    thread: ThreadId,
    /// What was asked for, of all the thread's parts together.
    range: TimeRange,
    /// Indices in the thread's track of calls.
    chunks: Range<usize>,
    /// The times of the cuts before and after the part. `None` at the thread's start and end.
    after_ns: Option<u64>,
    until_ns: Option<u64>,
    /// How many events of calls it has.
    pub events: u64,
}

impl Part {
    /// Whether no later part of the thread follows.
    pub fn is_last(&self) -> bool {
        self.until_ns.is_none()
    }
}

/// A thread's state at a cut.
pub struct PartStart {
    /// The time of the last call event before the cut.
    pub time_ns: u64,
    /// The open calls and spans, the hooks' cost and the like, as a chunk's preamble gives them.
    pub restated: Vec<Event>,
    /// The scheduler's state, and when that began.
    pub state: State,
    pub state_since_ns: u64,
}

/// A part that is ready to be read.
pub struct PartReader<'a> {
    /// `None` for a thread's first part.
    pub start: Option<PartStart>,
    /// For the calls, and for the samples.
    cursors: [Cursor<'a>; 2],
    until_ns: u64,
}

impl PartReader<'_> {
    /// Passes on the part's events, in order of time, until `each` breaks.
    pub fn read(mut self, each: impl FnMut(ThreadId, u64, Event) -> ControlFlow<()>) {
        cursor::merge(&mut self.cursors, self.until_ns, each);
    }
}

impl EventSource {
    /// The events that [`Self::read`] gives for the thread and `range`, in parts of at least
    /// `events_per_part`, except the last. Every cut lies inside `range`.
    pub fn parts(&self, thread: ThreadId, range: TimeRange, events_per_part: u64) -> Vec<Part> {
        let calls = self
            .threads
            .get(&thread)
            .map_or(&[][..], |chunks| &chunks.calls);
        let covering = cursor::chunks_covering(calls, range);
        let mut parts = Vec::new();
        let mut part = Part {
            thread,
            range,
            chunks: covering.clone(),
            after_ns: None,
            until_ns: None,
            events: 0,
        };
        for index in covering.clone() {
            if part.events >= events_per_part.max(1) {
                let [before, after] = [&calls[index - 1], &calls[index]];
                let cut_ns = before.header.last_ns;
                let may_cut = after.header.sequence == before.header.sequence.wrapping_add(1)
                    && range.contains(cut_ns)
                    && range.contains(after.header.first_ns)
                    && self.store.is_sound(before)
                    && self.store.is_sound(after);
                if may_cut {
                    parts.push(Part {
                        chunks: part.chunks.start..index,
                        until_ns: Some(cut_ns),
                        ..part
                    });
                    part = Part {
                        chunks: index..covering.end,
                        after_ns: Some(cut_ns),
                        events: 0,
                        ..part
                    };
                }
            }
            part.events += u64::from(calls[index].header.events);
        }
        parts.push(part);
        parts
    }

    /// Moves to the start of `part`, and finds the thread's state there.
    pub fn open_part(&self, part: &Part) -> PartReader<'_> {
        let chunks = self.threads.get(&part.thread);
        let [calls, samples] =
            chunks.map_or([&[][..]; 2], |chunks| [&chunks.calls, &chunks.samples]);
        let sample_times = TimeRange {
            from: part.after_ns.unwrap_or(part.range.from),
            to: part.until_ns.unwrap_or(part.range.to),
        };
        let mut calls = Cursor::new(&self.store, calls, part.chunks.clone());
        let mut samples = Cursor::new(
            &self.store,
            samples,
            cursor::chunks_covering(samples, sample_times),
        );
        let start = part
            .after_ns
            .map(|cut_ns| state_at_cut(cut_ns, &mut calls, &mut samples));
        PartReader {
            start,
            cursors: [calls, samples],
            until_ns: part.until_ns.unwrap_or(u64::MAX),
        }
    }
}

/// Reads the preamble of the first chunk of calls, and the samples up to the cut.
fn state_at_cut(cut_ns: u64, calls: &mut Cursor, samples: &mut Cursor) -> PartStart {
    let mut start = PartStart {
        time_ns: cut_ns,
        restated: Vec::new(),
        state: State::Unknown,
        state_since_ns: cut_ns,
    };
    let _ = calls.advance(cut_ns, &mut |_, _, event| {
        start.restated.push(event);
        ControlFlow::Continue(())
    });
    cursor::merge(std::slice::from_mut(samples), cut_ns, |_, time, event| {
        if let Event::State(state) = event {
            start.state = state;
            start.state_since_ns = time;
        }
        ControlFlow::Continue(())
    });
    start
}
