//! The reading end of a ring: the shared memory to which one thread's hooks and probes write records.
//!
//! A slot is written when its time is not zero, and the reader frees a slot by zeroing the time.
//!
//! A hole is a slot that stays empty while later slots fill. A hook reserved the slot, and a signal
//! handler interrupted the hook. If the handler returns, the hook fills the hole. If the handler
//! jumps out, the hole stays for good. So the reader waits at a hole, but only for a while.
//!
//! A site is one place in the target that calls a hook or a probe.

#[cfg(test)]
mod tests;

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use taillight_recording::{Burst, Ticks};
use taillight_runtime::abi::{Record, Ring, marker};

use crate::sys::Segment;

/// A smaller segment is not accepted as a ring.
const MIN_SLOTS: usize = 4096;
/// Signal handlers can nest, and leave this many empty slots in a row.
const MAX_HOLE_SLOTS: usize = 8;
/// A hole is skipped once this many records follow it, so that the ring does not fill up behind it.
const MAX_RECORDS_PAST_HOLE: usize = 1024;
/// [`RingReader::peek_newest`] needs a backlog of this many times the records that it is asked for.
const MIN_BACKLOG_BLOCKS: usize = 4;

/// A copy of a [`Record`], which the target can no longer change.
#[derive(Clone, Copy)]
pub struct RawEvent {
    /// Zero if the slot was empty.
    pub time: Ticks,
    /// A site's index times [`Record::SITE_STEP`], or a [`marker`].
    pub what: u32,
    /// The low half of the stack pointer or of a probe's value, or the marker's value.
    pub value: u32,
}

impl RawEvent {
    /// Copies a record without freeing its slot.
    #[inline(always)]
    pub fn peek(record: &Record) -> Self {
        Self {
            time: Ticks(record.time.load(Acquire)),
            what: record.what.load(Relaxed),
            value: record.value.load(Relaxed),
        }
    }
}

/// Marks a record as read, which leaves its slot empty.
#[inline(always)]
pub fn erase(record: &Record) {
    record.time.store(0, Relaxed);
}

/// Where a ring's records go.
pub trait RecordSink {
    /// The fast path: takes and [`erase`]s records from the start of `records`, until one is empty
    /// or needs [`Self::take_one`]. Returns how many records were taken.
    fn take_fast(&mut self, records: &[Record]) -> usize;

    /// The slow path: takes any one record, which the reader has erased.
    fn take_one(&mut self, event: RawEvent);
}

/// Reads one ring in order.
pub struct RingReader {
    segment: Segment,
    /// The number of slots in all the completed laps of the ring.
    lap_start: u64,
    /// The next slot to read.
    index: usize,
    /// A slot with an earlier time, in ticks, counts as empty. Either the time is zero, or the
    /// record was written late, into a hole that the reader had skipped.
    min_time: u64,
}

/// The first record after a hole.
struct HoleEnd {
    index: usize,
    time: u64,
}

impl RingReader {
    /// Returns `None` if the segment is too small for a ring.
    pub fn new(segment: Segment) -> Option<Self> {
        segment.populate();
        let reader = Self {
            segment,
            lap_start: 0,
            index: 0,
            min_time: 1,
        };
        (reader.slots() >= MIN_SLOTS).then_some(reader)
    }

    fn records(&self) -> &[Record] {
        self.segment.slice(Ring::RECORDS_AT)
    }

    fn header(&self) -> &Ring {
        self.segment.view().expect("`new` checked the size")
    }

    /// Whether no thread will write to the ring again.
    pub fn is_retired(&self) -> bool {
        self.header().retired.load(Acquire) != 0
    }

    /// Events that the writer has dropped so far, because the ring was full.
    pub fn dropped(&self) -> u64 {
        self.header().dropped.load(Relaxed)
    }

    pub fn slots(&self) -> usize {
        self.records().len()
    }

    /// About `count` records from near the writer's position, which stay unread.
    ///
    /// Returns `None` unless the reader is several times `count` behind the writer.
    pub fn peek_newest(&self, count: usize) -> Option<impl Iterator<Item = RawEvent>> {
        let records = self.records();
        let peek_ahead =
            move |slots: usize| RawEvent::peek(&records[(self.index + slots) % records.len()]);
        let is_written = |slots: usize| peek_ahead(slots).time.0 != 0;
        // The writer's position is not shared, so it is searched for in blocks of `count` slots.
        // The slots after a wrap marker stay empty, so each block is tested at two distant slots.
        let last_block = (1..records.len() / count)
            .take_while(|block| is_written(block * count) || is_written(block * count + count / 2))
            .last()?;
        if last_block < MIN_BACKLOG_BLOCKS {
            return None;
        }
        let end = last_block * count;
        let events = (end - count..end).map(peek_ahead);
        Some(events.filter(|event| event.time.0 != 0))
    }

    /// Passes records to `sink` until about `limit` are read or none is left, and frees their slots.
    /// Returns how many records were read.
    ///
    /// A hole is skipped if the record after the hole is from before `hole_deadline`.
    pub fn read(
        &mut self,
        limit: usize,
        hole_deadline: Ticks,
        sink: &mut impl RecordSink,
    ) -> usize {
        let records: &[Record] = self.segment.slice(Ring::RECORDS_AT);
        let mut count = 0;
        while count < limit {
            let run = &records[self.index..records.len().min(self.index + Burst::MOST_EVENTS)];
            let taken = sink.take_fast(run);
            count += taken;
            self.index += taken;
            if let Some(record) = run.get(taken) {
                let event = RawEvent::peek(record);
                if event.time.0 >= self.min_time {
                    erase(record);
                    count += 1;
                    if event.what == marker::WRAP {
                        self.index = records.len();
                    } else {
                        self.index += 1;
                        sink.take_one(event);
                    }
                } else if let Some(end) = self.end_of_expired_hole(records, hole_deadline) {
                    self.index = end.index;
                    self.min_time = end.time.min(hole_deadline.0).max(1);
                } else {
                    break;
                }
            }
            if self.index == records.len() {
                self.lap_start += records.len() as u64;
                self.index = 0;
            }
        }
        let position = self.lap_start + self.index as u64;
        self.header().tail.position.store(position, Release);
        count
    }

    /// Where to resume, if the empty slot at the reader's position is a hole that is due to be skipped.
    #[cold]
    fn end_of_expired_hole(&self, records: &[Record], deadline: Ticks) -> Option<HoleEnd> {
        let time_at = |index: usize| {
            let time = records.get(index)?.time.load(Acquire);
            (time >= self.min_time).then_some(time)
        };
        let end = (self.index + 1..=self.index + MAX_HOLE_SLOTS).find_map(|index| {
            let time = time_at(index)?;
            Some(HoleEnd { index, time })
        })?;
        let has_expired = end.time < deadline.0
            || time_at((end.index + MAX_RECORDS_PAST_HOLE) % records.len()).is_some();
        if !has_expired {
            return None;
        }
        // There may be no hole at all: the writer may have filled these slots in order meanwhile.
        let is_still_empty = (self.index..end.index).all(|index| time_at(index).is_none());
        is_still_empty.then_some(end)
    }
}
