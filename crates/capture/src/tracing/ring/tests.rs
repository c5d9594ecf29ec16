//! Reads rings whose slots are filled by hand.

use std::sync::atomic::Ordering::Release;

use super::*;
use crate::tracing::connect::segment::ProcessSegment;

/// No record is old enough for the hole before it to be skipped.
const NO_DEADLINE: u64 = 0;

/// Collects the time of each record, all by the slow path, and each loss.
#[derive(Default)]
struct Collector {
    times: Vec<u64>,
    losses: Vec<u64>,
}

impl RecordSink for Collector {
    fn take_fast(&mut self, _: &[Record]) -> usize {
        0
    }

    fn take_one(&mut self, event: RawEvent) {
        self.times.push(event.time.0);
    }

    fn take_loss(&mut self, events: u64, _: Ticks) {
        self.losses.push(events);
    }
}

/// A ring that starts in block 0.
struct Ring {
    segment: ProcessSegment,
    pool: BlockPool,
    reader: RingReader,
    sink: Collector,
}

impl Ring {
    fn new() -> Self {
        let segment = ProcessSegment::simulated().unwrap();
        let memory = segment.memory();
        let mut pool = BlockPool::new(memory);
        let started = &memory.control().pool.started;
        assert!(started.try_push(0, &memory.block_infos()[0]));
        assert_eq!(pool.claim_started(memory), [0]);
        Self {
            segment,
            pool,
            reader: RingReader::new(0),
            sink: Collector::default(),
        }
    }

    fn record(&self, block: u32, slot: usize) -> &Record {
        &self.segment.memory().block(block).unwrap()[slot]
    }

    fn write(&self, block: u32, slot: usize, time: u64) {
        self.record(block, slot).what.store(0, Relaxed);
        self.record(block, slot).time.store(time, Release);
    }

    /// Ends `block` at `slot`, and goes on in `next`.
    fn link(&self, block: u32, slot: usize, next: u32) {
        let info = &self.segment.memory().block_infos()[block as usize];
        info.next.store(next + 1, Relaxed);
        self.write(block, slot, 1);
        self.record(block, slot)
            .what
            .store(marker::NEXT_BLOCK, Relaxed);
    }

    /// The times of all the records that can be read now.
    fn read(&mut self, hole_deadline: u64) -> Vec<u64> {
        let memory = self.segment.memory();
        let deadline = Ticks(hole_deadline);
        (self.reader).read(memory, &mut self.pool, usize::MAX, deadline, &mut self.sink);
        std::mem::take(&mut self.sink.times)
    }

    /// Takes every free block, as threads would.
    fn take_free(&self) -> Vec<u32> {
        let memory = self.segment.memory();
        std::iter::from_fn(|| memory.control().pool.free.pop(memory.block_infos())).collect()
    }
}

#[test]
fn an_idle_writer_is_not_mistaken_for_a_hole() {
    let mut ring = Ring::new();
    ring.write(0, 0, 10);
    assert_eq!(ring.read(u64::MAX), [10]);
    ring.write(0, 1, 20);
    assert_eq!(ring.read(u64::MAX), [20]);
}

#[test]
fn a_hook_that_a_signal_interrupted_loses_no_record() {
    let mut ring = Ring::new();
    ring.write(0, 0, 10);
    ring.write(0, 2, 30);
    assert_eq!(ring.read(NO_DEADLINE), [10]);
    ring.write(0, 1, 20);
    assert_eq!(ring.read(NO_DEADLINE), [20, 30]);
}

#[test]
fn a_hole_stalls_the_ring_only_until_its_deadline() {
    let mut ring = Ring::new();
    ring.write(0, 1, 30);
    assert!(ring.read(30).is_empty());
    assert_eq!(ring.read(31), [30]);
}

#[test]
fn a_busy_ring_does_not_pile_up_behind_a_recent_hole() {
    let mut ring = Ring::new();
    ring.write(0, 1, 100);
    ring.link(0, 2, 1);
    assert!(ring.read(NO_DEADLINE).is_empty());
    ring.link(1, 0, 2);
    assert_eq!(ring.read(NO_DEADLINE), [100]);
}

