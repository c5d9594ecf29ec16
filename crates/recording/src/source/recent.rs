//! Holds the recent chunks of a live recording for `taillight top`, and makes an event source of any time
//! range in them.
//!
//! A thread that sleeps writes no chunks, so only its last ones say that it is asleep, and on what.
//! Each track therefore keeps the last chunk that began before the time of interest, however old.

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::sync::Arc;

use super::event_source::EventSource;
use crate::codec::chunk::{Chunk, Header, kind};
use crate::codec::packer::Packer;
use crate::codec::track::Track;
use crate::model::clock::{Clock, Ticks};
use crate::model::definitions::Definitions;
use crate::model::event::{Event, State};
use crate::model::ids::ThreadId;
use crate::model::time_range::TimeRange;

/// About how much memory a chunk takes besides its compressed bytes.
const CHUNK_OVERHEAD_BYTES: u64 = 128;
/// [`RecentChunks::shrink_to`] forgets this much time in one step.
const SHRINK_STEP_NS: u64 = 100_000_000;
/// [`RecentChunks::select`] looks back at least this many events in each track, however many threads there are.
const FEWEST_EARLIER_EVENTS: u64 = 512;

/// The chunks of all threads, from some time on.
#[derive(Default)]
pub struct RecentChunks {
    threads: BTreeMap<ThreadId, RecentTracks>,
    /// The memory that the chunks take.
    bytes: u64,
    complete_from_ns: u64,
    /// The time of the newest event.
    latest_ns: u64,
}

/// One thread's chunks.
#[derive(Default)]
struct RecentTracks {
    /// By the kind of chunk. No track is empty.
    tracks: BTreeMap<u32, VecDeque<Arc<Chunk>>>,
    /// Set when the last chunk of samples proves to have no [`State::Gone`], so that it is decoded only once.
    /// A new chunk clears it.
    is_known_to_live: bool,
}

/// The result of [`RecentChunks::select`]. The chunks are shared and not copied, so a lock on the
/// [`RecentChunks`] is held only briefly.
pub struct SelectedChunks {
    /// Each track's chunks, in order.
    tracks: Vec<Vec<Arc<Chunk>>>,
    until_ns: u64,
}

impl RecentChunks {
    /// A track's chunks must come in order.
    pub fn push(&mut self, chunk: Chunk) {
        self.bytes += memory_bytes(&chunk);
        self.latest_ns = self.latest_ns.max(chunk.header.last_ns);
        let thread = self.threads.entry(chunk.thread()).or_default();
        thread.is_known_to_live = false;
        let track = thread.tracks.entry(chunk.header.kind).or_default();
        track.push_back(Arc::new(chunk));
    }

    /// No event from this time on has been forgotten.
    pub fn complete_from_ns(&self) -> u64 {
        self.complete_from_ns
    }

    /// Drops the chunks that say nothing of `time_ns` or later, and the threads that ended before it.
    pub fn forget_before(&mut self, time_ns: u64) {
        self.complete_from_ns = self.complete_from_ns.max(time_ns);
        for thread in self.threads.values_mut() {
            for track in thread.tracks.values_mut() {
                for chunk in track.drain(..last_before(track, time_ns)) {
                    self.bytes -= memory_bytes(&chunk);
                }
            }
        }
        self.remove_threads(|_, thread| thread.has_ended_before(time_ns));
    }

    /// Forgets the oldest time, until the chunks fit in `bytes` or each track has only its last.
    pub fn shrink_to(&mut self, bytes: u64) {
        while self.bytes > bytes && self.complete_from_ns < self.latest_ns {
            let next_ns = self.complete_from_ns.saturating_add(SHRINK_STEP_NS);
            self.forget_before(next_ns.min(self.latest_ns));
        }
    }

    /// Drops all the chunks of the threads for which `is_over` holds. This is for control tracks, which have no
    /// [`State::Gone`] by which [`Self::forget_before`] could tell that they have ended.
    pub fn forget_threads(&mut self, is_over: impl Fn(ThreadId) -> bool) {
        self.remove_threads(|id, _| is_over(id));
    }

    fn remove_threads(&mut self, mut is_over: impl FnMut(ThreadId, &mut RecentTracks) -> bool) {
        self.threads.retain(|&id, thread| {
            if !is_over(id, thread) {
                return true;
            }
            let chunks = thread.tracks.values().flatten();
            self.bytes -= chunks.map(|chunk| memory_bytes(chunk)).sum::<u64>();
            false
        });
    }

    /// The chunks that cover `range`, and a *lookback*: earlier chunks, which show where open work began
    /// and where each thread usually waits. Each kind of track gets about `lookback_events` over all threads.
    pub fn select(&self, range: TimeRange, lookback_events: u64) -> SelectedChunks {
        let threads = self.threads.len().max(1) as u64;
        let events_per_track = FEWEST_EARLIER_EVENTS.max(lookback_events / threads);
        let mut tracks = Vec::new();
        for thread in self.threads.values() {
            for track in thread.tracks.values() {
                let mut first = last_before(track, range.from);
                let mut events = u64::from(track[first].header.events);
                while first > 0 && events < events_per_track {
                    first -= 1;
                    events += u64::from(track[first].header.events);
                }
                let chunks = track.range(first..);
                let chunks = chunks.take_while(|chunk| chunk.header.first_ns <= range.to);
                tracks.push(chunks.cloned().collect());
            }
        }
        SelectedChunks {
            tracks,
            until_ns: range.to,
        }
    }
}

