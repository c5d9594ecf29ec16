//! One thread's loop: send what is due, take in what has come, and wait.

use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use crate::results::{LoadStats, Loss, UnsentReason};
use taillight_builder::clock::now_ns;

use crate::ledger::Ledger;
use crate::schedule::Schedule;
use crate::{Pace, Plan, Progress, Result};

/// A sleep may overshoot by this much, so the rest of the wait is spun.
const SPIN_NS: u64 = 200_000;
const LONGEST_SLEEP_NS: u64 = 20_000_000;
const PROGRESS_NS: u64 = 100_000_000;
/// How long replies have after Ctrl-C.
const GRACE_NS: u64 = 200_000_000;

pub trait Transport: Send {
    /// The most that one call of [`Self::send`] takes.
    fn batch(&self) -> usize;

    /// Sends up to `count` messages from the ledger's next on. Returns how many, and what stopped it.
    fn send(&mut self, count: usize, ledger: &mut Ledger) -> Result<(usize, Option<UnsentReason>)>;

    /// Waits for up to `wait_ns` for something to come, and takes in what has.
    fn poll(&mut self, wait_ns: u64, ledger: &mut Ledger) -> Result<()>;

    /// Adds what it knows of the step that has ended.
    fn account(&mut self, stats: &mut LoadStats) -> Result<()>;
}

pub struct Lane<'a> {
    pub plan: &'a Plan,
    pub transport: Box<dyn Transport + 'a>,
    pub ledger: Ledger,
}

impl Lane<'_> {
    pub fn step(
        &mut self,
        pace: Pace,
        began: u64,
        stop: &AtomicBool,
        progress: &Mutex<Progress>,
    ) -> Result<LoadStats> {
        let Self {
            plan,
            transport,
            ledger,
        } = self;
        let mut schedule = Schedule::new(pace, began, ledger.sender, ledger.senders);
        let (mut obstacle, mut free_since, mut last_sent, mut deadline) =
            (None, 0, began, u64::MAX);
        let (mut last, mut shown, mut last_obstacle) = (now_ns(), 0, None);
        loop {
            let now = now_ns();
            if let Some(blocked_ns) = obstacle.map(|_| now - last) {
                (ledger.stats.blocked_ns, free_since) = (ledger.stats.blocked_ns + blocked_ns, now);
            }
            (last, last_obstacle) = (now, obstacle.or(last_obstacle));
            if deadline == u64::MAX && stop.load(Relaxed) {
                schedule.cut(now);
                deadline = now + GRACE_NS;
            }
            let overdue = if now > deadline {
                u64::MAX
            } else {
                now.saturating_sub(plan.timeout_ns)
            };
            while let Some(due) = schedule.next(now).filter(|&due| due < overdue) {
                ledger.skip(
                    due,
                    last_obstacle
                        .filter(|_| due <= free_since)
                        .unwrap_or(UnsentReason::SenderBehind),
                );
                schedule.advance();
            }
            let due_count = schedule.count_due(now, transport.batch().min(ledger.room()));
            obstacle = None;
            if due_count > 0 {
                let count;
                (count, obstacle) = transport.send(due_count, ledger)?;
                for _ in 0..count {
                    ledger.send(
                        schedule.next(now).unwrap_or(now),
                        free_since,
                        now,
                        plan.messages.template(ledger.sequence(ledger.next)).len(),
                    );
                    schedule.advance();
                    last_sent = now;
                }
            }
            let oldest = ledger.expire(
                overdue,
                if now > deadline {
                    Loss::Interrupted
                } else {
                    Loss::TimedOut
                },
            );
            let until = match schedule.next(now) {
                None if oldest.is_none() => break,
                Some(due) if obstacle.is_none() => due.saturating_sub(SPIN_NS),
                _ => now + 1_000_000,
            };
            transport.poll(
                if plan.busy_polls {
                    0
                } else {
                    until.saturating_sub(now).min(LONGEST_SLEEP_NS)
                },
                ledger,
            )?;
            if now >= shown + PROGRESS_NS
                && let Ok(mut progress) = progress.try_lock()
            {
                (*progress, shown) = (Progress::of(&ledger.stats), now);
            }
        }
        ledger.stats.sending_ns = (last_sent - began).max(schedule.length_ns().unwrap_or(0));
        if pace.per_second.is_none() && pace.count.is_some() {
            ledger.stats.sending_ns = now_ns().saturating_sub(began);
        }
        transport.account(&mut ledger.stats)?;
        Ok(std::mem::take(&mut ledger.stats))
    }
}
