//! Splits a perf.data file into records, and decompresses those of `perf record -z`.
//!
//! A file has its events and features in a header, where perf's pipe mode sends them as records.
//! The header is converted to such records here, so that the importer handles one form. The format
//! is described in Linux's `tools/perf/Documentation/perf.data-file-format.txt`.
//!
//! The `linux-perf-data` crate is not used: it returns nothing from a truncated file, and allocates
//! whatever sizes the file claims.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;

use perf_event_open_sys::bindings as abi;
use taillight_perf::record::Cursor;
use zstd::stream::raw::{Decoder, Operation};

use super::attr::word_at;
use crate::error::{Error, refuse};

// The kinds of record that the perf tool adds. The kernel's headers, and so the bindings, lack them.
pub const PERF_RECORD_USER_TYPE_START: u32 = 64;
pub const PERF_RECORD_HEADER_ATTR: u32 = 64;
const PERF_RECORD_HEADER_TRACING_DATA: u32 = 66;
pub const PERF_RECORD_HEADER_BUILD_ID: u32 = 67;
pub const PERF_RECORD_FINISHED_ROUND: u32 = 68;
const PERF_RECORD_AUXTRACE: u32 = 71;
pub const PERF_RECORD_HEADER_FEATURE: u32 = 80;
const PERF_RECORD_COMPRESSED: u32 = 81;
const PERF_RECORD_COMPRESSED2: u32 = 83;

/// The feature that marks the output of `perf record --threads`.
const HEADER_DIR_FORMAT: u64 = 24;

const FILE_HEADER_BYTES: u64 = 104;
const PIPE_HEADER_BYTES: u64 = 16;
const MAX_SECTION_BYTES: u64 = 64 << 20;
const MAX_EVENTS: u64 = 4096;
/// A record's size is a `u16`.
const MAX_RECORD_BYTES: usize = 1 << 16;
const READ_BUFFER_BYTES: usize = 1 << 20;
const DECOMPRESSION_BUFFER_BYTES: usize = 1 << 18;

/// A record whose body is not parsed yet.
#[derive(Clone, Copy)]
pub struct RawRecord<'a> {
    /// A `PERF_RECORD_*` number.
    pub kind: u32,
    /// `PERF_RECORD_MISC_*` flags.
    pub misc: u32,
    pub body: &'a [u8],
}

/// Is given each record in turn.
pub type Visitor<'a> = &'a mut dyn FnMut(RawRecord) -> Result<(), Error>;

/// Whether all of the input could be read.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Integrity {
    Whole,
    Damaged,
}

/// A `perf_event_header`.
pub struct RecordHeader {
    pub kind: u32,
    pub misc: u32,
    /// In bytes, with the header.
    size: usize,
}

impl RecordHeader {
    const BYTES: usize = size_of::<abi::perf_event_header>();

    pub fn read(cursor: &mut Cursor) -> Option<Self> {
        let word = cursor.read_u64()?;
        Some(Self {
            kind: word as u32,
            misc: u32::from((word >> 32) as u16),
            size: (word >> 48) as usize,
        })
    }

    /// `None` if the size is impossibly small.
    pub fn body_bytes(&self) -> Option<usize> {
        self.size.checked_sub(Self::BYTES)
    }

    fn with_body<'a>(&self, body: &'a [u8]) -> RawRecord<'a> {
        RawRecord {
            kind: self.kind,
            misc: self.misc,
            body,
        }
    }
}

/// A `perf_file_section`: a range of the file.
#[derive(Clone, Copy)]
struct Section {
    offset: u64,
    size: u64,
}

impl Section {
    const BYTES: usize = 16;

    fn parse(bytes: &[u8]) -> Option<Self> {
        let mut cursor = Cursor(bytes);
        Some(Self {
            offset: cursor.read_u64()?,
            size: cursor.read_u64()?,
        })
    }

    fn to_end_of_file(offset: u64) -> Self {
        Self {
            offset,
            size: u64::MAX,
        }
    }

    fn end(self) -> u64 {
        self.offset.saturating_add(self.size)
    }
}

/// Reads the section whose offset and size start `descriptor`. `None` if the file lacks it.
fn read_section(file: &File, descriptor: &[u8]) -> Result<Option<Vec<u8>>, Error> {
    let Some(section) = Section::parse(descriptor) else {
        return Ok(None);
    };
    if section.end() > file.metadata()?.len() {
        return Ok(None);
    }
    if section.size > MAX_SECTION_BYTES {
        return refuse(format!(
            "a section of its header has {} bytes, and the limit is {MAX_SECTION_BYTES}",
            section.size
        ));
    }
    let mut bytes = vec![0; section.size as usize];
    if file.read_exact_at(&mut bytes, section.offset).is_err() {
        return Ok(None);
    }
    Ok(Some(bytes))
}

