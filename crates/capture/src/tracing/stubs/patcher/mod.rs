//! Patches the processes of one recording, as their code is loaded or proves busy, and restores them.

mod files;

use std::sync::Arc;
use std::time::{Duration, Instant};

use rustc_hash::{FxHashMap, FxHashSet};
use taillight_builder::address_space::LoadedFile;
use taillight_builder::builder::{RecordingBuilder, lock};
use taillight_builder::modules::ModuleFile;
use taillight_builder::procfs;
use taillight_ptrace::{Obstacle, StopError};
use taillight_symbols::FileVersion;

use super::context::{Context, Pause};
use super::error::PatchError;
use super::outcomes::Outcomes;
use super::policy::{Occasion, Policy, Scope};
use super::process::PatchedProcess;
use crate::launchers::is_launcher;
use crate::tracing::connect::attach::AttachTarget;

/// The time from one stop of a process to the next starts at this, and doubles up to the limit. Hot
/// functions show up one after another at first, and one stop can restore many.
const FIRST_STOP_GAP: Duration = Duration::from_millis(5);
const MAX_STOP_GAP: Duration = Duration::from_millis(640);
/// How long the first and the last stop are tried for, while something keeps the process from being stopped.
const STOP_TIMEOUT: Duration = Duration::from_secs(1);

/// Tells one loaded file of a process from the others, and from an earlier one at the same place.
#[derive(PartialEq, Eq, Hash)]
struct LoadKey {
    bias: u64,
    version: Option<FileVersion>,
}

impl LoadKey {
    fn of(loaded: &LoadedFile) -> Self {
        Self {
            bias: loaded.bias,
            version: loaded.file.stamp,
        }
    }
}

/// How much of one loaded file has stubs.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Coverage {
    scope: Scope,
    system_calls: bool,
}

/// A process, and what has been decided for it.
struct TrackedProcess {
    process: PatchedProcess,
    coverages: FxHashMap<LoadKey, Coverage>,
    busy_files: Vec<Arc<ModuleFile>>,
    /// The occasion of a call of `patch_files` that has failed, and has to be tried again.
    postponed: Option<Occasion>,
    /// Set once the process cannot be patched any further.
    is_refused: bool,
    /// Whether the process has been told to connect to the recorder when it first runs a stub.
    is_invited: bool,
    /// Whether any function is to be timed, and not only system calls.
    wants_functions: bool,
    /// How many of the process's areas the recording has been told of.
    reported_areas: usize,
    /// Since when every attempt at a stop has met an obstacle.
    obstructed_since: Option<Instant>,
    next_stop: Instant,
    stop_gap: Duration,
}

impl TrackedProcess {
    /// Whether the process has changes that wait for its next stop.
    fn is_waiting(&self) -> bool {
        !self.is_refused && (self.postponed.is_some() || self.process.has_pending())
    }

    fn has_system_calls(&self) -> bool {
        self.coverages
            .values()
            .any(|coverage| coverage.system_calls)
    }

    fn has_connected(&self) -> bool {
        AttachTarget::find_any(self.process.pid).is_some()
    }

    fn delay_next_stop(&mut self) {
        self.next_stop = Instant::now() + self.stop_gap;
        self.stop_gap = MAX_STOP_GAP.min(self.stop_gap * 2);
    }
}

pub struct Patcher {
    context: Context,
    policy: Policy,
    builder: Arc<RecordingBuilder>,
    outcomes: Outcomes,
    processes: FxHashMap<u32, TrackedProcess>,
    /// Whether any process has been given stubs, which its children inherit.
    has_patched: bool,
}

impl Patcher {
    pub fn new(context: Context, policy: Policy, builder: Arc<RecordingBuilder>) -> Self {
        Self {
            context,
            policy,
            outcomes: Outcomes::new(builder.clone()),
            builder,
            processes: FxHashMap::default(),
            has_patched: false,
        }
    }

    /// Runs `work` on a process, and reports its failure.
    fn with_process(
        &mut self,
        pid: u32,
        work: impl FnOnce(&mut Self, &mut TrackedProcess) -> Result<(), PatchError>,
    ) {
        let mut tracked = match self.take_or_open(pid) {
            Ok(tracked) => tracked,
            Err(error) => return self.report(pid, &error, false),
        };
        if !tracked.is_refused {
            let began = Instant::now();
            match work(self, &mut tracked) {
                Ok(()) if tracked.is_waiting() => {}
                Ok(()) => tracked.obstructed_since = None,
                Err(PatchError::Stop(StopError::Busy(obstacle))) => {
                    tracked.delay_next_stop();
                    tracked.process.late_from_ns = 0;
                    if tracked.obstructed_since.get_or_insert(began).elapsed() >= STOP_TIMEOUT {
                        self.report_obstacle(&tracked, obstacle);
                    }
                }
                Err(error) => {
                    tracked.is_refused = true;
                    self.report(pid, &error, tracked.process.areas().next().is_some());
                }
            }
        }
        self.processes.insert(pid, tracked);
    }

