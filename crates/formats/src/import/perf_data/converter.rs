//! Converts the kernel's records in a perf.data file, once they are in order of time, to the events
//! of a recording.

use perf_event_open_sys::bindings as abi;
use taillight_builder::ImportWriter;
use taillight_perf::record::{Cursor, Origin, Record, Sample, side_band};
use taillight_recording::{Event, SamplerId, State};

use super::attr::Attr;
use super::features::Features;
use super::kernel;
use super::reorder::QueuedRecord;
use crate::import::warnings::{cut_short, warn_harmless, warn_incomplete};

/// The pid of the mappings of the kernel and its modules.
const KERNEL_PID: u32 = u32::MAX;
/// Replaces kernel addresses that cannot be translated, because no kernel function is there.
const UNNAMED_KERNEL_ADDRESS: u64 = 1;

/// What the file has said about itself so far, and the recording that is being written.
pub struct Converter {
    pub writer: ImportWriter,
    pub features: Features,
    /// The file's events. An event's index is also its [`SamplerId`].
    pub attrs: Vec<Attr>,
    /// For each event, whether it has had a sample. Events without samples get no sampler.
    has_sampler: Vec<bool>,
    /// What turns the file's kernel addresses into this machine's, if it runs the same kernel.
    kernel_shift: Option<u64>,
    lost_records: u64,
}

impl Converter {
    pub fn new(writer: ImportWriter) -> Self {
        Self {
            writer,
            features: Features::default(),
            attrs: Vec::new(),
            has_sampler: Vec::new(),
            kernel_shift: None,
            lost_records: 0,
        }
    }

    pub fn add_attr(&mut self, attr: Attr) {
        if attr.reads_group() {
            warn_incomplete(
                &self.writer,
                "of a group that is sampled together, only the leader was read",
            );
        }
        self.attrs.push(attr);
        self.has_sampler.push(false);
    }

    pub fn convert(&mut self, record: &QueuedRecord) {
        if record.kind != abi::PERF_RECORD_SAMPLE {
            self.convert_side_band(record);
        } else if self.convert_sample(record).is_none() {
            warn_incomplete(&self.writer, cut_short("a record"));
        }
    }

    /// Adds the last warning, and returns the recording's writer.
    pub fn into_writer(self) -> ImportWriter {
        if self.lost_records > 0 {
            let lost = self.lost_records;
            warn_incomplete(
                &self.writer,
                format!("perf dropped {lost} records because a buffer was full"),
            );
        }
        self.writer
    }

    /// `None` if the sample is damaged.
    fn convert_sample(&mut self, record: &QueuedRecord) -> Option<()> {
        let attr = &self.attrs[record.attr_index];
        let sampler = SamplerId(record.attr_index as u32);
        if !self.has_sampler[record.attr_index] {
            self.has_sampler[record.attr_index] = true;
            self.writer.define_sampler(attr.sampler(sampler));
        }
        let mut sample = attr.parse_sample(record.misc, &record.body)?;
        if self.features.is_other_arch && sample.registers.is_some() {
            sample.registers = None;
            warn_incomplete(
                &self.writer,
                "DWARF stacks of another architecture cannot be unwound here",
            );
        }

        let mut kernel_frames: Vec<_> = sample
            .kernel_frames
            .iter()
            .map(|frame| {
                self.running_kernel_address(u64::from_le_bytes(*frame))
                    .to_le_bytes()
            })
            .collect();
        if sample.in_kernel && kernel_frames.is_empty() {
            sample.address = self.running_kernel_address(sample.address);
            // Without a kernel call chain, the sampled address is the one frame above the user stack.
            if sample.registers.is_some() || !sample.user_frames.is_empty() {
                kernel_frames.push(sample.address.to_le_bytes());
            }
        }
        let sample = Sample {
            kernel_frames: &kernel_frames,
            ..sample
        };

        let Origin { pid, tid, time, .. } = record.id.origin;
        let event = Event::Sample {
            sampler,
            stack: self.writer.stack_of(pid, &sample, time),
            weight: sample.weight,
        };
        self.writer.push(pid, tid, time, event);
        Some(())
    }

    fn running_kernel_address(&self, recorded_address: u64) -> u64 {
        match self.kernel_shift {
            Some(shift) => recorded_address.wrapping_add(shift),
            None => UNNAMED_KERNEL_ADDRESS,
        }
    }

    /// Converts a record that is not a sample. `None` if the record is damaged or of no use.
    fn convert_side_band(&mut self, record: &QueuedRecord) -> Option<()> {
        let mut origin = record.id.origin;
        let parsed = side_band(record.kind, record.misc, Cursor(&record.body), &mut origin)?;
        let Origin { pid, tid, time, .. } = origin;
        match parsed {
            Record::Mmap { path, offset, .. } if path.starts_with(kernel::MAPPING_PREFIX) => {
                // perf puts the reference symbol's address where the file offset would be.
                self.locate_kernel(&path[kernel::MAPPING_PREFIX.len()..], offset);
            }
            Record::Mmap {
                addresses,
                offset,
                build_id,
                path,
            } => {
                let is_code = record.misc & abi::PERF_RECORD_MISC_MMAP_DATA == 0;
                if is_code && pid != KERNEL_PID {
                    let build_id = self.features.build_id(path).unwrap_or(build_id);
                    self.writer.map(pid, addresses, offset, path, build_id);
                }
            }
            Record::Comm {
                pid,
                tid,
                name,
                by_exec,
            } => {
                if by_exec {
                    self.writer.exec(pid, tid, name, time);
                } else {
                    self.writer.rename(pid, tid, name, time);
                }
            }
            Record::Fork { pid, tid } => {
                // The body starts with the `u32`s pid, ppid, tid and ptid.
                let mut cursor = Cursor(&record.body);
                let parent_pid = (cursor.read_u64()? >> 32) as u32;
                let parent_tid = (cursor.read_u64()? >> 32) as u32;
                // perf makes up flagged forks for tasks that already ran. They inherit no mappings.
                if record.misc & abi::PERF_RECORD_MISC_FORK_EXEC == 0 {
                    self.writer.fork((parent_pid, parent_tid), (pid, tid), time);
                }
            }
            Record::Exit => self.writer.flush_thread(pid, tid),
            Record::SwitchedIn => {
                let state = State::Running(record.id.cpu?);
                self.writer.push(pid, tid, time, Event::State(state));
            }
            // Without CPUs the switches in are dropped, so the switches out must be too.
            Record::SwitchedOut { preempted } if record.id.cpu.is_some() => {
                let state = if preempted {
                    State::Preempted
                } else {
                    State::Blocked
                };
                self.writer.push(pid, tid, time, Event::State(state));
            }
            Record::Lost { records } => {
                self.lost_records = self.lost_records.saturating_add(records);
                self.writer.push(pid, tid, time, Event::Missed { records });
            }
            _ => {}
        }
        Some(())
    }

    /// Works out `kernel_shift`, given that the recorded kernel had `symbol` at `address`.
    fn locate_kernel(&mut self, symbol: &[u8], address: u64) {
        let build_id = self.features.build_id(kernel::MAPPING_PREFIX);
        if kernel::is_running(build_id, &self.writer.run.kernel) {
            self.kernel_shift = kernel::address_shift(symbol, address);
        } else {
            self.kernel_shift = None;
            warn_harmless(
                &self.writer,
                "kernel functions have no names, because this machine is not known to run that kernel",
            );
        }
    }
}
