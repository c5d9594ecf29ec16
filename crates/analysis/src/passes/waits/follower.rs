//! Joins one thread's system calls and context switches into waits.
//!
//! A *look* is the recorder's reading of a sleeping thread through `/proc`. It gives the system call
//! and the stack of a sleep that is not traced.

use std::ops::ControlFlow;

use taillight_recording::{
    Action, Channel, Event, FunctionId, Outcome, Role, StackId, State, SystemCall, ThreadId,
    TimeRange, Tracks, WaitDetail, Waker,
};

use crate::dataset::recording::Recording;

/// The most by which the times of system calls and of context switches are thought to disagree.
const SKEW_NS: u64 = 50_000;

/// A time in which the scheduler had the thread blocked.
#[derive(Clone, Copy, Debug)]
pub struct Sleep {
    /// Unless wake-ups were recorded, this includes the wait for a CPU that follows.
    pub time: TimeRange,
    pub waker: Option<Waker>,
    /// The CPU that the thread ran on straight after.
    pub next_cpu: Option<u32>,
}

/// A traced system call, which need not have slept, or else one sleep outside those.
#[derive(Clone, Copy, Debug, Default)]
pub struct Wait {
    pub time: TimeRange,
    /// For a sleep that is not traced, this is known only if the recorder looked at the thread.
    pub call: Option<SystemCall>,
    pub is_traced: bool,
    /// `None` unless its return was seen.
    pub outcome: Option<Outcome>,
    /// The time just before the wait in which the thread's traced calls were skipped or lost.
    pub gap_before: Option<TimeRange>,
    pub stack: Option<StackId>,
    pub object: Option<FunctionId>,
    pub holder: Option<ThreadId>,
    /// For a poll: the channel of the last call that failed before it, as a read does with `EAGAIN`.
    pub failed_channel: Option<Channel>,
    /// For a poll that slept: the channel of the next call, if that call reads or writes.
    pub next_channel: Option<Channel>,
}

impl Wait {
    pub fn action(&self) -> Option<Action> {
        self.call.map(|call| call.action)
    }

    /// Whether calls are missing just before it, within `range`.
    pub fn is_after_loss(&self, range: TimeRange) -> bool {
        self.gap_before
            .is_some_and(|gap| range.overlap(gap.from, gap.to) > 0)
    }

    /// Whether the thread waited for the recorder. See [`Recording::start_up`].
    pub fn is_during_start_up(&self, start_up: Option<TimeRange>) -> bool {
        !self.is_traced && start_up.is_some_and(|start_up| start_up.contains(self.time.from))
    }

    /// The lock that it waits for, if any.
    pub fn lock(&self) -> Option<Channel> {
        self.call.filter(|call| call.action == Action::Lock)?.awaits
    }

    /// Whether only its own timer ended it.
    pub fn has_timed_out(&self) -> bool {
        self.outcome == Some(Outcome::TimedOut) || self.action() == Some(Action::Sleep)
    }
}

/// Is fed a thread's events of [`Tracks::Waits`], and passes on each wait with its sleeps, in order.
pub struct WaitFollower<'a> {
    recording: &'a Recording,
    open: Option<Wait>,
    sleeps: Vec<Sleep>,
    /// A poll that has returned waits here, with its sleeps, for the call that follows it.
    finished_poll: Option<Wait>,
    poll_sleeps: Vec<Sleep>,
    /// Set while the thread is blocked.
    sleep: Option<Sleep>,
    /// The stack with which the thread is leaving its CPU.
    switch_stack: Option<StackId>,
    /// The channel of the last call, if that call failed. See [`Wait::failed_channel`].
    failed_on: Option<Channel>,
    /// Since when traced calls are missing.
    gap_from: Option<u64>,
    /// Whether the next `WaitDetail` events come from a look, and not from the hook.
    is_in_look: bool,
}

impl<'a> WaitFollower<'a> {
    pub fn new(recording: &'a Recording) -> Self {
        Self {
            recording,
            open: None,
            sleeps: Vec::new(),
            finished_poll: None,
            poll_sleeps: Vec::new(),
            sleep: None,
            switch_stack: None,
            failed_on: None,
            gap_from: None,
            is_in_look: false,
        }
    }

