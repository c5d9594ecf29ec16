//! Finds a file's chunks: from its index chunks, or failing that by walking through the file.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use super::layout::{FILE_HEADER_BYTES, IndexEntry, TRAILER_BYTES, TRAILER_MAGIC};
use crate::codec::chunk::{Header, kind};

/// A search for the next header reads blocks that grow from the first size to the second, so that
/// many small holes cost no more than one large hole.
const FIRST_BLOCK_BYTES: usize = 4096;
const LARGEST_BLOCK_BYTES: usize = 1 << 20;

/// The chunks of a file, in the file's order.
#[derive(Default)]
pub struct Index {
    pub entries: Vec<IndexEntry>,
    /// Whether the file ends with a sound trailer and index.
    pub finished: bool,
    /// How many stretches between chunks hold no chunk.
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

/// The chunk at `offset`, if it has a sound header and ends within the file.
fn entry_at(file: &File, offset: u64, size: u64) -> Option<IndexEntry> {
    let mut bytes = [0; Header::BYTES];
    file.read_exact_at(&mut bytes, offset).ok()?;
    let entry = IndexEntry {
        offset,
        header: Header::decode(&bytes)?,
    };
    (entry.end() <= size).then_some(entry)
}

/// Follows the chain of index chunks back from the trailer. `None` if any of it is unsound.
fn follow_trailer(file: &File, size: u64) -> Option<Vec<IndexEntry>> {
    let mut trailer = [0; TRAILER_BYTES];
    let mut next_start = size.checked_sub(TRAILER_BYTES as u64)?;
    file.read_exact_at(&mut trailer, next_start).ok()?;
    let mut offset = u64::from_le_bytes(trailer.strip_prefix(&TRAILER_MAGIC)?.try_into().ok()?);
    let mut entries = Vec::new();
    loop {
        let index =
            entry_at(file, offset, size).filter(|entry| entry.header.kind == kind::INDEX)?;
        let payload = index.payload(file)?;
        let (previous_index, listed) = payload.split_first_chunk()?;
        let listed = listed
            .chunks(IndexEntry::BYTES)
            .rev()
            .map(IndexEntry::decode);
        for entry in std::iter::once(Some(index)).chain(listed) {
            // Each chunk must end where the next starts, which bounds the list by the file's size.
            let entry = entry.filter(|entry| entry.end() == next_start)?;
            next_start = entry.offset;
            entries.push(entry);
        }
        offset = u64::from_le_bytes(*previous_index);
        if offset == 0 {
            entries.reverse();
            return (next_start == FILE_HEADER_BYTES as u64).then_some(entries);
        }
    }
}

/// Goes from chunk to chunk, and searches for the next header after any damage.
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
            .pop_if(|last| last.end() == offset && last.payload(file).is_none());
        let damage_start = broken.map_or(offset, |entry| entry.offset);
        match search(file, damage_start + 1, size)? {
            Some(next) => {
                index.holes += 1;
                offset = next;
            }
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
    let mut block_bytes = FIRST_BLOCK_BYTES;
    while size.saturating_sub(from) >= Header::BYTES as u64 {
        block.resize((size - from).min(block_bytes as u64) as usize, 0);
        file.read_exact_at(&mut block, from)?;
        let mut candidates = block.windows(Header::BYTES);
        if let Some(at) = candidates.position(|bytes| Header::decode(bytes).is_some()) {
            return Ok(Some(from + at as u64));
        }
        from += (block.len() - Header::BYTES + 1) as u64;
        block_bytes = LARGEST_BLOCK_BYTES.min(2 * block_bytes);
    }
    Ok(None)
}
