//! Compresses a track's events, or other payloads, into chunks.

use std::io;

use zstd::bulk::Compressor;
use zstd::zstd_safe::{CParameter, ParamSwitch};

use super::chunk::{Chunk, Header, MAX_PAYLOAD};
use super::track::Track;
use crate::model::clock::Clock;
use crate::model::event::OpenCall;

/// A part of a payload. Each is a Zstandard frame with statistics of its own.
#[derive(Clone, Copy)]
pub(crate) enum Column<'a> {
    /// Bytes that repeat, such as the operations of a program's loops.
    Repeating(&'a [u8]),
    /// Bytes that seldom repeat, such as time steps. They are only entropy-coded, because a search
    /// for repeats would cost much and find little.
    Noisy(&'a [u8]),
}

/// Compressors and a buffer, kept from one chunk to the next.
pub struct Packer {
    for_repeating: Compressor<'static>,
    for_noisy: Compressor<'static>,
    buffer: Vec<u8>,
}

impl Packer {
    pub fn new() -> io::Result<Self> {
        let mut for_noisy = Compressor::new(-1000)?;
        for_noisy.set_parameter(CParameter::LiteralCompressionMode(ParamSwitch::Enable))?;
        Ok(Self {
            for_repeating: Compressor::new(1)?,
            for_noisy,
            buffer: Vec::new(),
        })
    }

    /// A chunk of the track's pending events, if it has any. They leave the track even on failure.
    ///
    /// `open` gives the calls that are open after those events, outermost first.
    pub fn pack(
        &mut self,
        track: &mut Track,
        clock: &Clock,
        open: impl IntoIterator<Item = OpenCall>,
    ) -> io::Result<Option<Chunk>> {
        if track.pending() == 0 {
            return Ok(None);
        }
        let pending = track.pending_chunk(clock);
        let columns = [
            Column::Noisy(&pending.layout),
            Column::Repeating(pending.ops),
            Column::Noisy(pending.times),
        ];
        let chunk = self.pack_columns(pending.header, &columns);
        track.start_next_chunk(open);
        chunk.map(Some)
    }

    /// Compresses `columns`, and fills in the header's sizes and checksum.
    pub(crate) fn pack_columns(
        &mut self,
        mut header: Header,
        columns: &[Column],
    ) -> io::Result<Chunk> {
        self.buffer.clear();
        let mut unpacked_bytes = 0;
        for &column in columns {
            let (compressor, bytes) = match column {
                Column::Repeating(bytes) => (&mut self.for_repeating, bytes),
                Column::Noisy(bytes) => (&mut self.for_noisy, bytes),
            };
            unpacked_bytes += bytes.len();
            self.buffer
                .reserve(zstd::zstd_safe::compress_bound(bytes.len()));
            let mut end = io::Cursor::new(&mut self.buffer);
            end.set_position(end.get_ref().len() as u64);
            compressor.compress_to_buffer(bytes, &mut end)?;
        }
        if unpacked_bytes.max(self.buffer.len()) > MAX_PAYLOAD {
            return Err(io::Error::other(
                "a chunk would pass the format's limit of 16 MiB",
            ));
        }
        header.unpacked_bytes = unpacked_bytes as u32;
        header.stored_bytes = self.buffer.len() as u32;
        header.payload_crc = crc32fast::hash(&self.buffer);
        let bytes = [header.encode().as_slice(), &self.buffer].concat();
        Ok(Chunk { header, bytes })
    }
}