    /// When the earliest wait or gap began that has not been passed on.
    pub fn pending_since(&self) -> Option<u64> {
        let wait = self.finished_poll.or(self.open);
        let since = wait.map(|wait| wait.gap_before.unwrap_or(wait.time).from);
        self.gap_from.into_iter().chain(since).min()
    }

    #[inline]
    pub fn follow(&mut self, time: u64, event: Event, each: &mut impl FnMut(&Wait, &[Sleep])) {
        if let Event::WaitDetail(detail) = event {
            return self.add_detail(detail);
        }
        self.is_in_look = false;
        match event {
            Event::SystemCall(call) => self.begin_call(time, call, each),
            Event::SystemReturn(outcome) => {
                if let Some(open) = self.open.as_mut().filter(|open| open.is_traced) {
                    open.outcome = Some(outcome);
                    self.end_wait(time, each);
                }
            }
            Event::SystemCallGap => {
                self.gap_from.get_or_insert(time);
                if self.open.is_some_and(|open| open.is_traced) {
                    self.end_wait(time, each);
                }
            }
            Event::Asleep(call) => {
                self.is_in_look = true;
                if let Some(open) = &mut self.open {
                    open.call.get_or_insert(call);
                }
            }
            Event::State(state) => self.change_state(time, state, each),
            Event::Woken(waker) => {
                if let Some(sleep) = &mut self.sleep {
                    sleep.waker = Some(waker);
                }
            }
            Event::Sample { sampler, stack, .. } => {
                let samplers = &self.recording.definitions().samplers;
                if samplers
                    .get(&sampler)
                    .is_some_and(|it| it.role == Role::Switches)
                {
                    self.switch_stack = Some(stack);
                }
            }
            _ => {}
        }
    }

    /// Passes on what is still open, as ending at `time`. A gap that is still open is passed on as the
    /// `gap_before` of a wait of no length.
    pub fn finish(&mut self, time: u64, each: &mut impl FnMut(&Wait, &[Sleep])) {
        self.end_wait(time, each);
        self.pass_on_poll(each);
        if let Some(from) = self.gap_from.take() {
            let gap_before = Some(TimeRange {
                from,
                to: time.max(from),
            });
            each(
                &Wait {
                    time: TimeRange {
                        from: time,
                        to: time,
                    },
                    gap_before,
                    ..Wait::default()
                },
                &[],
            );
        }
    }

    fn add_detail(&mut self, detail: WaitDetail) {
        let Some(open) = &mut self.open else { return };
        match detail {
            // A look's stack may be cut short.
            WaitDetail::Stack(stack) if self.is_in_look => _ = open.stack.get_or_insert(stack),
            WaitDetail::Stack(stack) => open.stack = Some(stack),
            WaitDetail::Object(object) => open.object = Some(object),
            WaitDetail::Holder(holder) => open.holder = Some(holder),
        }
    }

    fn begin_call(&mut self, time: u64, call: SystemCall, each: &mut impl FnMut(&Wait, &[Sleep])) {
        // A sleeping thread cannot begin a call. So a sleep that seems to have begun just before this
        // call belongs to it, and the two tracks' clocks differ.
        let early_sleep = self.sleep.take_if(|_| {
            self.open.is_some_and(|open| {
                !open.is_traced && time.saturating_sub(open.time.from) <= SKEW_NS
            })
        });
        if early_sleep.is_some() {
            self.open = None;
        }
        self.end_wait(time, each);
        self.sleep = early_sleep;
        if let Some(poll) = &mut self.finished_poll
            && matches!(call.action, Action::Receive | Action::Send)
        {
            poll.next_channel = call.awaits;
        }
        self.pass_on_poll(each);
        let failed_on = self
            .failed_on
            .take()
            .filter(|_| call.action == Action::Poll);
        self.open = Some(Wait {
            time: TimeRange {
                from: time,
                to: time,
            },
            call: Some(call),
            is_traced: true,
            gap_before: self
                .gap_from
                .take()
                .map(|from| TimeRange { from, to: time }),
            failed_channel: failed_on,
            ..Wait::default()
        });
    }

