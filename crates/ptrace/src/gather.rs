//! Brings the threads of a process to a stop.

use std::collections::HashSet;
use std::io;
use std::ops::Range;
use std::time::Duration;

use crate::clock::{self, Poll};
use crate::deadlines::Deadlines;
use crate::error::{Obstacle, StopError};
use crate::permission::{confirm_refusal, explain};
use crate::procfs::{self, State, Task};
use crate::stopped::Stopped;
use crate::survey::{Selection, Sighting, Survey};
use crate::thread::HeldThread;
use crate::tracee::{Event, RUN_LIMIT, Tracee};
use crate::{priority, timeouts};

/// How long threads are held while others have yet to stop: this, and a little for each thread.
const HOLD_LIMIT: Duration = Duration::from_millis(4);
const HOLD_LIMIT_PER_THREAD: Duration = Duration::from_micros(100);

/// How long to wait, with no thread held, for one that is in an uninterruptible sleep.
const UNINTERRUPTIBLE_LIMIT: Duration = Duration::from_millis(20);

pub struct Gathered {
    pub stopped: Stopped,
    /// When the first thread was interrupted.
    pub began_ns: u64,
}

/// Stops the selected threads. After an error some may stay attached until this thread exits, and
/// `abandoned` gains the times in which threads were held in vain.
pub fn gather(
    pid: u32,
    selection: Selection,
    deadlines: &Deadlines,
    c_library_stubs: &[Range<u64>],
    abandoned: &mut Vec<Range<u64>>,
) -> Result<Gathered, StopError> {
    let result = confirm_refusal(|| {
        let mut survey = Survey::take(pid, selection)?;
        survey.space.maps.c_library_stubs = c_library_stubs.into();
        priority::raise();
        let mut gathering = Gathering {
            pid,
            stopped: Stopped::new(survey.space, deadlines.clone()),
            awaited: Vec::new(),
            began_ns: None,
            failure: None,
            deadlines,
        };
        match gathering.stop(survey.sightings, selection) {
            Ok(began_ns) => Ok(Gathered {
                stopped: gathering.stopped,
                began_ns,
            }),
            Err(error) => {
                abandoned.extend(gathering.abandon());
                Err(error)
            }
        }
    });
    match result {
        Err(StopError::Ended) if is_alive(pid) => Err(StopError::Busy(Obstacle::ThreadChurn)),
        result => result,
    }
}

fn is_alive(pid: u32) -> bool {
    // In this order, because `exec` replaces a dead leader and then lowers the count.
    procfs::thread_count(pid).is_ok_and(|count| count > 1) || !Task::leader(pid).has_exited()
}

/// A thread that calls `exec` takes over the id of the leader, which it kills. So a refusal may
/// have come from a thread that is gone, and the id may now be that of a thread already seized.
fn seize(task: Task) -> Result<(), StopError> {
    if Tracee::seize(task).is_ok() || task.is_our_tracee() {
        return Ok(());
    }
    Tracee::seize(task)
        .map(drop)
        .map_err(|error| explain(task, error))
}

struct Gathering<'a> {
    pid: u32,
    stopped: Stopped,
    /// Threads that were interrupted and have not stopped yet.
    awaited: Vec<Sighting>,
    /// When the first thread was interrupted.
    began_ns: Option<u64>,
    /// Why a thread that stopped could not be held.
    failure: Option<io::Error>,
    deadlines: &'a Deadlines,
}

