//! Makes an event source of a `.tl` file, of any released version.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use super::event_source::EventSource;
use super::store::Storage;
use crate::codec::chunk::kind;
use crate::file::index::Index;
use crate::file::layout::{FILE_HEADER_BYTES, FILE_MAGIC, IndexEntry, VERSION};
use crate::model::definitions::{Definition, Definitions};

/// Why a file cannot be read at all. Damage inside a file is a warning, not an error.
#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("the file is empty")]
    Empty,
    #[error("not a Taillight recording, nor a perf.data file, PFLW or folded stacks")]
    OtherKind,
    #[error(
        "it has format version {0}, and this Taillight reads up to {VERSION}: upgrade Taillight"
    )]
    NewerVersion(u32),
}

impl EventSource {
    pub fn open(path: &Path) -> Result<Self, OpenError> {
        Self::new(File::open(path)?)
    }

    /// Reads the file's index and definitions. `file` must be at its start.
    pub fn new(file: File) -> Result<Self, OpenError> {
        check_header(&file)?;
        let mut index = Index::load(&file, file.metadata()?.len())?;
        // The flight recorder may save an earlier chunk after a later one. Chunks of definitions have
        // no times, so they stay in order and come first.
        index
            .entries
            .sort_by_key(|entry| (entry.header.first_ns, entry.header.sequence));

        let mut source = Self::with_storage(Definitions::default(), Storage::File(file));
        source.is_unfinished = !index.finished;
        source.holes = index.holes;
        for entry in index.entries {
            match entry.header.kind {
                kind::DEFINITIONS if source.add_definitions(&entry).is_none() => {
                    source.store.note_damage(&entry)
                }
                kind::CALLS | kind::SAMPLES | kind::SYSTEM_CALLS => source.add_to_track(entry),
                _ => {}
            }
        }
        // The run's own definition may have been in a damaged chunk.
        if source.definitions.run.began_ns == 0 {
            source.definitions.run.began_ns = source.event_times.map_or(0, |times| times.from);
        }
        Ok(source)
    }

    /// `None` if the chunk is damaged. The lines before a bad line are kept.
    fn add_definitions(&mut self, entry: &IndexEntry) -> Option<()> {
        let lines = self.store.chunk(entry).ok()?.payload()?;
        for line in lines.split(|&byte| byte == b'\n') {
            if !line.is_empty() {
                self.definitions.add(Definition::parse(line).ok()?);
            }
        }
        Some(())
    }
}

fn check_header(file: &File) -> Result<(), OpenError> {
    let mut header = Vec::new();
    file.take(FILE_HEADER_BYTES as u64)
        .read_to_end(&mut header)?;
    match header
        .strip_prefix(&FILE_MAGIC)
        .and_then(<[u8]>::first_chunk)
        .copied()
        .map(u32::from_le_bytes)
    {
        Some(version) if version > VERSION => Err(OpenError::NewerVersion(version)),
        Some(_) => Ok(()),
        None if header.is_empty() => Err(OpenError::Empty),
        None => Err(OpenError::OtherKind),
    }
}
