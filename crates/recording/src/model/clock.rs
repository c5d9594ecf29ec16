//! Maps a cycle counter onto `CLOCK_MONOTONIC_RAW`.

use std::collections::VecDeque;

/// A reading of whatever counter a track's events are timed with.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticks(pub u64);

/// Sync points kept. Events are converted within seconds, and points come every few milliseconds.
const HISTORY: usize = 8192;

/// A moment at which both the counter and the kernel's clock were read.
#[derive(Clone, Copy, Debug, PartialEq)]
struct SyncPoint {
    ticks: Ticks,
    ns: u64,
}

impl SyncPoint {
    fn ns_per_tick_until(&self, later: &Self) -> f64 {
        (later.ns - self.ns) as f64 / (later.ticks.0 - self.ticks.0) as f64
    }
}

/// Turns ticks into nanoseconds, by interpolating between sync points.
#[derive(Clone, Debug, Default)]
pub struct Clock {
    points: VecDeque<SyncPoint>,
}

impl Clock {
    /// The clock of a track whose ticks are nanoseconds already.
    pub const NANOSECONDS: Self = Self {
        points: VecDeque::new(),
    };

    /// Adds a sync point, if it is later than the last on both clocks.
    pub fn sync(&mut self, ticks: Ticks, ns: u64) {
        if self
            .points
            .back()
            .is_none_or(|last| ticks > last.ticks && ns > last.ns)
        {
            if self.points.len() == HISTORY {
                // The first point stays, because the mean slope is best over the longest time.
                self.points.remove(1);
            }
            self.points.push_back(SyncPoint { ticks, ns });
        }
    }

    /// The mean length of a tick.
    pub fn ns_per_tick(&self) -> f64 {
        match (self.points.front(), self.points.back()) {
            (Some(first), Some(last)) if first != last => first.ns_per_tick_until(last),
            _ => 1.0,
        }
    }

    pub fn nanoseconds(&self, ticks: Ticks) -> u64 {
        let after = self.points.partition_point(|point| point.ticks <= ticks);
        let Some(from) = self.points.get(after.saturating_sub(1)) else {
            return ticks.0;
        };
        let ns_per_tick = match self.points.get(after) {
            Some(to) if after > 0 => from.ns_per_tick_until(to),
            _ => self.ns_per_tick(),
        };
        let offset_ns = ticks.0.wrapping_sub(from.ticks.0) as i64 as f64 * ns_per_tick;
        from.ns.saturating_add_signed(offset_ns.round() as i64)
    }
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
