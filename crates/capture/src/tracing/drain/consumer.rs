//! Reads one ring, and passes each record to the state of the thread that wrote it.

use std::sync::atomic::Ordering::Relaxed;

use taillight_recording::Ticks;
use taillight_runtime::abi::{BLOCK_SLOTS, Record};

use super::context::DrainContext;
use super::thread::TracedThread;
use crate::tracing::ring::pool::BlockPool;
use crate::tracing::ring::{RawEvent, RecordSink, RingReader};

/// Records read from one ring before the next ring has a turn.
pub const BATCH_RECORDS: usize = 32 << 10;

/// A thread may call hooks for a while after it says that it is ending. Where the kernel cannot be asked
/// about the thread, its ring is closed this long after. Also how often a silent thread is asked about.
const GRACE_NS: f64 = 1e9;

/// A ring and its thread.
pub struct RingConsumer {
    pub reader: RingReader,
    pub thread: TracedThread,
    /// `lookahead` judges only records that are later than this.
    pub judged_until: Ticks,
    /// When the kernel last said that the thread lives.
    last_seen_alive: Ticks,
}

impl RingConsumer {
    /// `first_block` comes from [`BlockPool::claim_started`].
    pub fn new(first_block: u32, context: &mut DrainContext) -> Self {
        let info = &context.image.memory().block_infos()[first_block as usize];
        let began = Ticks(info.began.load(Relaxed)).min(context.latest_valid_time);
        Self {
            reader: RingReader::new(first_block),
            thread: TracedThread::new(info.tid.load(Relaxed), began, context),
            judged_until: began,
            last_seen_alive: began,
        }
    }

    /// Reads up to about [`BATCH_RECORDS`] records, and returns their number.
    /// See [`RingReader::read`] for `hole_deadline`.
    pub fn read_batch(
        &mut self,
        pool: &mut BlockPool,
        hole_deadline: Ticks,
        context: &mut DrainContext,
    ) -> usize {
        let memory = context.image.memory();
        let mut sink = ThreadSink {
            thread: &mut self.thread,
            context,
        };
        self.reader
            .read(memory, pool, BATCH_RECORDS, hole_deadline, &mut sink)
    }

    /// Whether the thread has ended, so that nothing more will be written to the ring.
    pub fn is_abandoned(&mut self, now: Ticks, context: &DrainContext) -> bool {
        let is_past_grace = |since: Ticks| {
            let ticks = now.0.saturating_sub(since.0);
            context.writer.clock.ticks_to_ns(ticks) > GRACE_NS
        };
        let exited = self.thread.exited;
        if exited.is_none() && !is_past_grace(self.last_seen_alive) {
            return false;
        }
        self.last_seen_alive = now;
        let is_gone = context.image.is_thread_gone(self.thread.tid);
        is_gone.unwrap_or_else(|| exited.is_some_and(is_past_grace))
    }

    /// Reads what is left, skipping every hole, and ends the thread at `ended` at the latest.
    pub fn close(mut self, pool: &mut BlockPool, ended: Ticks, context: &mut DrainContext) {
        let memory = context.image.memory();
        let now = context.writer.clock.now();
        // A thread that is still running could go on for ever, so read no more than the pool holds.
        for _ in 0..=memory.layout().blocks() * BLOCK_SLOTS / BATCH_RECORDS {
            let records = self.read_batch(pool, now, context);
            self.thread.finish_batch(context);
            if records < BATCH_RECORDS {
                break;
            }
        }
        let dropped = self.reader.close(memory, pool);
        if dropped > 0 && context.image.is_intact() {
            self.thread.record_loss(dropped, ended, context.writer);
        }
        self.thread.end(ended, context);
    }
}

struct ThreadSink<'a, 'process> {
    thread: &'a mut TracedThread,
    context: &'a mut DrainContext<'process>,
}

impl RecordSink for ThreadSink<'_, '_> {
    fn take_fast(&mut self, records: &[Record]) -> usize {
        self.thread.take_fast(records, self.context)
    }

    fn take_one(&mut self, event: RawEvent) {
        self.thread.take_one(event, self.context);
    }

    fn take_loss(&mut self, events: u64, time: Ticks) {
        let time = time.min(self.context.latest_valid_time);
        self.thread.record_loss(events, time, self.context.writer);
    }
}
