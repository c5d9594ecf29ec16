//! Tracks each message of one sender thread, from its due time until it completes or is lost.
//!
//! A thread numbers its own messages from 0, and that number is a message's *index*. The *sequence
//! number* on the wire is unique over all threads and shards. Times are in nanoseconds.

use crate::results::{LoadStats, Loss, UnsentReason};
use taillight_builder::{RequestLog, TrackWriter};
use taillight_recording::{FunctionId, NameKind, Step};

#[derive(Clone, Copy, PartialEq)]
enum State {
    /// Sent, and waiting for its reply or acknowledgement.
    Open,
    Completed,
    /// Never sent, or lost.
    Failed,
}

/// One message's times and state.
#[derive(Clone, Copy)]
struct Slot {
    due: u64,
    sent: u64,
    state: State,
}

/// Writes one thread's messages to a recording, as requests with two stages.
pub struct RequestTracks {
    /// A request begins at its due time, which may be earlier than events that are already on the
    /// sender's track. So beginnings have a track of their own.
    schedule: TrackWriter,
    sender: TrackWriter,
    request: FunctionId,
    /// The stages before and after the message is sent.
    sender_stage: FunctionId,
    target_stage: FunctionId,
}

impl RequestTracks {
    pub fn new(request_log: &mut RequestLog, thread: usize) -> Self {
        Self {
            request: request_log.label(NameKind::Request, "message"),
            sender_stage: request_log.label(NameKind::Stage, "sender"),
            target_stage: request_log.label(NameKind::Stage, "target"),
            schedule: request_log.track_writer(format!("schedule {thread}")),
            sender: request_log.track_writer(format!("sender {thread}")),
        }
    }

    #[inline]
    fn begin(&mut self, slot: Slot, id: u64) {
        let request = self.request;
        self.schedule
            .request(slot.due, Step::Begin, [request; 2], id);
        self.schedule
            .request(slot.due, Step::Wait, [request, self.sender_stage], id);
        if slot.state == State::Open {
            let sent = slot.sent.max(slot.due + 1);
            self.sender
                .request(sent, Step::Wait, [request, self.target_stage], id);
        }
    }

    #[inline]
    fn end(&mut self, now: u64, id: u64) {
        self.sender.request(now, Step::End, [self.request; 2], id);
    }
}

/// The state of one thread's recent messages, and the counters of the current step.
pub struct MessageTracker {
    pub stats: LoadStats,
    /// Message `index` has the sequence number `sender + index * senders`.
    pub sender: u64,
    pub senders: u64,
    /// The latest messages, by index modulo the length, which is a power of two. Empty for one-way
    /// UDP, where nothing answers.
    slots: Vec<Slot>,
    /// `slots` grows to this length if it must.
    pub most_slots: usize,
    /// The index of the next message.
    pub next: u64,
    /// No message with a lower index is still open.
    oldest: u64,
    tracks: Option<RequestTracks>,
}

impl MessageTracker {
    pub fn new(sender: u64, senders: u64, slots: usize, tracks: Option<RequestTracks>) -> Self {
        // Not all zeros, so that the pages are touched now and not during the run.
        let unused = Slot {
            due: 1,
            sent: 1,
            state: State::Failed,
        };
        Self {
            stats: LoadStats::default(),
            sender,
            senders,
            slots: vec![unused; slots],
            most_slots: slots,
            next: 0,
            oldest: 0,
            tracks,
        }
    }

    /// The sequence number of the message with this index.
    #[inline]
    pub fn sequence(&self, index: u64) -> u64 {
        self.sender + index * self.senders
    }

    /// The index of the message with this sequence number, or `None` if another sender owns it.
    #[inline]
    pub fn index_of(&self, sequence: u64) -> Option<u64> {
        let offset = sequence.checked_sub(self.sender)?;
        offset
            .is_multiple_of(self.senders)
            .then(|| offset / self.senders)
    }

    /// `None` if the message is not scheduled yet, or if a later message has taken its slot.
    #[inline]
    fn slot(&mut self, index: u64) -> Option<&mut Slot> {
        let count = self.slots.len() as u64;
        (index < self.next && self.next - index <= count)
            .then(|| &mut self.slots[(index & (count - 1)) as usize])
    }

    pub fn is_open(&mut self, index: u64) -> bool {
        self.slot(index)
            .is_some_and(|slot| slot.state == State::Open)
    }

    /// The number of messages from the oldest open one to the newest.
    pub fn in_flight(&self) -> usize {
        (self.next - self.oldest) as usize
    }

    /// How many more messages can be tracked without overwriting an open one.
    pub fn room(&self) -> usize {
        if self.slots.is_empty() {
            usize::MAX
        } else {
            self.most_slots - self.in_flight()
        }
    }

