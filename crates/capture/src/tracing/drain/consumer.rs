//! Reads one ring, and passes each record to the thread that wrote it.
//!
//! A ring has one writer at a time. When a thread ends, the runtime may give its ring to a new
//! thread, which starts with a [`marker::THREAD`] record.
//!
//! The runtime is Taillight's library inside the target.

use taillight_recording::Ticks;
use taillight_runtime::abi::{Record, marker};

use super::context::DrainContext;
use super::thread::TracedThread;
use crate::tracing::ring::{RawEvent, RecordSink, RingReader};

/// Records read from one ring before its slots are freed and the next ring has a turn.
pub const BATCH_RECORDS: usize = 32 << 10;

/// A ring and its current thread.
pub struct RingConsumer {
    pub reader: RingReader,
    /// `None` until the first [`marker::THREAD`].
    pub thread: Option<TracedThread>,
    /// How many of the ring's dropped events have been recorded as lost.
    drops_recorded: u64,
}

impl RingConsumer {
    pub fn new(reader: RingReader) -> Self {
        Self {
            reader,
            thread: None,
            drops_recorded: 0,
        }
    }

    /// Reads up to about [`BATCH_RECORDS`] records, and returns their number.
    /// See [`RingReader::read`] for `hole_deadline`.
    pub fn read_batch(&mut self, hole_deadline: Ticks, context: &mut DrainContext) -> usize {
        let mut sink = ThreadSink {
            thread: &mut self.thread,
            drops_recorded: &mut self.drops_recorded,
            context,
        };
        self.reader.read(BATCH_RECORDS, hole_deadline, &mut sink)
    }

    /// Reads what is left, skipping every hole, and ends the thread at `ended` at the latest.
    pub fn close(&mut self, ended: Ticks, context: &mut DrainContext) {
        let now = context.writer.clock.now();
        // A thread that is still running could keep the ring full for ever, so stop after one lap.
        for _ in 0..=self.reader.slots() / BATCH_RECORDS {
            let records = self.read_batch(now, context);
            if let Some(thread) = &mut self.thread {
                thread.finish_batch(context);
            }
            if records < BATCH_RECORDS {
                break;
            }
        }
        if let Some(mut thread) = self.thread.take() {
            // Events dropped at the very end have no `LOST` marker after them.
            let unrecorded_drops = self.reader.dropped().saturating_sub(self.drops_recorded);
            if unrecorded_drops > 0 && context.image.is_intact() {
                thread.record_loss(unrecorded_drops, ended, context.writer);
            }
            thread.end(ended, context);
        }
    }
}

/// Handles the markers that concern the ring, and passes all other records to the current thread.
struct ThreadSink<'a, 'process> {
    thread: &'a mut Option<TracedThread>,
    drops_recorded: &'a mut u64,
    context: &'a mut DrainContext<'process>,
}

impl RecordSink for ThreadSink<'_, '_> {
    fn take_fast(&mut self, records: &[Record]) -> usize {
        match self.thread {
            Some(thread) => thread.take_fast(records, self.context),
            None => 0,
        }
    }

    fn take_one(&mut self, event: RawEvent) {
        let time = event.time.min(self.context.latest_valid_time);
        if event.what == marker::THREAD {
            if let Some(previous) = self.thread.take() {
                let last_event = previous.track.last();
                previous.end(last_event, self.context);
            }
            *self.thread = Some(TracedThread::new(event.value, time, self.context));
        } else if let Some(thread) = self.thread {
            if event.what == marker::LOST {
                // The value is the low half of the ring's running total.
                let drops = u64::from(event.value.wrapping_sub(*self.drops_recorded as u32));
                *self.drops_recorded += drops;
                thread.record_loss(drops, time, self.context.writer);
            } else {
                thread.take_one(event, self.context);
            }
        }
    }
}
