//! Where an event source's chunks are, in a file or in memory, and which of them proved unreadable.

use std::borrow::Cow;
use std::collections::{BTreeSet, HashMap};
use std::fs::File;
use std::io;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, MutexGuard};

use crate::codec::chunk::Chunk;
use crate::codec::decoder::Decoder;
use crate::file::layout::IndexEntry;

/// The most bytes in a [`PayloadCache`]. The payloads of later chunks are unpacked each time.
const MAX_CACHED_BYTES: usize = 16 << 20;

/// The bytes of the chunks that [`IndexEntry`]s refer to.
pub enum Storage {
    File(File),
    /// An entry's `offset` is then an index in this list.
    Memory(Vec<Chunk>),
}

/// The payloads that have been unpacked, by their chunks' offsets.
#[derive(Default)]
struct PayloadCache {
    payloads: HashMap<u64, Vec<u8>>,
    bytes: usize,
}

/// Chunks, and what reading them has shown so far. Many threads may read at once.
pub struct ChunkStore {
    pub storage: Storage,
    /// Whether each track's earlier chunks were left out on purpose, so that no gap is reported for them.
    pub starts_midway: bool,
    cache: Option<Mutex<PayloadCache>>,
    /// The offsets of the damaged chunks.
    damaged: Mutex<BTreeSet<u64>>,
    has_unknown_events: AtomicBool,
}

impl ChunkStore {
    pub fn new(storage: Storage) -> Self {
        Self {
            storage,
            starts_midway: false,
            cache: None,
            damaged: Mutex::default(),
            has_unknown_events: AtomicBool::new(false),
        }
    }

    pub fn chunk(&self, entry: &IndexEntry) -> io::Result<Cow<'_, Chunk>> {
        match &self.storage {
            Storage::File(file) => entry.read(file).map(Cow::Owned),
            Storage::Memory(chunks) => Ok(Cow::Borrowed(&chunks[entry.offset as usize])),
        }
    }

    /// Keeps unpacked payloads from now on. This suits a few chunks that one thread reads many times.
    pub fn cache_payloads(&mut self) {
        self.cache = Some(Mutex::default());
    }

    /// A decoder of the chunk's events, unless the chunk is damaged.
    pub fn decoder(&self, entry: &IndexEntry) -> Option<Decoder> {
        Decoder::new(entry.header.time_range(), self.payload(entry)?)
    }

    fn payload(&self, entry: &IndexEntry) -> Option<Vec<u8>> {
        let unpack = || self.chunk(entry).ok()?.payload();
        let Some(cache) = &self.cache else {
            return unpack();
        };
        let mut cache = cache.lock().expect("no panic holds the lock");
        if let Some(payload) = cache.payloads.get(&entry.offset) {
            return Some(payload.clone());
        }
        let payload = unpack()?;
        if cache.bytes + payload.len() <= MAX_CACHED_BYTES {
            cache.bytes += payload.len();
            cache.payloads.insert(entry.offset, payload.clone());
        }
        Some(payload)
    }

    /// Whether the chunk can be read and passes its checksum.
    pub fn is_sound(&self, entry: &IndexEntry) -> bool {
        self.chunk(entry)
            .is_ok_and(|chunk| chunk.checked_payload().is_some())
    }

    fn damaged(&self) -> MutexGuard<'_, BTreeSet<u64>> {
        self.damaged.lock().expect("no panic holds the lock")
    }

    pub fn note_damage(&self, entry: &IndexEntry) {
        self.damaged().insert(entry.offset);
    }

    pub fn damaged_chunks(&self) -> usize {
        self.damaged().len()
    }

    /// Notes that a chunk had events of a later release.
    pub fn note_unknown_events(&self) {
        self.has_unknown_events.store(true, Relaxed);
    }

    pub fn has_unknown_events(&self) -> bool {
        self.has_unknown_events.load(Relaxed)
    }
}
