//! The sampler's thread, and the handle through which the recorder's other threads control sampling.
//!
//! The runtime is Taillight's library inside the target.

use std::io::{self, PipeWriter};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use taillight_builder::builder::{RecordingBuilder, lock};
use taillight_builder::clock;
use taillight_builder::task_table::TaskTable;
use taillight_perf::{Start, Tracefs};
use taillight_recording::{Definition, TimeRange};

use super::interpreter::Interpreter;
use super::perf_events::Starts;
use super::permission::THIS_THREAD;
use super::plan::Plan;
use super::prepare::Prepared;
use super::reader::Reader;
use super::recorder_threads::RecorderThreads;
use super::sleepers::Sleepers;
use super::tasks::Tasks;
use super::wakes::Wakers;
use super::{attach, multiplexing, warnings};
use crate::Error;
use crate::activity::Activity;
use crate::family::Family;
use crate::lifetimes::Lifetimes;
use crate::shared::Shared;
use crate::sys::Segment;
use crate::totals::Totals;

/// The longest time between two drains. A filling ring wakes the thread sooner. The interval is short
/// so that a short-lived process's files are opened while the process still exists.
const DRAIN_INTERVAL: Duration = Duration::from_millis(20);

struct SamplerThread {
    /// Closing this pipe ends the thread.
    stop: PipeWriter,
    handle: JoinHandle<()>,
}

/// The sampling of one recording.
///
/// Call [`Self::follow_children`] or [`Self::attach`] to open the events, [`Self::start`] to read
/// them, and [`Self::finish`] at the end.
pub struct Sampling {
    pub plan: Arc<Plan>,
    builder: Arc<RecordingBuilder>,
    reader: Mutex<Reader>,
    thread: Mutex<Option<SamplerThread>>,
    /// The time range that `--delay` and `--duration` select.
    time_range: TimeRange,
    /// Whether `--delay` was given, so that the sources start disabled.
    is_delayed: bool,
    /// Whether neither `--delay` nor `--duration` was given.
    sources_never_pause: bool,
    /// Owns the uprobes' definitions. Declared after `reader`, because a uprobe can be removed only
    /// once its events are closed.
    tracefs: Mutex<Option<Tracefs>>,
}

impl Sampling {
    /// Writes the plan's definitions and warnings to the recording.
    ///
    /// `expects_runtime` says that every program that the target runs should load Taillight's runtime.
    pub fn new(prepared: Prepared, shared: &Shared, expects_runtime: bool) -> Arc<Self> {
        let Prepared { mut plan, rings } = prepared;
        let builder = &shared.builder;
        for source in &plan.sources {
            builder.define(Definition::Sampler(source.definition.clone()));
        }
        for warning in &plan.warnings {
            builder.warn(warning.incomplete, warning.text.clone());
        }
        let tracefs = plan.tracefs.take();
        let plan = Arc::new(plan);

        let settings = &shared.run.settings;
        let time_range = shared.run.recorded_range();
        let table = TaskTable::new(
            builder.clone(),
            shared.registry.clone(),
            shared.files.clone(),
        );
        let mut tasks = Tasks::new(builder.clone(), table, time_range);
        tasks.expects_runtime = expects_runtime;
        tasks.finds_ranks = shared.run.rank.is_none();
        let wakers = Wakers::new(shared.registry.clone());
        let recorder_threads = RecorderThreads::new(builder.clone(), shared.registry.clone());
        let interpreter = Interpreter::new(plan.clone(), shared, tasks, wakers, recorder_threads);
        Arc::new(Self {
            reader: Mutex::new(Reader::new(plan.clone(), rings, interpreter)),
            plan,
            builder: builder.clone(),
            thread: Mutex::default(),
            time_range,
            is_delayed: settings.delay_ns > 0,
            sources_never_pause: settings.delay_ns == 0 && settings.duration_ns.is_none(),
            tracefs: Mutex::new(tracefs),
        })
    }

    /// Opens the events on the calling thread. Each process that the thread starts from now on inherits
    /// the events, and is sampled from its `exec`.
    pub fn follow_children(&self) -> io::Result<()> {
        let starts = Starts {
            side_band: Start::AtExec,
            sources: if self.is_delayed {
                Start::Later
            } else {
                Start::AtExec
            },
            sources_never_pause: self.sources_never_pause,
        };
        let Reader { events, rings, .. } = &mut *lock(&self.reader);
        events.open(&self.plan, rings, THIS_THREAD, starts)
    }

    /// Opens the events on running processes.
    pub fn attach(&self, family: &Family) -> Result<(), Error> {
        if !self.plan.has_perf {
            return Ok(());
        }
        let mut reader = lock(&self.reader);
        let left_out = attach::attach(&mut reader, &self.plan, family, self.sources_never_pause)?;
        for warning in left_out {
            self.builder.warn_incomplete(warning);
        }
        reader.events.set_sources_enabled(!self.is_delayed);
        Ok(())
    }

