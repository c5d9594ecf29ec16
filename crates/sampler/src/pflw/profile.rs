//! Reads and writes PerFlow's `.pflw` file, which holds counted call stacks.
//!
//! The header has the compression at byte 6, the number of entries at 8, the maximum depth at 16
//! and the time at 24. An entry has a 32-bit depth, a reserved word, a 64-bit count, and then its
//! addresses. Numbers are little-endian.

use std::io::{self, BufRead, BufReader, BufWriter, Read, Write};
use std::path::Path;

use flate2::bufread::{GzDecoder, ZlibDecoder};
use flate2::write::{GzEncoder, ZlibEncoder};

use super::{Error, Flaw, bytes, expect_end, header, number, open, within, write_atomically};

/// How a `.pflw` file starts.
pub const MAGIC: &[u8; 4] = b"WLFP";
pub const DEEPEST: u32 = 4096;
const MOST_ENTRIES: u64 = 1 << 24;
const MOST_FRAMES: u64 = 1 << 27;
const MOST_SAMPLES: u64 = 1 << 53;
/// PerFlow subtracts this from every address that it stores.
const SKID: u64 = 2;

/// How the entries are stored. The header is never compressed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Compression {
    /// As they are.
    None,
    /// In one gzip stream.
    Gzip,
    /// In one zlib stream.
    Zlib,
}

/// The start of a `.pflw` file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Header {
    /// What it claims. PerFlow claims gzip, and writes plain entries.
    pub compression: Compression,
    /// The number of distinct stacks.
    pub entries: u64,
    /// The depth at which stacks were cut.
    pub max_depth: u32,
    /// When it was written, since 1970.
    pub unix_seconds: u64,
}

/// One distinct stack.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    /// Its samples.
    pub count: u64,
    /// An instruction, and then return addresses. The file holds each less 2.
    pub frames: Vec<u64>,
}

/// What a `.pflw` file holds.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Profile {
    /// The depth at which stacks were cut.
    pub max_depth: u32,
    /// In no order.
    pub entries: Vec<Entry>,
}

fn checked_depth(depth: u64) -> Result<u32, Flaw> {
    if depth <= DEEPEST.into() {
        Ok(depth as u32)
    } else {
        Err(Flaw::Depth(depth as u32))
    }
}

impl Header {
    /// Reads the header alone.
    pub fn read(path: &Path) -> Result<Self, Error> {
        open(path, |mut file| Self::decode(&mut file))
    }

    fn decode(from: &mut impl Read) -> Result<Self, Flaw> {
        let header = header(from, MAGIC)?;
        let compression = [Compression::None, Compression::Gzip, Compression::Zlib]
            .get(usize::from(header[6]))
            .copied();
        Ok(Self {
            compression: compression
                .ok_or(Flaw::Damaged("its kind of compression is not known"))?,
            entries: within(number(&header[8..16]), MOST_ENTRIES)?,
            max_depth: checked_depth(number(&header[16..20]))?,
            unix_seconds: number(&header[24..32]),
        })
    }
}

impl Profile {
    /// Reads the whole file, which checks its integrity: its limits, its length, and the checksum of a compressed one.
    pub fn read(path: &Path) -> Result<Self, Error> {
        open(path, Self::decode)
    }

    /// As [`Self::read`], from any source.
    pub fn decode(from: impl BufRead) -> Result<Self, Flaw> {
        let mut entries = Vec::new();
        let header = Self::visit(from, |count, frames| {
            entries.push(Entry {
                count,
                frames: frames.into(),
            })
        })?;
        Ok(Self {
            max_depth: header.max_depth,
            entries,
        })
    }

    /// Passes on each entry's count and frames, and keeps none. A flaw may show only after some.
    pub fn visit(mut from: impl BufRead, each: impl FnMut(u64, &[u64])) -> Result<Header, Flaw> {
        let header = Header::decode(&mut from)?;
        // A plain entry starts with a small depth and a reserved word, as no compressed stream does.
        let is_plain = from
            .fill_buf()?
            .iter()
            .skip(2)
            .take(6)
            .all(|&byte| byte == 0);
        match header.compression {
            Compression::Gzip if !is_plain => {
                Self::visit_entries(header, BufReader::new(GzDecoder::new(from)), each)
            }
            Compression::Zlib if !is_plain => {
                Self::visit_entries(header, BufReader::new(ZlibDecoder::new(from)), each)
            }
            _ => Self::visit_entries(header, from, each),
        }
    }

    fn visit_entries(
        header: Header,
        mut from: impl Read,
        mut each: impl FnMut(u64, &[u64]),
    ) -> Result<Header, Flaw> {
        let mut words = Vec::new();
        let mut frames = Vec::new();
        let mut all_frames = 0;
        let mut samples = 0_u64;
        for _ in 0..header.entries {
            let start = bytes::<16>(&mut from)?;
            let depth = checked_depth(number(&start[..4]))?;
            let count = number(&start[8..]);
            all_frames = within(all_frames + u64::from(depth), MOST_FRAMES)?;
            samples = within(samples.saturating_add(count), MOST_SAMPLES)?;
            words.resize(depth as usize, [0; 8]);
            from.read_exact(words.as_flattened_mut())?;
            frames.clear();
            frames.extend(
                words
                    .iter()
                    .map(|&word| u64::from_le_bytes(word).wrapping_add(SKID)),
            );
            each(count, &frames);
        }
        expect_end(from).map(|()| header)
    }

    /// The sum of the entries' counts.
    pub fn samples(&self) -> u64 {
        self.entries.iter().map(|entry| entry.count).sum()
    }

    /// Replaces the file atomically.
    pub fn write(&self, path: &Path, compression: Compression) -> io::Result<()> {
        let fields = [
            &[compression as u8, 0][..],
            &(self.entries.len() as u64).to_le_bytes(),
            &u64::from(self.max_depth).to_le_bytes(),
        ];
        write_atomically(path, MAGIC, &fields, |out| match compression {
            Compression::None => self.encode_entries(out).map(drop),
            Compression::Gzip => self
                .encode_entries(GzEncoder::new(out, flate2::Compression::fast()))?
                .finish()
                .map(drop),
            Compression::Zlib => self
                .encode_entries(ZlibEncoder::new(out, flate2::Compression::fast()))?
                .finish()
                .map(drop),
        })
    }

    fn encode_entries<W: Write>(&self, out: W) -> io::Result<W> {
        let mut out = BufWriter::new(out);
        for Entry { count, frames } in &self.entries {
            out.write_all(&(frames.len() as u64).to_le_bytes())?;
            out.write_all(&count.to_le_bytes())?;
            for address in frames {
                out.write_all(&address.wrapping_sub(SKID).to_le_bytes())?;
            }
        }
        Ok(out.into_inner()?)
    }
}
