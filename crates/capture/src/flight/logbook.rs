//! The flight recorder's file. When it is full it is written anew, with the windows that matter most.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::path::PathBuf;

use taillight_recording::{
    Chunk, Definition, EventSource, FunctionId, Snapshot, SnapshotReason, TimeRange, Writer,
};

use taillight_builder::output::Output;

const MOST_WINDOWS: usize = 1000;
/// The file may also reach four times the memory's size.
const MOST_BYTES: u64 = 256 << 20;
/// A program may fire `TL_TRIGGER`, or have children call `_exit`, all the time.
const MOST_OF_ROUTINE_REASON: usize = 100;
const MOST_HELD: usize = 200_000;

pub fn window_of(saved: &Snapshot) -> TimeRange {
    TimeRange {
        from: saved.from_ns,
        to: saved.to_ns,
    }
}

/// Windows with no duration are worth more the later they are.
fn worth(saved: &Snapshot) -> (SnapshotReason, u64) {
    (saved.reason, saved.duration_ns.unwrap_or(saved.time_ns))
}

pub struct Logbook {
    path: PathBuf,
    file: File,
    writer: Writer<File>,
    most_bytes: u64,
    /// Definitions that only samples need, which wait for a window.
    held: Vec<Definition>,
    /// Functions wait for a window too, or for a histogram that names them.
    held_names: BTreeMap<FunctionId, Definition>,
    /// Each with the bytes of its chunks.
    windows: Vec<(Snapshot, u64)>,
    /// The worth of the best window that had to go.
    floor: Option<(SnapshotReason, u64)>,
    left_out: u64,
    /// How often it has been written anew.
    edition: u32,
}

impl Logbook {
    pub fn new(path: PathBuf, file: File, memory_bytes: u64) -> io::Result<Self> {
        if !file.metadata()?.is_file() {
            return Err(io::Error::other(
                "a flight recording must be a regular file",
            ));
        }
        let (writer, most_bytes) = (
            Writer::new(file.try_clone()?)?,
            MOST_BYTES.max(memory_bytes.saturating_mul(4)),
        );
        Ok(Self {
            path,
            file,
            writer,
            most_bytes,
            held: Vec::new(),
            held_names: BTreeMap::new(),
            windows: Vec::new(),
            floor: None,
            left_out: 0,
            edition: 0,
        })
    }

    pub fn define(&mut self, definition: Definition) -> io::Result<()> {
        match &definition {
            Definition::Function(function) => _ = self.held_names.insert(function.id, definition),
            Definition::Histogram(histogram) => {
                let names = histogram
                    .stages
                    .iter()
                    .map(|stage| stage.0)
                    .chain([histogram.name]);
                names
                    .filter_map(|id| self.held_names.remove(&id))
                    .try_for_each(|name| self.writer.define(&name))?;
                self.writer.define(&definition)?
            }
            Definition::Frame(_)
            | Definition::FrameName(_)
            | Definition::Stack(_)
            | Definition::Source(_) => self.held.push(definition),
            _ => self.writer.define(&definition)?,
        }
        if self.held.len() + self.held_names.len() < MOST_HELD {
            Ok(())
        } else {
            self.release()
        }
    }

    fn release(&mut self) -> io::Result<()> {
        let names = std::mem::take(&mut self.held_names).into_values();
        names
            .chain(self.held.drain(..))
            .try_for_each(|definition| self.writer.define(&definition))
    }

    pub fn flush(&mut self) -> io::Result<()> {
        self.writer.flush_definitions()?;
        if self.windows.len() > MOST_WINDOWS || self.writer.size() > self.most_bytes {
            self.thin_out()
        } else {
            Ok(())
        }
    }

