//! Where a builder's definitions and chunks go: a file, or the flight recorder's buffer.

use std::fs::File;
use std::io;

use taillight_recording::{Chunk, Definition, Snapshot, Writer};

use crate::producer::Producer;

/// Takes a recording's definitions and chunks as they are made.
pub trait Sink: Send {
    fn define(&mut self, definition: Definition) -> io::Result<()>;

    fn append(&mut self, chunk: Chunk) -> io::Result<()>;

    /// `producer` has written all its events up to `time_ns`.
    fn reached(&mut self, producer: Producer, time_ns: u64) -> io::Result<()>;

    /// Asks that the events of `snapshot` be kept. A sink that keeps every event has nothing to do.
    fn save(&mut self, _snapshot: Snapshot) -> io::Result<()> {
        Ok(())
    }

    /// Writes whatever is still buffered, and closes the recording.
    fn finish(self: Box<Self>) -> io::Result<WriteSummary>;
}

/// The result of finishing a recording.
#[derive(Default)]
pub struct WriteSummary {
    /// The size of the file.
    pub bytes: u64,
    /// How many snapshots a flight recording holds.
    pub snapshots: Option<usize>,
    /// Warnings that the sink itself added to the recording.
    pub warnings: Vec<String>,
}

impl Sink for Writer<File> {
    fn define(&mut self, definition: Definition) -> io::Result<()> {
        Writer::define(self, &definition)
    }

    fn append(&mut self, chunk: Chunk) -> io::Result<()> {
        Writer::append(self, &chunk)
    }

    fn reached(&mut self, _: Producer, _: u64) -> io::Result<()> {
        self.flush_definitions()
    }

    fn finish(self: Box<Self>) -> io::Result<WriteSummary> {
        Ok(WriteSummary {
            bytes: Writer::finish(*self)?,
            ..WriteSummary::default()
        })
    }
}
