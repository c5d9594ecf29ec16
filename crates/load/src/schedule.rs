//! The due times of one sender thread's messages.
//!
//! The schedule never depends on the outcome of earlier messages, which avoids coordinated
//! omission.

use crate::Pace;

/// A cursor over one sender's due times in one step. Senders take the step's messages in turn.
#[derive(Clone)]
pub struct Schedule {
    pace: Pace,
    began: u64,
    /// The next message's position among the messages of all senders.
    position: u64,
    senders: u64,
    /// The next message's due time, relative to `began`.
    offset_ns: f64,
    random: fastrand::Rng,
}

impl Schedule {
    pub fn new(pace: Pace, began: u64, sender: u64, senders: u64) -> Self {
        let mut schedule = Self {
            pace,
            began,
            position: sender,
            senders,
            offset_ns: 0.0,
            random: fastrand::Rng::with_seed(began ^ sender << 40),
        };
        schedule.update_offset();
        schedule
    }

    #[inline]
    fn update_offset(&mut self) {
        let Some(gap_ns) = self.pace.per_second.map(|rate| 1e9 / rate) else {
            return;
        };
        self.offset_ns = if self.pace.is_poisson {
            self.offset_ns - (1.0 - self.random.f64()).ln() * gap_ns * self.senders as f64
        } else {
            self.position as f64 * gap_ns
        };
    }

    /// When the next message is due, or `None` at the end of the step. Without a rate limit, a
    /// message is always due now.
    #[inline]
    pub fn next_due(&self, now: u64) -> Option<u64> {
        let due = if self.pace.per_second.is_some() {
            self.began + (self.offset_ns + 0.5) as u64
        } else {
            now.max(self.began)
        };
        let has_time_left = due - self.began < self.pace.duration_ns;
        let has_messages_left = self.pace.count.is_none_or(|count| self.position < count);
        (has_time_left && has_messages_left).then_some(due)
    }

    /// Moves on to this sender's next message.
    #[inline]
    pub fn advance(&mut self) {
        self.position += self.senders;
        self.update_offset();
    }

    /// How many messages are due by `now`, up to `most`.
    #[inline]
    pub fn count_due(&self, now: u64, most: usize) -> usize {
        let mut ahead = self.clone();
        let mut count = 0;
        while count < most && ahead.next_due(now).is_some_and(|due| due <= now) {
            ahead.advance();
            count += 1;
        }
        count
    }

    /// Ends the step early: no message is due from `now` on.
    pub fn end_at(&mut self, now: u64) {
        self.pace.duration_ns = self.pace.duration_ns.min(now.saturating_sub(self.began));
    }

    /// The step's planned duration, if it has a rate.
    pub fn length_ns(&self) -> Option<u64> {
        self.pace.per_second.map(|rate| {
            self.pace
                .count
                .map_or(u64::MAX, |count| (count as f64 * 1e9 / rate) as u64)
                .min(self.pace.duration_ns)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn times(is_poisson: bool, sender: u64, senders: u64) -> Vec<u64> {
        let mut schedule = Schedule::new(
            Pace {
                per_second: Some(30_000.0),
                is_poisson,
                duration_ns: 1_000_000_000,
                count: None,
            },
            5,
            sender,
            senders,
        );
        std::iter::from_fn(|| schedule.next_due(0).inspect(|_| schedule.advance())).collect()
    }

    #[test]
    fn senders_take_turns_and_together_make_the_whole_schedule() {
        let mut shared: Vec<_> = (0..7).flat_map(|sender| times(false, sender, 7)).collect();
        shared.sort_unstable();
        assert_eq!(shared.len(), 30_000);
        assert_eq!(shared, times(false, 0, 1));
    }

    #[test]
    fn poisson_gaps_are_exponential() {
        let times = times(true, 1, 3);
        let long = times
            .windows(2)
            .filter(|pair| pair[1] - pair[0] > 100_000)
            .count() as f64
            / times.len() as f64;
        assert!(times.len().abs_diff(10_000) < 300 && (long - (-1.0_f64).exp()).abs() < 0.02);
    }
}
