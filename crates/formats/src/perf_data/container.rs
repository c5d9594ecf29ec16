//! The framing of a perf.data file, as a stream of records. A file's header becomes the records that a pipe has.
//!
//! The `linux-perf-data` crate gives nothing of a truncated file, and allocates what the file's sizes say.

use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;

use taillight_perf::record::Cursor;
use zstd::stream::raw::{Decoder, Operation};

use crate::{Error, refuse};

pub const ATTR: u32 = 64;
const TRACING_DATA: u32 = 66;
const AUX_TRACE: u32 = 71;
pub const FEATURE: u32 = 80;
const COMPRESSED: u32 = 81;
const COMPRESSED_ALIGNED: u32 = 83;

const PIPE_HEADER_BYTES: u64 = 16;
const LARGEST_SECTION: u64 = 64 << 20;
const MOST_EVENTS: u64 = 4096;
const DIRECTORY_FEATURE: u64 = 24;

/// Takes a record's kind, flags and body.
pub type Each<'a> = &'a mut dyn FnMut(u32, u32, &[u8]) -> Result<(), Error>;

/// The bytes of the section whose offset and size come next. `None` if the file lacks them.
fn section(file: &File, cursor: &mut Cursor) -> Result<Option<Vec<u8>>, Error> {
    let Some((offset, size)) = cursor.read_u64().zip(cursor.read_u64()) else {
        return Ok(None);
    };
    if offset.saturating_add(size) > file.metadata()?.len() {
        return Ok(None);
    } else if size > LARGEST_SECTION {
        return refuse(format!(
            "a section of its header has {size} bytes, and the limit is {LARGEST_SECTION}"
        ));
    }
    let mut bytes = vec![0; size as usize];
    Ok(file.read_exact_at(&mut bytes, offset).ok().map(|()| bytes))
}

/// Returns where the records are, and whether the header was whole.
fn header(file: &File, each: Each) -> Result<(u64, u64, bool), Error> {
    let mut bytes = Vec::new();
    file.take(104).read_to_end(&mut bytes)?;
    let word = |at: usize| {
        Cursor(bytes.get(at..).unwrap_or_default())
            .read_u64()
            .unwrap_or(0)
    };
    if word(8) == PIPE_HEADER_BYTES {
        return Ok((PIPE_HEADER_BYTES, u64::MAX, true));
    }
    let attrs = section(file, &mut Cursor(bytes.get(24..).unwrap_or_default()))?;
    let Some(attrs) = attrs.filter(|_| word(16) >= 80) else {
        return refuse("it is cut short or damaged before its list of events");
    };
    if attrs.len() as u64 / word(16) > MOST_EVENTS {
        return refuse(format!(
            "it has more events than the limit of {MOST_EVENTS}"
        ));
    }
    for entry in attrs.chunks_exact(word(16) as usize) {
        let (attr, ids) = entry.split_at(entry.len() - 16);
        let ids = section(file, &mut Cursor(ids))?.unwrap_or_default();
        each(
            ATTR,
            0,
            &[
                &attr[..4],
                &(attr.len() as u32).to_le_bytes(),
                &attr[8..],
                &ids,
            ]
            .concat(),
        )?;
    }
    // A perf that was killed leaves the size 0, and no features.
    let (start, size) = (word(40), word(48));
    let mut is_whole = size > 0;
    for (index, feature) in (0..).zip((0..64).filter(|bit| size > 0 && word(72) >> bit & 1 == 1)) {
        if feature == DIRECTORY_FEATURE {
            return refuse(
                "it is part of a folder that `perf record --threads` wrote, which is not supported",
            );
        }
        let mut place = [0; 16];
        let place = file
            .read_exact_at(
                &mut place,
                start.saturating_add(size).saturating_add(16 * index),
            )
            .map_or([0xff; 16], |()| place);
        match section(file, &mut Cursor(&place))? {
            Some(bytes) => each(FEATURE, 0, &[&feature.to_le_bytes()[..], &bytes].concat())?,
            None => is_whole = false,
        }
    }
    Ok((start, if size > 0 { size } else { u64::MAX }, is_whole))
}

/// A record's kind, flags and size.
fn heading(bytes: &[u8]) -> Option<(u32, u32, usize)> {
    let word = Cursor(bytes).read_u64()?;
    Some((
        word as u32,
        (word >> 32) as u32 & 0xffff,
        (word >> 48) as usize,
    ))
}

struct Unpacker {
    decoder: Decoder<'static>,
    buffer: Vec<u8>,
    /// The start of a record that goes on in the next piece.
    pending: Vec<u8>,
}

impl Unpacker {
    /// Returns whether it was sound.
    fn take(&mut self, mut packed: &[u8], each: Each) -> Result<bool, Error> {
        loop {
            let Ok(status) = self.decoder.run_on_buffers(packed, &mut self.buffer) else {
                return Ok(false);
            };
            packed = &packed[status.bytes_read..];
            self.pending.extend(&self.buffer[..status.bytes_written]);
            let mut rest = self.pending.as_slice();
            while let Some((kind, flags, size)) = heading(rest).filter(|it| it.2 <= rest.len()) {
                let Some(body) = rest.get(8..size) else {
                    return Ok(false);
                };
                each(kind, flags, body)?;
                rest = &rest[size..];
            }
            self.pending.drain(..self.pending.len() - rest.len());
            if packed.is_empty() && status.bytes_written < self.buffer.len() {
                return Ok(true);
            }
        }
    }
}

/// Returns whether the file was whole.
pub fn read(mut file: File, each: Each) -> Result<bool, Error> {
    let (start, size, is_whole) = header(&file, each)?;
    file.seek(SeekFrom::Start(start.min(file.metadata()?.len())))?;
    let mut records = BufReader::with_capacity(1 << 20, file.take(size));
    let mut unpacker = Unpacker {
        decoder: Decoder::new()?,
        buffer: vec![0; 1 << 18],
        pending: Vec::new(),
    };
    let mut body = vec![0; 1 << 16];
    while !io::BufRead::fill_buf(&mut records)?.is_empty() {
        let heading = records
            .read_exact(&mut body[..8])
            .ok()
            .and_then(|()| heading(&body));
        let Some((kind, flags, size @ 8..)) = heading else {
            return Ok(false);
        };
        let body = &mut body[..size - 8];
        let is_sound = records.read_exact(body).is_ok()
            && match kind {
                COMPRESSED => unpacker.take(body, each)?,
                COMPRESSED_ALIGNED => {
                    let mut cursor = Cursor(body);
                    cursor
                        .read_u64()
                        .and_then(|size| cursor.bytes(size))
                        .map_or(Ok(false), |packed| unpacker.take(packed, each))?
                }
                TRACING_DATA => {
                    let size = Cursor(body).read_u32().unwrap_or(0).into();
                    io::copy(&mut (&mut records).take(size), &mut io::sink())? == size
                }
                AUX_TRACE => {
                    return refuse(
                        "it holds a hardware trace, such as Intel PT or Arm SPE, which is not supported",
                    );
                }
                _ => each(kind, flags, body).map(|()| true)?,
            };
        if !is_sound {
            return Ok(false);
        }
    }
    Ok(is_whole && unpacker.pending.is_empty())
}
