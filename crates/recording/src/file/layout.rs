//! The fixed parts of the file: its header, its trailer, and the entries of its index.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use crate::codec::chunk::{Chunk, Header};

/// The version of the format that this code writes, and the newest that it reads.
pub const VERSION: u32 = 2;

/// The file's first bytes. The high bit and the line ending show a transfer that treated it as text.
pub const FILE_MAGIC: [u8; 12] = *b"\x89TAILLIGHT\r\n";
/// The magic, and the version.
pub const FILE_HEADER_BYTES: usize = 16;
pub const TRAILER_MAGIC: [u8; 8] = *b"TLINDEX\0";
/// The magic, and the offset of the last index chunk.
pub const TRAILER_BYTES: usize = 16;

/// A chunk's header, and where the chunk is in the file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct IndexEntry {
    pub offset: u64,
    pub header: Header,
}

impl IndexEntry {
    pub const BYTES: usize = 8 + Header::BYTES;

    /// The offset just past the chunk.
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

    /// Reads the chunk, without checking it.
    pub fn read(&self, file: &File) -> io::Result<Chunk> {
        let mut bytes = vec![0; Header::BYTES + self.header.stored_bytes as usize];
        file.read_exact_at(&mut bytes, self.offset)?;
        Ok(Chunk {
            header: self.header,
            bytes,
        })
    }

    /// The chunk's unpacked payload, unless it is damaged.
    pub fn payload(&self, file: &File) -> Option<Vec<u8>> {
        self.read(file).ok()?.payload()
    }
}