/// A `perf_file_header`. In pipe mode only `size` is valid.
struct FileHeader<'a> {
    size: u64,
    /// The size of one entry of the attrs section.
    attr_size: u64,
    /// Starts with the offset and size of the attrs section.
    attrs_descriptor: &'a [u8],
    data: Section,
    /// A bit for each of the first 64 features, set if the file has that feature.
    features: u64,
}

impl<'a> FileHeader<'a> {
    fn parse(bytes: &'a [u8]) -> Self {
        Self {
            size: word_at(bytes, 8),
            attr_size: word_at(bytes, 16),
            attrs_descriptor: bytes.get(24..).unwrap_or_default(),
            data: Section {
                offset: word_at(bytes, 40),
                size: word_at(bytes, 48),
            },
            features: word_at(bytes, 72),
        }
    }

    /// Passes on each event as a `PERF_RECORD_HEADER_ATTR`: a `perf_event_attr`, and then its ids.
    fn visit_attrs(&self, file: &File, visit: Visitor) -> Result<(), Error> {
        let min_attr_size = u64::from(abi::PERF_ATTR_SIZE_VER0) + Section::BYTES as u64;
        let entries = match read_section(file, self.attrs_descriptor)? {
            Some(entries) if self.attr_size >= min_attr_size => entries,
            _ => return refuse("it is cut short or damaged before its list of events"),
        };
        if entries.len() as u64 / self.attr_size > MAX_EVENTS {
            return refuse(format!("it has more events than the limit of {MAX_EVENTS}"));
        }
        for entry in entries.chunks_exact(self.attr_size as usize) {
            let (attr, ids_descriptor) = entry.split_at(entry.len() - Section::BYTES);
            let ids = read_section(file, ids_descriptor)?.unwrap_or_default();
            let mut body = [attr, &ids].concat();
            // The attr's `size` field tells the importer where the ids start.
            body[4..8].copy_from_slice(&(attr.len() as u32).to_le_bytes());
            visit(RawRecord {
                kind: PERF_RECORD_HEADER_ATTR,
                misc: 0,
                body: &body,
            })?;
        }
        Ok(())
    }

    /// Passes on each feature as a `PERF_RECORD_HEADER_FEATURE`: its number, and then its contents.
    /// The table of the features' sections follows the data section.
    fn visit_features(&self, file: &File, visit: Visitor) -> Result<Integrity, Error> {
        let mut integrity = Integrity::Whole;
        let present = (0..64_u64).filter(|bit| self.features >> bit & 1 == 1);
        for (index, feature) in present.enumerate() {
            if feature == HEADER_DIR_FORMAT {
                return refuse(
                    "it is part of a folder that `perf record --threads` wrote, which is not supported",
                );
            }
            let mut descriptor = [0; Section::BYTES];
            let offset = self
                .data
                .end()
                .saturating_add((index * Section::BYTES) as u64);
            let contents = match file.read_exact_at(&mut descriptor, offset) {
                Ok(()) => read_section(file, &descriptor)?,
                Err(_) => None,
            };
            match contents {
                Some(contents) => visit(RawRecord {
                    kind: PERF_RECORD_HEADER_FEATURE,
                    misc: 0,
                    body: &[&feature.to_le_bytes()[..], &contents].concat(),
                })?,
                None => integrity = Integrity::Damaged,
            }
        }
        Ok(integrity)
    }
}

/// Decompresses the one zstd stream that runs through all of a file's compressed records.
struct Decompressor {
    decoder: Decoder<'static>,
    buffer: Vec<u8>,
    /// Decompressed bytes that do not make a whole record yet.
    pending: Vec<u8>,
}

impl Decompressor {
    fn new() -> io::Result<Self> {
        Ok(Self {
            decoder: Decoder::new()?,
            buffer: vec![0; DECOMPRESSION_BUFFER_BYTES],
            pending: Vec::new(),
        })
    }

    /// Decompresses the next piece of the stream, and passes on each record that is then whole.
    fn feed(&mut self, mut compressed: &[u8], visit: Visitor) -> Result<Integrity, Error> {
        loop {
            let Ok(status) = self.decoder.run_on_buffers(compressed, &mut self.buffer) else {
                return Ok(Integrity::Damaged);
            };
            compressed = &compressed[status.bytes_read..];
            self.pending.extend(&self.buffer[..status.bytes_written]);
            let mut rest = self.pending.as_slice();
            while let Some(header) = RecordHeader::read(&mut Cursor(rest))
                && header.size <= rest.len()
            {
                let Some(body) = rest.get(RecordHeader::BYTES..header.size) else {
                    return Ok(Integrity::Damaged);
                };
                visit(header.with_body(body))?;
                rest = &rest[header.size..];
            }
            self.pending.drain(..self.pending.len() - rest.len());
            if compressed.is_empty() && status.bytes_written < self.buffer.len() {
                return Ok(Integrity::Whole);
            }
        }
    }
}

