//! The drain loop's top level: reads the rings of every traced process of a recording.
//!
//! The recorder's main loop calls [`Tracer::poll`] and [`Tracer::rest`] in turn.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::RecvTimeoutError;
use std::time::{Duration, Instant};

use taillight_builder::clock::{self, HookClock};
use taillight_builder::tasks::Producer;
use taillight_recording::Patches;
use taillight_runtime::abi;

use super::connect::acceptor::{Acceptor, Admission, NewProcess};
use super::connect::attach::{AttachTarget, Presence};
use super::connect::session::Session;
use super::drain::consumer::BATCH_RECORDS;
use super::plan::TracePlan;
use super::process::{EndReason, TracedProcess};
use super::stubs::{PatchService, Requests, Selection, Stop};
use super::warnings;
use super::writer::TraceWriter;
use crate::Error;
use crate::activity::Activity;
use crate::lifetimes::Lifetimes;
use crate::sampling::Sampling;
use crate::shared::Shared;
use crate::totals::Totals;

/// A ring that yields this many records in one poll is busy.
const BUSY_RECORDS: usize = 24 << 10;
/// The pause between polls while a ring is busy.
const BUSY_PAUSE: Duration = Duration::from_micros(500);
/// How long pauses stay short after a ring was last busy.
const BUSY_PERIOD: Duration = Duration::from_millis(5);
/// The pause between polls just after a process has joined, when it may well be about to get busy.
const NEW_PROCESS_PAUSE: Duration = Duration::from_millis(1);
const NEW_PROCESS_PERIOD: Duration = Duration::from_millis(50);
/// The pause between polls otherwise. No thread can cut it short, since that would take a system call.
const IDLE_PAUSE: Duration = Duration::from_millis(10);
/// How often to look for processes that have ended.
const REAP_INTERVAL: Duration = Duration::from_millis(5);
/// How long a daemon's child has to connect, once its parent has ended.
const HANDOVER_TIME: Duration = Duration::from_millis(300);
/// A stop is dropped if its process has not connected this long after it. The stop then delayed no
/// recorded call.
const STOP_EXPIRY_NS: u64 = 1_000_000_000;

/// Records the calls and probes of all the processes that join a session.
pub struct Tracer {
    writer: TraceWriter,
    session: Arc<Session>,
    plan: Arc<TracePlan>,
    admission: Admission,
    patches: PatchService,
    /// Stops of processes that have yet to connect.
    unplaced_stops: Vec<Stop>,
    acceptor: Acceptor,
    processes: Vec<TracedProcess>,
    /// How many of the processes that have ended had hooks, probes or calls.
    traced_processes: u32,
    /// Set once a process has joined only for the sake of stubs. Such a process prolongs no recording.
    has_plain_processes: bool,
    /// Whether processes join the session to sample themselves.
    has_timers: bool,
    /// When a process with hooks or probes was last alive.
    last_instrumented: Option<Instant>,
    last_reaped: Instant,
    /// When a ring last yielded [`BUSY_RECORDS`].
    last_busy: Option<Instant>,
    last_joined: Option<Instant>,
}

impl Tracer {
    /// Starts accepting processes into `session`.
    pub fn start(
        session: &Arc<Session>,
        shared: &Shared,
        sampling: &Arc<Sampling>,
        selection: Arc<Selection>,
    ) -> Result<Self, Error> {
        let writer = TraceWriter::new(shared);
        let reads_counters = sampling.plan.readable_counters().next().is_some();
        let plan = Arc::new(TracePlan::new(
            &shared.run,
            reads_counters,
            selection.clone(),
        ));
        write_settings(&session.shared().settings, &plan, &writer.clock, sampling);
        let level = plan.level_at(clock::now_ns());
        session.shared().level.store(level, Relaxed);
        let patches = PatchService::start(shared, selection, session.address(), reads_counters)
            .map_err(Error::system("start a thread"))?;
        if plan.settings.patches == Patches::All {
            let requests = patches.requests.clone();
            sampling.watch_activity(Activity::for_settings(&plan.settings, move |busy| {
                requests.note_busy(busy)
            }));
        }
        if plan.settings.patches != Patches::None {
            let requests = patches.requests.clone();
            sampling.watch_lifetimes(Lifetimes::new(move |pid| requests.note_lasting(pid)));
        }
        let requests = patches.requests.clone();
        let patch_new_code = move |pid| requests.patch_new_code(pid);
        let admission = Admission::new(plan.clone(), shared, sampling.clone(), patch_new_code);
        let acceptor = Acceptor::start(session.clone(), admission.clone())
            .map_err(Error::system("start a thread"))?;
        Ok(Self {
            writer,
            session: session.clone(),
            plan,
            admission,
            acceptor,
            processes: Vec::new(),
            patches,
            unplaced_stops: Vec::new(),
            traced_processes: 0,
            has_plain_processes: false,
            has_timers: sampling.plan.timer.is_some(),
            last_instrumented: None,
            last_reaped: Instant::now(),
            last_busy: None,
            last_joined: None,
        })
    }

