//! Traces one process: drains its rings, and has its functions muted when hooks cost too much.
//!
//! A site is one place in the target that calls a hook or a probe. To mute a function is to stop
//! tracing its calls, to save overhead.

use std::sync::Arc;
use std::sync::atomic::Ordering::Acquire;

use taillight_builder::clock::{self, HookClock};
use taillight_builder::procfs;
use taillight_builder::tasks::{ProcessEntry, Producer};
use taillight_recording::{Event, HookCost, Ticks, TraceLevel, Track};
use taillight_runtime::abi::{Mode, level};

use super::connect::acceptor::NewProcess;
use super::connect::image::ProcessImage;
use super::drain::consumer::{BATCH_RECORDS, RingConsumer};
use super::drain::context::{DrainContext, call_ns};
use super::drain::lookahead;
use super::drain::thread::TracedThread;
use super::muting::muter::{MutedCalls, Muter, Progress};
use super::plan::TracePlan;
use super::ring::RingReader;
use super::sites::registry::SiteRegistry;
use super::warnings;
use super::writer::TraceWriter;
use crate::sys;

/// How long a hook that a signal interrupted has to fill its slot, before the reader skips the slot.
const HOLE_TIMEOUT_NS: f64 = 100e6;
/// A record that is timed further than this in the future is corrupt.
const MAX_FUTURE_NS: f64 = 10e9;

/// Why the recorder stops tracing a process.
pub enum EndReason {
    /// The process exited, was killed or called `exec`.
    ProcessEnded,
    /// The process runs on.
    RecordingEnded,
}

/// The drain thread's state for one process, from `exec` or `fork` to `exec` or exit.
pub struct TracedProcess {
    pub image: Arc<ProcessImage>,
    /// The process in the recording's task registry.
    task: Arc<ProcessEntry>,
    rings: Vec<RingConsumer>,
    sites: SiteRegistry,
    muter: Muter,
    /// The latest measurement by any of the threads.
    hook_cost: HookCost,
    /// Whether `--duration` has passed, and the records from before then have been read.
    duration_is_over: bool,
    /// Every ring has been read up to this time.
    pub read_until: Ticks,
}

/// A [`TracedProcess`] borrowed in parts, so that a ring can be read while the rest is changed.
struct Parts<'a> {
    rings: &'a mut Vec<RingConsumer>,
    muter: &'a mut Muter,
    context: DrainContext<'a>,
}

impl TracedProcess {
    pub fn new(process: NewProcess, plan: &TracePlan, clock: &HookClock) -> Self {
        let muter = Muter::new(
            Track::of_calls(process.task.control_track()),
            plan.settings.budget,
            process.level,
            clock.now(),
            process.began_ns,
        );
        Self {
            image: process.image,
            task: process.task,
            rings: Vec::new(),
            sites: SiteRegistry::new(process.level),
            muter,
            hook_cost: HookCost::default(),
            duration_is_over: false,
            read_until: clock.now(),
        }
    }

    pub fn add_ring(&mut self, reader: RingReader) {
        self.rings.push(RingConsumer::new(reader));
    }

