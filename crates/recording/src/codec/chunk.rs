//! A chunk: the unit in which events and definitions are compressed, checked and stored.

use std::cell::RefCell;

use zstd::bulk::Decompressor;

use super::decoder::Decoder;
use crate::model::event::Event;
use crate::model::ids::ThreadId;
use crate::model::time_range::TimeRange;

const CHUNK_MAGIC: [u8; 4] = *b"TLCK";

/// The most bytes in a chunk's payload, stored or unpacked.
pub const MAX_PAYLOAD: usize = 16 << 20;

thread_local! {
    static DECOMPRESSOR: RefCell<Decompressor<'static>> = RefCell::default();
}

/// The kinds of chunk. They are no enum, because a reader skips a kind that it does not know.
pub mod kind {
    pub const DEFINITIONS: u32 = 1;
    pub const INDEX: u32 = 2;
    pub const CALLS: u32 = 3;
    pub const SAMPLES: u32 = 4;
    pub const SYSTEM_CALLS: u32 = 5;
}

/// What precedes a chunk's payload.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Header {
    /// One of [`kind`].
    pub kind: u32,
    pub thread: ThreadId,
    /// Counts the chunks of one track, so that a missing one shows.
    pub sequence: u32,
    pub events: u32,
    pub unpacked_bytes: u32,
    pub stored_bytes: u32,
    pub payload_crc: u32,
    /// The times of the first and the last event.
    pub first_ns: u64,
    pub last_ns: u64,
}

impl Header {
    pub const BYTES: usize = 52;

    pub fn time_range(&self) -> TimeRange {
        TimeRange {
            from: self.first_ns,
            to: self.last_ns,
        }
    }

    pub fn encode(&self) -> Vec<u8> {
        let mut bytes = CHUNK_MAGIC.to_vec();
        let words = [
            self.kind,
            self.thread.0,
            self.sequence,
            self.events,
            self.unpacked_bytes,
            self.stored_bytes,
            self.payload_crc,
        ];
        for word in words {
            bytes.extend(word.to_le_bytes());
        }
        bytes.extend(self.first_ns.to_le_bytes());
        bytes.extend(self.last_ns.to_le_bytes());
        bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
        bytes
    }

    /// The header at the start of `bytes`, if it passes its checksum and is within the limits.
    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let bytes = bytes
            .get(..Self::BYTES)
            .filter(|bytes| bytes.starts_with(&CHUNK_MAGIC))?;
        let u32_at = |at: usize| u32::from_le_bytes(std::array::from_fn(|i| bytes[at + i]));
        let u64_at = |at: usize| u64::from_le_bytes(std::array::from_fn(|i| bytes[at + i]));
        let header = Self {
            kind: u32_at(4),
            thread: ThreadId(u32_at(8)),
            sequence: u32_at(12),
            events: u32_at(16),
            unpacked_bytes: u32_at(20),
            stored_bytes: u32_at(24),
            payload_crc: u32_at(28),
            first_ns: u64_at(32),
            last_ns: u64_at(40),
        };
        let is_sound = u32_at(48) == crc32fast::hash(&bytes[..48])
            && header.unpacked_bytes.max(header.stored_bytes) as usize <= MAX_PAYLOAD
            && header.first_ns <= header.last_ns
            && header.last_ns <= i64::MAX as u64;
        is_sound.then_some(header)
    }
}

/// A compressed chunk, as the file holds it.
#[derive(Clone)]
pub struct Chunk {
    pub(crate) header: Header,
    /// The encoded header, and then the compressed payload.
    pub(crate) bytes: Vec<u8>,
}

impl Chunk {
    pub fn thread(&self) -> ThreadId {
        self.header.thread
    }

    /// From its first event to its last.
    pub fn time_range(&self) -> TimeRange {
        self.header.time_range()
    }

    /// The bytes that it takes in a file.
    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    /// The compressed payload, if it passes its checksum.
    pub(crate) fn checked_payload(&self) -> Option<&[u8]> {
        let stored = self.bytes.get(Header::BYTES..)?;
        (crc32fast::hash(stored) == self.header.payload_crc).then_some(stored)
    }

    /// The unpacked payload, unless the chunk is damaged.
    pub(crate) fn payload(&self) -> Option<Vec<u8>> {
        let stored = self.checked_payload()?;
        let unpacked_bytes = self.header.unpacked_bytes as usize;
        DECOMPRESSOR
            .with_borrow_mut(|decompressor| decompressor.decompress(stored, unpacked_bytes))
            .ok()
    }

    /// Passes on each event with its time, but not the preamble. `None` if the chunk is damaged.
    pub fn read(&self, mut each: impl FnMut(u64, Event)) -> Option<()> {
        let mut decoder = Decoder::new(self.time_range(), self.payload()?)?;
        decoder.preamble().ok()?;
        while let Some(time) = decoder.time().ok()? {
            each(time, decoder.event()?);
        }
        Some(())
    }
}
