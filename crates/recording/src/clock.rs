//! Maps a cycle counter onto `CLOCK_MONOTONIC_RAW`.

use std::collections::VecDeque;

/// A reading of whatever counter a track's events are timed with.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticks(pub u64);

/// Sync points kept. Events are converted within seconds, and points come every few milliseconds.
const HISTORY: usize = 8192;

/// Interpolates between sync points, at each of which both clocks were read.
#[derive(Clone, Debug, Default)]
pub struct Clock {
    points: VecDeque<(Ticks, u64)>,
}

impl Clock {
    /// The clock of a track whose ticks are nanoseconds already.
    pub const NANOSECONDS: Self = Self {
        points: VecDeque::new(),
    };

    /// Ignores a point that is not later than the last on both clocks.
    pub fn sync(&mut self, ticks: Ticks, ns: u64) {
        if self
            .points
            .back()
            .is_none_or(|last| ticks > last.0 && ns > last.1)
        {
            if self.points.len() == HISTORY {
                // The first point stays, as the far end of the longest baseline.
                self.points.remove(1);
            }
            self.points.push_back((ticks, ns));
        }
    }

    /// The mean length of a tick.
    pub fn ns_per_tick(&self) -> f64 {
        match (self.points.front(), self.points.back()) {
            (Some(first), Some(last)) if first != last => slope(first, last),
            _ => 1.0,
        }
    }

    pub fn nanoseconds(&self, ticks: Ticks) -> u64 {
        let after = self.points.partition_point(|point| point.0 <= ticks);
        let Some(from) = self.points.get(after.saturating_sub(1)) else {
            return ticks.0;
        };
        let slope = match self.points.get(after) {
            Some(to) if after > 0 => slope(from, to),
            _ => self.ns_per_tick(),
        };
        let offset = ticks.0.wrapping_sub(from.0.0) as i64 as f64 * slope;
        from.1.saturating_add_signed(offset.round() as i64)
    }
}

fn slope(from: &(Ticks, u64), to: &(Ticks, u64)) -> f64 {
    (to.1 - from.1) as f64 / (to.0.0 - from.0.0) as f64
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_counter_that_changes_speed_is_followed_piece_by_piece() {
        let mut clock = Clock::default();
        clock.sync(Ticks(1000), 5000);
        clock.sync(Ticks(3000), 6000);
        clock.sync(Ticks(4000), 8000);
        assert_eq!(clock.nanoseconds(Ticks(2000)), 5500);
        assert_eq!(clock.nanoseconds(Ticks(3500)), 7000);
        assert_eq!(clock.nanoseconds(Ticks(4100)), 8100);
        assert_eq!(clock.nanoseconds(Ticks(900)), 4900);
    }

    #[test]
    fn nanosecond_ticks_pass_through() {
        assert_eq!(
            Clock::NANOSECONDS.nanoseconds(Ticks(u64::MAX - 1)),
            u64::MAX - 1
        );
    }
}
