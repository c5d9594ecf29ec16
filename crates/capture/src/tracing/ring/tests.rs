//! Reads rings whose slots are filled by hand.

use super::*;

/// No record is old enough for the hole before it to be skipped.
const NO_DEADLINE: u64 = 0;

/// Collects the time of each record, all by the slow path.
struct TimeSink(Vec<u64>);

impl RecordSink for TimeSink {
    fn take_fast(&mut self, _: &[Record]) -> usize {
        0
    }

    fn take_one(&mut self, event: RawEvent) {
        self.0.push(event.time.0);
    }
}

fn ring_of(slots: usize) -> Option<RingReader> {
    let bytes = Ring::RECORDS_AT + slots * size_of::<Record>();
    RingReader::new(Segment::create(bytes, 0o600).unwrap())
}

fn empty_ring() -> RingReader {
    ring_of(MIN_SLOTS).unwrap()
}

fn write(ring: &RingReader, slot: usize, time: u64) {
    ring.records()[slot].what.store(0, Relaxed);
    ring.records()[slot].time.store(time, Release);
}

fn write_wrap(ring: &RingReader, slot: usize, time: u64) {
    write(ring, slot, time);
    ring.records()[slot].what.store(marker::WRAP, Relaxed);
}

/// The times of all the records that can be read now.
fn read(ring: &mut RingReader, hole_deadline: u64) -> Vec<u64> {
    let mut sink = TimeSink(Vec::new());
    ring.read(usize::MAX, Ticks(hole_deadline), &mut sink);
    sink.0
}

fn tail(ring: &RingReader) -> usize {
    ring.header().tail.position.load(Acquire) as usize
}

#[test]
fn a_segment_that_is_too_small_is_no_ring() {
    assert!(ring_of(MIN_SLOTS - 1).is_none());
}

#[test]
fn an_idle_writer_is_not_mistaken_for_a_hole() {
    let mut ring = empty_ring();
    write(&ring, 0, 10);
    assert_eq!(read(&mut ring, u64::MAX), [10]);
    assert_eq!(tail(&ring), 1);
    write(&ring, 1, 20);
    assert_eq!(read(&mut ring, u64::MAX), [20]);
}

#[test]
fn a_hook_that_a_signal_interrupted_loses_no_record() {
    let mut ring = empty_ring();
    write(&ring, 0, 10);
    write(&ring, 2, 30);
    assert_eq!(read(&mut ring, NO_DEADLINE), [10]);
    assert_eq!(tail(&ring), 1, "the hole must not be freed");
    write(&ring, 1, 20);
    assert_eq!(read(&mut ring, NO_DEADLINE), [20, 30]);
}

#[test]
fn a_hole_stalls_the_ring_only_until_its_deadline() {
    let mut ring = empty_ring();
    write(&ring, 1, 30);
    assert!(read(&mut ring, 30).is_empty());
    assert_eq!(read(&mut ring, 31), [30]);
    assert_eq!(tail(&ring), 2);
}

#[test]
fn a_busy_ring_does_not_fill_up_behind_a_recent_hole() {
    let mut ring = empty_ring();
    for slot in 1..=MAX_RECORDS_PAST_HOLE {
        write(&ring, slot, 100);
    }
    assert!(read(&mut ring, NO_DEADLINE).is_empty());
    write(&ring, MAX_RECORDS_PAST_HOLE + 1, 100);
    assert_eq!(
        read(&mut ring, NO_DEADLINE).len(),
        MAX_RECORDS_PAST_HOLE + 1
    );
}

#[test]
fn the_adjacent_holes_of_nested_handlers_are_skipped_together() {
    let mut ring = empty_ring();
    write(&ring, MAX_HOLE_SLOTS, 30);
    assert_eq!(read(&mut ring, 100), [30]);
}

#[test]
fn a_record_written_into_a_skipped_hole_is_not_read_on_the_next_lap() {
    let mut ring = empty_ring();
    write(&ring, 1, 30);
    assert_eq!(read(&mut ring, 100), [30]);
    write(&ring, 0, 20);
    write_wrap(&ring, 2, 200);
    assert!(read(&mut ring, 100).is_empty());
    write(&ring, 0, 210);
    assert_eq!(read(&mut ring, 100), [210]);
}

#[test]
fn a_wrap_frees_the_rest_of_the_lap_and_no_record_is_read_twice() {
    let mut ring = empty_ring();
    write(&ring, 0, 10);
    write_wrap(&ring, 1, 20);
    assert_eq!(read(&mut ring, NO_DEADLINE), [10]);
    assert_eq!(tail(&ring), MIN_SLOTS);
    write(&ring, 0, 30);
    assert_eq!(read(&mut ring, NO_DEADLINE), [30]);
    assert_eq!(tail(&ring), MIN_SLOTS + 1);
}

#[test]
fn peeking_needs_a_backlog_and_consumes_nothing() {
    let mut ring = empty_ring();
    for slot in 0..40 {
        write(&ring, slot, 100 + slot as u64);
    }
    assert!(ring.peek_newest(10).is_none());
    write(&ring, 40, 140);
    let newest = ring.peek_newest(10).unwrap().map(|event| event.time.0);
    assert!(newest.eq(130..140));
    assert_eq!(read(&mut ring, NO_DEADLINE).len(), 41);
}
