//! A ring, and the threads that write to it one after another.

use taillight_recording::Ticks;
use taillight_runtime::abi::{Record, marker};

use super::ring::{Entry, RingReader, Sink};
use super::thread::{Context, Thread};

/// Records read from one ring before its slots are freed and the next ring has a turn.
pub const BATCH: usize = 32 << 10;

pub struct Lane {
    pub reader: RingReader,
    pub thread: Option<Thread>,
    drops_seen: u64,
}

impl Lane {
    pub fn new(reader: RingReader) -> Self {
        Self {
            reader,
            thread: None,
            drops_seen: 0,
        }
    }

    pub fn read(&mut self, overdue: Ticks, context: &mut Context) -> usize {
        let Self {
            reader,
            thread,
            drops_seen,
        } = self;
        reader.read(
            BATCH,
            overdue,
            &mut Reading {
                thread,
                drops_seen,
                context,
            },
        )
    }

    /// Reads what is left. A writer that is still running gets one more lap, and no more.
    pub fn close(&mut self, ended: Ticks, context: &mut Context) {
        let now = context.scribe.clock.now();
        for _ in 0..=self.reader.slots() / BATCH {
            let count = self.read(now, context);
            self.thread.as_mut().map(|thread| thread.review(context));
            if count < BATCH {
                break;
            }
        }
        if let Some(mut thread) = self.thread.take() {
            match self.reader.dropped().saturating_sub(self.drops_seen) {
                events @ 1.. if context.image.is_intact() => {
                    thread.lose(events, ended, context.scribe)
                }
                _ => {}
            }
            thread.end(ended, context);
        }
    }
}

struct Reading<'a, 'b> {
    thread: &'a mut Option<Thread>,
    drops_seen: &'a mut u64,

    context: &'a mut Context<'b>,
}

impl Sink for Reading<'_, '_> {
    fn take_plain(&mut self, records: &[Record]) -> usize {
        self.thread
            .as_mut()
            .map_or(0, |thread| thread.take_plain(records, self.context))
    }

    fn take(&mut self, entry: Entry) {
        let time = entry.time.min(self.context.horizon);
        match (entry.what, self.thread.as_mut()) {
            (marker::THREAD, _) => {
                if let Some(previous) = self.thread.take() {
                    let last = previous.track.last();
                    previous.end(last, self.context);
                }
                *self.thread = Some(Thread::new(entry.value, time, self.context));
            }
            (marker::LOST, Some(thread)) => {
                let events = u64::from(entry.value.wrapping_sub(*self.drops_seen as u32));
                *self.drops_seen += events;
                thread.lose(events, time, self.context.scribe);
            }
            (_, Some(thread)) => thread.take(entry, self.context),
            (_, None) => {}
        }
    }
}