    /// Starts tracing a dormant process. Returns `false` if another recorder has it.
    pub fn attach(&mut self, target: AttachTarget) -> Result<bool, Error> {
        if !target.claim(&self.session) {
            return Ok(false);
        }
        let image = self.admission.open(target.segment);
        let presence =
            Presence::hold(image.clone()).map_err(Error::system("register a robust futex"))?;
        self.add_process(self.admission.admit(image, Some(presence)));
        Ok(true)
    }

    /// Patches a running process, and meanwhile drains those that are patched already. Returns whether it has stubs.
    pub fn patch_running(&mut self, pid: u32) -> bool {
        let reply = self.patches.requests.patch_running(pid);
        loop {
            match reply.recv_timeout(self.poll().min(NEW_PROCESS_PAUSE)) {
                Err(RecvTimeoutError::Timeout) => {}
                has_stubs => return has_stubs.unwrap_or(false),
            }
        }
    }

    /// The way to have processes patched.
    pub fn patch_requests(&self) -> Requests {
        self.patches.requests.clone()
    }

    /// Whether any process lives that the recording has to wait for.
    pub fn has_live_processes(&mut self) -> bool {
        // Read first, since a process leaves the inbox only after it has been handed over.
        let is_admitting = self.session.has_waiting_process();
        self.take_new_processes();
        let has_instrumented = (self.processes.iter()).any(|it| it.image.is_instrumented())
            || (self.last_instrumented).is_some_and(|time| time.elapsed() < HANDOVER_TIME);
        self.session.has_live_processes()
            && (is_admitting || has_instrumented || self.has_timers || !self.has_plain_processes)
    }

    /// Reads a batch from each ring. Returns how long the caller may pause before the next poll.
    pub fn poll(&mut self) -> Duration {
        self.session.beat();
        let now_ns = clock::now_ns();
        let level = if self.plan.is_over(now_ns) {
            abi::level::DORMANT
        } else {
            self.plan.level_at(now_ns)
        };
        self.session.shared().level.store(level, Relaxed);
        self.writer.clock.sync();
        // An open window slows its process, so every window that is due is closed before any ring is read.
        for process in &mut self.processes {
            process.advance_transition(&self.writer.clock);
        }
        if self.last_reaped.elapsed() >= REAP_INTERVAL {
            self.reap_ended_processes();
        }
        self.take_new_processes();
        self.record_stops();
        let mut largest_batch = 0;
        for process in &mut self.processes {
            self.session.beat();
            largest_batch = largest_batch.max(process.poll(&self.plan, &mut self.writer));
            let removed = process.take_removed_sites();
            if !removed.is_empty() {
                self.patches.requests.remove(process.image.pid, removed);
            }
            if process.image.is_instrumented() {
                self.last_instrumented = Some(Instant::now());
            }
        }
        if largest_batch >= BUSY_RECORDS {
            self.last_busy = Some(Instant::now());
            self.writer.symbolizer.give_way();
        }
        if largest_batch >= BATCH_RECORDS {
            Duration::ZERO
        } else {
            self.pause()
        }
    }

    /// The time until something may need the recorder, given that it has read every ring.
    fn pause(&self) -> Duration {
        let is_within =
            |time: Option<Instant>, period| time.is_some_and(|time| time.elapsed() < period);
        let mut pause = if is_within(self.last_busy, BUSY_PERIOD) {
            BUSY_PAUSE
        } else if is_within(self.last_joined, NEW_PROCESS_PERIOD) {
            NEW_PROCESS_PAUSE
        } else {
            IDLE_PAUSE
        };
        if let Some(ns) = self.plan.ns_to_level_change(clock::now_ns()) {
            pause = pause.min(Duration::from_nanos(ns));
        }
        let clock = &self.writer.clock;
        if let Some(ends) = self
            .processes
            .iter()
            .filter_map(TracedProcess::window_ends)
            .min()
        {
            let ns = clock.ticks_to_ns(ends.0.saturating_sub(clock.now().0));
            pause = pause.min(Duration::from_nanos(ns as u64));
        }
        pause
    }

