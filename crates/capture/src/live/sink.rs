//! Connects a `RecordingBuilder` to a feed, and to the flight recorder if one runs too.

use std::io;
use std::sync::Arc;

use taillight_builder::sink::{Sink, WriteSummary};
use taillight_builder::tasks::Producer;
use taillight_recording::{Chunk, Definition, Snapshot};

use super::feed::Feed;

pub struct FeedSink {
    feed: Arc<Feed>,
    flight: Option<Box<dyn Sink>>,
}

impl FeedSink {
    pub fn new(feed: Arc<Feed>, flight: Option<Box<dyn Sink>>) -> Self {
        Self { feed, flight }
    }
}

impl Sink for FeedSink {
    fn define(&mut self, definition: Definition) -> io::Result<()> {
        if let Some(flight) = &mut self.flight {
            flight.define(definition.clone())?;
        }
        self.feed.define(definition);
        Ok(())
    }

    fn append(&mut self, chunk: Chunk) -> io::Result<()> {
        if let Some(flight) = &mut self.flight {
            flight.append(chunk.clone())?;
        }
        self.feed.append(chunk);
        Ok(())
    }

    fn reached(&mut self, producer: Producer, time_ns: u64) -> io::Result<()> {
        if let Some(flight) = &mut self.flight {
            flight.reached(producer, time_ns)?;
        }
        self.feed.reached(producer, time_ns);
        Ok(())
    }

    fn save(&mut self, snapshot: Snapshot) -> io::Result<()> {
        match &mut self.flight {
            Some(flight) => flight.save(snapshot),
            None => Ok(()),
        }
    }

    fn finish(self: Box<Self>) -> io::Result<WriteSummary> {
        match self.flight {
            Some(flight) => flight.finish(),
            None => Ok(WriteSummary::default()),
        }
    }
}
