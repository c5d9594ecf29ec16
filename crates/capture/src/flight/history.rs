//! The flight recorder's memory: the most recent chunks of all threads, up to the size that `--flight` gives.
//!
//! A chunk is a run of one thread's events, stored as a unit. A snapshot is a time range whose
//! events the flight recorder saves.

use std::collections::VecDeque;

use taillight_recording::{Chunk, TimeRange};

/// About how much memory a chunk takes besides its compressed bytes.
const CHUNK_OVERHEAD_BYTES: u64 = 128;

/// A chunk in the [`History`].
pub struct HeldChunk {
    pub chunk: Chunk,
    /// The generation of the snapshot file when a snapshot last included this chunk.
    /// This field keeps overlapping snapshots from writing a chunk twice.
    pub saved_in_generation: Option<u32>,
}

/// A queue of chunks in order of arrival, which evicts the oldest when it is full.
pub struct History {
    chunks: VecDeque<HeldChunk>,
    capacity_bytes: u64,
    used_bytes: u64,
    complete_from_ns: u64,
}

impl History {
    pub fn new(capacity_bytes: u64, began_ns: u64) -> Self {
        Self {
            chunks: VecDeque::new(),
            capacity_bytes,
            used_bytes: 0,
            complete_from_ns: began_ns,
        }
    }

    pub fn push(&mut self, chunk: Chunk) {
        self.used_bytes += memory_bytes(&chunk);
        self.chunks.push_back(HeldChunk {
            chunk,
            saved_in_generation: None,
        });
        while self.used_bytes > self.capacity_bytes
            && let Some(evicted) = self.chunks.pop_front()
        {
            self.used_bytes -= memory_bytes(&evicted.chunk);
            self.complete_from_ns = self.complete_from_ns.max(evicted.chunk.time_range().to);
        }
    }

    /// No event after this time has been evicted, on any thread.
    pub fn complete_from_ns(&self) -> u64 {
        self.complete_from_ns
    }

    pub fn chunks_touching(&mut self, range: TimeRange) -> impl Iterator<Item = &mut HeldChunk> {
        self.chunks
            .iter_mut()
            .filter(move |held| held.chunk.time_range().touches(range))
    }
}

/// How much of a [`History`]'s capacity `chunk` takes.
pub fn memory_bytes(chunk: &Chunk) -> u64 {
    chunk.size() as u64 + CHUNK_OVERHEAD_BYTES
}
