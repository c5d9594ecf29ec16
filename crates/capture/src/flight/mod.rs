//! The flight recorder: keeps the recent past in memory, and saves the windows that matter.
//!
//! It has a thread of its own, which takes all that would otherwise go to the file. That thread
//! decodes each chunk once, to time what is in it. The target never waits for it.

mod cockpit;
mod logbook;

use std::io;
use std::sync::mpsc::{SyncSender, sync_channel};
use std::thread::JoinHandle;

use taillight_recording::{Chunk, Definition, Packer, Snapshot};

use self::cockpit::Cockpit;
pub use self::logbook::Logbook;
use crate::roster::Side;

const QUEUE: usize = 4096;

pub enum Message {
    Definition(Definition),
    Chunk(Chunk),
    /// That side has sent all its events up to this time.
    Reached(Side, u64),
    Save(Snapshot),
}

/// How a recording ended.
#[derive(Default)]
pub struct Landing {
    pub bytes: u64,
    pub windows: Option<usize>,
    pub warnings: Vec<String>,
}

pub struct Flight {
    pub packer: Packer,
    messages: SyncSender<Message>,
    thread: Option<JoinHandle<io::Result<Landing>>>,
}

fn join(thread: Option<JoinHandle<io::Result<Landing>>>) -> io::Result<Landing> {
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
            packer: Packer::new()?,
            messages,
            thread: Some(thread),
        })
    }

    pub fn send(&mut self, message: Message) -> io::Result<()> {
        self.messages
            .send(message)
            .or_else(|_| join(self.thread.take()).map(drop))
    }

    pub fn finish(self) -> io::Result<Landing> {
        drop(self.messages);
        join(self.thread)
    }
}
