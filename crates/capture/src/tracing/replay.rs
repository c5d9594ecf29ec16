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
use taillight_builder::tasks::Producer;
use taillight_recording::{Run, Settings};
use taillight_runtime::abi::{BLOCK_SLOTS, Memory, Mode, Record, level, marker};

use super::connect::acceptor::NewProcess;
use super::connect::image::ProcessImage;
use super::connect::segment::ProcessSegment;
use super::plan::TracePlan;
use super::process::{EndReason, TracedProcess};
use super::ring::pool::BlockPool;
use super::stubs::Selection;
use super::writer::TraceWriter;
use crate::shared::Shared;

/// The simulated process has few sites, so that random records often name a defined one.
const SITES: u8 = 32;
const MARKERS: u8 = 16;
/// It keeps to a few blocks too, so that random links often name one that is in use.
const BLOCKS: u32 = 8;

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
    memory: Memory<'a>,
    block: u32,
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
        let control = self.memory.control();
        let info = &self.memory.block_infos()[self.block as usize];
        match step.action {
            0..160 => self.write_record(u32::from(site) * Record::SITE_STEP, step.value),
            160..192 => self.write_record(marker::FIRST + u32::from(site % MARKERS), step.value),
            // Define a site.
            192..224 => {
                let site = &self.memory.sites()[usize::from(site)];
                site.hook.store(byte, Relaxed);
                site.probe.store(step.detail, Relaxed);
                site.function.store(wide_value, Relaxed);
            }
            // Write a record that may name anything.
            224..232 => self.write_record(step.value.reverse_bits(), step.value),
            // Leave a hole.
            232 => self.next_slot = (self.next_slot + usize::from(byte)) % BLOCK_SLOTS,
            233 => info.dropped.store(wide_value, Relaxed),
            234 => info.next.store(step.value, Relaxed),
            235 => control.exited.store(wide_value, Relaxed),
            236 => control.mode.word.store(wide_value, Relaxed),
            237 => control.window_closed.store(wide_value, Relaxed),
            238 => self.start_ring(step.value % BLOCKS, wide_value),
            FLUSH.. => {}
        }
    }

    fn start_ring(&mut self, block: u32, began: u64) {
        let info = &self.memory.block_infos()[block as usize];
        info.began.store(began, Relaxed);
        self.memory.control().pool.started.try_push(block, info);
        self.block = block;
        self.next_slot = 0;
    }

    fn write_record(&mut self, what: u32, value: u32) {
        let record = &self.memory.block(self.block).expect("there are that many")[self.next_slot];
        record.what.store(what, Relaxed);
        record.value.store(value, Relaxed);
        record.time.store(self.time, Relaxed);
        self.next_slot = (self.next_slot + 1) % BLOCK_SLOTS;
        if what == marker::NEXT_BLOCK {
            let info = &self.memory.block_infos()[self.block as usize];
            self.block = value % BLOCKS;
            self.next_slot = 0;
            info.next.store(self.block + 1, Relaxed);
        }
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
    let shared = Shared::new(
        builder.clone(),
        Arc::default(),
        symbolizer.clone(),
        run.clone(),
    );
    let mut writer = TraceWriter::new(&shared);
    let reads_counters = true;
    let plan = TracePlan::new(&run, reads_counters, Arc::new(Selection::empty()));

    // The segment's creator is this process, whose code is not to be patched.
    let no_code = Err(io::ErrorKind::NotFound.into());
    let segment = ProcessSegment::simulated()?;
    let image = Arc::new(ProcessImage::new(segment, no_code, Arc::default()));

    let new_process = NewProcess {
        image: image.clone(),
        task: shared
            .registry
            .process(Producer::Tracer, image.pid, Vec::new(), 0),
        pool: BlockPool::new(image.memory()),
        began_ns: 0,
        mode: Mode {
            generation: 1,
            epoch: 0,
            level: level::NORMAL,
        },
        presence: None,
    };
    let mut process = TracedProcess::new(new_process, &plan, &writer.clock);

    let mut target = SimulatedTarget {
        memory: image.memory(),
        block: 0,
        time: writer.clock.now().0,
        next_slot: 0,
    };
    target.start_ring(0, target.time);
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
