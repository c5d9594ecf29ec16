//! Reads tracks chunk by chunk, and merges their events by time.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::ControlFlow::{self, Break, Continue};
use std::ops::Range;

use super::store::ChunkStore;
use crate::codec::chunk::kind;
use crate::codec::decoder::{Decoder, Malformed};
use crate::file::layout::IndexEntry;
use crate::model::event::{Event, State};
use crate::model::ids::ThreadId;
use crate::model::time_range::TimeRange;

/// The chunks of `track` that cover `range`, and one more on each side. Those two say what was open
/// when the range has no event of its own.
pub fn chunks_covering(track: &[IndexEntry], range: TimeRange) -> Range<usize> {
    let first = track
        .partition_point(|entry| entry.header.first_ns < range.from)
        .saturating_sub(1);
    let last = track.partition_point(|entry| entry.header.first_ns <= range.to);
    first.min(last)..track.len().min(last + 1)
}

/// A position in one track. It holds a chunk's payload only while it is inside that chunk.
pub struct Cursor<'a> {
    store: &'a ChunkStore,
    /// The chunk that is being read, and the chunks after it.
    chunks: &'a [IndexEntry],
    /// `None` between chunks.
    decoder: Option<Decoder>,
    /// The time of the next event. `None` at the end.
    next_ns: Option<u64>,
    /// The sequence number of a chunk that would follow without a gap. `None` before the first
    /// chunk, if that is in the middle of the track.
    expected_sequence: Option<u32>,
    /// When the last sound chunk ended.
    sound_until_ns: Option<u64>,
}

impl<'a> Cursor<'a> {
    /// A cursor over these chunks of `track`.
    pub fn new(store: &'a ChunkStore, track: &'a [IndexEntry], chunks: Range<usize>) -> Self {
        let expected_sequence = (chunks.start == 0 && !store.starts_midway).then_some(0);
        let chunks = &track[chunks];
        Self {
            store,
            chunks,
            decoder: None,
            next_ns: chunks.first().map(|entry| entry.header.first_ns),
            expected_sequence,
            sound_until_ns: None,
        }
    }

    /// Takes one step. Between chunks that enters the next chunk. Inside a chunk it passes on the
    /// chunk's events up to `until_ns`.
    pub fn advance(
        &mut self,
        until_ns: u64,
        each: &mut impl FnMut(ThreadId, u64, Event) -> ControlFlow<()>,
    ) -> ControlFlow<()> {
        let Some(entry) = self.chunks.first() else {
            return Continue(());
        };
        let outcome = match self.decoder.take() {
            Some(decoder) => self.drain(decoder, until_ns, each),
            None => self.enter_chunk(each),
        };
        if outcome.is_err() {
            self.store.note_damage(entry);
            // The next chunk does not have this number, so a gap is reported before it.
            self.expected_sequence = Some(entry.header.sequence);
        }
        if self.decoder.is_none() {
            self.chunks = &self.chunks[1..];
            self.next_ns = self.chunks.first().map(|entry| entry.header.first_ns);
        }
        outcome.unwrap_or(Continue(()))
    }

    /// Unpacks the next chunk. Unless it follows the last one, passes on the gap and the preamble.
    fn enter_chunk(
        &mut self,
        each: &mut impl FnMut(ThreadId, u64, Event) -> ControlFlow<()>,
    ) -> Result<ControlFlow<()>, Malformed> {
        let entry = &self.chunks[0];
        let header = &entry.header;
        let follows_on = self.expected_sequence == Some(header.sequence);
        let decoder = self.store.decoder(entry);
        // The scheduler's last known state must not last through what is missing.
        if header.kind == kind::SAMPLES
            && (!follows_on || decoder.is_none())
            && let Some(time) = self.sound_until_ns.take()
            && each(header.thread, time, Event::State(State::Unknown)).is_break()
        {
            return Ok(Break(()));
        }
        let mut decoder = decoder.ok_or(Malformed)?;
        self.sound_until_ns = Some(header.last_ns);

        let mut restated = decoder.preamble()?;
        if follows_on {
            restated.clear();
        } else if self.expected_sequence.is_some() {
            let gap = match header.kind {
                kind::CALLS => Event::Gap,
                kind::SAMPLES => Event::SampleGap,
                _ => Event::SystemCallGap,
            };
            restated.insert(0, gap);
        }
        self.expected_sequence = Some(header.sequence.wrapping_add(1));
        self.next_ns = decoder.time()?;
        if self.next_ns.is_some() {
            self.decoder = Some(decoder);
        }
        Ok(restated
            .into_iter()
            .try_for_each(|event| each(header.thread, header.first_ns, event)))
    }

    /// The hot loop of every analysis. It keeps `decoder` if the chunk has events after `until_ns`.
    #[inline(never)]
    fn drain(
        &mut self,
        mut decoder: Decoder,
        until_ns: u64,
        each: &mut impl FnMut(ThreadId, u64, Event) -> ControlFlow<()>,
    ) -> Result<ControlFlow<()>, Malformed> {
        let thread = self.chunks[0].header.thread;
        let mut next_ns = self.next_ns;
        let mut flow = Continue(());
        while let Some(time) = next_ns.filter(|&time| time <= until_ns) {
            let passed = decoder.pass_event(
                #[inline(always)]
                |event| each(thread, time, event),
            );
            if passed.ok_or(Malformed)?.is_break() {
                flow = Break(());
                break;
            }
            next_ns = decoder.time()?;
        }
        if decoder.has_skipped {
            self.store.note_unknown_events();
        }
        if flow.is_continue() && next_ns.is_some() {
            self.next_ns = next_ns;
            self.decoder = Some(decoder);
        }
        Ok(flow)
    }
}

/// A cursor's place in the queue of [`merge`].
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Due {
    time_ns: u64,
    cursor: usize,
}

/// Passes on the cursors' events up to `until_ns`, in order of time, until `each` breaks.
pub fn merge(
    cursors: &mut [Cursor],
    until_ns: u64,
    mut each: impl FnMut(ThreadId, u64, Event) -> ControlFlow<()>,
) {
    let due = |cursors: &[Cursor], cursor: usize| {
        let time_ns = cursors[cursor].next_ns.filter(|&time| time <= until_ns)?;
        Some(Reverse(Due { time_ns, cursor }))
    };
    let mut queue: BinaryHeap<_> = (0..cursors.len())
        .filter_map(|cursor| due(cursors, cursor))
        .collect();
    while let Some(Reverse(Due { cursor, .. })) = queue.pop() {
        let others_ns = queue.peek().map_or(until_ns, |Reverse(next)| next.time_ns);
        if cursors[cursor].advance(others_ns, &mut each).is_break() {
            return;
        }
        queue.extend(due(cursors, cursor));
    }
}
