//! perf's `perf.data`.

mod attr;
mod container;

use std::fs::File;
use std::path::PathBuf;

use rustc_hash::FxHashMap;
use taillight_builder::ImportWriter;
use taillight_perf::record::{Cursor, Origin, Record, Sample, side_band};
use taillight_recording::{Event, EventSource, SamplerId, State};

use self::attr::Attr;
use crate::{Error, cut_short, refuse};

pub const MAGIC: &[u8] = b"PERFILE2";

const SAMPLE: u32 = 9;
const BUILD_ID: u32 = 67;
const FINISHED_ROUND: u32 = 68;
/// Set on a mapping that holds no code.
const DATA_MAPPING: u32 = 1 << 13;
const KERNEL_PREFIX: &[u8] = b"[kernel.kallsyms]";
/// With this much waiting to be put in order, the older half goes ahead.
const MOST_WAITING_BYTES: usize = 64 << 20;

struct Waiting {
    origin: Origin,
    cpu: Option<u32>,
    attr: usize,
    kind: u32,
    flags: u32,
    body: Vec<u8>,
}

struct Importer {
    writer: ImportWriter,
    attrs: Vec<(Attr, bool)>,
    by_id: FxHashMap<u64, usize>,
    build_ids: FxHashMap<Vec<u8>, Vec<u8>>,
    /// What turns the file's kernel addresses into this machine's, if it runs the same kernel.
    kernel_shift: Option<u64>,
    is_foreign: bool,
    /// Each CPU's records are in order, and a round has some of each.
    waiting: Vec<Waiting>,
    waiting_bytes: usize,
    /// The latest time by the end of the last round, and so far.
    latest: (u64, u64),
    lost: u64,
}

fn string(cursor: &mut Cursor) -> Option<String> {
    let length = cursor.read_u32()?;
    Some(String::from_utf8_lossy(Cursor(cursor.bytes(length.into())?).text()?).into())
}

/// Where the running kernel has this symbol.
fn kernel_address(name: &[u8]) -> Option<u64> {
    use std::io::BufRead;
    let lines = std::io::BufReader::new(File::open("/proc/kallsyms").ok()?)
        .lines()
        .map_while(Result::ok);
    let line = lines
        .into_iter()
        .find(|line| line.as_bytes().rsplit(|&byte| byte == b' ').next() == Some(name))?;
    u64::from_str_radix(line.split(' ').next()?, 16)
        .ok()
        .filter(|&address| address > 0)
}

impl Importer {
    fn take(&mut self, kind: u32, flags: u32, body: &[u8]) -> Result<(), Error> {
        match kind {
            container::ATTR => {
                let size = Cursor(body).read_u64().map_or(0, |word| word >> 32) as usize;
                let (attr, ids) = body.split_at(size.min(body.len()));
                self.by_id.extend(
                    ids.as_chunks()
                        .0
                        .iter()
                        .map(|id| (u64::from_le_bytes(*id), self.attrs.len())),
                );
                self.attrs.push((Attr::new(attr), false));
                if Attr::new(attr).reads_group() {
                    self.writer.warn(
                        true,
                        "of a group that is sampled together, only the leader was read".into(),
                    );
                }
            }
            container::FEATURE => _ = self.feature(Cursor(body)),
            BUILD_ID => _ = self.build_id(flags, body),
            FINISHED_ROUND => {
                let until = std::mem::replace(&mut self.latest.0, self.latest.1);
                self.release(until);
            }
            ..container::ATTR if self.attrs.is_empty() => {
                return refuse("it has records before its list of events");
            }
            ..container::ATTR => self
                .queue(kind, flags, body)
                .unwrap_or_else(|| self.writer.warn(true, cut_short("a record"))),
            _ => {}
        }
        Ok(())
    }

