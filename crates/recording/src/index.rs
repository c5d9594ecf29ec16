//! Finds a file's chunks: from its index, or failing that by walking through it.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use crate::Chunk;

use crate::chunk::{Entry, FILE_HEADER_BYTES, Header, TRAILER_BYTES, TRAILER_MAGIC, kind};

const SEARCH_BYTES: usize = 1 << 20;

#[derive(Default)]
pub struct Index {
    pub entries: Vec<Entry>,
    /// Whether the file ends as a finished one does.
    pub finished: bool,
    /// Stretches between chunks that hold none.
    pub holes: usize,
}

impl Index {
    pub fn load(file: &File, size: u64) -> io::Result<Self> {
        match follow_trailer(file, size) {
            Some(entries) => Ok(Self {
                entries,
                finished: true,
                holes: 0,
            }),
            None => walk(file, size),
        }
    }
}

pub fn chunk(file: &File, entry: &Entry) -> io::Result<Chunk> {
    let mut bytes = vec![0; Header::BYTES + entry.header.stored_bytes as usize];
    file.read_exact_at(&mut bytes, entry.offset)?;
    Ok(Chunk {
        header: entry.header,
        bytes,
    })
}

/// A chunk's contents, unless it is damaged.
pub fn payload(file: &File, entry: &Entry) -> Option<Vec<u8>> {
    chunk(file, entry).ok()?.payload()
}

fn entry_at(file: &File, offset: u64, size: u64) -> Option<Entry> {
    let mut bytes = [0; Header::BYTES];
    file.read_exact_at(&mut bytes, offset).ok()?;
    Some(Entry {
        offset,
        header: Header::decode(&bytes)?,
    })
    .filter(|entry| entry.end() <= size)
}

fn follow_trailer(file: &File, size: u64) -> Option<Vec<Entry>> {
    let mut trailer = [0; TRAILER_BYTES];
    let mut before = size.checked_sub(TRAILER_BYTES as u64)?;
    file.read_exact_at(&mut trailer, before).ok()?;
    let mut offset = u64::from_le_bytes(trailer.strip_prefix(&TRAILER_MAGIC)?.try_into().ok()?);
    let mut entries = Vec::new();
    // Last to first, each chunk must end where the next starts. That bounds the list by the file.
    loop {
        let index =
            entry_at(file, offset, size).filter(|entry| entry.header.kind == kind::INDEX)?;
        let payload = payload(file, &index)?;
        let (previous, listed) = payload.split_first_chunk()?;
        for entry in [Some(index)]
            .into_iter()
            .chain(listed.chunks(Entry::BYTES).rev().map(Entry::decode))
        {
            let entry = entry.filter(|entry| entry.end() == before)?;
            before = entry.offset;
            entries.push(entry);
        }
        offset = u64::from_le_bytes(*previous);
        if offset == 0 {
            entries.reverse();
            return (before == FILE_HEADER_BYTES as u64).then_some(entries);
        }
    }
}

fn walk(file: &File, size: u64) -> io::Result<Index> {
    let mut index = Index::default();
    let mut offset = FILE_HEADER_BYTES as u64;
    while offset < size {
        if let Some(entry) = entry_at(file, offset, size) {
            index.entries.push(entry);
            offset = entry.end();
            continue;
        }
        // Bytes may have gone missing from the last chunk, so the next may start inside it.
        let broken = index
            .entries
            .pop_if(|last| last.end() == offset && payload(file, last).is_none());
        match search(file, broken.map_or(offset, |entry| entry.offset) + 1, size)? {
            Some(next) => (index.holes, offset) = (index.holes + 1, next),
            None => {
                index.holes += usize::from(broken.is_some());
                break;
            }
        }
    }
    Ok(index)
}

/// The offset of the first sound chunk header from `from` on.
fn search(file: &File, mut from: u64, size: u64) -> io::Result<Option<u64>> {
    let mut block = Vec::new();
    // The blocks grow, so that many small holes cost no more than one large one.
    let mut bytes = 4096;
    while size.saturating_sub(from) >= Header::BYTES as u64 {
        block.resize((size - from).min(bytes as u64) as usize, 0);
        file.read_exact_at(&mut block, from)?;
        if let Some(at) = block
            .windows(Header::BYTES)
            .position(|bytes| Header::decode(bytes).is_some())
        {
            return Ok(Some(from + at as u64));
        }
        from += (block.len() - Header::BYTES + 1) as u64;
        bytes = SEARCH_BYTES.min(2 * bytes);
    }
    Ok(None)
}
