//! One of the client's connections, and the messages that are in flight on it.

use crate::results::Loss;
use bytes::Bytes;
use quinn_proto::{
    Connection, ConnectionHandle, Dir, ReadError, StreamEvent, StreamId, WriteError,
};
use rustc_hash::FxHashMap;

use crate::ledger::Ledger;

pub struct Link {
    pub handle: ConnectionHandle,
    pub connection: Connection,
    pub began: u64,
    pub is_up: bool,
    /// Each open stream's message, and how much of its reply has come.
    streams: FxHashMap<StreamId, (u64, usize)>,
    /// What flow control has held back of the last message.
    rest: Option<(StreamId, Bytes)>,
    latest: u64,
    /// The packets sent and lost that are already in some books.
    pub accounted: (u64, u64),
}

impl Link {
    pub fn new(handle: ConnectionHandle, connection: Connection, began: u64) -> Self {
        Self {
            handle,
            connection,
            began,
            is_up: false,
            streams: FxHashMap::default(),
            rest: None,
            latest: 0,
            accounted: (0, 0),
        }
    }

    /// Keeps in `rest` what the stream cannot take yet.
    fn write(&mut self, id: StreamId, bytes: Bytes) {
        let (mut stream, mut chunks) = (self.connection.send_stream(id), [bytes]);
        if stream.write_chunks(&mut chunks).map_or_else(
            |error| error == WriteError::Blocked,
            |written| written.chunks == 0,
        ) {
            self.rest = Some((id, std::mem::take(&mut chunks[0])));
        } else {
            // If the peer has stopped the stream, an event says so.
            let _ = stream.finish();
        }
    }

    /// Returns whether the peer's limits let it start.
    pub fn send(&mut self, direction: Dir, index: u64, message: impl FnOnce() -> Bytes) -> bool {
        let Some(id) = self
            .rest
            .is_none()
            .then(|| self.connection.streams().open(direction))
            .flatten()
        else {
            return false;
        };
        self.streams.insert(id, (index, 0));
        self.write(id, message());
        true
    }

    /// A reply is whole with its stream's end. The request's acknowledgement may come much later.
    fn read(&mut self, id: StreamId) -> Option<bool> {
        let mut stream = self.connection.recv_stream(id);
        let (mut chunks, bytes) = (stream.read(false).ok()?, &mut self.streams.get_mut(&id)?.1);
        loop {
            match chunks.next(usize::MAX) {
                Ok(Some(chunk)) => *bytes += chunk.bytes.len(),
                Ok(None) => return Some(*bytes > 0),
                Err(ReadError::Reset(_)) => return Some(false),
                Err(ReadError::Blocked) => return None,
            }
        }
    }

    pub fn take(&mut self, event: StreamEvent, ledger: &mut Ledger, now: u64) {
        let ending = match event {
            StreamEvent::Finished { id } if id.dir() == Dir::Uni => Some((id, true)),
            StreamEvent::Stopped { id, error_code } => {
                let _ = self.connection.send_stream(id).reset(error_code);
                self.rest.take_if(|rest| rest.0 == id);
                (id.dir() == Dir::Uni).then_some((id, false))
            }
            StreamEvent::Readable { id } => self.read(id).map(|is_whole| (id, is_whole)),
            StreamEvent::Writable { id } => {
                if let Some((_, bytes)) = self.rest.take_if(|rest| rest.0 == id) {
                    self.write(id, bytes);
                }
                None
            }
            _ => None,
        };
        match ending.and_then(|(id, is_whole)| Some((self.streams.remove(&id)?.0, is_whole))) {
            Some((index, true)) => ledger.complete(Some(index), &mut self.latest, now),
            Some((index, false)) => ledger.lose(index, Loss::Refused),
            None => {}
        }
    }

    pub fn messages(&self) -> impl Iterator<Item = u64> {
        self.streams.values().map(|it| it.0)
    }
}
