//! The calls that were restarted and have not reached their deadline.

use std::collections::HashMap;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use crate::procfs::Task;
use crate::timeouts::RestartedCall;

/// A handle on the calls, shared between stops and the thread that ends calls at their deadline.
#[derive(Clone, Default)]
pub struct Deadlines(Arc<Shared>);

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    calls: HashMap<Task, RestartedCall>,
    is_closed: bool,
}

impl State {
    /// The thread that must be stopped again first.
    fn next(&self) -> Option<Due> {
        self.calls
            .iter()
            .filter(|(_, call)| call.needs_another_stop())
            .map(|(&task, call)| Due {
                task,
                deadline: call.timed_call.deadline,
            })
            .min_by_key(|due| due.deadline)
    }
}

#[derive(Clone, Copy)]
struct Due {
    task: Task,
    deadline: Instant,
}

impl Deadlines {
    /// Wakes nobody, because threads are still held. [`Self::announce`] does that.
    pub fn insert(&self, task: Task, call: RestartedCall) {
        self.lock().calls.insert(task, call);
    }

    pub fn remove(&self, task: Task) -> Option<RestartedCall> {
        self.lock().calls.remove(&task)
    }

    /// The thread's call, if its deadline has passed.
    pub fn overdue(&self, task: Task) -> Option<RestartedCall> {
        let call = self.lock().calls.get(&task).copied()?;
        (call.timed_call.deadline <= Instant::now()).then_some(call)
    }

    /// The threads whose calls need another stop, and may not have ended.
    pub fn waiting_threads(&self) -> Vec<Task> {
        let state = self.lock();
        let waiting = state.calls.iter().filter(|(task, call)| {
            call.needs_another_stop() && task.sleeps().is_some_and(|it| call.may_continue(it))
        });
        waiting.map(|(&task, _)| task).collect()
    }

    /// Forgets calls that have ended by themselves, and tells waiters about the changes of a stop.
    /// Returns whether any call needs another stop.
    pub fn announce(&self) -> bool {
        let now = Instant::now();
        let mut state = self.lock();
        state
            .calls
            .retain(|_, call| call.needs_another_stop() || call.timed_call.deadline > now);
        self.0.changed.notify_all();
        state.next().is_some()
    }

    /// Waits until a thread must be stopped again. None after [`Self::close`].
    pub fn wait_until_due(&self) -> Option<Task> {
        let mut state = self.lock();
        while !state.is_closed {
            let mut left = Duration::MAX;
            if let Some(due) = state.next() {
                left = due.deadline.saturating_duration_since(Instant::now());
                if left.is_zero() {
                    return Some(due.task);
                }
            }
            state = self.wait(state, left);
        }
        None
    }

    /// Waits until every stop that is due before `horizon` has been made, or until `give_up`.
    pub fn wait_until_served(&self, horizon: Instant, give_up: Instant) {
        let mut state = self.lock();
        while state.next().is_some_and(|due| due.deadline <= horizon)
            && let Some(left) = give_up.checked_duration_since(Instant::now())
        {
            state = self.wait(state, left);
        }
    }

    pub fn close(&self) {
        self.lock().is_closed = true;
        self.0.changed.notify_all();
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.0.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn wait<'a>(&self, state: MutexGuard<'a, State>, limit: Duration) -> MutexGuard<'a, State> {
        let woken = self.0.changed.wait_timeout(state, limit);
        woken.unwrap_or_else(PoisonError::into_inner).0
    }
}
