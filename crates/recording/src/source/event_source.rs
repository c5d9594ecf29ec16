//! The one source of events that every analysis reads.
//!
//! Its chunks come from a file (`open.rs`), from a live recorder ([`EventSource::append`]) or from a
//! list of events (`list.rs`). All go through the same decoder, so a test on a list covers the code
//! that reads files.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::io;
use std::ops::ControlFlow;

use super::cursor::{self, Cursor};
use super::store::{ChunkStore, Storage};
use crate::codec::chunk::{Chunk, kind};
use crate::codec::track::Track;
use crate::file::layout::IndexEntry;
use crate::model::definitions::Definitions;
use crate::model::event::Event;
use crate::model::ids::ThreadId;
use crate::model::run::Warning;
use crate::model::tasks::Thread;
use crate::model::time_range::TimeRange;

/// Which of a thread's tracks to read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Tracks {
    Calls,
    Samples,
    SystemCalls,
    CallsAndSamples,
    /// Samples and system calls, which together say when the thread slept, and on what.
    Waits,
    All,
}

impl Tracks {
    /// Each single track.
    pub const EACH: [Self; 3] = [Self::Calls, Self::Samples, Self::SystemCalls];

    /// An empty track of this kind, which must be one of [`Self::EACH`].
    pub fn new_track(self, thread: ThreadId) -> Track {
        match self {
            Self::Calls => Track::of_calls(thread),
            Self::Samples => Track::of_samples(thread),
            Self::SystemCalls => Track::of_system_calls(thread),
            _ => panic!("{self:?} is more than one track"),
        }
    }
}

/// The chunks of one thread's tracks, each in order of time.
#[derive(Default)]
pub(super) struct ThreadChunks {
    pub calls: Vec<IndexEntry>,
    pub samples: Vec<IndexEntry>,
    pub system_calls: Vec<IndexEntry>,
}

/// A recording's definitions and events.
pub struct EventSource {
    pub definitions: Definitions,
    pub(super) store: ChunkStore,
    pub(super) threads: BTreeMap<ThreadId, ThreadChunks>,
    /// The time from the first event to the last, if there are any.
    pub(super) event_times: Option<TimeRange>,
    /// Whether it is a file that lacks its trailer.
    pub(super) is_unfinished: bool,
    /// How many stretches of its file hold no chunk.
    pub(super) holes: usize,
}

impl EventSource {
    pub(super) fn with_storage(definitions: Definitions, storage: Storage) -> Self {
        Self {
            definitions,
            store: ChunkStore::new(storage),
            threads: BTreeMap::new(),
            event_times: None,
            is_unfinished: false,
            holes: 0,
        }
    }

    /// A source with no events yet, which keeps the chunks that it is given in memory.
    pub fn in_memory(definitions: Definitions) -> Self {
        Self::with_storage(definitions, Storage::Memory(Vec::new()))
    }

    /// Adds a live chunk to a source that [`Self::in_memory`] made. A track's chunks must come in order.
    pub fn append(&mut self, chunk: Chunk) {
        let Storage::Memory(chunks) = &mut self.store.storage else {
            panic!("a file's source takes no more chunks");
        };
        let entry = IndexEntry {
            offset: chunks.len() as u64,
            header: chunk.header,
        };
        chunks.push(chunk);
        self.add_to_track(entry);
    }

    /// Adds a chunk of events to the end of its track. One that overlaps the last counts as damaged.
    pub(super) fn add_to_track(&mut self, entry: IndexEntry) {
        let header = entry.header;
        let chunks = self.threads.entry(header.thread).or_default();
        let track = match header.kind {
            kind::CALLS => &mut chunks.calls,
            kind::SAMPLES => &mut chunks.samples,
            _ => &mut chunks.system_calls,
        };
        if track
            .last()
            .is_some_and(|last| last.header.last_ns > header.first_ns)
        {
            self.store.note_damage(&entry);
            return;
        }
        track.push(entry);

        let times = self.event_times.get_or_insert(header.time_range());
        times.from = times.from.min(header.first_ns);
        times.to = times.to.max(header.last_ns);
        // The thread's own definition may have been in a damaged chunk.
        let stand_in = || Thread {
            id: header.thread,
            name: "unknown".into(),
            ..Thread::default()
        };
        self.definitions
            .threads
            .entry(header.thread)
            .or_insert_with(stand_in);
    }

