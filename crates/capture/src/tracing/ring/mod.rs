//! The reading end of a ring: the shared memory to which one thread's hooks and probes write records.
//!
//! A ring is a chain of blocks, which come from the process's [`pool`] and go back there once read.
//! A slot is written when its time is not zero, and the reader frees a slot by zeroing the time.
//!
//! A hole is a slot that stays empty while later slots fill. A hook reserved the slot, and a signal
//! handler interrupted the hook. If the handler returns, the hook fills the hole. If the handler
//! jumps out, the hole stays for good. So the reader waits at a hole, but only for a while.
//!
//! A site is one place in the target that calls a hook or a probe.

pub mod pool;
#[cfg(test)]
mod tests;

use std::arch::asm;
use std::ops::RangeInclusive;
use std::sync::atomic::Ordering::{Acquire, Relaxed};

use taillight_recording::{Burst, Ticks};
use taillight_runtime::abi::{Block, Memory, Record, marker};

use pool::BlockPool;

/// Signal handlers can nest, and leave this many empty slots in a row.
const MAX_HOLE_SLOTS: usize = 8;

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

/// Asks for the cache line of a record that is soon to be read and erased. The writer's CPU has that line,
/// and a load and then a store would each wait for it.
#[inline(always)]
pub fn prefetch_after(record: &Record) {
    const RECORDS_AHEAD: usize = 96;
    let ahead = std::ptr::from_ref(record).wrapping_add(RECORDS_AHEAD);
    // SAFETY: a prefetch changes nothing, and faults at no address.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!("prefetchw [{}]", in(reg) ahead, options(readonly, nostack, preserves_flags));
        #[cfg(target_arch = "aarch64")]
        asm!("prfm pstl1keep, [{}]", in(reg) ahead, options(readonly, nostack, preserves_flags));
    }
}

/// Where a ring's records go.
pub trait RecordSink {
    /// The fast path: takes and [`erase`]s records from the start of `records`, until one is empty
    /// or needs [`Self::take_one`]. Returns how many records were taken.
    fn take_fast(&mut self, records: &[Record]) -> usize;

    /// The slow path: takes any one record, which the reader has erased.
    fn take_one(&mut self, event: RawEvent);

    /// The thread dropped `events` since its last record, and recorded again at `time`.
    fn take_loss(&mut self, events: u64, time: Ticks);
}

/// Reads one ring in order.
pub struct RingReader {
    current: ClaimedBlock,
    /// The next slot to read.
    slot: usize,
    /// The block before, until a record shows that the thread has left it.
    previous: Option<ClaimedBlock>,
}

#[derive(Clone, Copy)]
struct ClaimedBlock {
    index: u32,
    has_skipped_hole: bool,
}

impl ClaimedBlock {
    fn new(index: u32) -> Self {
        Self {
            index,
            has_skipped_hole: false,
        }
    }

    fn records(self, memory: Memory<'_>) -> &Block {
        memory
            .block(self.index)
            .expect("the pool checked the index")
    }

    fn free(self, memory: Memory, pool: &mut BlockPool) {
        if self.has_skipped_hole {
            pool.free_later(memory, self.index);
        } else {
            pool.free(memory, self.index);
        }
    }
}

impl RingReader {
    /// `first_block` comes from [`BlockPool::claim_started`].
    pub fn new(first_block: u32) -> Self {
        Self {
            current: ClaimedBlock::new(first_block),
            slot: 0,
            previous: None,
        }
    }

    /// The indices of the blocks after the current one, in order.
    fn later_blocks(&self, memory: Memory) -> impl Iterator<Item = u32> {
        let next = move |&index: &u32| {
            let info = memory.block_infos().get(index as usize)?;
            info.next.load(Acquire).checked_sub(1)
        };
        let chain = std::iter::successors(Some(self.current.index), next);
        chain.skip(1).take(memory.layout().blocks())
    }

