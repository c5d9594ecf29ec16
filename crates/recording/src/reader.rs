//! Reads a recording: by thread, merged by time, and from any moment.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap};
use std::fs::File;
use std::io::{self, Read};
use std::ops::{ControlFlow, RangeInclusive};
use std::path::Path;
use std::sync::Mutex;

use crate::chunk::{Entry, FILE_HEADER_BYTES, FILE_MAGIC, kind};
use crate::decode::{Decoder, Malformed};
use crate::index::{self, Index};
use crate::{Chunk, Definition, Definitions, Event, State, Thread, ThreadId, VERSION, Warning};

#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("the file is empty")]
    Empty,
    #[error("not a Taillight recording, nor a perf.data file, PFLW or folded stacks")]
    OtherKind,
    #[error(
        "it has format version {0}, and this Taillight reads up to {VERSION}: upgrade Taillight"
    )]
    NewerVersion(u32),
}

/// A stretch of time, with both ends in it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TimeRange {
    pub from: u64,
    pub to: u64,
}

impl TimeRange {
    pub const ALL: Self = Self {
        from: 0,
        to: u64::MAX,
    };

    #[inline]
    pub fn contains(self, time: u64) -> bool {
        (self.from..=self.to).contains(&time)
    }

    #[inline]
    pub fn clamp(self, time: u64) -> u64 {
        time.max(self.from).min(self.to)
    }

    /// The same times, in order and apart.
    pub fn join(windows: impl IntoIterator<Item = Self>) -> Vec<Self> {
        let mut windows: Vec<_> = windows.into_iter().collect();
        windows.sort_by_key(|window| window.from);
        windows.dedup_by(|next, last| {
            let touches = next.touches(*last);
            last.to = last.to.max(if touches { next.to } else { 0 });
            touches
        });
        windows
    }

    pub fn touches(self, other: Self) -> bool {
        self.from <= other.to && other.from <= self.to
    }

    /// How much of `from..to` lies in the window.
    pub fn overlap(self, from: u64, to: u64) -> u64 {
        self.clamp(to).saturating_sub(self.clamp(from))
    }
}

/// Which of a thread's tracks to read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tracks {
    Calls,
    Samples,
    Both,
}

impl Tracks {
    fn of(self, thread: ThreadId) -> RangeInclusive<(ThreadId, u32)> {
        let first = if self == Self::Samples {
            kind::SAMPLES
        } else {
            kind::CALLS
        };
        let last = if self == Self::Calls {
            kind::CALLS
        } else {
            kind::SAMPLES
        };
        (thread, first)..=(thread, last)
    }
}

pub struct EventSource {
    file: File,
    pub definitions: Definitions,
    /// Each track's chunks, in order of time.
    tracks: BTreeMap<(ThreadId, u32), Vec<Entry>>,
    finished: bool,
    holes: usize,
    /// The offsets of the damaged chunks met so far.
    damaged: Mutex<BTreeSet<u64>>,
}

impl EventSource {
    pub fn open(path: &Path) -> Result<Self, OpenError> {
        Self::new(File::open(path)?)
    }

    /// `file` must be at its start.
    pub fn new(file: File) -> Result<Self, OpenError> {
        let mut header = Vec::new();
        (&file)
            .take(FILE_HEADER_BYTES as u64)
            .read_to_end(&mut header)?;
        let version = match header
            .strip_prefix(&FILE_MAGIC)
            .and_then(<[u8]>::first_chunk)
        {
            Some(version) => u32::from_le_bytes(*version),
            None if header.is_empty() => return Err(OpenError::Empty),
            None => return Err(OpenError::OtherKind),
        };
        if version > VERSION {
            return Err(OpenError::NewerVersion(version));
        }
        let metadata = file.metadata()?;

        let Index {
            mut entries,
            finished,
            holes,
        } = Index::load(&file, metadata.len())?;
        // The flight recorder may save an earlier chunk after a later one. Definitions keep their order.
        entries.sort_by_key(|entry| (entry.header.first_ns, entry.header.sequence));
        let (definitions, tracks, damaged) = Default::default();
        let mut reader = Self {
            file,
            definitions,
            tracks,
            finished,
            holes,
            damaged,
        };
        entries.iter().for_each(|entry| reader.add(entry));
        reader.fill_in();
        Ok(reader)
    }

