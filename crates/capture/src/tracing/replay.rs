//! Records a made-up process, whose shared memory holds whatever a fuzzer says.

use std::fs::File;
use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use taillight_recording::{Run, Settings};
use taillight_runtime::abi::{CONTROL_MAGIC, Control, Record, Ring, level, marker};

use super::image::Image;
use super::process::Process;
use super::ring::RingReader;
use super::scribe::Scribe;
use super::tracer::Plan;
use crate::sys::Segment;
use taillight_builder::builder::RecordingBuilder;
use taillight_builder::symbolizer::{SymbolRequest, Symbolizer};
use taillight_builder::tasks::{Producer, TaskRegistry};

const SITES: u8 = 32;
const SLOTS: usize = 4096;

/// Each eight bytes are a step: what to write, how to change the time, a detail, and a value.
pub fn replay_ring(bytes: &[u8], file: File) -> io::Result<()> {
    let run = Run {
        settings: Settings {
            budget: 0.05,
            ..Settings::default()
        },
        ..Run::default()
    };
    let builder = Arc::new(RecordingBuilder::for_file(file, &run)?);
    let (symbolizer, naming) = Symbolizer::start(builder.clone())?;
    let mut scribe = Scribe::new(builder.clone(), symbolizer.clone());
    let plan = Plan::new(&run, &scribe, true);
    let image = Arc::new(
        Image::new(Segment::create(size_of::<Control>(), 0o600)?).expect("it has that size"),
    );
    let (control, ring) = (
        image.control(),
        Segment::create(Ring::RECORDS_AT + SLOTS * size_of::<Record>(), 0o600)?,
    );
    let member =
        TaskRegistry::new(builder.clone()).process(Producer::Tracer, image.pid, Vec::new(), 0);
    let mut process = Process::new(image.clone(), member, 0, level::NORMAL, &plan, &mut scribe);
    process.add_ring(RingReader::new(Segment::attach(ring.id())?).expect("it has enough slots"));
    control.header.magic.store(CONTROL_MAGIC, Relaxed);
    let (header, records) = (
        ring.view::<Ring>().expect("it has that size"),
        ring.slice::<Record>(Ring::RECORDS_AT),
    );
    let (mut time, mut slot) = (scribe.clock.now().0, 0);
    for &[action, shift, low, high, value @ ..] in bytes.as_chunks::<8>().0 {
        let (detail, value, site) = (
            u16::from_le_bytes([low, high]),
            u32::from_le_bytes(value),
            action % SITES,
        );
        let (shared, wide) = (
            &control.sites[usize::from(site)],
            u64::from(value).rotate_left(shift.into()),
        );
        time = time.wrapping_add_signed(i64::from(detail.cast_signed()) << (shift % 64));
        let mut write = |what| {
            records[slot].what.store(what, Relaxed);
            records[slot].value.store(value, Relaxed);
            records[slot].time.store(time, Relaxed);
            slot = if what == marker::WRAP {
                0
            } else {
                (slot + 1) % SLOTS
            };
        };
        match action {
            0..160 => write(u32::from(site) * Record::SITE_STEP),
            160..192 => write(marker::FIRST + u32::from(site % 16)),
            192..224 => {
                shared.hook.store(low, Relaxed);
                shared.probe.store(detail, Relaxed);
                shared.function.store(wide, Relaxed);
            }
            224..232 => write(value.reverse_bits()),
            232 => slot = (slot + usize::from(low)) % SLOTS,
            233 => header.dropped.store(wide, Relaxed),
            234 => header.retired.store(value, Relaxed),
            235 => control.exited.store(wide, Relaxed),
            236 => control.reply.number.store(low.into(), Relaxed),
            237 => control.reply.opened.store(wide, Relaxed),
            238 => control.reply.settled.store(wide, Relaxed),
            239 => process.flush(&mut scribe),
            240.. => _ = process.poll(&plan, &mut scribe),
        }
    }
    process.end(true, &plan, &mut scribe);
    symbolizer.ask(SymbolRequest::Finish);
    naming.join().expect("the namer does not panic");
    builder.finish().map(drop)
}