impl Gathering<'_> {
    /// Returns when the first thread was interrupted.
    fn stop(&mut self, sightings: Vec<Sighting>, selection: Selection) -> Result<u64, StopError> {
        let limit = HOLD_LIMIT + HOLD_LIMIT_PER_THREAD * sightings.len() as u32;
        let began_ns = self.interrupt(sightings)?;
        if selection == Selection::All {
            let poll = Poll::for_at_most(limit);
            loop {
                self.collect();
                self.check_failure()?;
                if self.awaited.is_empty() && self.interrupt_newcomers()? {
                    break;
                }
                if !poll.pause() {
                    return Err(self.busy());
                }
            }
        } else {
            self.await_stragglers(Self::collect);
            self.check_failure()?;
            if !self.awaited.is_empty() {
                let error = self.busy();
                self.awaited.clear();
                return Err(error);
            }
        }
        let first = self.stopped.threads.first().ok_or(StopError::Ended)?;
        // After an `exec` since the survey, the memory that it opened is gone.
        if self
            .stopped
            .space
            .memory
            .is_gone(first.registers.stack_pointer())
        {
            return Err(StopError::Ended);
        }
        Ok(began_ns)
    }

    fn check_failure(&mut self) -> io::Result<()> {
        self.failure.take().map_or(Ok(()), Err)
    }

    fn busy(&self) -> StopError {
        StopError::Busy(match self.awaited.first() {
            Some(sighting) => Obstacle::SlowThread {
                tid: sighting.task.tid,
            },
            None => Obstacle::ThreadChurn,
        })
    }

    /// Seizes all the threads and then interrupts them. Returns when the first of this stop was interrupted.
    fn interrupt(&mut self, sightings: Vec<Sighting>) -> Result<u64, StopError> {
        let mut seized = Vec::new();
        for sighting in sightings {
            match seize(sighting.task) {
                Ok(()) => seized.push(sighting),
                Err(StopError::Ended) => {}
                Err(error) => return Err(error),
            }
        }
        // Sleeping threads go first: they take longer to stop, and lose no running time meanwhile.
        seized.sort_by_key(|sighting| sighting.call.is_none());
        let began_ns = *self.began_ns.get_or_insert_with(clock::raw_ns);
        for sighting in seized {
            // This fails only if the thread has exited, which `collect` then finds.
            let _ = Tracee {
                task: sighting.task,
            }
            .interrupt();
            self.awaited.push(sighting);
        }
        Ok(began_ns)
    }

    /// Interrupts threads that have started since the survey. Returns `true` only if there are certainly
    /// none, so that every thread is held.
    fn interrupt_newcomers(&mut self) -> Result<bool, StopError> {
        let held = &self.stopped.threads;
        if procfs::thread_count(self.pid)? == held.len() {
            return Ok(true);
        }
        let held: HashSet<Task> = held.iter().map(|thread| thread.tracee.task).collect();
        let mut newcomers = Vec::new();
        let mut harmless = Vec::new();
        for task in procfs::tasks(self.pid)? {
            if !held.contains(&task) {
                match Sighting::take(task)? {
                    Some(sighting) => newcomers.push(sighting),
                    None => harmless.push(task),
                }
            }
        }
        if !newcomers.is_empty() {
            self.interrupt(newcomers)?;
            return Ok(false);
        }
        // A listing can miss threads, so it must agree with the count. A thread that still exists
        // after the count was part of it.
        let count = procfs::thread_count(self.pid)?;
        harmless.retain(|task| task.stat().is_ok());
        Ok(count == held.len() + harmless.len())
    }

    /// Takes charge of the awaited threads that have stopped.
    fn collect(&mut self) {
        for sighting in std::mem::take(&mut self.awaited) {
            let tracee = Tracee {
                task: sighting.task,
            };
            match tracee.peek() {
                Some(Event::Exited) => {}
                Some(Event::Trap { group_stopped }) => {
                    if let Err(error) = self.hold(sighting, group_stopped) {
                        self.failure = Some(error);
                    }
                }
                Some(Event::Signal(signal)) => {
                    let _ = tracee.run_to_trap(signal);
                    self.awaited.push(sighting);
                }
                Some(Event::SystemCall) | None => self.awaited.push(sighting),
            }
        }
    }

    fn hold(&mut self, sighting: Sighting, group_stopped: bool) -> io::Result<()> {
        let space = &self.stopped.space;
        let earlier = self.deadlines.remove(sighting.task);
        let mut thread = HeldThread::new(sighting, group_stopped)?;
        let call_failed = timeouts::restart_failed_call(&mut thread, &space.memory)?;
        timeouts::find_deadline(&mut thread, call_failed, earlier, space);
        self.stopped.threads.push(thread);
        Ok(())
    }

    /// Releases the held threads at once, and the others as they stop. Returns when any was held.
    ///
    /// Leaving those to the kernel would let the `EINTR` of their interrupted calls through.
    fn abandon(&mut self) -> Vec<Range<u64>> {
        let mut holds = Vec::new();
        let Some(began_ns) = self.began_ns else {
            return holds;
        };
        // A thread may have stopped at any time since it was last looked at.
        let mut last_look_ns = began_ns;
        let mut release = |gathering: &mut Self| {
            let is_any_held = !gathering.stopped.threads.is_empty();
            let released_ns = gathering.stopped.release();
            if is_any_held {
                holds.push(last_look_ns..released_ns);
            }
            last_look_ns = released_ns;
        };
        release(self);
        self.await_stragglers(|gathering| {
            gathering.collect();
            release(gathering);
        });
        holds
    }

    /// Repeats `collect` for as long as an awaited thread is likely to stop.
    fn await_stragglers(&mut self, mut collect: impl FnMut(&mut Self)) {
        let is_about_to_stop = |sighting: &Sighting| {
            let state = sighting.task.stat().map(|stat| stat.state);
            matches!(state, Ok(State::Runnable | State::TracerStopped))
                && sighting.task.is_our_tracee()
        };
        let briefly = Poll::for_at_most(UNINTERRUPTIBLE_LIMIT);
        let patiently = Poll::for_at_most(RUN_LIMIT);
        loop {
            collect(self);
            let goes_on = !self.awaited.is_empty()
                && (briefly.pause()
                    || (self.awaited.iter().any(is_about_to_stop) && patiently.pause()));
            if !goes_on {
                return;
            }
        }
    }
}