    fn add(&mut self, entry: &Entry) {
        let sound = match entry.header.kind {
            kind::DEFINITIONS => index::payload(&self.file, entry).is_some_and(|lines| {
                let mut lines = lines
                    .split(|&byte| byte == b'\n')
                    .filter(|line| !line.is_empty());
                lines.all(|line| {
                    Definition::parse(line)
                        .map(|it| self.definitions.add(it))
                        .is_ok()
                })
            }),
            kind::CALLS | kind::SAMPLES => {
                let track = self
                    .tracks
                    .entry((entry.header.thread, entry.header.kind))
                    .or_default();
                let in_order = track
                    .last()
                    .is_none_or(|last| last.header.last_ns <= entry.header.first_ns);
                track.extend(in_order.then_some(*entry));
                in_order
            }
            _ => true,
        };
        if !sound {
            self.note_damage(entry);
        }
    }

    /// Stands in for definitions that were damaged.
    fn fill_in(&mut self) {
        for &(id, _) in self.tracks.keys() {
            let unknown = || Thread {
                id,
                name: "unknown".into(),
                ..Thread::default()
            };
            self.definitions.threads.entry(id).or_insert_with(unknown);
        }
        if self.definitions.run.began_ns == 0 {
            self.definitions.run.began_ns = self
                .chunks()
                .map(|entry| entry.header.first_ns)
                .min()
                .unwrap_or(0);
        }
    }

    fn chunks(&self) -> impl Iterator<Item = &Entry> {
        self.tracks.values().flatten()
    }

    /// The chunks of events whose times are `wanted`, as they are stored.
    pub fn stored(
        &self,
        wanted: impl Fn(TimeRange) -> bool,
    ) -> impl Iterator<Item = io::Result<Chunk>> {
        let is_wanted = move |entry: &&Entry| {
            wanted(TimeRange {
                from: entry.header.first_ns,
                to: entry.header.last_ns,
            })
        };
        self.chunks()
            .filter(is_wanted)
            .map(|entry| index::chunk(&self.file, entry))
    }

    fn note_damage(&self, entry: &Entry) {
        self.damaged
            .lock()
            .expect("no panic holds the lock")
            .insert(entry.offset);
    }

    pub fn has(&self, thread: ThreadId, tracks: Tracks) -> bool {
        self.tracks.range(tracks.of(thread)).next().is_some()
    }

    pub fn events(&self, thread: ThreadId) -> u64 {
        self.tracks
            .range(Tracks::Both.of(thread))
            .flat_map(|track| track.1)
            .map(|entry| u64::from(entry.header.events))
            .sum()
    }

    /// From the start of the run to its end, or to the last event of one that did not end.
    pub fn time_range(&self) -> TimeRange {
        let from = self.definitions.run.began_ns;
        let end = self.definitions.end.as_ref().map(|end| end.ended_ns);
        TimeRange {
            from,
            to: self
                .chunks()
                .map(|entry| entry.header.last_ns)
                .chain(end)
                .fold(from, u64::max),
        }
    }

    /// The recorder's warnings, and what is wrong with the parts of the file read so far.
    pub fn warnings(&self) -> Vec<Warning> {
        let mut warnings = self.definitions.warnings.clone();
        let mut add = |text| {
            warnings.push(Warning {
                text,
                incomplete: true,
            })
        };
        if !self.finished {
            add("the file has no end: it was cut short, or is still being written. Its whole chunks were read".into());
        }
        match self.holes + self.damaged.lock().expect("no panic holds the lock").len() {
            0 => {}
            1 => add("the file is damaged in 1 place. Its other chunks were read".into()),
            places => add(format!(
                "the file is damaged in {places} places. Its other chunks were read"
            )),
        }
        warnings
    }

    /// Passes the events of `threads` to `each`, in order of time, until it breaks.
    ///
    /// The events cover `window` and may reach past it on both sides. Where a track is entered in
    /// the middle, its state comes first, as `Resume` and other events.
    pub fn read(
        &self,
        threads: &[ThreadId],
        tracks: Tracks,
        window: TimeRange,
        mut each: impl FnMut(ThreadId, u64, Event) -> ControlFlow<()>,
    ) {
        let tracks = threads
            .iter()
            .flat_map(|&thread| self.tracks.range(tracks.of(thread)));
        let mut cursors: Vec<_> = tracks
            .map(|(_, chunks)| Cursor::new(chunks, window))
            .collect();
        let mut queue: BinaryHeap<_> = cursors
            .iter()
            .zip(0..)
            .filter_map(|(cursor, index)| Some(Reverse((cursor.time?, index))))
            .collect();
        while let Some(Reverse((_, index))) = queue.pop() {
            let until = queue.peek().map_or(u64::MAX, |next| next.0.0);
            let cursor: &mut Cursor = &mut cursors[index];
            if cursor.advance(self, until, &mut each).is_break() {
                return;
            }
            queue.extend(cursor.time.map(|time| Reverse((time, index))));
        }
    }
}