#[test]
fn the_adjacent_holes_of_nested_handlers_are_skipped_together() {
    let mut ring = Ring::new();
    ring.write(0, MAX_HOLE_SLOTS, 30);
    assert_eq!(ring.read(100), [30]);
}

#[test]
fn a_block_with_a_skipped_hole_is_not_reused_while_the_hook_may_fill_it() {
    let mut ring = Ring::new();
    ring.write(0, 1, 30);
    ring.link(0, 2, 1);
    ring.write(1, 0, 40);
    assert_eq!(ring.read(100), [30, 40]);
    assert!(ring.take_free().is_empty());
}

#[test]
fn a_block_is_freed_empty_and_only_once_its_thread_has_left_it() {
    let mut ring = Ring::new();
    ring.write(0, 0, 10);
    ring.link(0, 1, 5);
    // A signal handler repeats the marker.
    ring.link(0, 2, 5);
    assert_eq!(ring.read(NO_DEADLINE), [10]);
    assert!(ring.take_free().is_empty());
    ring.write(5, 0, 30);
    assert_eq!(ring.read(NO_DEADLINE), [30]);
    assert_eq!(ring.take_free(), [0]);
    assert!(ring.segment.memory().block(0).unwrap().iter().all(is_empty));
}

#[test]
fn drops_are_reported_at_the_end_of_their_block_and_of_the_ring() {
    let mut ring = Ring::new();
    let infos = ring.segment.memory().block_infos();
    infos[0].dropped.store(7, Relaxed);
    infos[1].dropped.store(9, Relaxed);
    ring.link(0, 0, 1);
    ring.read(NO_DEADLINE);
    assert_eq!(ring.sink.losses, [7]);
    assert_eq!(ring.reader.close(ring.segment.memory(), &mut ring.pool), 9);
}

#[test]
fn a_link_to_a_block_in_use_or_to_none_is_not_followed() {
    for next in [0, u32::MAX - 1] {
        let mut ring = Ring::new();
        ring.link(0, 0, next);
        assert_eq!(ring.read(NO_DEADLINE), [1], "the sink gets the marker");
    }
}

#[test]
fn peeking_gives_the_newest_full_blocks_once_and_consumes_nothing() {
    let mut ring = Ring::new();
    for block in 0..8 {
        ring.write(block, 0, 100 + u64::from(block));
        ring.link(block, 1, block + 1);
    }
    let peek = |since| {
        let newest = ring
            .reader
            .peek_newest(ring.segment.memory(), 2..=3, Ticks(since))?;
        let calls = newest.filter(|event| event.what == 0);
        Some(Vec::from_iter(calls.map(|event| event.time.0)))
    };
    assert_eq!(peek(0).unwrap(), [105, 106, 107]);
    assert_eq!(peek(105).unwrap(), [106, 107]);
    assert_eq!(peek(106), None);
    assert_eq!(ring.read(NO_DEADLINE).len(), 8);
}

#[test]
fn the_reserve_of_prepared_blocks_follows_the_demand() {
    let segment = ProcessSegment::simulated().unwrap();
    let memory = segment.memory();
    let mut pool = BlockPool::new(memory);
    let fill = |pool: &mut BlockPool| {
        let mut prepared = 0;
        pool.fill_reserve(memory, |_, _| prepared += 1);
        prepared
    };
    assert_eq!(fill(&mut pool), 0);
    let first = memory.control().pool.try_take_unused(1);
    pool.claim(first.unwrap() + 1).unwrap();
    assert_eq!(fill(&mut pool), 8);
    assert_eq!(fill(&mut pool), 0);
    for _ in 0..5 {
        let block = memory.control().pool.free.pop(memory.block_infos());
        pool.claim(block.unwrap() + 1).unwrap();
    }
    assert_eq!(fill(&mut pool), 3 * 5 - 3);
}
