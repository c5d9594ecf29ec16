//! Follows every traced process of a recording.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::Receiver;
use std::time::{Duration, Instant};

use taillight_analysis::Patterns;
use taillight_recording::{Calls, Run, Settings};
use taillight_runtime::abi::level;

use super::doorman::{self, Arrival};
use super::lane::BATCH;
use super::process::{Process, failure};
use super::scribe::Scribe;
use super::session::Session;
use crate::Error;
use crate::recorder::{Shared, Totals};
use crate::sampling::Sampling;
use taillight_builder::clock;
use taillight_builder::tasks::Producer;

/// With this many records a round, the recorder polls. Otherwise a filling ring has to wake it.
const BUSY_RECORDS: usize = 24 << 10;
const POLL: Duration = Duration::from_micros(500);
const DOZE: Duration = Duration::from_millis(10);
const ROLL_CALL: Duration = Duration::from_millis(5);

/// What is to be recorded.
pub struct Plan {
    pub settings: Settings,
    pub keep: Patterns,
    pub skip: Patterns,
    pub triggers: Patterns,
    pub kernel_clock: bool,
    /// Whether kept functions read counters.
    pub counts: bool,
    from_ns: u64,
    to_ns: u64,
}

impl Plan {
    pub fn new(run: &Run, scribe: &Scribe, counts: bool) -> Self {
        let (settings, window) = (&run.settings, run.recorded_range());
        Self {
            settings: settings.clone(),
            keep: Patterns::new(&settings.keep),
            skip: Patterns::new(&settings.skip),
            triggers: Patterns::new(settings.triggers.iter().map(|it| &it.name)),
            kernel_clock: scribe.clock.uses_kernel_clock,
            counts,
            from_ns: window.from,
            to_ns: window.to,
        }
    }

    pub fn level_at(&self, now_ns: u64) -> u32 {
        if (self.from_ns..self.to_ns).contains(&now_ns) {
            level::NORMAL
        } else {
            level::OFF
        }
    }

    pub fn is_over(&self, now_ns: u64) -> bool {
        now_ns >= self.to_ns
    }

    pub fn budget(&self) -> Option<f64> {
        (self.settings.calls == Calls::Auto && self.settings.muted.is_none())
            .then_some(self.settings.budget)
    }

    /// At full speed, a megabyte lasts about a millisecond.
    pub fn ring_bytes(&self) -> u32 {
        if self.settings.calls == Calls::Auto {
            16 << 20
        } else {
            64 << 20
        }
    }
}

pub struct Tracer {
    scribe: Scribe,
    admitted: u32,
    session: Arc<Session>,
    plan: Arc<Plan>,
    arrivals: Receiver<Arrival>,
    processes: Vec<Process>,
    roll_called: Instant,
    /// When a ring was last filling fast.
    busy: Option<Instant>,
}

impl Tracer {
    pub fn start(
        session: &Arc<Session>,
        shared: &Shared,
        sampling: &Arc<Sampling>,
    ) -> Result<Self, Error> {
        let scribe = Scribe::new(shared.builder.clone(), shared.symbolizer.clone());
        let plan = Arc::new(Plan::new(
            &shared.run,
            &scribe,
            sampling.plan.readable_counters().next().is_some(),
        ));
        let arrivals = doorman::start(session.clone(), plan.clone(), shared, sampling.clone())
            .map_err(Error::system("start a thread"))?;
        Ok(Self {
            scribe,
            admitted: 0,
            session: session.clone(),
            plan,
            arrivals,
            processes: Vec::new(),
            roll_called: Instant::now(),
            busy: None,
        })
    }

    pub fn has_live_processes(&self) -> bool {
        self.session.has_members()
    }

    /// Reads each ring once. Returns how long it is safe to rest.
    pub fn poll(&mut self) -> Duration {
        self.scribe.clock.sync();
        if self.roll_called.elapsed() >= ROLL_CALL {
            self.call_roll();
        }
        self.admit();
        let most = self
            .processes
            .iter_mut()
            .map(|process| process.poll(&self.plan, &mut self.scribe))
            .max()
            .unwrap_or(0);
        if most >= BUSY_RECORDS {
            self.busy = Some(Instant::now());
        }
        let now_ns = clock::now_ns();
        let next_change = [self.plan.from_ns, self.plan.to_ns]
            .into_iter()
            .find_map(|time| time.checked_sub(now_ns));
        match most {
            BATCH.. => Duration::ZERO,
            _ if self.busy.is_some_and(|since| since.elapsed() < DOZE / 2) => POLL,
            _ => DOZE.min(next_change.map_or(DOZE, Duration::from_nanos)),
        }
    }

    pub fn rest(&self, pause: Duration) {
        if pause > POLL {
            self.session.doze(pause)
        } else {
            std::thread::sleep(pause)
        }
    }

    fn admit(&mut self) {
        for arrival in self.arrivals.try_iter() {
            match arrival {
                Arrival::Process {
                    image,
                    member,
                    began_ns,
                    level,
                } => {
                    self.admitted += 1;
                    self.processes.push(Process::new(
                        image,
                        member,
                        began_ns,
                        level,
                        &self.plan,
                        &mut self.scribe,
                    ));
                }
                Arrival::Ring(control, reader) => {
                    if let Some(process) = self
                        .processes
                        .iter_mut()
                        .find(|it| it.image.segment.id() == control)
                    {
                        process.add_ring(reader);
                    }
                }
            }
        }
    }

    /// Ends the processes that are gone.
    fn call_roll(&mut self) {
        self.roll_called = Instant::now();
        self.admit();
        let gone: Vec<_> = (0..self.processes.len())
            .filter(|&index| !self.processes[index].image.segment.has_other_users())
            .collect();
        // A ring may have arrived just before its process ended.
        self.admit();
        for index in gone.into_iter().rev() {
            self.processes
                .remove(index)
                .end(true, &self.plan, &mut self.scribe);
        }
    }

    pub fn flush(&mut self) {
        self.processes
            .iter_mut()
            .for_each(|process| process.flush(&mut self.scribe));
        let until = self
            .processes
            .iter()
            .map(|process| process.read_until)
            .min()
            .unwrap_or(self.scribe.clock.now());
        self.scribe
            .builder
            .reached(Producer::Tracer, self.scribe.clock.map.nanoseconds(until));
    }

    pub fn finish(mut self) -> Totals {
        self.call_roll();
        for process in self.processes.drain(..) {
            process.end(false, &self.plan, &mut self.scribe);
        }
        let refused = &self.session.shared().refused;
        if let Some(why) = failure(refused).filter(|_| self.session.is_intact()) {
            let count = refused.count.load(Relaxed);
            self.scribe.builder.warn(true, format!("{count} of the processes and threads ran untraced, because they could get no shared memory: {why}. See the limits in `ipcs -l` and `ulimit -v`"));
        }
        for (flag, patterns) in [("--keep", &self.plan.keep), ("--skip", &self.plan.skip)] {
            for pattern in patterns.unmatched() {
                self.scribe.builder.warn(
                    false,
                    format!("{flag} {pattern} matched no function that was called"),
                );
            }
        }
        Totals {
            calls: self.scribe.calls,
            probes: self.scribe.probes,
            lost_events: self.scribe.lost_events,
            traced_processes: self.admitted,
            ..Totals::default()
        }
    }
}