    /// Sleeps for `pause`, or until a process joins or the command ends.
    pub fn rest(&self, pause: Duration) {
        if !pause.is_zero() {
            self.session.sleep(pause);
        }
    }

    fn add_process(&mut self, process: NewProcess) {
        self.has_plain_processes |= !process.image.is_instrumented();
        self.last_joined = Some(Instant::now());
        let process = TracedProcess::new(process, &self.plan, &self.writer.clock);
        self.processes.push(process);
    }

    fn take_new_processes(&mut self) {
        while let Ok(process) = self.acceptor.new_processes.try_recv() {
            self.add_process(process);
        }
    }

    /// Gives each stop to its process. A process connects only after its first stops.
    fn record_stops(&mut self) {
        self.unplaced_stops.extend(self.patches.stops.try_iter());
        let oldest_ns = clock::now_ns().saturating_sub(STOP_EXPIRY_NS);
        self.unplaced_stops.retain(|stop| {
            let process = self
                .processes
                .iter_mut()
                .rfind(|process| process.image.pid == stop.pid);
            match process {
                Some(process) => {
                    process.record_stop(stop);
                    false
                }
                None => stop.ended_ns > oldest_ns,
            }
        });
    }

    /// Finishes the processes that have exited or called `exec`.
    fn reap_ended_processes(&mut self) {
        self.last_reaped = Instant::now();
        self.take_new_processes();
        self.record_stops();
        for process in self
            .processes
            .extract_if(.., |process| process.image.has_ended())
        {
            self.session.beat();
            self.traced_processes += u32::from(process.is_traced());
            process.end(EndReason::ProcessEnded, &self.plan, &mut self.writer);
        }
    }

    /// Writes all pending events, and tells the builder up to what time the calls are complete.
    pub fn flush(&mut self) {
        for process in &mut self.processes {
            self.session.beat();
            process.flush(&mut self.writer);
        }
        let clock = &self.writer.clock;
        let read_until = self
            .processes
            .iter()
            .map(|process| process.read_until)
            .min()
            .unwrap_or(clock.now());
        let read_until_ns = clock.map.nanoseconds(read_until);
        self.writer.builder.reached(Producer::Tracer, read_until_ns);
    }

    /// Reads what is left in the rings, stops tracing, and restores patched code. `recorded` are the
    /// sampled processes that live on.
    pub fn finish(mut self, recorded: Vec<u32>) -> Totals {
        self.acceptor.stop();
        self.reap_ended_processes();
        let mut survivors = recorded;
        for process in self.processes.drain(..) {
            survivors.push(process.image.pid);
            self.traced_processes += u32::from(process.is_traced());
            process.end(EndReason::RecordingEnded, &self.plan, &mut self.writer);
        }
        self.patches.finish(survivors);
        warnings::warn_of_untraced_tasks(&self.session, &self.writer.builder);
        warnings::warn_of_unmatched_patterns(&self.plan, &self.writer.builder);
        Totals {
            calls: self.writer.calls,
            probes: self.writer.probes,
            lost_events: self.writer.lost_events,
            traced_processes: self.traced_processes,
            ..Totals::default()
        }
    }
}

/// Tells processes how to record.
fn write_settings(
    settings: &abi::Settings,
    plan: &TracePlan,
    clock: &HookClock,
    sampling: &Sampling,
) {
    settings
        .lossless
        .store(plan.settings.lossless.into(), Relaxed);
    settings
        .kernel_clock
        .store(clock.uses_kernel_clock.into(), Relaxed);
    settings
        .thread_names
        .store((!sampling.plan.has_perf).into(), Relaxed);
    let ticks_per_ms = 1e6 / clock.ns_per_tick;
    settings.ticks_per_ms.store(ticks_per_ms as u32, Relaxed);
    settings
        .backlog_eighths
        .store(plan.backlog_eighths(), Relaxed);
    (settings.patched_children).store(plan.patched_children(), Relaxed);
    let spacing = plan.system_call_spacing_ns() / clock.ns_per_tick;
    settings.system_call_spacing.store(spacing as u32, Relaxed);
    let readable = sampling.plan.readable_counters();
    let codes = readable
        .flat_map(|(sampler, event)| event.codes.iter().map(move |code| (sampler, event, code)));
    for (counter, (sampler, event, code)) in settings.counters.iter().zip(codes) {
        counter.sampler.store(sampler.0, Relaxed);
        counter.kind.store(code.kind, Relaxed);
        for (word, bits) in counter.config.iter().zip(code.config) {
            word.store(bits, Relaxed);
        }
        let modes = u32::from(event.user) | u32::from(event.kernel) << 1;
        counter.modes.store(modes, Relaxed);
    }
}
