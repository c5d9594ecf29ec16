//! Writes a recording as it goes. Whatever has been written can be read, finished or not.

use std::io::{self, Write};

use super::layout::{FILE_HEADER_BYTES, FILE_MAGIC, IndexEntry, TRAILER_MAGIC, VERSION};
use crate::codec::chunk::{Chunk, Header, kind};
use crate::codec::packer::{Column, Packer};
use crate::codec::track::Track;
use crate::model::clock::Clock;
use crate::model::definitions::Definition;
use crate::model::event::OpenCall;

const DEFINITION_BYTES_PER_CHUNK: usize = 1 << 20;
const CHUNKS_PER_INDEX: usize = 4096;

/// Writes definitions and chunks to `W`, and indexes them.
pub struct Writer<W> {
    output: W,
    offset: u64,
    packer: Packer,
    /// Lines of JSON that are not yet written.
    definitions: Vec<u8>,
    /// Chunks since the last index chunk.
    unindexed: Vec<IndexEntry>,
    /// The offset of the last index chunk, or 0.
    last_index: u64,
}

impl<W: Write> Writer<W> {
    pub fn new(mut output: W) -> io::Result<Self> {
        output.write_all(&[&FILE_MAGIC[..], &VERSION.to_le_bytes()].concat())?;
        Ok(Self {
            output,
            offset: FILE_HEADER_BYTES as u64,
            packer: Packer::new()?,
            definitions: Vec::new(),
            unindexed: Vec::new(),
            last_index: 0,
        })
    }

    /// The bytes written so far.
    pub fn size(&self) -> u64 {
        self.offset
    }

    /// The definition reaches the file before any later events do.
    pub fn define(&mut self, definition: &Definition) -> io::Result<()> {
        serde_json::to_writer(&mut self.definitions, definition)?;
        self.definitions.push(b'\n');
        if self.definitions.len() >= DEFINITION_BYTES_PER_CHUNK {
            self.flush_definitions()?;
        }
        Ok(())
    }

    pub fn flush_definitions(&mut self) -> io::Result<()> {
        let lines = std::mem::take(&mut self.definitions);
        if lines.is_empty() {
            return Ok(());
        }
        let chunk = self.pack(kind::DEFINITIONS, &lines)?;
        self.append(&chunk)
    }

    /// Writes the track's pending events. See [`Packer::pack`].
    pub fn write(
        &mut self,
        track: &mut Track,
        clock: &Clock,
        open: impl IntoIterator<Item = OpenCall>,
    ) -> io::Result<()> {
        match self.packer.pack(track, clock, open)? {
            Some(chunk) => self.append(&chunk),
            None => Ok(()),
        }
    }

    pub fn append(&mut self, chunk: &Chunk) -> io::Result<()> {
        self.flush_definitions()?;
        let entry = self.put(chunk)?;
        self.unindexed.push(entry);
        if self.unindexed.len() == CHUNKS_PER_INDEX {
            self.write_index()?;
        }
        Ok(())
    }

    /// Writes the index and the trailer. Returns the size of the file.
    pub fn finish(mut self) -> io::Result<u64> {
        self.flush_definitions()?;
        self.write_index()?;
        let trailer = [TRAILER_MAGIC, self.last_index.to_le_bytes()].concat();
        self.output.write_all(&trailer)?;
        self.output.flush()?;
        Ok(self.offset + trailer.len() as u64)
    }

    fn write_index(&mut self) -> io::Result<()> {
        let mut payload = self.last_index.to_le_bytes().to_vec();
        for entry in self.unindexed.drain(..) {
            entry.encode(&mut payload);
        }
        let chunk = self.pack(kind::INDEX, &payload)?;
        self.last_index = self.put(&chunk)?.offset;
        Ok(())
    }

    fn pack(&mut self, kind: u32, payload: &[u8]) -> io::Result<Chunk> {
        self.packer.pack_columns(
            Header {
                kind,
                ..Header::default()
            },
            &[Column::Repeating(payload)],
        )
    }

    fn put(&mut self, chunk: &Chunk) -> io::Result<IndexEntry> {
        self.output.write_all(&chunk.bytes)?;
        let entry = IndexEntry {
            offset: self.offset,
            header: chunk.header,
        };
        self.offset = entry.end();
        Ok(entry)
    }
}
