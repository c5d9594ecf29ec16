//! The fuzzer's entry point: records a simulated process whose shared memory the fuzzer fills.
//!
//! A target can overwrite its rings and its control block, so no contents may crash the recorder.
//!
//! A control block is the shared memory that holds one process's tracing state. A site is one place
//! in the target that calls a hook or a probe.

use std::fs::File;
use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use taillight_builder::builder::RecordingBuilder;
use taillight_builder::symbolizer::{SymbolRequest, Symbolizer};
use taillight_builder::tasks::{Producer, TaskRegistry};
use taillight_recording::{Run, Settings};
use taillight_runtime::abi::{CONTROL_MAGIC, Control, Record, Ring, level, marker};

use super::connect::acceptor::NewProcess;
use super::connect::image::ProcessImage;
use super::plan::TracePlan;
use super::process::{EndReason, TracedProcess};
use super::ring::RingReader;
use super::writer::TraceWriter;
use crate::sys::Segment;

/// The simulated process has few sites, so that random records often name a defined one.
const SITES: u8 = 32;
const MARKERS: u8 = 16;
const RING_SLOTS: usize = 4096;
const OWNER_ONLY: i32 = 0o600;

/// Actions below this one write to shared memory.
const FLUSH: u8 = 239;
/// This action and all above it poll.
const FIRST_POLL: u8 = 240;

/// Eight bytes of the fuzzer's input.
struct Step {
    /// What to do. Also selects the site or the marker.
    action: u8,
    /// Scales the change of time, and rotates `value` into a 64-bit field.
    shift: u8,
    /// The signed change of time. Also the small operand of actions that need one.
    detail: u16,
    value: u32,
}

impl Step {
    fn decode(bytes: [u8; 8]) -> Self {
        let [action, shift, detail_low, detail_high, value @ ..] = bytes;
        Self {
            action,
            shift,
            detail: u16::from_le_bytes([detail_low, detail_high]),
            value: u32::from_le_bytes(value),
        }
    }
}

/// The target's end of the shared memory.
struct SimulatedTarget<'a> {
    control: &'a Control,
    ring: &'a Ring,
    records: &'a [Record],
    /// In ticks.
    time: u64,
    next_slot: usize,
}

impl SimulatedTarget<'_> {
    /// Advances the time, and makes the step's write to shared memory, if it has one.
    fn apply(&mut self, step: &Step) {
        let time_change = i64::from(step.detail.cast_signed()) << (step.shift % 64);
        self.time = self.time.wrapping_add_signed(time_change);
        let site = step.action % SITES;
        let byte = step.detail as u8;
        let wide_value = u64::from(step.value).rotate_left(step.shift.into());
        let reply = &self.control.reply;
        match step.action {
            0..160 => self.write_record(u32::from(site) * Record::SITE_STEP, step.value),
            160..192 => self.write_record(marker::FIRST + u32::from(site % MARKERS), step.value),
            // Define a site.
            192..224 => {
                let site = &self.control.sites[usize::from(site)];
                site.hook.store(byte, Relaxed);
                site.probe.store(step.detail, Relaxed);
                site.function.store(wide_value, Relaxed);
            }
            // Write a record that may name anything.
            224..232 => self.write_record(step.value.reverse_bits(), step.value),
            // Leave a hole.
            232 => self.next_slot = (self.next_slot + usize::from(byte)) % RING_SLOTS,
            233 => self.ring.dropped.store(wide_value, Relaxed),
            234 => self.ring.retired.store(step.value, Relaxed),
            235 => self.control.exited.store(wide_value, Relaxed),
            236 => reply.number.store(byte.into(), Relaxed),
            237 => reply.opened.store(wide_value, Relaxed),
            238 => reply.settled.store(wide_value, Relaxed),
            FLUSH.. => {}
        }
    }

    fn write_record(&mut self, what: u32, value: u32) {
        let record = &self.records[self.next_slot];
        record.what.store(what, Relaxed);
        record.value.store(value, Relaxed);
        record.time.store(self.time, Relaxed);
        self.next_slot = if what == marker::WRAP {
            0
        } else {
            (self.next_slot + 1) % RING_SLOTS
        };
    }
}

/// Runs each eight of `bytes` as a step of the target or the recorder, and records to `file`.
pub fn replay_ring(bytes: &[u8], file: File) -> io::Result<()> {
    let run = Run {
        settings: Settings {
            budget: 0.05,
            ..Settings::default()
        },
        ..Run::default()
    };
    let builder = Arc::new(RecordingBuilder::for_file(file, &run)?);
    let (symbolizer, symbolizer_thread) = Symbolizer::start(builder.clone())?;
    let mut writer = TraceWriter::new(builder.clone(), symbolizer.clone());
    let reads_counters = true;
    let plan = TracePlan::new(&run, &writer.clock, reads_counters);

    let control = Segment::create(size_of::<Control>(), OWNER_ONLY)?;
    let image = Arc::new(ProcessImage::new(control).expect("it has that size"));
    image.control().header.magic.store(CONTROL_MAGIC, Relaxed);
    let ring_bytes = Ring::RECORDS_AT + RING_SLOTS * size_of::<Record>();
    let ring = Segment::create(ring_bytes, OWNER_ONLY)?;

    let new_process = NewProcess {
        image: image.clone(),
        task: TaskRegistry::new(builder.clone()).process(
            Producer::Tracer,
            image.pid,
            Vec::new(),
            0,
        ),
        began_ns: 0,
        level: level::NORMAL,
    };
    let mut process = TracedProcess::new(new_process, &plan, &writer.clock);
    process.add_ring(RingReader::new(Segment::attach(ring.id())?).expect("it has enough slots"));

    let mut target = SimulatedTarget {
        control: image.control(),
        ring: ring.view().expect("it has that size"),
        records: ring.slice(Ring::RECORDS_AT),
        time: writer.clock.now().0,
        next_slot: 0,
    };
    let (steps, _remainder) = bytes.as_chunks();
    for &step in steps {
        let step = Step::decode(step);
        target.apply(&step);
        match step.action {
            FLUSH => process.flush(&mut writer),
            FIRST_POLL.. => _ = process.poll(&plan, &mut writer),
            _ => {}
        }
    }
    process.end(EndReason::ProcessEnded, &plan, &mut writer);
    symbolizer.ask(SymbolRequest::Finish);
    symbolizer_thread
        .join()
        .expect("the symbolizer does not panic");
    builder.finish().map(drop)
}
