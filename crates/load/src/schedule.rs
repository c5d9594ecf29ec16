//! When each of one thread's messages is due. It never looks at what became of earlier ones.

use crate::Pace;

#[derive(Clone)]
pub struct Schedule {
    pace: Pace,
    began: u64,
    /// The next message's place among all of the step's, and how many senders take turns.
    turn: u64,
    senders: u64,
    offset_ns: f64,
    random: fastrand::Rng,
}

impl Schedule {
    pub fn new(pace: Pace, began: u64, sender: u64, senders: u64) -> Self {
        let mut this = Self {
            pace,
            began,
            turn: sender,
            senders,
            offset_ns: 0.0,
            random: fastrand::Rng::with_seed(began ^ sender << 40),
        };
        this.place();
        this
    }

    #[inline]
    fn place(&mut self) {
        let Some(gap_ns) = self.pace.per_second.map(|rate| 1e9 / rate) else {
            return;
        };
        self.offset_ns = if self.pace.is_poisson {
            self.offset_ns - (1.0 - self.random.f64()).ln() * gap_ns * self.senders as f64
        } else {
            self.turn as f64 * gap_ns
        };
    }

    /// When the next is due, unless there are no more. With no rate, that is always now.
    #[inline]
    pub fn next(&self, now: u64) -> Option<u64> {
        let due = if self.pace.per_second.is_some() {
            self.began + (self.offset_ns + 0.5) as u64
        } else {
            now.max(self.began)
        };
        (due - self.began < self.pace.duration_ns
            && self.pace.count.is_none_or(|count| self.turn < count))
        .then_some(due)
    }

    #[inline]
    pub fn advance(&mut self) {
        self.turn += self.senders;
        self.place();
    }

    /// How many are due by `now`, up to `most`.
    #[inline]
    pub fn count_due(&self, now: u64, most: usize) -> usize {
        let mut ahead = self.clone();
        (0..most)
            .take_while(|_| {
                ahead
                    .next(now)
                    .is_some_and(|due| due <= now)
                    .then(|| ahead.advance())
                    .is_some()
            })
            .count()
    }

    /// No message is due from `now` on.
    pub fn cut(&mut self, now: u64) {
        self.pace.duration_ns = self.pace.duration_ns.min(now.saturating_sub(self.began));
    }

    /// How long it was planned to last, if it has a rate.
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
        std::iter::from_fn(|| schedule.next(0).inspect(|_| schedule.advance())).collect()
    }

    #[test]
    fn senders_take_turns_and_together_make_the_whole_schedule() {
        let mut shared: Vec<_> = (0..7).flat_map(|sender| times(false, sender, 7)).collect();
        shared.sort_unstable();
        assert_eq!((shared.len(), shared), (30_000, times(false, 0, 1)));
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