/// A position in one track. It holds a chunk's contents only while time is within that chunk.
struct Cursor<'a> {
    /// The chunk that is being read, and those after it.
    chunks: &'a [Entry],
    decoder: Option<Decoder>,
    /// The time of the next event.
    time: Option<u64>,
    /// The number of the chunk that would follow on without a gap. `None` after a seek.
    expected: Option<u32>,
    /// Where the last sound chunk ends.
    left_at: Option<u64>,
}

impl<'a> Cursor<'a> {
    fn new(all: &'a [Entry], window: TimeRange) -> Self {
        // The chunks on either side say what was open when the window has no event of its own.
        let first = all
            .partition_point(|entry| entry.header.first_ns < window.from)
            .saturating_sub(1);
        let last = all.partition_point(|entry| entry.header.first_ns <= window.to);
        let chunks = &all[first.min(last)..all.len().min(last + 1)];
        let time = chunks.first().map(|entry| entry.header.first_ns);
        Self {
            chunks,
            decoder: None,
            time,
            expected: (first == 0).then_some(0),
            left_at: None,
        }
    }

    fn advance(
        &mut self,
        reader: &EventSource,
        until: u64,
        each: &mut impl FnMut(ThreadId, u64, Event) -> ControlFlow<()>,
    ) -> ControlFlow<()> {
        let entry = &self.chunks[0];
        let outcome = match self.decoder.take() {
            Some(decoder) => self.drain(decoder, until, each),
            None => self.enter(reader, each),
        };
        if outcome.is_err() {
            reader.note_damage(entry);
            // Any number but the next chunk's makes a gap before it.
            self.expected = Some(entry.header.sequence);
        }
        if self.decoder.is_none() {
            self.chunks = &self.chunks[1..];
            self.time = self.chunks.first().map(|entry| entry.header.first_ns);
        }
        outcome.unwrap_or(ControlFlow::Continue(()))
    }

    fn enter(
        &mut self,
        reader: &EventSource,
        each: &mut impl FnMut(ThreadId, u64, Event) -> ControlFlow<()>,
    ) -> Result<ControlFlow<()>, Malformed> {
        let header = &self.chunks[0].header;
        let follows_on = self.expected == Some(header.sequence);
        let decoder = index::payload(&reader.file, &self.chunks[0])
            .and_then(|payload| Decoder::new(header, payload));
        // The last known state must not last through what is missing.
        if header.kind == kind::SAMPLES
            && (!follows_on || decoder.is_none())
            && let Some(time) = self.left_at.take()
            && each(header.thread, time, Event::State(State::Unknown)).is_break()
        {
            return Ok(ControlFlow::Break(()));
        }
        let mut decoder = decoder.ok_or(Malformed)?;
        self.left_at = Some(header.last_ns);
        let gap = if header.kind == kind::CALLS {
            Event::Gap
        } else {
            Event::SampleGap
        };
        let mut state = Vec::from_iter((!follows_on && self.expected.is_some()).then_some(gap));
        decoder.preamble(|event| state.extend((!follows_on).then_some(event)))?;
        self.expected = Some(header.sequence.wrapping_add(1));
        self.time = decoder.time()?;
        self.decoder = self.time.map(|_| decoder);
        Ok(state
            .into_iter()
            .try_for_each(|event| each(header.thread, header.first_ns, event)))
    }

    #[inline(never)]
    fn drain(
        &mut self,
        mut decoder: Decoder,
        until: u64,
        each: &mut impl FnMut(ThreadId, u64, Event) -> ControlFlow<()>,
    ) -> Result<ControlFlow<()>, Malformed> {
        let thread = self.chunks[0].header.thread;
        let mut next = self.time;
        while let Some(time) = next {
            if time > until {
                (self.time, self.decoder) = (next, Some(decoder));
                break;
            }
            let flow = decoder.pass_event(
                #[inline(always)]
                |event| each(thread, time, event),
            );
            if flow.ok_or(Malformed)?.is_break() {
                return Ok(ControlFlow::Break(()));
            }
            next = decoder.time()?;
        }
        Ok(ControlFlow::Continue(()))
    }
}