/// Passes every record of `file` to `visit`, up to the first damaged one.
pub fn read(mut file: File, visit: Visitor) -> Result<Integrity, Error> {
    let mut bytes = Vec::new();
    (&file).take(FILE_HEADER_BYTES).read_to_end(&mut bytes)?;
    let header = FileHeader::parse(&bytes);

    let mut header_integrity = Integrity::Whole;
    let mut data = header.data;
    if header.size == PIPE_HEADER_BYTES {
        data = Section::to_end_of_file(PIPE_HEADER_BYTES);
    } else {
        header.visit_attrs(&file, visit)?;
        if data.size > 0 {
            header_integrity = header.visit_features(&file, visit)?;
        } else {
            // A perf that was killed leaves the size 0, and writes no features.
            header_integrity = Integrity::Damaged;
            data = Section::to_end_of_file(data.offset);
        }
    }

    file.seek(SeekFrom::Start(data.offset.min(file.metadata()?.len())))?;
    let reader = BufReader::with_capacity(READ_BUFFER_BYTES, file.take(data.size));
    match read_records(reader, visit)? {
        Integrity::Whole => Ok(header_integrity),
        Integrity::Damaged => Ok(Integrity::Damaged),
    }
}

/// Reads the data section.
fn read_records(mut reader: impl BufRead, visit: Visitor) -> Result<Integrity, Error> {
    let mut decompressor = Decompressor::new()?;
    let mut buffer = vec![0; MAX_RECORD_BYTES];
    while !reader.fill_buf()?.is_empty() {
        let Some(record) = read_record(&mut reader, &mut buffer) else {
            return Ok(Integrity::Damaged);
        };
        let mut cursor = Cursor(record.body);
        let integrity = match record.kind {
            PERF_RECORD_COMPRESSED => decompressor.feed(record.body, visit)?,
            // This kind is padded, so the size of the compressed data comes first.
            PERF_RECORD_COMPRESSED2 => {
                match cursor.read_u64().and_then(|size| cursor.bytes(size)) {
                    Some(compressed) => decompressor.feed(compressed, visit)?,
                    None => Integrity::Damaged,
                }
            }
            // Tracepoint formats follow this record, outside its own size. They are skipped.
            PERF_RECORD_HEADER_TRACING_DATA => {
                let size = cursor.read_u32().unwrap_or(0).into();
                let skipped = io::copy(&mut (&mut reader).take(size), &mut io::sink())?;
                if skipped == size {
                    Integrity::Whole
                } else {
                    Integrity::Damaged
                }
            }
            PERF_RECORD_AUXTRACE => {
                return refuse(
                    "it holds a hardware trace, such as Intel PT or Arm SPE, which is not supported",
                );
            }
            _ => {
                visit(record)?;
                Integrity::Whole
            }
        };
        if integrity == Integrity::Damaged {
            return Ok(Integrity::Damaged);
        }
    }
    if decompressor.pending.is_empty() {
        Ok(Integrity::Whole)
    } else {
        Ok(Integrity::Damaged)
    }
}

/// Reads the next record's body into `buffer`. `None` if the record is cut short or damaged.
fn read_record<'a>(reader: &mut impl Read, buffer: &'a mut [u8]) -> Option<RawRecord<'a>> {
    let mut header = [0; RecordHeader::BYTES];
    reader.read_exact(&mut header).ok()?;
    let header = RecordHeader::read(&mut Cursor(&header))?;
    let body = &mut buffer[..header.body_bytes()?];
    reader.read_exact(body).ok()?;
    Some(header.with_body(body))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn record(kind: u32, body: &[u8]) -> Vec<u8> {
        let size = (RecordHeader::BYTES + body.len()) as u16;
        [&kind.to_le_bytes()[..], &[0, 0], &size.to_le_bytes(), body].concat()
    }

    fn bodies(data: &[u8], expected: Integrity) -> Vec<String> {
        let mut bodies = Vec::new();
        let integrity = read_records(data, &mut |record| {
            bodies.push(String::from_utf8_lossy(record.body).into());
            Ok(())
        });
        assert_eq!(integrity.unwrap(), expected);
        bodies
    }

    #[test]
    fn records_before_a_cut_are_kept() {
        let data = [record(1, b"first"), record(1, b"second")].concat();
        assert_eq!(bodies(&data, Integrity::Whole), ["first", "second"]);
        assert_eq!(
            bodies(&data[..data.len() - 1], Integrity::Damaged),
            ["first"]
        );
    }

    #[test]
    fn a_record_may_span_two_compressed_records() {
        let plain = record(1, b"split in two");
        let compressed = |part| {
            record(
                PERF_RECORD_COMPRESSED,
                &zstd::bulk::compress(part, 1).unwrap(),
            )
        };
        let start = compressed(&plain[..10]);
        assert!(bodies(&start, Integrity::Damaged).is_empty());
        let both = [start, compressed(&plain[10..])].concat();
        assert_eq!(bodies(&both, Integrity::Whole), ["split in two"]);
    }
}