    fn feature(&mut self, mut cursor: Cursor) -> Option<()> {
        match cursor.read_u64()? {
            2 => {
                while let Some(heading) = cursor.read_u64() {
                    self.build_id(
                        (heading >> 32) as u32,
                        cursor.bytes((heading >> 48).checked_sub(8)?)?,
                    );
                }
            }
            3 => self.writer.run.host = string(&mut cursor)?,
            4 => self.writer.run.kernel = string(&mut cursor)?,
            6 => self.is_foreign = string(&mut cursor)? != std::env::consts::ARCH,
            11 => {
                self.writer.run.command = (0..cursor.read_u32()?)
                    .map_while(|_| string(&mut cursor))
                    .collect()
            }
            12 => {
                let (count, attr_bytes) = (cursor.read_u32()?, cursor.read_u32()?);
                for (attr, _) in self.attrs.iter_mut().take(count as usize) {
                    let ids = cursor.bytes(attr_bytes.into()).and(cursor.read_u32())?;
                    attr.name = string(&mut cursor);
                    cursor.bytes(8 * u64::from(ids))?;
                }
            }
            _ => {}
        }
        Some(())
    }

    fn build_id(&mut self, flags: u32, body: &[u8]) -> Option<()> {
        let (id, path) = (body.get(4..28)?, Cursor(body.get(28..)?).text()?);
        let length = if flags & 1 << 15 != 0 {
            id[20].into()
        } else {
            id[..20].iter().rposition(|&byte| byte != 0)? + 1
        };
        self.build_ids.insert(path.into(), id.get(..length)?.into());
        Some(())
    }

    fn queue(&mut self, kind: u32, flags: u32, body: &[u8]) -> Option<()> {
        let id = Some(&self.attrs[0].0)
            .filter(|_| self.attrs.len() > 1)
            .and_then(|first| first.identifier(body, kind == SAMPLE));
        let attr = id.and_then(|id| self.by_id.get(&id)).copied().unwrap_or(0);
        let layout = &self.attrs[attr].0;
        let (mut origin, cpu) = if kind == SAMPLE {
            layout.head(&mut Cursor(body), &mut Sample::default())
        } else {
            layout.trailer(body)
        }?;
        origin.time = origin.time.min(i64::MAX as u64);
        self.latest.1 = self.latest.1.max(origin.time);
        self.waiting_bytes += body.len() + size_of::<Waiting>();
        self.waiting.push(Waiting {
            origin,
            cpu,
            attr,
            kind,
            flags,
            body: body.into(),
        });
        if self.waiting_bytes > MOST_WAITING_BYTES {
            self.waiting.sort_by_key(|it| it.origin.time);
            self.release(self.waiting[self.waiting.len() / 2].origin.time);
        }
        Some(())
    }

    fn release(&mut self, until: u64) {
        let mut waiting = std::mem::take(&mut self.waiting);
        waiting.sort_by_key(|it| it.origin.time);
        for record in waiting.drain(..waiting.partition_point(|it| it.origin.time <= until)) {
            self.waiting_bytes -= record.body.len() + size_of::<Waiting>();
            if record.kind != SAMPLE {
                self.side_band(&record);
            } else if self.sample(&record).is_none() {
                self.writer.warn(true, cut_short("a record"));
            }
        }
        self.waiting = waiting;
    }

    fn sample(&mut self, record: &Waiting) -> Option<()> {
        let (Origin { pid, tid, time, .. }, sampler) =
            (record.origin, SamplerId(record.attr as u32));
        let (attr, is_defined) = &mut self.attrs[record.attr];
        if !std::mem::replace(is_defined, true) {
            self.writer.define_sampler(attr.sampler(sampler));
        }
        let (mut cursor, mut sample) = (
            Cursor(&record.body),
            Sample {
                in_kernel: record.flags & 7 != 2,
                ..Sample::default()
            },
        );
        attr.head(&mut cursor, &mut sample)
            .and(attr.rest(&mut cursor, &mut sample))?;
        if self.is_foreign && sample.registers.take().is_some() {
            self.writer.warn(
                true,
                "DWARF stacks of another architecture cannot be unwound here".into(),
            );
        }
        // No function of this machine's kernel is at address 1.
        let shifted = |address: u64| {
            self.kernel_shift
                .map_or(1, |shift| address.wrapping_add(shift))
        };
        let mut kernel: Vec<_> = sample
            .kernel_frames
            .iter()
            .map(|word| shifted(u64::from_le_bytes(*word)).to_le_bytes())
            .collect();
        if sample.in_kernel && kernel.is_empty() {
            sample.address = shifted(sample.address);
            kernel.extend(
                (sample.registers.is_some() || !sample.user_frames.is_empty())
                    .then_some(sample.address.to_le_bytes()),
            );
        }
        let stack = self.writer.stack_of(
            pid,
            &Sample {
                kernel_frames: &kernel,
                ..sample
            },
            time,
        );
        self.writer.push(
            pid,
            tid,
            time,
            Event::Sample {
                sampler,
                stack,
                weight: sample.weight,
            },
        );
        Some(())
    }

