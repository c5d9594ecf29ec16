//! The reading end of a ring.
//!
//! A slot is written when its time is not zero. A slot that stays empty while later ones fill was
//! taken by a hook that a signal handler interrupted. If the handler jumps out, it stays empty for good.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use taillight_recording::{Burst, Ticks};
use taillight_runtime::abi::{Record, Ring, marker};

use crate::sys::Segment;

const FEWEST_SLOTS: usize = 4096;
/// Signal handlers can nest, and leave this many empty slots in a row.
const WIDEST_HOLE: usize = 8;
/// A hole is given up on once this many records follow it.
const RECORDS_PAST_HOLE: usize = 1024;

/// What a ring says happened.
#[derive(Clone, Copy)]
pub struct Entry {
    pub time: Ticks,
    pub what: u32,
    pub value: u32,
}

impl Entry {
    #[inline(always)]
    pub fn peek(record: &Record) -> Self {
        Self {
            time: Ticks(record.time.load(Acquire)),
            what: record.what.load(Relaxed),
            value: record.value.load(Relaxed),
        }
    }
}

/// Marks a record as read.
#[inline(always)]
pub fn erase(record: &Record) {
    record.time.store(0, Relaxed);
}

/// Where a ring's records go.
pub trait Sink {
    /// Takes, and erases, as many of the first records as are written and need no special care.
    fn take_plain(&mut self, records: &[Record]) -> usize;

    fn take(&mut self, entry: Entry);
}

pub struct RingReader {
    segment: Segment,
    lap_start: u64,
    index: usize,
    /// A record from before this time was written late, into a hole that was given up on.
    earliest: u64,
}

impl RingReader {
    pub fn new(segment: Segment) -> Option<Self> {
        segment.populate();
        let reader = Self {
            segment,
            lap_start: 0,
            index: 0,
            earliest: 1,
        };
        (reader.records().len() >= FEWEST_SLOTS).then_some(reader)
    }

    fn records(&self) -> &[Record] {
        self.segment.slice(Ring::RECORDS_AT)
    }

    fn header(&self) -> &Ring {
        self.segment.view().expect("`new` checked the size")
    }

    pub fn is_retired(&self) -> bool {
        self.header().retired.load(Acquire) != 0
    }

    /// Events that the writer has dropped so far.
    pub fn dropped(&self) -> u64 {
        self.header().dropped.load(Relaxed)
    }

    pub fn slots(&self) -> usize {
        self.records().len()
    }

    /// The last `count` records, left unread, if the reader is several times that far behind.
    pub fn newest(&self, count: usize) -> Option<impl Iterator<Item = Entry>> {
        let records = self.records();
        let ahead = move |by: usize| Entry::peek(&records[(self.index + by) % records.len()]);
        // The slots after a wrap stay empty, so two that are far apart are looked at.
        let blocks = (1..records.len() / count).take_while(|block| {
            ahead(block * count).time.0 != 0 || ahead(block * count + count / 2).time.0 != 0
        });
        let end = blocks.last().filter(|&block| block >= 4)? * count;
        Some(
            (end - count..end)
                .map(ahead)
                .filter(|entry| entry.time.0 != 0),
        )
    }

    /// Passes about `most` records to `sink`, frees their slots, and returns how many there were.
    ///
    /// A hole is passed over if the record after it is from before `overdue`.
    pub fn read(&mut self, most: usize, overdue: Ticks, sink: &mut impl Sink) -> usize {
        let records: &[Record] = self.segment.slice(Ring::RECORDS_AT);
        let mut count = 0;
        while count < most {
            let run = &records[self.index..records.len().min(self.index + Burst::MOST_EVENTS)];
            let plain = sink.take_plain(run);
            (count, self.index) = (count + plain, self.index + plain);
            match run.get(plain).map(|record| (record, Entry::peek(record))) {
                None => {}
                Some((_, entry)) if entry.time.0 < self.earliest => {
                    let Some((index, time)) = self.end_of_hole(records, overdue) else {
                        break;
                    };
                    (self.index, self.earliest) = (index, time.min(overdue.0).max(1));
                }
                Some((record, entry)) => {
                    erase(record);
                    (count, self.index) = (count + 1, self.index + 1);
                    if entry.what == marker::WRAP {
                        self.index = records.len()
                    } else {
                        sink.take(entry)
                    }
                }
            }
            if self.index == records.len() {
                (self.lap_start, self.index) = (self.lap_start + records.len() as u64, 0);
            }
        }
        self.header()
            .tail
            .position
            .store(self.lap_start + self.index as u64, Release);
        count
    }

    /// The index and time of the record after the empty slot here, if it is time to pass over it.
    #[cold]
    fn end_of_hole(&self, records: &[Record], overdue: Ticks) -> Option<(usize, u64)> {
        let written = |index: usize| {
            records
                .get(index)
                .map(|it| it.time.load(Acquire))
                .filter(|&time| time >= self.earliest)
        };
        let (index, time) = (self.index + 1..=self.index + WIDEST_HOLE)
            .find_map(|index| Some((index, written(index)?)))?;
        let given_up =
            time < overdue.0 || written((index + RECORDS_PAST_HOLE) % records.len()).is_some();
        // The writer may simply have caught up meanwhile.
        (given_up && (self.index..index).all(|index| written(index).is_none()))
            .then_some((index, time))
    }
}
