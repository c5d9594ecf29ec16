//! The framing of the file: its header, each chunk's header, and the trailer.

use crate::ThreadId;

/// The high bit and the line ending show a transfer that treated the file as text.
pub const FILE_MAGIC: [u8; 12] = *b"\x89TAILLIGHT\r\n";
pub const FILE_HEADER_BYTES: usize = 16;
pub const CHUNK_MAGIC: [u8; 4] = *b"TLCK";
pub const TRAILER_MAGIC: [u8; 8] = *b"TLINDEX\0";
pub const TRAILER_BYTES: usize = 16;

/// Bytes in a chunk's payload, stored or unpacked.
pub const MAX_PAYLOAD: usize = 16 << 20;

pub mod kind {
    pub const DEFINITIONS: u32 = 1;
    pub const INDEX: u32 = 2;
    pub const CALLS: u32 = 3;
    pub const SAMPLES: u32 = 4;
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Header {
    pub kind: u32,
    pub thread: ThreadId,
    /// Counts the chunks of one kind and thread, so that a missing one shows.
    pub sequence: u32,
    pub events: u32,
    pub unpacked_bytes: u32,
    pub stored_bytes: u32,
    pub payload_crc: u32,
    pub first_ns: u64,
    pub last_ns: u64,
}

impl Header {
    pub const BYTES: usize = 52;

    pub fn encode(&self) -> Vec<u8> {
        let mut bytes = CHUNK_MAGIC.to_vec();
        let sizes = [self.unpacked_bytes, self.stored_bytes, self.payload_crc];
        for word in [self.kind, self.thread.0, self.sequence, self.events]
            .iter()
            .chain(&sizes)
        {
            bytes.extend(word.to_le_bytes());
        }
        bytes.extend(self.first_ns.to_le_bytes());
        bytes.extend(self.last_ns.to_le_bytes());
        bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
        bytes
    }

    /// The header at the start of `bytes`, if it is whole and within the limits.
    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let bytes = bytes
            .get(..Self::BYTES)
            .filter(|bytes| bytes.starts_with(&CHUNK_MAGIC))?;
        let word = |at: usize| u32::from_le_bytes(std::array::from_fn(|i| bytes[at + i]));
        let long = |at: usize| u64::from(word(at)) | u64::from(word(at + 4)) << 32;
        let header = Self {
            kind: word(4),
            thread: ThreadId(word(8)),
            sequence: word(12),
            events: word(16),
            unpacked_bytes: word(20),
            stored_bytes: word(24),
            payload_crc: word(28),
            first_ns: long(32),
            last_ns: long(40),
        };
        let sound = word(48) == crc32fast::hash(&bytes[..48])
            && header.unpacked_bytes.max(header.stored_bytes) as usize <= MAX_PAYLOAD
            && header.first_ns <= header.last_ns
            && header.last_ns <= i64::MAX as u64;
        sound.then_some(header)
    }
}

/// A chunk, and where it is in the file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Entry {
    pub offset: u64,
    pub header: Header,
}

impl Entry {
    pub const BYTES: usize = 8 + Header::BYTES;

    pub fn end(&self) -> u64 {
        self.offset
            .saturating_add(Header::BYTES as u64 + u64::from(self.header.stored_bytes))
    }

    pub fn encode(&self, into: &mut Vec<u8>) {
        into.extend(self.offset.to_le_bytes());
        into.extend(self.header.encode());
    }

    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let (offset, header) = bytes.split_first_chunk()?;
        Some(Self {
            offset: u64::from_le_bytes(*offset),
            header: Header::decode(header)?,
        })
    }
}