    fn side_band(&mut self, record: &Waiting) -> Option<()> {
        let mut origin = record.origin;
        let parsed = side_band(record.kind, record.flags, Cursor(&record.body), &mut origin)?;
        let (Origin { pid, tid, time, .. }, writer) = (origin, &mut self.writer);
        match parsed {
            Record::Mmap { path, offset, .. } if path.starts_with(KERNEL_PREFIX) => {
                let notes = std::fs::read("/sys/kernel/notes").unwrap_or_default();
                let release =
                    std::fs::read_to_string("/proc/sys/kernel/osrelease").unwrap_or_default();
                let is_same = match self
                    .build_ids
                    .get(KERNEL_PREFIX)
                    .filter(|id| !id.is_empty())
                {
                    Some(id) => notes.windows(id.len()).any(|bytes| bytes == id),
                    None => release.trim() == writer.run.kernel,
                };
                let here =
                    kernel_address(&path[KERNEL_PREFIX.len()..]).filter(|_| is_same && offset > 0);
                self.kernel_shift = here.map(|address| address.wrapping_sub(offset));
                if !is_same {
                    writer.warn(
                        false,
                        "kernel functions have no names, because this machine is not known to run that kernel".into(),
                    );
                }
            }
            Record::Mmap {
                addresses,
                offset,
                build_id,
                path,
            } if pid != u32::MAX && record.flags & DATA_MAPPING == 0 => {
                let build_id = self.build_ids.get(path).map_or(build_id, Vec::as_slice);
                writer.map(pid, addresses, offset, path, build_id);
            }
            Record::Comm {
                pid,
                tid,
                name,
                by_exec,
            } => {
                if by_exec {
                    writer.end_process(pid);
                }
                writer.rename(pid, tid, name, time);
            }
            Record::Fork { pid, tid } => {
                let mut cursor = Cursor(&record.body);
                let parent = (
                    (cursor.read_u64()? >> 32) as u32,
                    (cursor.read_u64()? >> 32) as u32,
                );
                // perf describes what already ran as forks, which are not to copy any mappings.
                if record.flags & DATA_MAPPING == 0 {
                    writer.fork(parent, (pid, tid), time);
                }
            }
            Record::Exit => writer.rest_thread(pid, tid),
            Record::SwitchedIn => {
                writer.push(pid, tid, time, Event::State(State::Running(record.cpu?)))
            }
            Record::SwitchedOut { preempted } if record.cpu.is_some() => {
                writer.push(
                    pid,
                    tid,
                    time,
                    Event::State(if preempted {
                        State::Preempted
                    } else {
                        State::Blocked
                    }),
                );
            }
            Record::Lost { records } => {
                self.lost = self.lost.saturating_add(records);
                writer.push(pid, tid, time, Event::Missed { records });
            }
            _ => {}
        }
        Some(())
    }
}

pub fn import(file: File, folders: Vec<PathBuf>) -> Result<EventSource, Error> {
    let (attrs, by_id, build_ids, kernel_shift, is_foreign, waiting, waiting_bytes, latest, lost) =
        Default::default();
    let writer = ImportWriter::new("perf.data", folders)?;
    let mut it = Importer {
        writer,
        attrs,
        by_id,
        build_ids,
        kernel_shift,
        is_foreign,
        waiting,
        waiting_bytes,
        latest,
        lost,
    };
    if !container::read(file, &mut |kind, flags, body| it.take(kind, flags, body))? {
        it.writer.warn(true, cut_short("the file"));
    }
    it.release(u64::MAX);
    if it.lost > 0 {
        it.writer.warn(
            true,
            format!("perf dropped {} records because a buffer was full", it.lost),
        );
    }
    Ok(it.writer.finish()?)
}
