//! The entry point: makes stops one at a time, and ends restarted calls at their deadlines.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use crate::deadlines::Deadlines;
use crate::error::StopError;
use crate::gather::{Gathered, gather};
use crate::stopped::Stopped;
use crate::survey::Selection;
use crate::tracer_thread;

/// What was done during a stop, and how long threads were held for it.
#[derive(Debug)]
pub struct Paused<T> {
    pub value: T,
    pub tids: Vec<u32>,
    /// The first interrupt, on `CLOCK_MONOTONIC_RAW`.
    pub began_ns: u64,
    /// The last detach, on the same clock.
    pub ended_ns: u64,
}

/// Stops processes. A recording needs one, since it remembers deadlines from stop to stop.
#[derive(Default)]
pub struct Stopper {
    shared: Arc<Shared>,
    /// Runs [`Shared::end_overdue_calls`]. It is started when a call first needs another stop.
    deadline_thread: Mutex<Option<JoinHandle<()>>>,
}

#[derive(Default)]
struct Shared {
    /// Held during a stop, because a thread can have only one tracer.
    turn: Mutex<()>,
    deadlines: Deadlines,
    c_library_stubs: Mutex<Vec<Range<u64>>>,
    /// By pid.
    abandoned: Mutex<HashMap<u32, Vec<Range<u64>>>>,
}

impl Stopper {
    pub fn new() -> Self {
        Self::default()
    }

    /// Says that system calls at `addresses` are the C library's, in a process and in its forked children.
    pub fn add_c_library_stubs(&self, addresses: Range<u64>) {
        let mut known = self.shared.c_library_stubs();
        if !known.contains(&addresses) {
            known.push(addresses);
        }
    }

    /// Stops every thread, also those born meanwhile, runs `work`, and resumes them.
    pub fn stop_all<T: Send>(
        &self,
        pid: u32,
        work: impl FnOnce(&mut Stopped) -> T + Send,
    ) -> Result<Paused<T>, StopError> {
        self.stop(pid, Selection::All, work)
    }

    /// Stops the one thread that this disturbs least, for [`Stopped::system_call`].
    pub fn stop_one<T: Send>(
        &self,
        pid: u32,
        work: impl FnOnce(&mut Stopped) -> T + Send,
    ) -> Result<Paused<T>, StopError> {
        self.stop(pid, Selection::LeastDisturbed, work)
    }

    /// The times in which failed stops held some of the process's threads, since this was last called.
    /// They are in order, and on the clock of [`Paused`].
    pub fn take_abandoned(&self, pid: u32) -> Vec<Range<u64>> {
        self.shared.abandoned().remove(&pid).unwrap_or_default()
    }

    /// Hands the deadlines of restarted calls to the kernel, or else waits for those of the next second.
    ///
    /// Returns the threads whose calls are left. Once the stopper is dropped, each of those lasts for its
    /// full timeout from the latest stop.
    pub fn finish(&self) -> Vec<u32> {
        for task in self.shared.deadlines.waiting_threads() {
            let selection = Selection::Thread { tid: task.tid };
            let _ = self.stop(task.pid, selection, Stopped::hand_over_deadlines);
        }
        let horizon = Instant::now() + Duration::from_secs(1);
        let give_up = horizon + Duration::from_millis(200);
        self.shared.deadlines.wait_until_served(horizon, give_up);
        // The last of those stops may still be under way.
        drop(self.shared.take_turn());
        let left = self.shared.deadlines.waiting_threads();
        left.iter().map(|task| task.tid).collect()
    }

    fn stop<T: Send>(
        &self,
        pid: u32,
        selection: Selection,
        work: impl FnOnce(&mut Stopped) -> T + Send,
    ) -> Result<Paused<T>, StopError> {
        let turn = self.shared.take_turn();
        let result = self.shared.stop(pid, selection, work);
        drop(turn);
        if self.shared.deadlines.announce() {
            self.start_deadline_thread();
        }
        result
    }

    fn start_deadline_thread(&self) {
        let mut deadline_thread = self
            .deadline_thread
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        if deadline_thread.is_none() {
            let shared = Arc::clone(&self.shared);
            let builder = std::thread::Builder::new().name("deadlines".into());
            // If this fails, the next stop tries again.
            *deadline_thread = builder.spawn(move || shared.end_overdue_calls()).ok();
        }
    }
}

impl Drop for Stopper {
    fn drop(&mut self) {
        self.shared.deadlines.close();
        if let Ok(deadline_thread) = self.deadline_thread.get_mut()
            && let Some(deadline_thread) = deadline_thread.take()
        {
            let _ = deadline_thread.join();
        }
    }
}

impl Shared {
    fn c_library_stubs(&self) -> MutexGuard<'_, Vec<Range<u64>>> {
        self.c_library_stubs
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
    }

    fn abandoned(&self) -> MutexGuard<'_, HashMap<u32, Vec<Range<u64>>>> {
        self.abandoned
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
    }

    fn take_turn(&self) -> MutexGuard<'_, ()> {
        self.turn.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn stop<T: Send>(
        &self,
        pid: u32,
        selection: Selection,
        work: impl FnOnce(&mut Stopped) -> T + Send,
    ) -> Result<Paused<T>, StopError> {
        let mut abandoned = Vec::new();
        let trace = || {
            let Gathered {
                mut stopped,
                began_ns,
            } = gather(
                pid,
                selection,
                &self.deadlines,
                &self.c_library_stubs(),
                &mut abandoned,
            )?;
            let tids = stopped.threads().map(|thread| thread.tid).collect();
            let value = work(&mut stopped);
            let ended_ns = stopped.release();
            Ok(Paused {
                value,
                tids,
                began_ns,
                ended_ns,
            })
        };
        let result = tracer_thread::run(pid, trace);
        if !abandoned.is_empty() {
            self.abandoned().entry(pid).or_default().extend(abandoned);
        }
        result.map_err(StopError::System)?
    }

    fn end_overdue_calls(&self) {
        while let Some(task) = self.deadlines.wait_until_due() {
            let _turn = self.take_turn();
            if let Some(call) = self.deadlines.overdue(task) {
                if task
                    .sleeps()
                    .is_some_and(|sleeps| call.may_continue(sleeps))
                {
                    // Any stop ends an overdue call. If this one fails, the call's own timeout does.
                    let _ = self.stop(task.pid, Selection::Thread { tid: task.tid }, |_| {});
                }
                // The stop may have found a new call, with a later deadline.
                if self
                    .deadlines
                    .overdue(task)
                    .is_some_and(|it| it.timed_call.deadline == call.timed_call.deadline)
                {
                    self.deadlines.remove(task);
                }
            }
            self.deadlines.announce();
        }
    }
}
