//! Writes a recording as it goes. Whatever has been written can be read, finished or not.

use std::io::{self, Write};

use zstd::bulk::Compressor;
use zstd::zstd_safe::{CParameter, ParamSwitch};

use crate::chunk::{Entry, FILE_HEADER_BYTES, FILE_MAGIC, Header, MAX_PAYLOAD, TRAILER_MAGIC, kind};
use crate::{Clock, Definition, FunctionId, Track, VERSION};

const DEFINITION_BYTES_PER_CHUNK: usize = 1 << 20;
const CHUNKS_PER_INDEX: usize = 4096;

#[derive(Clone, Copy)]
enum Texture {
    Repeating,
    Noisy,
}

pub struct Writer<W> {
    output: W,
    offset: u64,
    /// By [`Texture`].
    compressors: [Compressor<'static>; 2],
    /// Lines of JSON that are not yet written.
    definitions: Vec<u8>,
    /// Chunks since the last index chunk.
    unindexed: Vec<Entry>,
    last_index: u64,
    buffer: Vec<u8>,
}

impl<W: Write> Writer<W> {
    pub fn new(mut output: W) -> io::Result<Self> {
        output.write_all(&[&FILE_MAGIC[..], &VERSION.to_le_bytes()].concat())?;
        // Searching times for repeats costs much and finds little, so they are only entropy-coded.
        let mut noisy = Compressor::new(-1000)?;
        noisy.set_parameter(CParameter::LiteralCompressionMode(ParamSwitch::Enable))?;
        Ok(Self {
            output,
            offset: FILE_HEADER_BYTES as u64,
            compressors: [Compressor::new(1)?, noisy],
            definitions: Vec::new(),
            unindexed: Vec::new(),
            last_index: 0,
            buffer: Vec::new(),
        })
    }

    /// It reaches the file before any later events do.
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
        self.write_indexed(Header { kind: kind::DEFINITIONS, ..Header::default() }, &[(&lines, Texture::Repeating)])
    }

    /// Writes the track's pending events, if it has any. They leave the track even on failure.
    ///
    /// `open` gives the function and stack position of each call that is open after them, outermost first.
    pub fn write(
        &mut self,
        track: &mut Track,
        clock: &Clock,
        open: impl IntoIterator<Item = (FunctionId, u32)>,
    ) -> io::Result<()> {
        if track.pending() == 0 {
            return Ok(());
        }
        track.take_chunk(clock, open, |header, [layout, ops, times]| {
            self.flush_definitions()?;
            self.write_indexed(header, &[(layout, Texture::Noisy), (ops, Texture::Repeating), (times, Texture::Noisy)])
        })
    }

    /// Returns the size of the file.
    pub fn finish(mut self) -> io::Result<u64> {
        self.flush_definitions()?;
        self.write_index()?;
        let trailer = [TRAILER_MAGIC, self.last_index.to_le_bytes()].concat();
        self.output.write_all(&trailer)?;
        self.output.flush()?;
        Ok(self.offset + trailer.len() as u64)
    }

    fn write_indexed(&mut self, header: Header, parts: &[(&[u8], Texture)]) -> io::Result<()> {
        let entry = self.write_chunk(header, parts)?;
        self.unindexed.push(entry);
        if self.unindexed.len() == CHUNKS_PER_INDEX {
            self.write_index()?;
        }
        Ok(())
    }

    fn write_index(&mut self) -> io::Result<()> {
        let mut payload = self.last_index.to_le_bytes().to_vec();
        self.unindexed.drain(..).for_each(|entry| entry.encode(&mut payload));
        self.last_index = self
            .write_chunk(Header { kind: kind::INDEX, ..Header::default() }, &[(&payload, Texture::Repeating)])?
            .offset;
        Ok(())
    }

    /// Each part is a Zstandard frame of its own, with statistics of its own.
    fn write_chunk(&mut self, mut header: Header, parts: &[(&[u8], Texture)]) -> io::Result<Entry> {
        self.buffer.clear();
        self.buffer.resize(Header::BYTES, 0);
        for &(part, texture) in parts {
            self.buffer.reserve(zstd::zstd_safe::compress_bound(part.len()));
            let mut end = io::Cursor::new(&mut self.buffer);
            end.set_position(end.get_ref().len() as u64);
            self.compressors[texture as usize].compress_to_buffer(part, &mut end)?;
        }
        let unpacked: usize = parts.iter().map(|part| part.0.len()).sum();
        let (front, payload) = self.buffer.split_at_mut(Header::BYTES);
        if unpacked.max(payload.len()) > MAX_PAYLOAD {
            return Err(io::Error::other("a chunk would pass the format's limit of 16 MiB"));
        }
        (header.unpacked_bytes, header.stored_bytes) = (unpacked as u32, payload.len() as u32);
        header.payload_crc = crc32fast::hash(payload);
        front.copy_from_slice(&header.encode());
        self.output.write_all(&self.buffer)?;
        let entry = Entry { offset: self.offset, header };
        self.offset = entry.end();
        Ok(entry)
    }
}
