//! Connects a `RecordingBuilder` to the flight recorder's thread.
//!
//! That thread decodes every chunk to evaluate triggers, and sometimes rewrites the file. The queue
//! in between keeps both from delaying the threads that drain the target's rings.
//!
//! A chunk is a run of one thread's events, stored as a unit.

use std::io;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::thread::{self, JoinHandle};

use taillight_builder::sink::{Sink, WriteSummary};
use taillight_builder::tasks::Producer;
use taillight_recording::{Chunk, Definition, Run, Snapshot};

use super::buffer::FlightBuffer;
use super::snapshot_file::SnapshotFile;

/// Messages that can wait for the thread before a sender blocks.
const QUEUE_CAPACITY: usize = 4096;

/// One call of a [`Sink`] method, on its way to the thread.
enum Message {
    Define(Definition),
    Append(Chunk),
    Reached { producer: Producer, time_ns: u64 },
    Save(Snapshot),
}

/// A [`Sink`] that passes everything to a [`FlightBuffer`] on another thread.
pub struct FlightSink {
    queue: SyncSender<Message>,
    /// `None` once the thread has been joined.
    thread: Option<JoinHandle<io::Result<WriteSummary>>>,
}

impl FlightSink {
    pub fn start(file: SnapshotFile, run: &Run) -> io::Result<Self> {
        let (queue, messages) = sync_channel(QUEUE_CAPACITY);
        let buffer = FlightBuffer::new(file, run);
        let thread = thread::Builder::new()
            .name("flight".into())
            .spawn(move || serve(buffer, messages))?;
        Ok(Self {
            queue,
            thread: Some(thread),
        })
    }

    fn send(&mut self, message: Message) -> io::Result<()> {
        if self.queue.send(message).is_err() {
            // The thread ends early only on an error, which joining it returns.
            join(self.thread.take())?;
        }
        Ok(())
    }
}

/// The body of the thread. It runs until the sink closes the queue, or a write fails.
fn serve(mut buffer: FlightBuffer, messages: Receiver<Message>) -> io::Result<WriteSummary> {
    for message in messages {
        match message {
            Message::Define(definition) => buffer.define(definition)?,
            Message::Append(chunk) => buffer.append(chunk),
            Message::Reached { producer, time_ns } => buffer.reached(producer, time_ns)?,
            Message::Save(snapshot) => buffer.request_snapshot(snapshot),
        }
    }
    buffer.finish()
}

fn join(thread: Option<JoinHandle<io::Result<WriteSummary>>>) -> io::Result<WriteSummary> {
    let thread = thread.ok_or(io::ErrorKind::NotConnected)?;
    thread.join().expect("the flight recorder does not panic")
}

impl Sink for FlightSink {
    fn define(&mut self, definition: Definition) -> io::Result<()> {
        self.send(Message::Define(definition))
    }

    fn append(&mut self, chunk: Chunk) -> io::Result<()> {
        self.send(Message::Append(chunk))
    }

    fn reached(&mut self, producer: Producer, time_ns: u64) -> io::Result<()> {
        self.send(Message::Reached { producer, time_ns })
    }

    fn save(&mut self, snapshot: Snapshot) -> io::Result<()> {
        self.send(Message::Save(snapshot))
    }

    fn finish(self: Box<Self>) -> io::Result<WriteSummary> {
        drop(self.queue);
        join(self.thread)
    }
}
