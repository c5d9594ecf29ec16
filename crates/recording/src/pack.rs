//! Compresses chunks, and unpacks them.

use std::cell::RefCell;
use std::io;

use zstd::bulk::{Compressor, Decompressor};
use zstd::zstd_safe::{CParameter, ParamSwitch};

use crate::chunk::{Header, MAX_PAYLOAD};
use crate::decode::Decoder;
use crate::{Clock, Event, OpenCall, ThreadId, TimeRange, Track};

thread_local! {
    static DECOMPRESSOR: RefCell<Decompressor<'static>> = RefCell::default();
}

#[derive(Clone, Copy)]
pub(crate) enum Compression {
    Repeating,
    Noisy,
}

/// A chunk as the file holds it.
pub struct Chunk {
    pub(crate) header: Header,
    /// The header, and then the payload.
    pub(crate) bytes: Vec<u8>,
}

impl Chunk {
    pub fn thread(&self) -> ThreadId {
        self.header.thread
    }

    pub fn time_range(&self) -> TimeRange {
        TimeRange {
            from: self.header.first_ns,
            to: self.header.last_ns,
        }
    }

    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    /// Its contents, unless it is damaged.
    pub(crate) fn payload(&self) -> Option<Vec<u8>> {
        let stored = self
            .bytes
            .get(Header::BYTES..)
            .filter(|it| crc32fast::hash(it) == self.header.payload_crc)?;
        let bytes = self.header.unpacked_bytes as usize;
        DECOMPRESSOR
            .with_borrow_mut(|decompressor| decompressor.decompress(stored, bytes))
            .ok()
    }

    /// Passes on its events, without the state that it starts from. `None` if it is damaged.
    pub fn read(&self, mut each: impl FnMut(u64, Event)) -> Option<()> {
        let mut decoder = Decoder::new(&self.header, self.payload()?)?;
        decoder.preamble(|_| {}).ok()?;
        while let Some(time) = decoder.time().ok()? {
            each(time, decoder.event()?);
        }
        Some(())
    }
}

pub struct Packer {
    /// By [`Compression`].
    compressors: [Compressor<'static>; 2],
    buffer: Vec<u8>,
}

impl Packer {
    pub fn new() -> io::Result<Self> {
        // Searching times for repeats costs much and finds little, so they are only entropy-coded.
        let mut noisy = Compressor::new(-1000)?;
        noisy.set_parameter(CParameter::LiteralCompressionMode(ParamSwitch::Enable))?;
        Ok(Self {
            compressors: [Compressor::new(1)?, noisy],
            buffer: Vec::new(),
        })
    }

    /// The track's pending events, if it has any. They leave the track even on failure.
    ///
    /// `open` gives the function and stack position of each call that is open after them, outermost first.
    pub fn pack(
        &mut self,
        track: &mut Track,
        clock: &Clock,
        open: impl IntoIterator<Item = OpenCall>,
    ) -> io::Result<Option<Chunk>> {
        let pack = |header, [layout, ops, times]: [&[u8]; 3]| {
            self.pack_parts(
                header,
                &[
                    (layout, Compression::Noisy),
                    (ops, Compression::Repeating),
                    (times, Compression::Noisy),
                ],
            )
        };
        (track.pending() > 0)
            .then(|| track.take_chunk(clock, open, pack))
            .transpose()
    }

    /// Each part is a Zstandard frame of its own, with statistics of its own.
    pub(crate) fn pack_parts(
        &mut self,
        mut header: Header,
        parts: &[(&[u8], Compression)],
    ) -> io::Result<Chunk> {
        self.buffer.clear();
        for &(part, texture) in parts {
            self.buffer
                .reserve(zstd::zstd_safe::compress_bound(part.len()));
            let mut end = io::Cursor::new(&mut self.buffer);
            end.set_position(end.get_ref().len() as u64);
            self.compressors[texture as usize].compress_to_buffer(part, &mut end)?;
        }
        let unpacked: usize = parts.iter().map(|part| part.0.len()).sum();
        if unpacked.max(self.buffer.len()) > MAX_PAYLOAD {
            return Err(io::Error::other(
                "a chunk would pass the format's limit of 16 MiB",
            ));
        }
        (header.unpacked_bytes, header.stored_bytes) = (unpacked as u32, self.buffer.len() as u32);
        header.payload_crc = crc32fast::hash(&self.buffer);
        Ok(Chunk {
            header,
            bytes: [header.encode().as_slice(), &self.buffer].concat(),
        })
    }
}