impl RecentTracks {
    fn last_ns(&self) -> u64 {
        let last_chunks = self.tracks.values().filter_map(VecDeque::back);
        let times = last_chunks.map(|chunk| chunk.header.last_ns);
        times.max().unwrap_or(0)
    }

    fn has_ended_before(&mut self, time_ns: u64) -> bool {
        if self.is_known_to_live || self.last_ns() >= time_ns {
            return false;
        }
        let last_samples = self.tracks.get(&kind::SAMPLES).and_then(VecDeque::back);
        self.is_known_to_live = !last_samples.is_some_and(|chunk| ends_thread(chunk));
        !self.is_known_to_live
    }
}

impl SelectedChunks {
    /// A source with no definitions, which reads like a recording that ended with the selected range.
    pub fn into_source(self) -> io::Result<EventSource> {
        let mut source = EventSource::in_memory(Definitions::default());
        source.store.starts_midway = true;
        source.store.cache_payloads();
        let mut packer = Packer::new()?;
        for track in self.tracks {
            for chunk in &track {
                source.append(Chunk::clone(chunk));
            }
            if let Some(last) = track.last()
                && last.header.kind == kind::SAMPLES
                && !ends_thread(last)
            {
                source.append(closing_chunk(&last.header, self.until_ns, &mut packer)?);
            }
        }
        Ok(source)
    }
}

/// The index of the last chunk that began before `time_ns`, or else 0.
fn last_before(track: &VecDeque<Arc<Chunk>>, time_ns: u64) -> usize {
    track
        .partition_point(|chunk| chunk.header.first_ns < time_ns)
        .saturating_sub(1)
}

fn memory_bytes(chunk: &Chunk) -> u64 {
    chunk.size() as u64 + CHUNK_OVERHEAD_BYTES
}

fn ends_thread(samples: &Chunk) -> bool {
    let mut has_ended = false;
    samples.read(|_, event| has_ended |= event == Event::State(State::Gone));
    has_ended
}

/// A chunk to follow `last`, with one [`State::Unknown`] at `time_ns`, as the recorder writes when it stops.
/// Analyses count the time in a state only when the next state begins, so they would miss the thread's last.
fn closing_chunk(last: &Header, time_ns: u64, packer: &mut Packer) -> io::Result<Chunk> {
    let mut track = Track::of_samples(last.thread);
    track.push(
        Ticks(time_ns.max(last.last_ns)),
        Event::State(State::Unknown),
    );
    let packed = packer.pack(&mut track, &Clock::NANOSECONDS, [])?;
    let mut chunk = packed.expect("the track has an event");
    chunk.header.sequence = last.sequence.wrapping_add(1);
    chunk.bytes[..Header::BYTES].copy_from_slice(&chunk.header.encode());
    Ok(chunk)
}

#[cfg(test)]
mod tests {
    use std::ops::ControlFlow;

    use super::*;
    use crate::source::event_source::Tracks;

    const SECOND: u64 = 1_000_000_000;

    /// Adds a chunk for each state, with the second in which it begins.
    fn add(recent: &mut RecentChunks, thread: u32, states: impl IntoIterator<Item = (u64, State)>) {
        let mut packer = Packer::new().unwrap();
        let mut track = Track::of_samples(ThreadId(thread));
        for (second, state) in states {
            track.push(Ticks(second * SECOND), Event::State(state));
            let chunk = packer.pack(&mut track, &Clock::NANOSECONDS, []);
            recent.push(chunk.unwrap().unwrap());
        }
    }

    fn events_in_last_second(recent: &RecentChunks, thread: u32) -> Vec<(u64, Event)> {
        let range = TimeRange {
            from: 99 * SECOND,
            to: 100 * SECOND,
        };
        let source = recent.select(range, 0).into_source().unwrap();
        let mut events = Vec::new();
        let threads = [ThreadId(thread)];
        source.read(&threads, Tracks::All, range, |_, time, event| {
            events.push((time / SECOND, event));
            ControlFlow::Continue(())
        });
        events
    }

    #[test]
    fn a_sleeping_thread_keeps_its_state_with_no_gap_and_an_ended_one_is_forgotten() {
        let mut recent = RecentChunks::default();
        add(
            &mut recent,
            0,
            [(1, State::Running(0)), (2, State::Blocked)],
        );
        add(&mut recent, 1, [(1, State::Running(1)), (2, State::Gone)]);
        recent.forget_before(70 * SECOND);
        let expected = [
            (2, State::Running(0)),
            (2, State::Blocked),
            (100, State::Unknown),
        ];
        assert_eq!(
            events_in_last_second(&recent, 0),
            expected.map(|(second, state)| (second, Event::State(state)))
        );
        assert_eq!(events_in_last_second(&recent, 1), []);
        recent.forget_threads(|_| true);
        assert_eq!(recent.bytes, 0);
    }

    #[test]
    fn shrinking_gives_up_the_oldest_time_and_says_how_much() {
        let mut recent = RecentChunks::default();
        let states = (1..=100).map(|second| (second, State::Running(0)));
        add(&mut recent, 0, states);
        let half = recent.bytes / 2;
        recent.shrink_to(half);
        assert!(recent.bytes <= half);
        assert!((50..=53).contains(&(recent.complete_from_ns() / SECOND)));
    }
}
