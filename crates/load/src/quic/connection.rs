//! One QUIC connection of the load client, and the messages in flight on it, one to a stream.
//!
//! A message on a unidirectional stream completes when the peer acknowledges all of it. A message
//! on a bidirectional stream completes when its reply ends.

use bytes::Bytes;
use quinn_proto::{
    Connection, ConnectionHandle, Dir, ReadError, StreamEvent, StreamId, WriteError,
};
use rustc_hash::FxHashMap;

use crate::results::{LoadStats, Loss};
use crate::tracker::MessageTracker;

/// The message on an open stream.
struct InFlight {
    /// The message's index in the tracker.
    index: u64,
    reply_bytes: usize,
}

/// The part of a message that flow control has held back.
struct BlockedWrite {
    stream: StreamId,
    bytes: Bytes,
}

/// A connection from the start of its handshake until it is lost.
pub struct ClientConnection {
    pub handle: ConnectionHandle,
    pub quic: Connection,
    /// When the handshake began, in nanoseconds.
    pub began: u64,
    /// Whether the handshake has completed.
    pub is_up: bool,
    streams: FxHashMap<StreamId, InFlight>,
    /// No new stream is opened while a write is blocked.
    blocked: Option<BlockedWrite>,
    highest_completed: u64,
    /// The packets that [`Self::count_packets`] has already counted.
    counted_sent: u64,
    counted_lost: u64,
}

impl ClientConnection {
    pub fn new(handle: ConnectionHandle, quic: Connection, began: u64) -> Self {
        Self {
            handle,
            quic,
            began,
            is_up: false,
            streams: FxHashMap::default(),
            blocked: None,
            highest_completed: 0,
            counted_sent: 0,
            counted_lost: 0,
        }
    }

    /// Writes `bytes` and finishes the stream, or keeps in `blocked` what the stream cannot take yet.
    fn write(&mut self, id: StreamId, bytes: Bytes) {
        let mut stream = self.quic.send_stream(id);
        let mut chunks = [bytes];
        // `StreamEvent::Writable` follows only a write that failed with `Blocked`, and not a partial write.
        // So this writes until nothing is left or a write fails.
        let is_blocked = loop {
            match stream.write_chunks(&mut chunks) {
                Ok(written) if written.chunks == 0 => {}
                result => break result == Err(WriteError::Blocked),
            }
        };
        if is_blocked {
            let [bytes] = chunks;
            self.blocked = Some(BlockedWrite { stream: id, bytes });
        } else {
            // If the peer has stopped the stream, `StreamEvent::Stopped` follows.
            let _ = stream.finish();
        }
    }

    /// Starts message `index` on a new stream. Returns `false` if the peer's limits do not allow it.
    pub fn send(&mut self, direction: Dir, index: u64, payload: impl FnOnce() -> Bytes) -> bool {
        if self.blocked.is_some() {
            return false;
        }
        let Some(id) = self.quic.streams().open(direction) else {
            return false;
        };
        self.streams.insert(
            id,
            InFlight {
                index,
                reply_bytes: 0,
            },
        );
        self.write(id, payload());
        true
    }

    /// Reads what has arrived of a reply. Returns `None` until the stream ends.
    ///
    /// The end of the reply completes the message, since the acknowledgement may come much later.
    fn read_reply(&mut self, id: StreamId) -> Option<Result<(), Loss>> {
        let mut stream = self.quic.recv_stream(id);
        let mut chunks = stream.read(false).ok()?;
        let message = self.streams.get_mut(&id)?;
        loop {
            match chunks.next(usize::MAX) {
                Ok(Some(chunk)) => message.reply_bytes += chunk.bytes.len(),
                Ok(None) if message.reply_bytes > 0 => return Some(Ok(())),
                Ok(None) | Err(ReadError::Reset(_)) => return Some(Err(Loss::Refused)),
                Err(ReadError::Blocked) => return None,
            }
        }
    }

    /// Acts on a stream's event, and tells the tracker if the stream's message has ended.
    pub fn handle_stream_event(
        &mut self,
        event: StreamEvent,
        tracker: &mut MessageTracker,
        now: u64,
    ) {
        let (id, result) = match event {
            StreamEvent::Finished { id } if id.dir() == Dir::Uni => (id, Ok(())),
            StreamEvent::Stopped { id, error_code } => {
                let _ = self.quic.send_stream(id).reset(error_code);
                self.blocked.take_if(|blocked| blocked.stream == id);
                if id.dir() == Dir::Bi {
                    // A reply may still come.
                    return;
                }
                (id, Err(Loss::Refused))
            }
            StreamEvent::Readable { id } => match self.read_reply(id) {
                Some(result) => (id, result),
                None => return,
            },
            StreamEvent::Writable { id } => {
                if let Some(blocked) = self.blocked.take_if(|blocked| blocked.stream == id) {
                    self.write(id, blocked.bytes);
                }
                return;
            }
            _ => return,
        };
        let Some(message) = self.streams.remove(&id) else {
            return;
        };
        match result {
            Ok(()) => tracker.complete(Some(message.index), &mut self.highest_completed, now),
            Err(loss) => tracker.lose(message.index, loss),
        }
    }

    /// The indices of the messages in flight.
    pub fn messages(&self) -> impl Iterator<Item = u64> {
        self.streams.values().map(|message| message.index)
    }

    /// Adds to `stats` the packets that were sent and lost since the last call.
    pub fn count_packets(&mut self, stats: &mut LoadStats) {
        let path = self.quic.stats().path;
        stats.packets_sent += path.sent_packets - self.counted_sent;
        stats.packets_lost += path.lost_packets - self.counted_lost;
        self.counted_sent = path.sent_packets;
        self.counted_lost = path.lost_packets;
    }
}
