//! One sender thread's loop: send the messages that are due, receive replies, and wait.
//!
//! The loop is open: due times come from the schedule alone, so a slow target cannot slow the
//! offered load. UDP and QUIC plug in through [`Transport`].

use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use taillight_builder::clock::now_ns;

use crate::results::{LoadStats, Loss, UnsentReason};
use crate::schedule::Schedule;
use crate::tracker::MessageTracker;
use crate::{Pace, Plan, Progress, Result};

/// A sleep may overshoot by this much, so the last part of a wait is a busy loop.
const SPIN_NS: u64 = 200_000;
const LONGEST_SLEEP_NS: u64 = 20_000_000;
/// The wait while the transport is blocked, or while only replies remain.
const IDLE_WAIT_NS: u64 = 1_000_000;
const PROGRESS_INTERVAL_NS: u64 = 100_000_000;
/// How long replies may still arrive after Ctrl-C.
const GRACE_NS: u64 = 200_000_000;

/// The result of [`Transport::send`].
pub enum SendOutcome {
    /// The transport took this many messages, which may be none.
    Sent(usize),
    /// The transport can take no message for now.
    Blocked(UnsentReason),
}

/// One thread's connections to the target.
pub trait Transport: Send {
    /// The most messages that one call of [`Self::send`] takes.
    fn batch_size(&self) -> usize;

    /// Sends up to `count` messages, starting with the tracker's next index.
    fn send(&mut self, count: usize, tracker: &mut MessageTracker) -> Result<SendOutcome>;

    /// Waits up to `wait_ns` for replies, and reports to the tracker those that have arrived.
    fn poll(&mut self, wait_ns: u64, tracker: &mut MessageTracker) -> Result<()>;

    /// Adds the transport's own counters to those of the step that has just ended.
    fn finish_step(&mut self, stats: &mut LoadStats) -> Result<()>;
}

/// One sender thread's state, which lasts through all steps.
pub struct Sender<'a> {
    pub plan: &'a Plan,
    pub transport: Box<dyn Transport + 'a>,
    pub tracker: MessageTracker,
}

/// When and why the transport was blocked. This tells backpressure from the sender's own lateness.
#[derive(Default)]
struct Backpressure {
    /// Why the latest send was refused, if it was.
    current: Option<UnsentReason>,
    /// The most recent reason, which stays after the transport is unblocked.
    last_reason: Option<UnsentReason>,
    unblocked_since: u64,
}

impl Backpressure {
    /// Why a message that was due at `due` is still unsent.
    fn unsent_reason(&self, due: u64) -> UnsentReason {
        match self.last_reason {
            Some(reason) if due <= self.unblocked_since => reason,
            _ => UnsentReason::SenderBehind,
        }
    }
}

impl Sender<'_> {
    /// Runs one step from the time `began`, until every message has completed or failed.
    pub fn run_step(
        &mut self,
        pace: Pace,
        began: u64,
        stop: &AtomicBool,
        progress: &Mutex<Progress>,
    ) -> Result<LoadStats> {
        let Self {
            plan,
            transport,
            tracker,
        } = self;
        let mut schedule = Schedule::new(pace, began, tracker.sender, tracker.senders);
        let mut backpressure = Backpressure::default();
        let mut grace_ends = None;
        let mut last_sent = began;
        let mut last_iteration = now_ns();
        let mut last_progress = 0;
        loop {
            let now = now_ns();
            if let Some(reason) = backpressure.current.take() {
                tracker.stats.blocked_ns += now - last_iteration;
                backpressure.last_reason = Some(reason);
                backpressure.unblocked_since = now;
            }
            last_iteration = now;
            if grace_ends.is_none() && stop.load(Relaxed) {
                schedule.end_at(now);
                grace_ends = Some(now + GRACE_NS);
            }

            // A message fails if it was due, or was sent, before `expiry`.
            let (expiry, loss) = if grace_ends.is_some_and(|end| now > end) {
                (u64::MAX, Loss::Interrupted)
            } else {
                (now.saturating_sub(plan.timeout_ns), Loss::TimedOut)
            };
            while let Some(due) = schedule.next_due(now).filter(|&due| due < expiry) {
                tracker.skip(due, backpressure.unsent_reason(due));
                schedule.advance();
            }

            let due_count = schedule.count_due(now, transport.batch_size().min(tracker.room()));
            if due_count > 0 {
                match transport.send(due_count, tracker)? {
                    SendOutcome::Blocked(reason) => backpressure.current = Some(reason),
                    SendOutcome::Sent(count) => {
                        for _ in 0..count {
                            let due = schedule.next_due(now).unwrap_or(now);
                            let bytes =
                                plan.messages.template(tracker.sequence(tracker.next)).len();
                            tracker.send(due, backpressure.unblocked_since, now, bytes);
                            schedule.advance();
                            last_sent = now;
                        }
                    }
                }
            }

            let oldest_open = tracker.expire(expiry, loss);
            let wake_at = match schedule.next_due(now) {
                None if oldest_open.is_none() => break,
                Some(due) if backpressure.current.is_none() => due.saturating_sub(SPIN_NS),
                _ => now + IDLE_WAIT_NS,
            };
            let wait_ns = if plan.busy_polls {
                0
            } else {
                wake_at.saturating_sub(now).min(LONGEST_SLEEP_NS)
            };
            transport.poll(wait_ns, tracker)?;

            if now >= last_progress + PROGRESS_INTERVAL_NS
                && let Ok(mut progress) = progress.try_lock()
            {
                *progress = Progress::of(&tracker.stats);
                last_progress = now;
            }
        }
        tracker.stats.sending_ns = if pace.per_second.is_none() && pace.count.is_some() {
            now_ns().saturating_sub(began)
        } else {
            (last_sent - began).max(schedule.length_ns().unwrap_or(0))
        };
        transport.finish_step(&mut tracker.stats)?;
        Ok(std::mem::take(&mut tracker.stats))
    }
}
