//! Traces one process: drains its rings, and has its functions muted when hooks cost too much.
//!
//! A site is one place in the target that calls a hook or a probe. To mute a function is to stop
//! tracing its calls, to save overhead.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, SeqCst};
use std::time::Duration;

use rustc_hash::FxHashSet;
use taillight_builder::clock::{self, HookClock};
use taillight_builder::procfs;
use taillight_builder::tasks::{ProcessEntry, Producer};
use taillight_recording::{Clock, Delay, Event, HookCost, Thread, Ticks, TraceLevel, Track};
use taillight_runtime::abi::{Mode, level};

use super::connect::acceptor::NewProcess;
use super::connect::attach::Presence;
use super::connect::image::ProcessImage;
use super::drain::consumer::{BATCH_RECORDS, RingConsumer};
use super::drain::context::{DrainContext, charged_call_ns};
use super::drain::lookahead;
use super::drain::thread::TracedThread;
use super::muting::counter::{StubCounter, ThreadSleep};
use super::muting::muter::{Moment, MutedCalls, Muter, Progress};
use super::muting::transition::Target;
use super::patching::HookCallPatcher;
use super::plan::TracePlan;
use super::ring::pool::BlockPool;
use super::sites::registry::SiteRegistry;
use super::stubs::Stop;
use super::warnings;
use super::writer::TraceWriter;
use crate::waits::ProcessObjects;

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
    pool: BlockPool,
    /// Whether any thread has recorded.
    has_had_rings: bool,
    sites: SiteRegistry,
    objects: ProcessObjects,
    muter: Muter,
    counter: StubCounter,
    /// A control track for the stops, once there are any.
    stops: Option<Track>,
    patcher: HookCallPatcher,
    /// The mode that the process started in.
    first_mode: Mode,
    /// The latest measurement by any of the threads.
    hook_cost: HookCost,
    /// Whether `--duration` has passed, and the records from before then have been read.
    duration_is_over: bool,
    /// Every ring has been read up to this time.
    pub read_until: Ticks,
    _presence: Option<Presence>,
}

/// A [`TracedProcess`] borrowed in parts, so that a ring can be read while the rest is changed.
struct Parts<'a> {
    rings: &'a mut Vec<RingConsumer>,
    pool: &'a mut BlockPool,
    muter: &'a mut Muter,
    context: DrainContext<'a>,
}

impl TracedProcess {
    pub fn new(process: NewProcess, plan: &TracePlan, clock: &HookClock) -> Self {
        // The process has been recording since before the drain thread heard of it.
        let age_ns = clock::now_ns().saturating_sub(process.began_ns);
        let age_ticks = (age_ns as f64 / clock.ns_per_tick) as u64;
        let began = Ticks(clock.now().0.saturating_sub(age_ticks));
        let muter = Muter::new(
            Track::of_calls(process.task.control_track()),
            plan.settings.budget,
            process.mode,
            began,
            process.began_ns,
        );
        Self {
            rings: Vec::new(),
            pool: process.pool,
            has_had_rings: false,
            sites: SiteRegistry::new(process.mode.level),
            objects: ProcessObjects::new(process.image.pid),
            muter,
            counter: StubCounter::new(plan.budget(), process.began_ns),
            stops: None,
            patcher: HookCallPatcher::new(process.image.clone()),
            first_mode: process.mode,
            hook_cost: HookCost::default(),
            duration_is_over: false,
            read_until: began,
            image: process.image,
            task: process.task,
            _presence: process.presence,
        }
    }

    /// When the process's window is to close, if one is open.
    pub fn window_ends(&self) -> Option<Ticks> {
        self.muter.window_ends()
    }

    /// Whether the process has had anything to record.
    pub fn is_traced(&self) -> bool {
        self.image.is_instrumented()
            || self.has_had_rings
            || self.image.control().pool.rings.load(Acquire) > 0
    }

    /// The patched functions that are to get their own bytes back, by their first sites.
    pub fn take_removed_sites(&mut self) -> FxHashSet<u32> {
        std::mem::take(&mut self.sites.stubs.newly_removed)
    }

    pub fn record_stop(&mut self, stop: &Stop) {
        let track = (self.stops).get_or_insert_with(|| {
            Track::of_calls(self.task.control_thread(0, Thread::STOPS.into()))
        });
        let ns = stop.ended_ns.saturating_sub(stop.began_ns);
        track.push(Ticks(stop.ended_ns), Event::Stopped { ns });
    }