    /// Takes a process out of [`Self::processes`], or opens it if it is new or has called `exec`.
    fn take_or_open(&mut self, pid: u32) -> Result<TrackedProcess, PatchError> {
        if let Some(known) = self.processes.remove(&pid)
            && !known.process.has_ended()
        {
            return Ok(known);
        }
        if AttachTarget::find_any(pid)
            .is_some_and(|target| target.has_other_recorder(self.context.session.tag))
        {
            return Err(PatchError::OtherRecorder);
        }
        let mut process = PatchedProcess::open(pid, &self.context)?;
        process.remove_stale();
        process.free_ended_threads();
        Ok(TrackedProcess {
            reported_areas: process.areas().count(),
            obstructed_since: None,
            process,
            coverages: FxHashMap::default(),
            busy_files: Vec::new(),
            postponed: None,
            is_refused: false,
            is_invited: false,
            wants_functions: false,
            next_stop: Instant::now(),
            stop_gap: FIRST_STOP_GAP,
        })
    }

    fn report(&mut self, pid: u32, error: &PatchError, has_stubs: bool) {
        let Ok(program) = std::fs::read_link(format!("/proc/{pid}/exe")).or_else(|_| {
            let command = procfs::command(pid);
            command.first().map(Into::into).ok_or(())
        }) else {
            return;
        };
        let name = program.display();
        match error {
            PatchError::Stop(StopError::Ended) => {}
            _ if has_stubs => self.builder.advise(format!(
                "the patches in {name} stay as they are, even in its hottest functions, because {error}"
            )),
            // The report says so. Nothing is amiss, and the user can do nothing about it.
            PatchError::File(_) => self.outcomes.leave_file(program, error.to_string()),
            _ => {
                self.builder.advise(format!("{name} is not patched, because {error}"));
                self.outcomes.leave_file(program, error.to_string());
            }
        }
    }

    fn report_obstacle(&self, tracked: &TrackedProcess, obstacle: Obstacle) {
        let pid = tracked.process.pid;
        if !tracked.wants_functions && tracked.reported_areas == 0 {
            self.builder.advise(format!(
                "the first system calls of process {pid} are not traced, because {obstacle}"
            ));
        } else if tracked.postponed.is_some()
            || tracked.reported_areas < tracked.process.areas().count()
        {
            self.builder.warn_incomplete(format!(
                "calls of process {pid} are missing: patching had to wait, because {obstacle}"
            ));
        } else {
            self.builder.advise(format!(
                "the hottest functions of process {pid} had to wait for their own bytes, because {obstacle}"
            ));
        }
    }

    /// Patches a process ahead of a recording that starts at `from_ns`.
    pub fn patch_ahead(&mut self, pid: u32, occasion: Occasion, from_ns: u64) {
        self.with_process(pid, |_, tracked| {
            tracked.process.late_from_ns = from_ns;
            Ok(())
        });
        self.patch(pid, occasion, Pause::Unexpected);
    }

    /// Patches what the process should have patched by now. Returns whether it has stubs.
    pub fn patch(&mut self, pid: u32, occasion: Occasion, pause: Pause) -> bool {
        // Whoever waits for the answer expects the calls that follow it to be timed.
        self.with_process(pid, |this, tracked| {
            retry_while_busy(|| this.patch_files(tracked, occasion, pause))
        });
        (self.processes.get(&pid)).is_some_and(|tracked| tracked.is_invited)
    }

    /// Patches the system calls of a process that is not short-lived. The user has not asked for this
    /// process, so a failure is not reported.
    pub fn patch_lasting(&mut self, pid: u32) {
        let program = std::fs::read_link(format!("/proc/{pid}/exe"));
        let is_done = |known: &TrackedProcess| {
            !known.process.has_ended() && (known.is_refused || known.has_system_calls())
        };
        if !program.is_ok_and(|program| !is_launcher(program))
            || self.processes.get(&pid).is_some_and(is_done)
        {
            return;
        }
        let Ok(mut tracked) = self.take_or_open(pid) else {
            return;
        };
        if tracked.process.is_starting(&self.context) {
            return;
        }
        // A child that has inherited stubs and has connected needs nothing more.
        let has_inherited = tracked
            .process
            .areas()
            .flat_map(|area| &area.functions)
            .any(|it| it.function.is_system_call());
        if !(has_inherited && tracked.has_connected()) {
            let postponed = tracked.postponed;
            let _ = self.patch_files(&mut tracked, Occasion::Lasting, Pause::Unexpected);
            tracked.postponed = postponed;
        }
        self.processes.insert(pid, tracked);
    }

