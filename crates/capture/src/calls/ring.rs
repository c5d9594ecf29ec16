//! The reading end of a ring.
//!
//! A slot is written when its time is not zero. A slot that stays empty while later ones fill was
//! taken by a hook that a signal handler interrupted. If the handler jumps out, it stays empty for good.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use taillight_recording::Ticks;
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

pub struct RingReader {
    segment: Segment,
    lap_start: u64,
    index: usize,
    /// A record from before this time was written late, into a hole that was given up on.
    earliest: u64,
}

impl RingReader {
    pub fn new(segment: Segment) -> Option<Self> {
        let reader = Self { segment, lap_start: 0, index: 0, earliest: 1 };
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

    /// Passes up to `most` records to `each`, frees their slots, and returns how many there were.
    ///
    /// A hole is passed over if the record after it is from before `overdue`.
    #[inline]
    pub fn read(&mut self, most: usize, overdue: Ticks, mut each: impl FnMut(Entry)) -> usize {
        let records: &[Record] = self.segment.slice(Ring::RECORDS_AT);
        let mut count = 0;
        while count < most {
            let run = &records[self.index..records.len().min(self.index + most - count)];
            let (mut taken, mut wraps) = (0, false);
            for record in run {
                let time = record.time.load(Acquire);
                if time < self.earliest {
                    break;
                }
                let entry =
                    Entry { time: Ticks(time), what: record.what.load(Relaxed), value: record.value.load(Relaxed) };
                record.time.store(0, Relaxed);
                taken += 1;
                if entry.what == marker::WRAP {
                    wraps = true;
                    break;
                }
                each(entry);
            }
            (count, self.index) = (count + taken, self.index + taken);
            if wraps || self.index == records.len() {
                (self.lap_start, self.index) = (self.lap_start + records.len() as u64, 0);
            } else if taken < run.len() {
                let Some((index, time)) = self.end_of_hole(records, overdue) else { break };
                (self.index, self.earliest) = (index, time.min(overdue.0).max(1));
            }
        }
        self.header().tail.position.store(self.lap_start + self.index as u64, Release);
        count
    }

    /// The index and time of the record after the empty slot here, if it is time to pass over it.
    #[cold]
    fn end_of_hole(&self, records: &[Record], overdue: Ticks) -> Option<(usize, u64)> {
        let written =
            |index: usize| records.get(index).map(|it| it.time.load(Acquire)).filter(|&time| time >= self.earliest);
        let (index, time) =
            (self.index + 1..=self.index + WIDEST_HOLE).find_map(|index| Some((index, written(index)?)))?;
        let given_up = time < overdue.0 || written((index + RECORDS_PAST_HOLE) % records.len()).is_some();
        // The writer may simply have caught up meanwhile.
        (given_up && (self.index..index).all(|index| written(index).is_none())).then_some((index, time))
    }
}