    fn change_state(&mut self, time: u64, state: State, each: &mut impl FnMut(&Wait, &[Sleep])) {
        let switch_stack = self.switch_stack.take();
        let now = TimeRange {
            from: time,
            to: time,
        };
        if state == State::Blocked {
            let open = self.open.get_or_insert(Wait {
                time: now,
                ..Wait::default()
            });
            open.stack = open.stack.or(switch_stack);
            self.sleep.get_or_insert(Sleep {
                time: now,
                waker: None,
                next_cpu: None,
            });
            return;
        }
        if let (Some(sleep), State::Running(cpu)) = (&mut self.sleep, state) {
            sleep.next_cpu = Some(cpu);
        }
        self.end_sleep(time);
        if state == State::Gone || self.open.is_some_and(|open| !open.is_traced) {
            self.end_wait(time, each);
        }
    }

    fn end_sleep(&mut self, time: u64) {
        if let Some(mut sleep) = self.sleep.take() {
            sleep.time.to = time.max(sleep.time.from);
            self.sleeps.push(sleep);
        }
    }

    #[inline]
    fn end_wait(&mut self, time: u64, each: &mut impl FnMut(&Wait, &[Sleep])) {
        let Some(mut wait) = self.open.take() else {
            return;
        };
        self.end_sleep(time);
        wait.time.to = time.max(wait.time.from);
        self.pass_on_poll(each);
        if wait.outcome == Some(Outcome::Failed) {
            self.failed_on = wait.call.and_then(|call| call.awaits);
        }
        if wait.action() == Some(Action::Poll) && !self.sleeps.is_empty() {
            self.finished_poll = Some(wait);
            std::mem::swap(&mut self.sleeps, &mut self.poll_sleeps);
        } else {
            each(&wait, &self.sleeps);
        }
        self.sleeps.clear();
    }

    #[inline]
    fn pass_on_poll(&mut self, each: &mut impl FnMut(&Wait, &[Sleep])) {
        if let Some(poll) = self.finished_poll.take() {
            each(&poll, &self.poll_sleeps);
        }
    }
}

/// Passes on the thread's waits that touch `range`, and perhaps more.
pub fn read_waits(
    recording: &Recording,
    thread: ThreadId,
    range: TimeRange,
    mut each: impl FnMut(&Wait, &[Sleep]),
) {
    let mut follower = WaitFollower::new(recording);
    recording
        .source
        .read(&[thread], Tracks::Waits, range, |_, time, event| {
            follower.follow(time, event, &mut each);
            ControlFlow::Continue(())
        });
    follower.finish(
        recording.end_of(recording.thread(thread).process),
        &mut each,
    );
}

/// The same for `ranges`, which are sorted and apart. It skips what lies far from them all.
pub fn read_waits_around(
    recording: &Recording,
    thread: ThreadId,
    mut ranges: &[TimeRange],
    mut each: impl FnMut(&Wait, &[Sleep]),
) {
    let source = &recording.source;
    let mut passed_until = None;
    while let Some(first) = ranges.first() {
        let mut follower = WaitFollower::new(recording);
        // A seek may go back to waits that have been passed on.
        let known_until = passed_until;
        let mut pass_on = |wait: &Wait, sleeps: &[Sleep]| {
            if known_until < Some(wait.time.from) {
                passed_until = Some(wait.time.from);
                each(wait, sleeps);
            }
        };
        let mut has_stopped = false;
        let from_first = TimeRange {
            from: first.from,
            ..TimeRange::ALL
        };
        source.read(&[thread], Tracks::Waits, from_first, |_, time, event| {
            follower.follow(time, event, &mut pass_on);
            let done_until = follower.pending_since().unwrap_or(time);
            let before = ranges.len();
            while ranges.first().is_some_and(|range| range.to < done_until) {
                ranges = &ranges[1..];
            }
            has_stopped = ranges.len() < before
                && ranges.first().is_none_or(|next| {
                    source.is_worth_seeking(thread, Tracks::Waits, time, next.from)
                });
            if has_stopped {
                ControlFlow::Break(())
            } else {
                ControlFlow::Continue(())
            }
        });
        if !has_stopped {
            return follower.finish(
                recording.end_of(recording.thread(thread).process),
                &mut pass_on,
            );
        }
    }
}