    /// The chunks of each of the thread's chosen tracks that has any.
    fn tracks(&self, thread: ThreadId, which: Tracks) -> impl Iterator<Item = &[IndexEntry]> {
        let chunks = self.threads.get(&thread);
        let [calls, samples, system_calls] = chunks.map_or([&[][..]; 3], |chunks| {
            [&chunks.calls, &chunks.samples, &chunks.system_calls]
        });
        let chosen = match which {
            Tracks::Calls => [calls, &[], &[]],
            Tracks::Samples => [samples, &[], &[]],
            Tracks::SystemCalls => [system_calls, &[], &[]],
            Tracks::CallsAndSamples => [calls, samples, &[]],
            Tracks::Waits => [samples, system_calls, &[]],
            Tracks::All => [calls, samples, system_calls],
        };
        chosen.into_iter().filter(|track| !track.is_empty())
    }

    /// Whether the thread has any event on these tracks.
    pub fn has(&self, thread: ThreadId, tracks: Tracks) -> bool {
        self.tracks(thread, tracks).next().is_some()
    }

    /// How many events the thread has, on all tracks.
    pub fn events(&self, thread: ThreadId) -> u64 {
        let chunks = self.tracks(thread, Tracks::All).flatten();
        chunks.map(|entry| u64::from(entry.header.events)).sum()
    }

    /// At least how many events of calls the thread has inside `range`. Only whole chunks are counted.
    pub fn calls_within(&self, thread: ThreadId, range: TimeRange) -> u64 {
        let track = self
            .tracks(thread, Tracks::Calls)
            .next()
            .unwrap_or_default();
        let first = track.partition_point(|entry| entry.header.first_ns <= range.from);
        let inside = track[first..]
            .iter()
            .take_while(|entry| entry.header.last_ns < range.to);
        inside.map(|entry| u64::from(entry.header.events)).sum()
    }

    /// Whether a reader of these tracks that is at `from_ns` skips a whole chunk if it starts again at `to_ns`.
    pub fn is_worth_seeking(
        &self,
        thread: ThreadId,
        tracks: Tracks,
        from_ns: u64,
        to_ns: u64,
    ) -> bool {
        self.tracks(thread, tracks).any(|track| {
            let chunk_at = |ns| track.partition_point(|entry| entry.header.first_ns < ns);
            chunk_at(to_ns) > chunk_at(from_ns) + 1
        })
    }

    /// From the start of the run to its end, or to the last event of a run that did not end.
    pub fn time_range(&self) -> TimeRange {
        let from = self.definitions.run.began_ns;
        let ended_ns = self.definitions.end.as_ref().map_or(0, |end| end.ended_ns);
        let last_event_ns = self.event_times.map_or(0, |times| times.to);
        TimeRange {
            from,
            to: from.max(ended_ns).max(last_event_ns),
        }
    }

    /// The chunks of events whose times are `wanted`, still compressed.
    pub fn stored(
        &self,
        wanted: impl Fn(TimeRange) -> bool,
    ) -> impl Iterator<Item = io::Result<Chunk>> {
        let threads = self.threads.keys();
        threads
            .flat_map(|&thread| self.tracks(thread, Tracks::All).flatten())
            .filter(move |entry| wanted(entry.header.time_range()))
            .map(|entry| self.store.chunk(entry).map(Cow::into_owned))
    }

    /// The recorder's warnings, and what is wrong with the chunks that have been read so far.
    pub fn warnings(&self) -> Vec<Warning> {
        let mut warnings = self.definitions.warnings.clone();
        let mut add = |text| {
            warnings.push(Warning {
                text,
                incomplete: true,
            })
        };
        if self.is_unfinished {
            add("the file has no end: it was cut short, or is still being written. Its whole chunks were read".into());
        }
        match self.holes + self.store.damaged_chunks() {
            0 => {}
            1 => add("the file is damaged in 1 place. Its other chunks were read".into()),
            places => add(format!(
                "the file is damaged in {places} places. Its other chunks were read"
            )),
        }
        if self.store.has_unknown_events() {
            warnings.push(Warning {
                text: "the file has kinds of event from a later Taillight, which were skipped. Upgrade to see them".into(),
                incomplete: false,
            });
        }
        warnings
    }

    /// Passes the events of `threads` to `each`, in order of time, until it breaks.
    ///
    /// The events cover `range`, and may reach past it on both sides. Where a track is entered in
    /// the middle, its state comes first, as `Resume` and other events.
    pub fn read(
        &self,
        threads: &[ThreadId],
        tracks: Tracks,
        range: TimeRange,
        each: impl FnMut(ThreadId, u64, Event) -> ControlFlow<()>,
    ) {
        let mut cursors = Vec::new();
        for &thread in threads {
            for track in self.tracks(thread, tracks) {
                cursors.push(Cursor::new(
                    &self.store,
                    track,
                    cursor::chunks_covering(track, range),
                ));
            }
        }
        cursor::merge(&mut cursors, u64::MAX, each);
    }
}
