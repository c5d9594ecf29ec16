//! The flight recorder's file: a recording of limited size, with only the events of its snapshots.
//!
//! A snapshot is a time range whose events are saved, such as the time around a slow call. Events
//! are stored in chunks, each a run of one thread's events. Everything else in a recording is a
//! definition: a function, a stack, a histogram, a snapshot's description and so on.
//!
//! Snapshots are appended as they come. When the file is full it is compacted: the snapshots of
//! highest priority are copied to a new file, which replaces the old one by a rename. So the path
//! names a readable recording at every moment.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::path::PathBuf;

use taillight_builder::output::Output;
use taillight_recording::{
    Definition, EventSource, FunctionId, Snapshot, SnapshotReason, TimeRange, Writer,
};

use super::history::HeldChunk;

/// The file is compacted when it has more snapshots than this.
pub const MAX_SNAPSHOTS: usize = 1000;
/// The most snapshots that a compaction keeps. The rest is room to grow until the next one.
pub const SNAPSHOTS_AFTER_COMPACTION: usize = MAX_SNAPSHOTS * 3 / 4;
/// The file is also compacted when it outgrows its size limit, which is never less than this.
const MIN_SIZE_LIMIT: u64 = 256 << 20;
/// The file's size limit, as a multiple of the size of the in-memory buffer (`--flight`).
const FILE_TO_BUFFER_RATIO: u64 = 4;
/// The most snapshots for `TL_TRIGGER`, and the most for processes that ended without running their
/// exit handlers. A program may do either routinely, and without a cap these snapshots would
/// displace all those of slow calls, which have a lower priority.
pub const MAX_PER_ROUTINE_REASON: usize = 100;
/// Once this many definitions are deferred, they are written without a snapshot, to bound memory.
const MAX_DEFERRED: usize = 200_000;

pub fn time_range_of(snapshot: &Snapshot) -> TimeRange {
    TimeRange {
        from: snapshot.from_ns,
        to: snapshot.to_ns,
    }
}

/// Decides which snapshots a compaction keeps. The greater priority wins, and `reason` counts first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Priority {
    reason: SnapshotReason,
    /// For a slow call, span or request, its duration, so that the slowest win. Otherwise the
    /// snapshot's time, so that the latest win.
    duration_or_time_ns: u64,
}

impl Priority {
    fn of(snapshot: &Snapshot) -> Self {
        Self {
            reason: snapshot.reason,
            duration_or_time_ns: snapshot.duration_ns.unwrap_or(snapshot.time_ns),
        }
    }
}

/// A snapshot that is in the file.
struct Saved {
    snapshot: Snapshot,
    /// The size of its chunks, including any that it shares with another snapshot.
    bytes: u64,
}

/// Writes snapshots to a recording, and compacts the recording when it is full.
pub struct SnapshotFile {
    path: PathBuf,
    /// A second handle on the file of `writer`, through which a compaction reads it.
    file: File,
    writer: Writer<File>,
    size_limit: u64,
    /// Frames, stacks and source lines. Only events need them, so they wait for the next snapshot.
    deferred: Vec<Definition>,
    /// Functions wait for the next snapshot too, or for a histogram that names them.
    deferred_functions: BTreeMap<FunctionId, Definition>,
    saved: Vec<Saved>,
    /// The highest priority that a compaction has dropped. A new snapshot must exceed it.
    dropped_priority: Option<Priority>,
    dropped_snapshots: u64,
    /// How many times the file has been compacted.
    generation: u32,
}

impl SnapshotFile {
    /// `file` is empty, and has the name `path` or is about to. `buffer_bytes` is the value of `--flight`.
    pub fn new(path: PathBuf, file: File, buffer_bytes: u64) -> io::Result<Self> {
        if !file.metadata()?.is_file() {
            return Err(io::Error::other(
                "a flight recording must be a regular file",
            ));
        }
        Ok(Self {
            path,
            writer: Writer::new(file.try_clone()?)?,
            file,
            size_limit: MIN_SIZE_LIMIT.max(buffer_bytes.saturating_mul(FILE_TO_BUFFER_RATIO)),
            deferred: Vec::new(),
            deferred_functions: BTreeMap::new(),
            saved: Vec::new(),
            dropped_priority: None,
            dropped_snapshots: 0,
            generation: 0,
        })
    }

    /// Writes `definition`, or defers it until something in the file may refer to it.
    pub fn define(&mut self, definition: Definition) -> io::Result<()> {
        match &definition {
            Definition::Function(function) => {
                self.deferred_functions.insert(function.id, definition);
            }
            Definition::Histogram(histogram) => {
                let stages = histogram.stages.iter().map(|total| total.stage);
                for id in stages.chain([histogram.name]) {
                    if let Some(function) = self.deferred_functions.remove(&id) {
                        self.writer.define(&function)?;
                    }
                }
                self.writer.define(&definition)?;
            }
            Definition::Frame(_)
            | Definition::FrameName(_)
            | Definition::Stack(_)
            | Definition::Source(_) => self.deferred.push(definition),
            _ => self.writer.define(&definition)?,
        }
        if self.deferred.len() + self.deferred_functions.len() >= MAX_DEFERRED {
            self.write_deferred()?;
        }
        Ok(())
    }

    fn write_deferred(&mut self) -> io::Result<()> {
        let functions = std::mem::take(&mut self.deferred_functions).into_values();
        for definition in functions.chain(self.deferred.drain(..)) {
            self.writer.define(&definition)?;
        }
        Ok(())
    }