    /// Starts the sampler's thread.
    pub fn start(self: &Arc<Self>) -> io::Result<()> {
        let (stop_reader, stop) = io::pipe()?;
        // The thread polls copies of the rings' descriptors, so that it holds no lock while it sleeps.
        let mut polled = Vec::new();
        for cpu_ring in &lock(&self.reader).rings {
            polled.push(cpu_ring.ring.as_fd().try_clone_to_owned()?);
        }
        polled.push(stop_reader.into());
        let sampling = self.clone();
        let handle = thread::Builder::new()
            .name("sampler".into())
            .spawn(move || sampling.run(&polled))?;
        *lock(&self.thread) = Some(SamplerThread { stop, handle });
        Ok(())
    }

    /// The sampler's thread. Runs until the pipe among `polled` is closed.
    fn run(&self, polled: &[OwnedFd]) {
        let mut last_flush = Instant::now();
        let mut sources_enabled = !self.is_delayed;
        let mut timeout = Duration::ZERO;
        loop {
            let is_stopped = taillight_perf::wait(polled.iter().map(AsFd::as_fd), timeout);
            if is_stopped {
                return;
            }
            let mut reader = lock(&self.reader);
            let now = clock::now_ns();
            if sources_enabled != self.time_range.contains(now) {
                sources_enabled = !sources_enabled;
                reader.events.set_sources_enabled(sources_enabled);
            }
            let Interpreter {
                sleepers, tasks, ..
            } = &mut reader.interpreter;
            let looks = sleepers.look(tasks, now);
            let drained_until = reader.drain();
            let Interpreter {
                lifetimes, tasks, ..
            } = &mut reader.interpreter;
            Sleepers::record(looks, tasks, now);
            if let Some(lifetimes) = lifetimes {
                lifetimes.update(tasks.pids(), now);
            }
            if let Some(advice) = reader.update_wake_events(drained_until) {
                self.builder.advise(advice);
            }
            if last_flush.elapsed() >= self.builder.flush_interval() {
                last_flush = Instant::now();
                reader.interpreter.recorder_threads.flush();
                reader.interpreter.tasks.flush(drained_until);
            }
            // Wake up exactly when `--delay` ends.
            timeout = match self.time_range.from.checked_sub(now) {
                Some(delay_ns) => DRAIN_INTERVAL.min(Duration::from_nanos(delay_ns)),
                None => DRAIN_INTERVAL,
            };
        }
    }

    /// Starts recording when the recorder's threads, as they are now, keep the target from a CPU.
    pub fn watch_recorder_threads(&self) {
        lock(&self.reader).watch_recorder_threads();
    }

    /// Handles every record up to the present, so that the task registry knows each fork and `exec`.
    pub fn catch_up(&self) {
        lock(&self.reader).drain();
    }

    /// Takes the shared memory in which a process's runtime stores its timer samples.
    pub fn register_timer(&self, segment: Segment) {
        lock(&self.reader).register_timer(segment);
    }

    /// Has `activity` count the profile's samples from now on.
    pub fn watch_activity(&self, activity: Activity) {
        lock(&self.reader).interpreter.activity = Some(activity);
    }

    pub fn watch_lifetimes(&self, lifetimes: Lifetimes) {
        lock(&self.reader).interpreter.lifetimes = Some(lifetimes);
    }

    /// The sampled processes that are still running.
    pub fn live_processes(&self) -> Vec<u32> {
        let mut reader = lock(&self.reader);
        reader.drain();
        reader.interpreter.tasks.pids().collect()
    }

    /// Ends sampling, writes what is left, and closes the events. Only the totals of samples
    /// and of uprobed calls are filled in.
    pub fn finish(&self) -> Totals {
        if let Some(SamplerThread { stop, handle }) = lock(&self.thread).take() {
            drop(stop);
            handle.join().expect("the sampler does not panic");
        }
        let reader = &mut *lock(&self.reader);
        reader.events.set_sources_enabled(false);
        let now = clock::now_ns();
        reader.drain();
        reader.interpreter.recorder_threads.flush();
        reader.interpreter.tasks.finish(now);

        let stats = &reader.interpreter.stats;
        multiplexing::report(&self.builder, &self.plan, &reader.events);
        warnings::report_losses(&self.builder, stats);
        warnings::report_cut_stacks(&self.builder, &self.plan, stats);

        // Close the events before removing the uprobes.
        reader.close_events();
        *lock(&self.tracefs) = None;
        Totals {
            samples: reader.interpreter.stats.samples,
            calls: reader.interpreter.stats.uprobe_calls,
            ..Totals::default()
        }
    }
}
