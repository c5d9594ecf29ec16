//! Follows each of one thread's messages from when it is due until it completes or is given up on.

use crate::results::{LoadStats, Loss, UnsentReason};
use taillight_builder::{RequestLog, TrackWriter};
use taillight_recording::{FunctionId, NameKind, Step};

#[derive(Clone, Copy, PartialEq)]
enum Fate {
    Open,
    Completed,
    GivenUp,
}

#[derive(Clone, Copy)]
struct Slot {
    due: u64,
    sent: u64,
    fate: Fate,
}

/// A message begins when it is due, which may be before things that are already written, so that has a track of its own.
pub struct Notes {
    schedule: TrackWriter,
    sender: TrackWriter,
    /// The request, and its stages before and after it is sent.
    names: [FunctionId; 3],
}

impl Notes {
    pub fn new(request_log: &mut RequestLog, thread: usize) -> Self {
        let names = [
            request_log.label(NameKind::Request, "message"),
            request_log.label(NameKind::Stage, "sender"),
            request_log.label(NameKind::Stage, "target"),
        ];
        Self {
            schedule: request_log.track_writer(format!("schedule {thread}")),
            sender: request_log.track_writer(format!("sender {thread}")),
            names,
        }
    }
}

/// A thread numbers its messages from 0. That is their index.
pub struct Ledger {
    pub stats: LoadStats,
    /// Message `index` has the sequence number `sender + index * senders`.
    pub sender: u64,
    pub senders: u64,
    /// The latest messages, by their index modulo a power of two. Empty where nothing answers.
    slots: Vec<Slot>,
    /// The next index, and the first that may be open.
    pub next: u64,
    oldest: u64,
    notes: Option<Notes>,
}

impl Ledger {
    pub fn new(sender: u64, senders: u64, slots: usize, notes: Option<Notes>) -> Self {
        Self {
            stats: LoadStats::default(),
            sender,
            senders,
            slots: vec![
                Slot {
                    due: 1,
                    sent: 1,
                    fate: Fate::GivenUp
                };
                slots
            ],
            next: 0,
            oldest: 0,
            notes,
        }
    }

    #[inline]
    pub fn sequence(&self, index: u64) -> u64 {
        self.sender + index * self.senders
    }

    #[inline]
    pub fn index_of(&self, sequence: u64) -> Option<u64> {
        sequence
            .checked_sub(self.sender)
            .filter(|it| it % self.senders == 0)
            .map(|it| it / self.senders)
    }

    #[inline]
    fn slot(&mut self, index: u64) -> Option<&mut Slot> {
        let count = self.slots.len() as u64;
        (index < self.next && self.next - index <= count)
            .then(|| &mut self.slots[(index & (count - 1)) as usize])
    }

    pub fn is_open(&mut self, index: u64) -> bool {
        self.slot(index).is_some_and(|slot| slot.fate == Fate::Open)
    }

    /// From the oldest that is open on.
    pub fn in_flight(&self) -> usize {
        (self.next - self.oldest) as usize
    }

    /// How many more may be in flight.
    pub fn room(&self) -> usize {
        if self.slots.is_empty() {
            usize::MAX
        } else {
            self.slots.len() - self.in_flight()
        }
    }

    #[inline]
    fn schedule(&mut self, slot: Slot) {
        let id = self.sequence(self.next);
        (self.stats.scheduled, self.next) = (self.stats.scheduled + 1, self.next + 1);
        self.slot(self.next - 1)
            .into_iter()
            .for_each(|place| *place = slot);
        if let Some(Notes {
            schedule,
            sender,
            names: [name, before, after],
        }) = &mut self.notes
        {
            schedule.request(slot.due, Step::Begin, [*name; 2], id);
            schedule.request(slot.due, Step::Wait, [*name, *before], id);
            (slot.fate == Fate::Open).then(|| {
                sender.request(slot.sent.max(slot.due + 1), Step::Wait, [*name, *after], id)
            });
        }
    }

    /// The next message is sent. Nothing had stood in its way since `free_since`.
    #[inline]
    pub fn send(&mut self, due: u64, free_since: u64, now: u64, bytes: usize) {
        (self.stats.sent, self.stats.bytes) =
            (self.stats.sent + 1, self.stats.bytes + bytes as u64);
        self.stats
            .lateness
            .add(now.saturating_sub(due.max(free_since)) as f64);
        self.schedule(Slot {
            due,
            sent: now,
            fate: Fate::Open,
        });
    }

    /// The next message will not be sent.
    pub fn skip(&mut self, due: u64, why: UnsentReason) {
        self.stats.unsent[why as usize] += 1;
        if self.room() == 0 {
            self.lose(self.oldest, Loss::TimedOut);
            self.oldest += 1;
        }
        self.schedule(Slot {
            due,
            sent: due,
            fate: Fate::GivenUp,
        });
    }

    /// `latest` is the highest index that its connection has completed.
    #[inline]
    pub fn complete(&mut self, index: Option<u64>, latest: &mut u64, now: u64) {
        match index.and_then(|index| Some((index, self.slot(index)?))) {
            Some((index, slot)) if slot.fate == Fate::Open => {
                slot.fate = Fate::Completed;
                let (due, id) = (slot.due, self.sequence(index));
                self.stats.latency.add(now.saturating_sub(due) as f64);
                self.stats.reordered += u64::from(index < *latest);
                *latest = index.max(*latest);
                self.notes
                    .iter_mut()
                    .for_each(|it| it.sender.request(now, Step::End, [it.names[0]; 2], id));
            }
            Some((_, slot)) if slot.fate == Fate::Completed => self.stats.duplicates += 1,
            _ => self.stats.strays += 1,
        }
    }

    pub fn lose(&mut self, index: u64, why: Loss) {
        if let Some(slot) = self.slot(index).filter(|slot| slot.fate == Fate::Open) {
            slot.fate = Fate::GivenUp;
            self.stats.lost[why as usize] += 1;
        }
    }

    /// Gives up on what was sent before `time`. Returns when the oldest that is still open was sent.
    #[inline]
    pub fn expire(&mut self, time: u64, why: Loss) -> Option<u64> {
        while let Some(&mut slot) = self.slot(self.oldest) {
            if slot.fate == Fate::Open && slot.sent >= time {
                return Some(slot.sent);
            }
            self.lose(self.oldest, why);
            self.oldest += 1;
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_reply_is_a_completion_a_duplicate_or_a_stray() {
        let (mut ledger, mut latest) = (Ledger::new(1, 3, 8, None), 0);
        (0..4).for_each(|due| ledger.send(due, 0, 10 + due, 1));
        assert_eq!(ledger.expire(11, Loss::TimedOut), Some(11));
        [7, 4, 4, 1, 5, 400]
            .into_iter()
            .for_each(|sequence| ledger.complete(ledger.index_of(sequence), &mut latest, 100));
        assert_eq!(
            (ledger.expire(u64::MAX, Loss::Interrupted), ledger.room()),
            (None, 8)
        );
        let LoadStats {
            latency,
            lost,
            duplicates,
            reordered,
            strays,
            ..
        } = ledger.stats;
        assert_eq!(
            (
                latency.count(),
                latency.max(),
                lost,
                duplicates,
                reordered,
                strays
            ),
            (2, 99, [1, 0, 0, 1], 1, 1, 3)
        );
    }
}