    /// Writes `snapshot`, and those of its `chunks` that the file lacks, unless its priority is too low.
    pub fn save<'a>(
        &mut self,
        snapshot: Snapshot,
        chunks: impl Iterator<Item = &'a mut HeldChunk>,
    ) -> io::Result<()> {
        if !self.admits(&snapshot) {
            self.dropped_snapshots += 1;
            return Ok(());
        }
        self.write_deferred()?;
        let mut bytes = 0;
        for held in chunks {
            if !self.contains(held) {
                self.writer.append(&held.chunk)?;
            }
            held.saved_in_generation = Some(self.generation);
            bytes += held.chunk.size() as u64;
        }
        self.writer
            .define(&Definition::Snapshot(snapshot.clone()))?;
        self.saved.push(Saved { snapshot, bytes });
        self.flush()
    }

    /// Whether `snapshot` outranks all that compactions have dropped, and is within its reason's cap.
    fn admits(&self, snapshot: &Snapshot) -> bool {
        if let Some(dropped) = self.dropped_priority
            && Priority::of(snapshot) <= dropped
        {
            return false;
        }
        match snapshot.reason {
            SnapshotReason::Asked | SnapshotReason::CutShort => {
                let same_reason = |saved: &&Saved| saved.snapshot.reason == snapshot.reason;
                self.saved.iter().filter(same_reason).count() < MAX_PER_ROUTINE_REASON
            }
            _ => true,
        }
    }

    /// Whether the file already has the chunk.
    fn contains(&self, held: &HeldChunk) -> bool {
        match held.saved_in_generation {
            None => false,
            Some(generation) if generation == self.generation => true,
            // A compaction has run since, and kept only the chunks that touch a kept snapshot.
            Some(_) => self
                .saved
                .iter()
                .any(|saved| time_range_of(&saved.snapshot).touches(held.chunk.time_range())),
        }
    }

    /// Writes out the definitions that are not deferred, and compacts the file if it is full.
    pub fn flush(&mut self) -> io::Result<()> {
        self.writer.flush_definitions()?;
        if self.saved.len() > MAX_SNAPSHOTS || self.writer.size() > self.size_limit {
            self.drop_lowest_priorities();
            self.compact()?;
        }
        Ok(())
    }

    /// Cuts `saved` down to [`SNAPSHOTS_AFTER_COMPACTION`] snapshots and half the size limit.
    fn drop_lowest_priorities(&mut self) {
        self.saved
            .sort_by_key(|saved| Reverse(Priority::of(&saved.snapshot)));
        let mut kept_count = 0;
        let mut kept_bytes = 0;
        for saved in self.saved.iter().take(SNAPSHOTS_AFTER_COMPACTION) {
            kept_bytes += saved.bytes;
            if kept_bytes > self.size_limit / 2 {
                break;
            }
            kept_count += 1;
        }
        let dropped = self.saved.split_off(kept_count);
        let highest_dropped = dropped.first().map(|saved| Priority::of(&saved.snapshot));
        self.dropped_priority = self.dropped_priority.max(highest_dropped);
        self.dropped_snapshots += dropped.len() as u64;
        self.saved.sort_by_key(|saved| saved.snapshot.from_ns);
    }

    /// Replaces the file with one that has every definition, but only the snapshots in `saved`.
    fn compact(&mut self) -> io::Result<()> {
        // Reopen through /proc, because the descriptor is write-only and the file may have been renamed.
        let old_path = PathBuf::from(format!("/proc/self/fd/{}", self.file.as_raw_fd()));
        let mut old = EventSource::open(&old_path).map_err(io::Error::other)?;
        let (output, file) = Output::create(&self.path)?;
        let mut writer = Writer::new(file.try_clone()?)?;

        let mut definitions = std::mem::take(&mut old.definitions);
        let kept = self.saved.iter().map(|saved| &saved.snapshot);
        definitions.snapshots = kept.cloned().collect();
        let kept_ranges = TimeRange::join(definitions.snapshots.iter().map(time_range_of));
        for definition in definitions.into_list() {
            writer.define(&definition)?;
        }
        for chunk in old.stored(|chunk_range| touches_any(&kept_ranges, chunk_range)) {
            writer.append(&chunk?)?;
        }
        writer.flush_definitions()?;
        output.replace()?;

        // Definitions alone may fill the file. Leave room to grow by half, or every flush would compact.
        self.size_limit = self.size_limit.max(writer.size() / 2 * 3);
        self.file = file;
        self.writer = writer;
        self.generation += 1;
        Ok(())
    }

    pub fn snapshot_count(&self) -> usize {
        self.saved.len()
    }

    /// How many snapshots were refused, or removed by a compaction.
    pub fn dropped_snapshots(&self) -> u64 {
        self.dropped_snapshots
    }

    /// Completes the file, and returns its size in bytes.
    pub fn finish(mut self) -> io::Result<u64> {
        // The symbolizer may have named the frames of a snapshot after the snapshot was saved.
        if !self.saved.is_empty() {
            self.write_deferred()?;
        }
        self.writer.finish()
    }
}

/// Whether `range` shares an instant with one of `sorted_ranges`, which do not overlap each other.
fn touches_any(sorted_ranges: &[TimeRange], range: TimeRange) -> bool {
    let index = sorted_ranges.partition_point(|candidate| candidate.to < range.from);
    sorted_ranges
        .get(index)
        .is_some_and(|candidate| candidate.touches(range))
}
