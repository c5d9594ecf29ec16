//! Converts the kernel's records in a perf.data file, once they are in order of time, to the events
//! of a recording.

use perf_event_open_sys::bindings as abi;
use taillight_builder::ImportWriter;
use taillight_perf::record::{Cursor, Origin, Record, Sample, side_band};
use taillight_recording::{Event, Sampler, SamplerId, State};

use super::attr::{Attr, word_at};
use super::features::Features;
use super::kernel;
use super::reorder::QueuedRecord;
use crate::import::warnings::{cut_short, warn_harmless, warn_incomplete};

/// The pid of the mappings of the kernel and its modules.
const KERNEL_PID: u32 = u32::MAX;
/// perf's `PERF_RECORD_MISC_LOST_SAMPLES_BPF`: the user's `--filter` dropped the samples.
const FILTERED_BY_BPF: u32 = 1 << 15;
/// Replaces kernel addresses that cannot be translated, because no kernel function is there.
const UNNAMED_KERNEL_ADDRESS: u64 = 1;

/// What the file has said about itself so far, and the recording that is being written.
pub struct Converter {
    pub writer: ImportWriter,
    pub features: Features,
    pub attrs: Vec<Attr>,
    /// For each event, its sampler once it has had a sample.
    samplers: Vec<Option<Sampler>>,
    /// What turns the file's kernel addresses into this machine's, if it runs the same kernel.
    kernel_shift: Option<u64>,
    /// The sum of the `PERF_RECORD_LOST` records.
    lost_records: u64,
    /// The sum of the `PERF_RECORD_LOST_SAMPLES` records. Newer versions of perf write these at the end of
    /// the file, and they count again the samples that are already in `lost_records`.
    lost_samples: u64,
    throttles: u64,
    /// The thread and time of the latest sample. Losses that have no time of their own are put there.
    last_sampled: Option<Origin>,
}

impl Converter {
    pub fn new(writer: ImportWriter) -> Self {
        Self {
            writer,
            features: Features::default(),
            attrs: Vec::new(),
            samplers: Vec::new(),
            kernel_shift: None,
            lost_records: 0,
            lost_samples: 0,
            throttles: 0,
            last_sampled: None,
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
        self.samplers.push(None);
    }

    pub fn convert(&mut self, record: &QueuedRecord) {
        if record.kind == abi::PERF_RECORD_LOST_SAMPLES {
            if record.misc & FILTERED_BY_BPF == 0 {
                self.lost_samples = self.lost_samples.saturating_add(word_at(&record.body, 0));
            }
        } else if record.kind == abi::PERF_RECORD_THROTTLE {
            self.throttles += 1;
        } else if record.kind == abi::PERF_RECORD_AUX {
            warn_incomplete(
                &self.writer,
                "its hardware trace is not read. `perf inject --itrace` makes samples of it",
            );
        } else if record.kind != abi::PERF_RECORD_SAMPLE {
            self.convert_side_band(record);
        } else if self.convert_sample(record).is_none() {
            warn_incomplete(&self.writer, cut_short("a record"));
        }
    }

    /// Adds the last warnings, and returns the recording's writer.
    pub fn into_writer(mut self) -> ImportWriter {
        let records = self.lost_samples.saturating_sub(self.lost_records);
        if records > 0
            && let Some(Origin { pid, tid, time, .. }) = self.last_sampled
        {
            self.writer.push(pid, tid, time, Event::Missed { records });
        }
        let lost = self.lost_records.max(self.lost_samples);
        if lost > 0 {
            warn_incomplete(
                &self.writer,
                format!("perf dropped {lost} records, as it does when a buffer is full"),
            );
        }
        if self.throttles > 0 {
            let times = self.throttles;
            warn_incomplete(
                &self.writer,
                format!(
                    "the kernel throttled sampling {times} times, and took no samples until its next tick. A lower -F avoids that"
                ),
            );
        }
        self.writer
    }

    /// The sampler of the event at `index`, which is defined at its first sample.
    fn sampler_of(&mut self, index: usize) -> SamplerId {
        if let Some(sampler) = &self.samplers[index] {
            return sampler.id;
        }
        let attr = &self.attrs[index];
        let known = || {
            self.attrs
                .iter()
                .zip(&self.samplers)
                .filter_map(|(attr, sampler)| Some((attr, sampler.as_ref()?)))
        };
        let sampler = match known().find(|(other, _)| other.is_twin_of(attr)) {
            Some((_, twin)) => twin.clone(),
            None => {
                let mut sampler = attr.sampler(SamplerId(index as u32));
                // Two events may have one name, as `cycles:k` and `cycles:u` do. The later gets a distinct one.
                if known().any(|(_, other)| other.event == sampler.event) {
                    sampler.event = format!(
                        "{} ({})",
                        attr.name.as_ref().unwrap_or(&sampler.event),
                        index + 1
                    );
                }
                self.writer.define_sampler(sampler.clone());
                sampler
            }
        };
        self.samplers[index].insert(sampler).id
    }

    /// `None` if the sample is damaged.
    fn convert_sample(&mut self, record: &QueuedRecord) -> Option<()> {
        let sampler = self.sampler_of(record.attr_index);
        let attr = &self.attrs[record.attr_index];
        self.last_sampled = Some(record.id.origin);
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
