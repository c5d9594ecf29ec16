//! The flight recorder: keeps the recent past in memory, and saves the windows that matter.
//!
//! It has a thread of its own, which takes all that would otherwise go to the file. That thread
//! decodes each chunk once, to time what is in it. The target never waits for it.

mod cockpit;
mod logbook;

use std::io;
use std::sync::mpsc::{SyncSender, sync_channel};
use std::thread::JoinHandle;

use taillight_builder::sink::{Sink, WriteSummary};
use taillight_recording::{Chunk, Definition, Snapshot};

use self::cockpit::Cockpit;
pub use self::logbook::Logbook;
use taillight_builder::tasks::Producer;

const QUEUE: usize = 4096;

pub enum Message {
    Definition(Definition),
    Chunk(Chunk),
    /// That side has sent all its events up to this time.
    Reached(Producer, u64),
    Save(Snapshot),
}

pub struct Flight {
    messages: SyncSender<Message>,
    thread: Option<JoinHandle<io::Result<WriteSummary>>>,
}

fn join(thread: Option<JoinHandle<io::Result<WriteSummary>>>) -> io::Result<WriteSummary> {
    thread
        .ok_or(io::ErrorKind::NotConnected)?
        .join()
        .expect("the flight recorder does not panic")
}

impl Flight {
    pub fn start(logbook: Logbook, run: &taillight_recording::Run) -> io::Result<Self> {
        let ((messages, received), mut cockpit) = (sync_channel(QUEUE), Cockpit::new(logbook, run));
        let fly = move || {
            received
                .iter()
                .try_for_each(|message| cockpit.take(message))
                .and_then(|()| cockpit.land())
        };
        let thread = std::thread::Builder::new()
            .name("flight".into())
            .spawn(fly)?;
        Ok(Self {
            messages,
            thread: Some(thread),
        })
    }

    pub fn send(&mut self, message: Message) -> io::Result<()> {
        self.messages
            .send(message)
            .or_else(|_| join(self.thread.take()).map(drop))
    }
}

impl Sink for Flight {
    fn define(&mut self, definition: Definition) -> io::Result<()> {
        self.send(Message::Definition(definition))
    }

    fn append(&mut self, chunk: Chunk) -> io::Result<()> {
        self.send(Message::Chunk(chunk))
    }

    fn reached(&mut self, producer: Producer, time_ns: u64) -> io::Result<()> {
        self.send(Message::Reached(producer, time_ns))
    }

    fn save(&mut self, snapshot: Snapshot) -> io::Result<()> {
        self.send(Message::Save(snapshot))
    }

    fn finish(self: Box<Self>) -> io::Result<WriteSummary> {
        drop(self.messages);
        join(self.thread)
    }
}
