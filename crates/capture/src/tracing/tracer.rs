//! The drain loop's top level: reads the rings of every traced process of a recording.
//!
//! The recorder's main loop calls [`Tracer::poll`] and [`Tracer::rest`] in turn.
//!
//! A control block is the shared memory that holds one process's tracing state.

use std::sync::Arc;
use std::sync::mpsc::Receiver;
use std::time::{Duration, Instant};

use taillight_builder::clock;
use taillight_builder::tasks::Producer;

use super::connect::acceptor::{self, Registration};
use super::connect::session::Session;
use super::drain::consumer::BATCH_RECORDS;
use super::plan::TracePlan;
use super::process::{EndReason, TracedProcess};
use super::warnings;
use super::writer::TraceWriter;
use crate::Error;
use crate::sampling::Sampling;
use crate::shared::Shared;
use crate::totals::Totals;

/// A ring that yields this many records in one poll is busy.
const BUSY_RECORDS: usize = 24 << 10;
/// The pause between polls while a ring is busy.
const BUSY_PAUSE: Duration = Duration::from_micros(500);
/// How long pauses stay short after a ring was last busy.
const BUSY_PERIOD: Duration = Duration::from_millis(5);
/// The pause between polls otherwise. A thread whose ring is filling cuts the pause short.
const IDLE_PAUSE: Duration = Duration::from_millis(10);
/// How often to look for processes that have ended.
const REAP_INTERVAL: Duration = Duration::from_millis(5);

/// Records the calls and probes of all the processes that join a session.
pub struct Tracer {
    writer: TraceWriter,
    session: Arc<Session>,
    plan: Arc<TracePlan>,
    /// New processes and rings, from the acceptor thread.
    registrations: Receiver<Registration>,
    processes: Vec<TracedProcess>,
    /// How many processes have joined, including those that have ended.
    processes_seen: u32,
    last_reaped: Instant,
    /// When a ring last yielded [`BUSY_RECORDS`].
    last_busy: Option<Instant>,
}

impl Tracer {
    /// Starts accepting processes into `session`.
    pub fn start(
        session: &Arc<Session>,
        shared: &Shared,
        sampling: &Arc<Sampling>,
    ) -> Result<Self, Error> {
        let writer = TraceWriter::new(shared.builder.clone(), shared.symbolizer.clone());
        let reads_counters = sampling.plan.readable_counters().next().is_some();
        let plan = Arc::new(TracePlan::new(&shared.run, &writer.clock, reads_counters));
        let registrations =
            acceptor::start(session.clone(), plan.clone(), shared, sampling.clone())
                .map_err(Error::system("start a thread"))?;
        Ok(Self {
            writer,
            session: session.clone(),
            plan,
            registrations,
            processes: Vec::new(),
            processes_seen: 0,
            last_reaped: Instant::now(),
            last_busy: None,
        })
    }

    pub fn has_live_processes(&self) -> bool {
        self.session.has_live_processes()
    }

    /// Reads a batch from each ring. Returns how long the caller may pause before the next poll.
    pub fn poll(&mut self) -> Duration {
        self.writer.clock.sync();
        if self.last_reaped.elapsed() >= REAP_INTERVAL {
            self.reap_ended_processes();
        }
        self.take_registrations();
        let mut largest_batch = 0;
        for process in &mut self.processes {
            largest_batch = largest_batch.max(process.poll(&self.plan, &mut self.writer));
        }
        if largest_batch >= BUSY_RECORDS {
            self.last_busy = Some(Instant::now());
        }

        if largest_batch >= BATCH_RECORDS {
            Duration::ZERO
        } else if self
            .last_busy
            .is_some_and(|time| time.elapsed() < BUSY_PERIOD)
        {
            BUSY_PAUSE
        } else if let Some(ns) = self.plan.ns_to_level_change(clock::now_ns()) {
            IDLE_PAUSE.min(Duration::from_nanos(ns))
        } else {
            IDLE_PAUSE
        }
    }

    /// Sleeps for `pause`. Only a long pause can end early, because waking the recorder costs
    /// the target a system call.
    pub fn rest(&self, pause: Duration) {
        if pause > BUSY_PAUSE {
            self.session.sleep(pause)
        } else {
            std::thread::sleep(pause)
        }
    }

    fn take_registrations(&mut self) {
        for registration in self.registrations.try_iter() {
            match registration {
                Registration::Process(new) => {
                    self.processes_seen += 1;
                    let process = TracedProcess::new(new, &self.plan, &self.writer.clock);
                    self.processes.push(process);
                }
                Registration::Ring { control_id, reader } => {
                    let owner = self
                        .processes
                        .iter_mut()
                        .find(|process| process.image.segment.id() == control_id);
                    if let Some(process) = owner {
                        process.add_ring(reader);
                    }
                }
            }
        }
    }

    /// Finishes the processes that have detached from their control blocks, by exit or `exec`.
    fn reap_ended_processes(&mut self) {
        self.last_reaped = Instant::now();
        self.take_registrations();
        let ended: Vec<usize> = (0..self.processes.len())
            .filter(|&index| !self.processes[index].image.segment.has_other_users())
            .collect();
        // A ring may have been registered just before its process ended.
        self.take_registrations();
        for index in ended.into_iter().rev() {
            let process = self.processes.remove(index);
            process.end(EndReason::ProcessEnded, &self.plan, &mut self.writer);
        }
    }

    /// Writes all pending events, and tells the builder up to what time the calls are complete.
    pub fn flush(&mut self) {
        for process in &mut self.processes {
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

    /// Reads what is left in the rings, and stops tracing.
    pub fn finish(mut self) -> Totals {
        self.reap_ended_processes();
        for process in self.processes.drain(..) {
            process.end(EndReason::RecordingEnded, &self.plan, &mut self.writer);
        }
        warnings::warn_of_untraced_tasks(&self.session, &self.writer.builder);
        warnings::warn_of_unmatched_patterns(&self.plan, &self.writer.builder);
        Totals {
            calls: self.writer.calls,
            probes: self.writer.probes,
            lost_events: self.writer.lost_events,
            traced_processes: self.processes_seen,
            ..Totals::default()
        }
    }
}
