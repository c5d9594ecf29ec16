//! Follows every traced process of a recording.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::Receiver;
use std::time::{Duration, Instant};

use taillight_analysis::Patterns;
use taillight_recording::{Calls, Settings};
use taillight_runtime::abi::level;

use super::doorman::{self, Arrival};
use super::process::{Process, failure};
use super::session::Session;
use crate::Error;
use crate::archive::Archive;
use crate::clock::{self, HookClock};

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
    pub kernel_clock: bool,
    from_ns: u64,
    to_ns: u64,
}

impl Plan {
    pub fn level_at(&self, now_ns: u64) -> u32 {
        if (self.from_ns..self.to_ns).contains(&now_ns) { level::NORMAL } else { level::OFF }
    }

    pub fn is_over(&self, now_ns: u64) -> bool {
        now_ns >= self.to_ns
    }

    pub fn budget(&self) -> Option<f64> {
        (self.settings.calls == Calls::Auto).then_some(self.settings.budget)
    }

    /// At full speed, a megabyte lasts about a millisecond.
    pub fn ring_bytes(&self) -> u32 {
        if self.settings.calls == Calls::Auto { 16 << 20 } else { 64 << 20 }
    }
}

pub struct Tracer {
    session: Arc<Session>,
    plan: Arc<Plan>,
    arrivals: Receiver<Arrival>,
    processes: Vec<Process>,
    roll_called: Instant,
    /// When a ring was last filling fast.
    busy: Option<Instant>,
}

impl Tracer {
    pub fn start(session: &Arc<Session>, settings: &Settings, began_ns: u64, clock: &HookClock) -> Result<Self, Error> {
        let from_ns = began_ns.saturating_add(settings.delay_ns);
        let plan = Arc::new(Plan {
            settings: settings.clone(),
            keep: Patterns::new(&settings.keep),
            skip: Patterns::new(&settings.skip),
            kernel_clock: clock.uses_kernel_clock,
            from_ns,
            to_ns: from_ns.saturating_add(settings.duration_ns.unwrap_or(u64::MAX)),
        });
        let arrivals = doorman::start(session.clone(), plan.clone()).map_err(Error::system("start a thread"))?;
        Ok(Self {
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
    pub fn poll(&mut self, archive: &mut Archive) -> Duration {
        archive.clock.sync();
        if self.roll_called.elapsed() >= ROLL_CALL {
            self.call_roll(archive);
        }
        self.admit(archive);
        let polled = self.processes.iter_mut().map(|process| process.poll(&self.plan, archive));
        let most = polled.fold(Some(0), |most, records| Some(most?.max(records?)));
        if most.is_none_or(|records| records >= BUSY_RECORDS) {
            self.busy = Some(Instant::now());
        }
        let now_ns = clock::now_ns();
        let next_change = [self.plan.from_ns, self.plan.to_ns].into_iter().find_map(|time| time.checked_sub(now_ns));
        match most {
            None => Duration::ZERO,
            Some(_) if self.busy.is_some_and(|since| since.elapsed() < DOZE / 2) => POLL,
            Some(_) => DOZE.min(next_change.map_or(DOZE, Duration::from_nanos)),
        }
    }

    pub fn rest(&self, pause: Duration) {
        if pause > POLL { self.session.doze(pause) } else { std::thread::sleep(pause) }
    }

    fn admit(&mut self, archive: &mut Archive) {
        for arrival in self.arrivals.try_iter() {
            match arrival {
                Arrival::Process { image, command, began_ns, level } => {
                    self.processes.push(Process::new(image, command, began_ns, level, &self.plan, archive));
                }
                Arrival::Ring(control, reader) => {
                    if let Some(process) = self.processes.iter_mut().find(|it| it.image.segment.id() == control) {
                        process.add_ring(reader);
                    }
                }
            }
        }
    }

    /// Ends the processes that are gone.
    fn call_roll(&mut self, archive: &mut Archive) {
        self.roll_called = Instant::now();
        self.admit(archive);
        let gone: Vec<_> =
            (0..self.processes.len()).filter(|&index| !self.processes[index].image.segment.has_other_users()).collect();
        // A ring may have arrived just before its process ended.
        self.admit(archive);
        for index in gone.into_iter().rev() {
            self.processes.remove(index).end(true, &self.plan, archive);
        }
    }

    pub fn flush(&mut self, archive: &mut Archive) {
        self.processes.iter_mut().for_each(|process| process.flush(archive));
    }

    pub fn finish(mut self, archive: &mut Archive) {
        self.call_roll(archive);
        for process in self.processes.drain(..) {
            process.end(false, &self.plan, archive);
        }
        let refused = &self.session.shared().refused;
        if let Some(why) = failure(refused).filter(|_| self.session.is_intact()) {
            let count = refused.count.load(Relaxed);
            archive.warn(true, format!("{count} of the processes and threads ran untraced, because they could get no shared memory: {why}. See the limits in `ipcs -l` and `ulimit -v`"));
        }
        for (flag, patterns) in [("--keep", &self.plan.keep), ("--skip", &self.plan.skip)] {
            for pattern in patterns.unmatched() {
                archive.warn(false, format!("{flag} {pattern} matched no function that was called"));
            }
        }
    }
}