    fn parts<'a>(&'a mut self, plan: &'a TracePlan, writer: &'a mut TraceWriter) -> Parts<'a> {
        let max_future_ticks = (MAX_FUTURE_NS / writer.clock.ns_per_tick) as u64;
        let latest_valid_time = Ticks(writer.clock.now().0 + max_future_ticks);
        Parts {
            rings: &mut self.rings,
            muter: &mut self.muter,
            context: DrainContext {
                image: &self.image,
                task: &self.task,
                plan,
                sites: &mut self.sites,
                hook_cost: &mut self.hook_cost,
                writer,
                latest_valid_time,
                duration_is_over: self.duration_is_over,
            },
        }
    }

    fn threads(&mut self) -> impl Iterator<Item = &mut TracedThread> {
        self.rings
            .iter_mut()
            .filter_map(|ring| ring.thread.as_mut())
    }

    /// Reads a batch from each ring, and then sends the process any change in what to trace.
    ///
    /// Returns the number of records in the largest batch.
    pub fn poll(&mut self, plan: &TracePlan, writer: &mut TraceWriter) -> usize {
        let now_ns = clock::now_ns();
        // Checked before reading, so that the calls made during the request are read below.
        let has_reply = self.muter.has_reply(self.image.control());
        let largest_batch = self.drain_rings(plan, writer, now_ns);
        let progress = if largest_batch < BATCH_RECORDS {
            Progress::CaughtUp
        } else {
            Progress::Behind
        };

        if has_reply {
            self.take_reply(&writer.clock, now_ns);
        }
        if progress == Progress::CaughtUp && !self.duration_is_over && plan.is_over(now_ns) {
            self.end_duration(plan, writer);
        }
        let level = plan.level_at(now_ns);
        if level == level::OFF {
            // No record names a new site now, yet its hook call has to be patched out.
            self.sites.resolve_listed(&self.image, plan, writer);
        }
        let control = self.image.control();
        self.muter
            .send_request(control, &mut self.sites, level, progress, now_ns);
        largest_batch
    }

    /// Reads a batch from each ring, and queues the functions to mute. Returns the largest batch.
    fn drain_rings(&mut self, plan: &TracePlan, writer: &mut TraceWriter, now_ns: u64) -> usize {
        let now = writer.clock.now();
        let hole_timeout_ticks = (HOLE_TIMEOUT_NS / writer.clock.ns_per_tick) as u64;
        let hole_deadline = Ticks(now.0.saturating_sub(hole_timeout_ticks));
        let Parts {
            rings,
            muter,
            mut context,
        } = self.parts(plan, writer);
        let mut largest_batch = 0;
        let mut read_until = now;
        rings.retain_mut(|ring| {
            if ring.reader.is_retired() {
                ring.close(now, &mut context);
                return false;
            }
            let records = ring.read_batch(hole_deadline, &mut context);
            largest_batch = largest_batch.max(records);
            if records >= BATCH_RECORDS {
                // The ring has a backlog.
                if let Some(thread) = &ring.thread {
                    read_until = read_until.min(thread.track.last());
                }
                if muter.is_idle()
                    && let Some(budget) = plan.budget()
                {
                    let groups = lookahead::groups_to_mute(&ring.reader, budget, &mut context);
                    muter.queue_mutes(groups, 0.0, now_ns);
                }
            }
            if records > 0
                && let Some(thread) = &mut ring.thread
                && let Some(decision) = thread.finish_batch(&mut context)
            {
                muter.queue_mutes(decision.groups, decision.debt_ns, now_ns);
            }
            true
        });
        self.read_until = read_until;
        largest_batch
    }

    /// Passes the process's reply to the muter, with what muted functions have cost meanwhile.
    fn take_reply(&mut self, clock: &HookClock, now_ns: u64) {
        let mut count = 0;
        for thread in self.threads() {
            count = count.max(std::mem::take(&mut thread.muted_calls));
        }
        let muted_calls = MutedCalls {
            count,
            call_ns: call_ns(self.hook_cost),
        };
        let control = self.image.control();
        self.muter
            .take_reply(control, &mut self.sites, muted_calls, clock, now_ns);
    }

    /// Turns tracing off in every track, without waiting for the threads to report the change.
    /// A thread that makes few calls would not report it for a long time.
    fn end_duration(&mut self, plan: &TracePlan, writer: &mut TraceWriter) {
        self.duration_is_over = true;
        let now = writer.clock.now();
        let mut parts = self.parts(plan, writer);
        parts.muter.track.push(now, Event::Level(TraceLevel::Off));
        for ring in parts.rings {
            if let Some(thread) = &mut ring.thread {
                thread.change_mode(Mode::new(0, level::OFF), now, &mut parts.context);
            }
        }
    }

    /// Writes the pending events of every track, and any new warnings.
    pub fn flush(&mut self, writer: &mut TraceWriter) {
        let pid = self.image.pid;
        let task = self.task.clone();
        for thread in self.threads().filter(|thread| thread.track.pending() > 0) {
            // Most programs name a thread after it has started.
            if let Some(status) = procfs::status(pid, thread.tid) {
                task.rename(Producer::Tracer, thread.tid, &status.name);
            }
            thread.write_chunk(writer);
        }
        writer.write_chunk(&mut self.muter.track, []);
        warnings::warn_of_process_failures(&self.image, &self.muter, &writer.builder);
    }

    /// Reads what is left in the rings, and ends every track.
    pub fn end(mut self, reason: EndReason, plan: &TracePlan, writer: &mut TraceWriter) {
        writer.clock.sync();
        let now = writer.clock.now();
        // Zero unless the process ran its exit handlers.
        let exited = Ticks(self.image.control().exited.load(Acquire));
        let exited_normally = exited.0 != 0 && exited <= now;
        let ended = if exited_normally { exited } else { now };

        let mut parts = self.parts(plan, writer);
        for mut ring in parts.rings.drain(..) {
            ring.close(ended, &mut parts.context);
        }
        let control = self.image.control();
        if self.muter.has_reply(control) {
            self.muter.take_reply(
                control,
                &mut self.sites,
                MutedCalls::default(),
                &writer.clock,
                clock::now_ns(),
            );
        }
        self.muter.track.push(ended, Event::Level(TraceLevel::Off));
        self.flush(writer);

        match reason {
            EndReason::ProcessEnded => {
                let cut_short = !exited_normally;
                self.task
                    .end(writer.clock.map.nanoseconds(ended), cut_short);
            }
            // The process's patching thread waits on this futex. Once awake, it checks on the recorder.
            EndReason::RecordingEnded => sys::futex_wake(&self.image.control().request.number),
        }
    }
}