    /// Restores what a killed recorder has left patched in a process.
    pub fn restore_stale(&mut self, pid: u32) {
        self.with_process(pid, |this, tracked| {
            retry_while_busy(|| this.apply_pending(tracked, Pause::Unexpected))
        });
    }

    /// Patches a file that samples have shown to be busy, and the program with it.
    pub fn patch_busy(&mut self, pid: u32, file: Arc<ModuleFile>) {
        self.with_process(pid, |this, tracked| {
            // The process may have called `exec` since those samples, or be in the dynamic loader still.
            let files = tracked.process.loaded_files(&this.context);
            let is_loaded = files.iter().any(|loaded| loaded.file.stamp == file.stamp);
            if !is_loaded || file.has_name_starting("ld-") {
                return Ok(());
            }
            tracked.busy_files.push(file);
            this.patch_files(tracked, Occasion::Chosen, Pause::Unexpected)
        });
    }

    /// Gives hot functions their own bytes back at the next stop. Each is known by its first site.
    pub fn remove(&mut self, pid: u32, sites: &FxHashSet<u32>) {
        self.with_process(pid, |_, tracked| {
            tracked.process.remove(sites);
            Ok(())
        });
    }

    /// When [`Self::do_due`] next has work.
    pub fn next_due(&self) -> Option<Instant> {
        let waiting = self
            .processes
            .values()
            .filter(|tracked| tracked.is_waiting());
        waiting.map(|tracked| tracked.next_stop).min()
    }

    /// Makes the stops that have waited for their turn.
    pub fn do_due(&mut self) {
        let now = Instant::now();
        let is_due = |tracked: &TrackedProcess| tracked.is_waiting() && tracked.next_stop <= now;
        let due = self.processes.values().filter(|tracked| is_due(tracked));
        for pid in Vec::from_iter(due.map(|tracked| tracked.process.pid)) {
            self.with_process(pid, |this, tracked| {
                match tracked.postponed {
                    Some(occasion) => this.patch_files(tracked, occasion, Pause::Unexpected)?,
                    None => this.apply_pending(tracked, Pause::Unexpected)?,
                }
                tracked.delay_next_stop();
                Ok(())
            });
        }
    }

    /// Lets go of the processes and threads that have ended.
    pub fn tidy(&mut self) {
        // An ended process's code is dropped only at the next call, since the drain thread may still
        // have waits of that process to unwind.
        lock(&self.context.patched_code).retain(|pid, _| self.processes.contains_key(pid));
        self.processes
            .retain(|_, tracked| !tracked.process.has_ended());
        for tracked in self.processes.values() {
            tracked.process.free_ended_threads();
        }
    }

    /// Gives every function its own bytes back. `recorded` are the live processes, which may have
    /// inherited patches.
    pub fn restore_all(&mut self, recorded: &[u32]) {
        if !self.has_patched {
            return;
        }
        let pids = FxHashSet::from_iter(self.processes.keys().chain(recorded).copied());
        for pid in pids {
            let Ok(TrackedProcess { mut process, .. }) = self.take_or_open(pid) else {
                continue;
            };
            process.remove_all();
            match retry_while_busy(|| process.apply_pending(&self.context, Pause::Unexpected)) {
                Ok(_) | Err(PatchError::Stop(StopError::Ended)) => {}
                Err(error) => self.builder.advise(format!(
                    "process {pid} keeps its stubs, which are switched off and cost a few ns a call, because {error}"
                )),
            }
        }
        for tid in self.context.stopper.finish() {
            self.builder.advise(format!(
                "thread {tid} is in a system call whose timeout a stop has begun again, so it may wait longer this once"
            ));
        }
    }

    /// Makes the process's pending changes of code, and reports what was patched and what was left alone.
    fn apply_pending(
        &mut self,
        tracked: &mut TrackedProcess,
        pause: Pause,
    ) -> Result<(), PatchError> {
        let all_foreign = tracked.process.apply_pending(&self.context, pause)?;
        for area in tracked.process.areas().skip(tracked.reported_areas) {
            self.outcomes.add_area(area);
            tracked.reported_areas += 1;
        }
        for foreign in all_foreign {
            let reason = "its code differs from the file's, as under a breakpoint or a uprobe";
            (self.outcomes).leave_function(
                &foreign.file.planned.file,
                foreign.start,
                reason.into(),
            );
        }
        Ok(())
    }
}

/// Runs `attempt` again for as long as something keeps the process from being stopped, up to a limit.
fn retry_while_busy<T>(
    mut attempt: impl FnMut() -> Result<T, PatchError>,
) -> Result<T, PatchError> {
    let began = Instant::now();
    loop {
        match attempt() {
            Err(PatchError::Stop(StopError::Busy(_))) if began.elapsed() < STOP_TIMEOUT => {
                std::thread::sleep(FIRST_STOP_GAP);
            }
            result => return result,
        }
    }
}