    fn parts<'a>(&'a mut self, plan: &'a TracePlan, writer: &'a mut TraceWriter) -> Parts<'a> {
        let max_future_ticks = (MAX_FUTURE_NS / writer.clock.ns_per_tick) as u64;
        let latest_valid_time = Ticks(writer.clock.now().0 + max_future_ticks);
        Parts {
            rings: &mut self.rings,
            pool: &mut self.pool,
            muter: &mut self.muter,
            context: DrainContext {
                image: &self.image,
                task: &self.task,
                plan,
                sites: &mut self.sites,
                objects: &mut self.objects,
                hook_cost: &mut self.hook_cost,
                writer,
                latest_valid_time,
                duration_is_over: self.duration_is_over,
            },
        }
    }

    fn threads(&mut self) -> impl Iterator<Item = &mut TracedThread> {
        self.rings.iter_mut().map(|ring| &mut ring.thread)
    }

    /// Reads a batch from each ring, and then makes any change in what to trace.
    ///
    /// Returns the number of records in the largest batch.
    pub fn poll(&mut self, plan: &TracePlan, writer: &mut TraceWriter) -> usize {
        let moment = moment(&writer.clock);
        // Done before reading, so that the calls made during the transition are read below.
        let transition_is_done = self.advance_transition(&writer.clock);
        self.add_started_rings(plan, writer);
        let largest_batch = self.drain_rings(plan, writer, moment.now_ns);
        let progress = if largest_batch < BATCH_RECORDS {
            Progress::CaughtUp
        } else {
            Progress::Behind
        };

        if transition_is_done {
            self.finish_transition(moment);
        }
        if progress == Progress::CaughtUp && !self.duration_is_over && plan.is_over(moment.now_ns) {
            self.end_duration(plan, writer);
        }
        let level = plan.level_at(moment.now_ns);
        if level == level::OFF {
            // No record names a new site now, yet its hook call has to be patched out.
            self.sites.resolve_listed(&self.image, plan, writer);
        }
        // Preparing a block takes longer than filling it, so a recorder that is behind would fall
        // further behind. Threads then prepare their own, unless they wait for the recorder to.
        if progress == Progress::CaughtUp || plan.settings.lossless {
            let image = &self.image;
            self.pool.fill_reserve(image.memory(), |block, bytes| {
                image.prepare_block(block, bytes)
            });
        }
        let call_ns = charged_call_ns(self.hook_cost, &self.sites);
        let clock = &writer.clock;
        let sleeps = self.rings.iter_mut().map(|ring| ThreadSleep {
            tid: ring.thread.tid,
            ns: clock.ticks_to_ns(ring.thread.take_slept(clock.now())),
        });
        let too_hot = (self.counter).update(
            self.image.memory(),
            &self.sites,
            call_ns,
            sleeps,
            moment.now_ns,
        );
        self.muter.queue_removals(too_hot);
        let mut target = Target {
            memory: self.image.memory(),
            code: &mut self.patcher,
            now: &|| writer.clock.now(),
        };
        self.muter
            .begin_due(&mut target, &mut self.sites, level, progress, moment);
        largest_batch
    }

    /// Returns whether a transition is done.
    pub fn advance_transition(&mut self, clock: &HookClock) -> bool {
        let mut target = Target {
            memory: self.image.memory(),
            code: &mut self.patcher,
            now: &|| clock.now(),
        };
        self.muter.advance(&mut target, &self.sites)
    }

    fn add_started_rings(&mut self, plan: &TracePlan, writer: &mut TraceWriter) {
        for block in self.pool.claim_started(self.image.memory()) {
            self.has_had_rings = true;
            let mut parts = self.parts(plan, writer);
            parts
                .rings
                .push(RingConsumer::new(block, &mut parts.context));
        }
    }

    /// Reads a batch from each ring, and queues the functions to mute. Returns the largest batch.
    fn drain_rings(&mut self, plan: &TracePlan, writer: &mut TraceWriter, now_ns: u64) -> usize {
        let now = writer.clock.now();
        let hole_timeout_ticks = (HOLE_TIMEOUT_NS / writer.clock.ns_per_tick) as u64;
        let hole_deadline = Ticks(now.0.saturating_sub(hole_timeout_ticks));
        let Parts {
            rings,
            pool,
            muter,
            mut context,
        } = self.parts(plan, writer);
        let mut largest_batch = 0;
        let mut read_until = now;
        for ring in rings.iter_mut() {
            let records = ring.read_batch(pool, hole_deadline, &mut context);
            largest_batch = largest_batch.max(records);
            if records >= BATCH_RECORDS {
                // The ring has a backlog.
                read_until = read_until.min(ring.thread.last_event());
                if muter.is_idle()
                    && let Some(budget) = plan.budget()
                {
                    let groups = lookahead::groups_to_mute(ring, budget, &mut context);
                    muter.queue_mutes(groups, 0.0, now_ns);
                }
            }
            if records > 0
                && let Some(decision) = ring.thread.finish_batch(&mut context)
            {
                muter.queue_mutes(decision.groups, decision.debt_ns, now_ns);
            }
        }
        let abandoned = rings.extract_if(.., |ring| ring.is_abandoned(now, &context));
        for ring in Vec::from_iter(abandoned) {
            let last_event = ring.thread.last_event();
            ring.close(pool, last_event, &mut context);
        }
        self.read_until = read_until;
        largest_batch
    }

    /// Has the muter account for a transition, with what muted functions have cost meanwhile.
    fn finish_transition(&mut self, moment: Moment) {
        let mut count = 0;
        for thread in self.threads() {
            count = count.max(std::mem::take(&mut thread.muted_calls));
        }
        let muted_calls = MutedCalls {
            count,
            call_ns: charged_call_ns(self.hook_cost, &self.sites),
        };
        self.muter.finish(&mut self.sites, muted_calls, moment);
    }

    /// Turns tracing off in every track, without waiting for the threads to report the change.
    /// A thread that makes few calls would not report it for a long time.
    fn end_duration(&mut self, plan: &TracePlan, writer: &mut TraceWriter) {
        self.duration_is_over = true;
        let now = writer.clock.now();
        let off = Mode {
            level: level::OFF,
            ..self.first_mode
        };
        let mut parts = self.parts(plan, writer);
        parts.muter.track.push(now, Event::Level(TraceLevel::Off));
        for ring in parts.rings {
            ring.thread.change_mode(off, now, &mut parts.context);
        }
    }

    /// Writes the pending events of every track, and any new warnings.
    pub fn flush(&mut self, writer: &mut TraceWriter) {
        let pid = self.image.pid;
        let task = self.task.clone();
        let reads_names = self.image.control().settings.thread_names.load(Acquire) != 0;
        for thread in self.threads().filter(|thread| thread.has_pending()) {
            // Most programs name a thread after it has started.
            if reads_names && let Some(status) = procfs::status(pid, thread.tid) {
                task.rename(Producer::Tracer, thread.tid, &status.name);
            }
            thread.write_chunk(writer);
        }
        let ns = self.image.control().setup_ns.swap(0, SeqCst);
        if ns > 0 && self.image.is_intact() {
            let track = &mut self.muter.track;
            let reason = Delay::Setup;
            track.push(track.last(), Event::Delay { reason, ns });
        }
        self.counter.write_counts(
            self.image.memory(),
            &mut self.sites,
            &mut self.muter.track,
            writer.clock.now(),
        );
        writer.write_chunk(&mut self.muter.track, []);
        if let Some(track) = &mut self.stops {
            writer.builder.write(track, &Clock::NANOSECONDS, []);
        }
        warnings::warn_of_process_failures(
            &self.image,
            &self.patcher,
            &self.sites,
            &writer.builder,
        );
    }

    /// Stops the process recording, reads what is left in the rings, and ends every track.
    pub fn end(mut self, reason: EndReason, plan: &TracePlan, writer: &mut TraceWriter) {
        writer.clock.sync();
        if let Some(ends) = self.window_ends() {
            let ticks_left = ends.0.saturating_sub(writer.clock.now().0);
            std::thread::sleep(Duration::from_nanos(
                writer.clock.ticks_to_ns(ticks_left) as u64
            ));
        }
        let transition_is_done = self.advance_transition(&writer.clock);
        let control = self.image.control();
        let dormant = Mode {
            level: level::DORMANT,
            ..self.first_mode
        };
        control.mode.word.store(dormant.pack(), SeqCst);
        let now = writer.clock.now();
        // Zero unless the process ran its exit handlers.
        let exited = Ticks(control.exited.load(Acquire));
        let exited_normally = exited.0 != 0 && exited <= now;
        let ended = if exited_normally { exited } else { now };

        self.add_started_rings(plan, writer);
        let mut parts = self.parts(plan, writer);
        for ring in parts.rings.drain(..) {
            ring.close(parts.pool, ended, &mut parts.context);
        }
        if transition_is_done {
            self.finish_transition(moment(&writer.clock));
        }
        self.muter.track.push(ended, Event::Level(TraceLevel::Off));
        self.flush(writer);

        match reason {
            EndReason::ProcessEnded => {
                warnings::warn_of_killed_children(&self.image, &writer.builder);
                // A plain program may well end by `exec` or `_exit`, and an injected runtime sees no exit.
                let cut_short =
                    self.has_had_rings && !exited_normally && self.image.is_instrumented();
                self.task
                    .end(writer.clock.map.nanoseconds(ended), cut_short);
            }
            EndReason::RecordingEnded => self.image.segment.discard_blocks(),
        }
    }
}

fn moment(clock: &HookClock) -> Moment {
    Moment {
        now_ns: clock::now_ns(),
        ns_per_tick: clock.ns_per_tick,
    }
}