    /// Gives the next index to a message.
    #[inline]
    fn schedule(&mut self, message: Slot) {
        // The ring doubles by appending a copy of itself. An index modulo the new length then finds either the
        // message's old slot or the copy of that slot, so nothing has to move.
        if self.in_flight() == self.slots.len() && self.slots.len() < self.most_slots {
            self.slots.extend_from_within(..);
        }
        let index = self.next;
        let id = self.sequence(index);
        self.stats.scheduled += 1;
        self.next += 1;
        if let Some(slot) = self.slot(index) {
            *slot = message;
        }
        if let Some(tracks) = &mut self.tracks {
            tracks.begin(message, id);
        }
    }

    /// Records that the next message was sent at `now`. The transport has not been blocked since
    /// `unblocked_since`, so any delay after that time is the sender's own lateness.
    #[inline]
    pub fn send(&mut self, due: u64, unblocked_since: u64, now: u64, bytes: usize) {
        self.stats.sent += 1;
        self.stats.bytes += bytes as u64;
        self.stats
            .lateness
            .add(now.saturating_sub(due.max(unblocked_since)) as f64);
        self.schedule(Slot {
            due,
            sent: now,
            state: State::Open,
        });
    }

    /// Records that the next message will never be sent.
    pub fn skip(&mut self, due: u64, why: UnsentReason) {
        self.stats.unsent[why as usize] += 1;
        if self.room() == 0 {
            self.lose(self.oldest, Loss::TimedOut);
            self.oldest += 1;
        }
        self.schedule(Slot {
            due,
            sent: due,
            state: State::Failed,
        });
    }

    /// Records a reply or an acknowledgement. `index` is `None` if the reply matches no message.
    /// `highest_completed` is the connection's highest completed index, which reveals reordering.
    #[inline]
    pub fn complete(&mut self, index: Option<u64>, highest_completed: &mut u64, now: u64) {
        match index.and_then(|index| Some((index, self.slot(index)?))) {
            Some((index, slot)) if slot.state == State::Open => {
                slot.state = State::Completed;
                let latency_ns = now.saturating_sub(slot.due);
                self.stats.latency.add(latency_ns as f64);
                self.stats.reordered += u64::from(index < *highest_completed);
                *highest_completed = index.max(*highest_completed);
                let id = self.sequence(index);
                if let Some(tracks) = &mut self.tracks {
                    tracks.end(now, id);
                }
            }
            Some((_, slot)) if slot.state == State::Completed => self.stats.duplicates += 1,
            _ => self.stats.strays += 1,
        }
    }

    /// Counts the message as lost, if it is still open.
    pub fn lose(&mut self, index: u64, why: Loss) {
        if let Some(slot) = self.slot(index).filter(|slot| slot.state == State::Open) {
            slot.state = State::Failed;
            self.stats.lost[why as usize] += 1;
        }
    }

    /// Counts as lost every open message that was sent before `time`. Returns when the oldest
    /// remaining open message was sent.
    #[inline]
    pub fn expire(&mut self, time: u64, why: Loss) -> Option<u64> {
        while let Some(&mut slot) = self.slot(self.oldest) {
            if slot.state == State::Open && slot.sent >= time {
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
    fn a_tracker_that_grows_keeps_its_open_messages() {
        let mut tracker = MessageTracker::new(0, 1, 4, None);
        tracker.most_slots = 16;
        for due in 0..18 {
            tracker.send(due, 0, due, 1);
            tracker.expire(2, Loss::TimedOut);
        }
        assert_eq!(tracker.room(), 0);
        for index in 2..18 {
            tracker.complete(Some(index), &mut 0, index + 7);
        }
        let spread = tracker.stats.latency.spread().unwrap();
        assert_eq!(
            (tracker.stats.latency.count(), spread.min, spread.max),
            (16, 7, 7)
        );
    }

    #[test]
    fn every_reply_is_a_completion_a_duplicate_or_a_stray() {
        // Sender 1 of 3, so the sequence numbers are 1, 4, 7 and 10.
        let mut tracker = MessageTracker::new(1, 3, 8, None);
        for due in 0..4 {
            tracker.send(due, 0, 10 + due, 1);
        }
        assert_eq!(tracker.expire(11, Loss::TimedOut), Some(11));

        let mut highest_completed = 0;
        for sequence in [7, 4, 4, 1, 5, 400] {
            tracker.complete(tracker.index_of(sequence), &mut highest_completed, 100);
        }
        assert_eq!(tracker.expire(u64::MAX, Loss::Interrupted), None);
        assert_eq!(tracker.room(), 8);

        let stats = tracker.stats;
        assert_eq!(stats.latency.count(), 2);
        assert_eq!(stats.latency.max(), 99);
        assert_eq!(stats.lost, [1, 0, 0, 1]);
        assert_eq!(stats.duplicates, 1);
        assert_eq!(stats.reordered, 1);
        assert_eq!(stats.strays, 3);
    }
}