    /// Each chunk comes with the edition that it was last written to.
    pub fn save<'a>(
        &mut self,
        saved: Snapshot,
        chunks: impl Iterator<Item = &'a mut (Chunk, Option<u32>)>,
    ) -> io::Result<()> {
        let is_routine = matches!(
            saved.reason,
            SnapshotReason::Asked | SnapshotReason::CutShort
        );
        if Some(worth(&saved)) <= self.floor
            || (is_routine
                && self
                    .windows
                    .iter()
                    .filter(|it| it.0.reason == saved.reason)
                    .count()
                    >= MOST_OF_ROUTINE_REASON)
        {
            self.left_out += 1;
            return Ok(());
        }
        self.release()?;
        let mut bytes = 0;
        for (chunk, edition) in chunks {
            let was_kept = || {
                self.windows
                    .iter()
                    .any(|it| window_of(&it.0).touches(chunk.time_range()))
            };
            if !edition
                .replace(self.edition)
                .is_some_and(|edition| edition == self.edition || was_kept())
            {
                self.writer.append(chunk)?;
            }
            bytes += chunk.size() as u64;
        }
        self.writer.define(&Definition::Snapshot(saved.clone()))?;
        self.windows.push((saved, bytes));
        self.flush()
    }

    fn thin_out(&mut self) -> io::Result<()> {
        self.windows
            .sort_by_key(|it| std::cmp::Reverse(worth(&it.0)));
        let mut bytes = 0;
        let fits = |it: &&(Snapshot, u64)| {
            bytes += it.1;
            bytes <= self.most_bytes / 2
        };
        let dropped = self.windows.split_off(
            self.windows
                .iter()
                .take(MOST_WINDOWS * 3 / 4)
                .take_while(fits)
                .count(),
        );
        self.floor = self.floor.max(dropped.first().map(|it| worth(&it.0)));
        self.left_out += dropped.len() as u64;
        self.windows.sort_by_key(|it| it.0.from_ns);

        let mut reader =
            EventSource::open(format!("/proc/self/fd/{}", self.file.as_raw_fd()).as_ref())
                .map_err(io::Error::other)?;
        let (output, file) = Output::create(&self.path)?;
        let mut writer = Writer::new(file.try_clone()?)?;
        reader.definitions.snapshots = self.windows.iter().map(|it| it.0.clone()).collect();
        std::mem::take(&mut reader.definitions)
            .into_list()
            .try_for_each(|definition| writer.define(&definition))?;
        let kept = TimeRange::join(self.windows.iter().map(|it| window_of(&it.0)));
        let is_kept = |span: TimeRange| {
            kept.get(kept.partition_point(|it| it.to < span.from))
                .is_some_and(|it| it.touches(span))
        };
        reader
            .stored(is_kept)
            .try_for_each(|chunk| writer.append(&chunk?))?;
        writer.flush_definitions()?;
        output.replace()?;
        // Names alone may fill it, and it must not then be written anew each time.
        self.most_bytes = self.most_bytes.max(writer.size() / 2 * 3);
        (self.file, self.writer, self.edition) = (file, writer, self.edition + 1);
        Ok(())
    }

    pub fn left_out(&self) -> Option<String> {
        (self.left_out > 0).then(|| {
            format!(
                "{} windows were left out to keep the file small. The slowest were kept",
                self.left_out
            )
        })
    }

    /// Returns the size of the file, and the number of its windows.
    pub fn finish(mut self) -> io::Result<(u64, usize)> {
        if !self.windows.is_empty() {
            self.release()?;
        }
        Ok((self.writer.finish()?, self.windows.len()))
    }
}

#[cfg(test)]
mod tests {
    use std::ops::ControlFlow;

    use taillight_recording::{Clock, Event, Packer, ThreadId, Ticks, Track, Tracks};

    use super::*;

    #[test]
    fn a_full_file_keeps_the_slowest_windows_with_their_events() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("flight.tl");
        let mut logbook = Logbook::new(path.clone(), File::create(&path).unwrap(), 0).unwrap();
        let (mut track, mut packer) = (Track::of_calls(ThreadId(0)), Packer::new().unwrap());
        let slowness = |time: u64| time * 7919 % 3001;
        for time in 1..=3000 {
            track.push(Ticks(time), Event::Exit);
            let mut held = [(
                packer
                    .pack(&mut track, &Clock::NANOSECONDS, [])
                    .unwrap()
                    .unwrap(),
                None,
            )];
            let saved = Snapshot {
                from_ns: time,
                to_ns: time,
                reason: SnapshotReason::Slow,
                duration_ns: Some(slowness(time)),
                ..Snapshot::default()
            };
            logbook.save(saved, held.iter_mut()).unwrap();
        }
        let (_, windows) = logbook.finish().unwrap();

        let (reader, mut times) = (EventSource::open(&path).unwrap(), Vec::new());
        reader.read(
            &[ThreadId(0)],
            Tracks::Calls,
            TimeRange::ALL,
            |_, time, event| {
                times.extend((event == Event::Exit).then_some(time));
                ControlFlow::Continue(())
            },
        );
        assert!(windows <= MOST_WINDOWS && reader.warnings().is_empty());
        assert_eq!(
            times,
            reader
                .definitions
                .snapshots
                .iter()
                .map(|it| it.from_ns)
                .collect::<Vec<_>>()
        );
        assert!(
            (1..=3000)
                .filter(|&time| slowness(time) > 2250)
                .all(|time| times.contains(&time))
        );
    }
}