    /// The records of the newest full blocks that were begun after `since`. They stay unread.
    ///
    /// Returns `None` unless there are as many such blocks as `count` asks for at least.
    pub fn peek_newest(
        &self,
        memory: Memory,
        count: RangeInclusive<usize>,
        since: Ticks,
    ) -> Option<impl Iterator<Item = RawEvent>> {
        let mut blocks: Vec<u32> = self.later_blocks(memory).collect();
        blocks.pop();
        let is_new = |index: &&u32| {
            let block = memory.block(**index);
            block.is_some_and(|block| RawEvent::peek(&block[0]).time > since)
        };
        let new_count = blocks
            .iter()
            .rev()
            .take(*count.end())
            .take_while(is_new)
            .count();
        if new_count < *count.start() {
            return None;
        }
        let newest = blocks.split_off(blocks.len() - new_count);
        let records = newest
            .into_iter()
            .filter_map(move |index| memory.block(index))
            .flatten();
        Some(
            records
                .map(RawEvent::peek)
                .filter(|event| event.time.0 != 0),
        )
    }

    /// Passes records to `sink` until about `limit` are read or none is left, and frees their blocks.
    /// Returns how many records were read.
    ///
    /// A hole is skipped if the record after the hole is from before `hole_deadline`.
    pub fn read(
        &mut self,
        memory: Memory,
        pool: &mut BlockPool,
        limit: usize,
        hole_deadline: Ticks,
        sink: &mut impl RecordSink,
    ) -> usize {
        let mut count = 0;
        while count < limit {
            let rest = &self.current.records(memory)[self.slot..];
            if rest.first().is_none_or(is_empty) {
                if !self.skip_expired_hole(memory, hole_deadline) {
                    break;
                }
                continue;
            }
            if let Some(previous) = self.previous.take() {
                previous.free(memory, pool);
            }
            let run = &rest[..rest.len().min(Burst::MOST_EVENTS)];
            let taken = sink.take_fast(run);
            count += taken;
            self.slot += taken;
            if let Some(record) = run.get(taken).filter(|record| !is_empty(record)) {
                let event = RawEvent::peek(record);
                erase(record);
                count += 1;
                self.slot += 1;
                if event.what != marker::NEXT_BLOCK || !self.enter_next_block(memory, pool) {
                    sink.take_one(event);
                } else if let Some(left) = self.previous {
                    let dropped = memory.block_infos()[left.index as usize]
                        .dropped
                        .load(Relaxed);
                    if dropped > 0 {
                        sink.take_loss(dropped, event.time);
                    }
                }
            }
        }
        count
    }

    /// Returns `false` if the target has overwritten the link.
    fn enter_next_block(&mut self, memory: Memory, pool: &mut BlockPool) -> bool {
        let info = &memory.block_infos()[self.current.index as usize];
        let Some(next) = pool.claim(info.next.load(Acquire)) else {
            return false;
        };
        // A signal handler may have repeated the marker.
        self.current.records(memory)[self.slot..]
            .iter()
            .for_each(erase);
        self.previous = Some(std::mem::replace(
            &mut self.current,
            ClaimedBlock::new(next),
        ));
        self.slot = 0;
        true
    }

    /// Moves past the empty slot at the reader's position, if it is a hole that is due to be skipped.
    fn skip_expired_hole(&mut self, memory: Memory, deadline: Ticks) -> bool {
        let rest = &self.current.records(memory)[self.slot..];
        let mut nearby = rest.iter().take(MAX_HOLE_SLOTS + 1);
        let Some(length) = nearby.position(|record| !is_empty(record)) else {
            return false;
        };
        // The backlog would grow for as long as the reader waits.
        let is_writer_far_ahead = self.later_blocks(memory).nth(1).is_some();
        if RawEvent::peek(&rest[length]).time >= deadline && !is_writer_far_ahead {
            return false;
        }
        // There may be no hole at all: the writer may have filled these slots in order meanwhile.
        if length == 0 || !rest[..length].iter().all(is_empty) {
            return false;
        }
        self.slot += length;
        self.current.has_skipped_hole = true;
        true
    }

    /// Frees the blocks of a ring that has been read to its end. Returns the events dropped after that.
    pub fn close(self, memory: Memory, pool: &mut BlockPool) -> u64 {
        let dropped = memory.block_infos()[self.current.index as usize]
            .dropped
            .load(Relaxed);
        for block in self.previous.into_iter().chain([self.current]) {
            block.free(memory, pool);
        }
        memory.control().pool.rings.fetch_sub(1, Relaxed);
        dropped
    }
}

#[inline(always)]
fn is_empty(record: &Record) -> bool {
    record.time.load(Acquire) == 0
}
