//! Chooses the *lookback*: how many events from before an interval are read with the interval.
//!
//! A request that ends in the interval can be timed only if its beginning is read too, but reading more events
//! takes more CPU time. So the lookback is small, and an interval that lacks a beginning is analysed again with
//! larger ones. A beginning that was lost is never found, so these retries pause when they keep failing.

/// The lookbacks to choose from, in events, the smallest first.
const SIZES: [u64; 3] = [32 << 10, 512 << 10, 8 << 20];
/// After this many intervals in which no retry has helped, the lookback shrinks by one size, and retries resume.
const SETTLING_INTERVALS: u32 = 10;
/// Retries pause after this many have found no more beginnings.
const MOST_FUTILE_TRIES: u32 = 6;

#[derive(Default)]
pub struct Lookback {
    /// The index in [`SIZES`] of the lookback that each interval tries first.
    size_index: usize,
    /// Intervals since `size_index` was last set.
    intervals: u32,
    /// Retries that did not help, since `size_index` was last set.
    futile_tries: u32,
}

impl Lookback {
    /// Counts a new interval, and returns the lookback to try first.
    pub fn begin_interval(&mut self) -> u64 {
        self.intervals += 1;
        if self.intervals > SETTLING_INTERVALS {
            *self = Self {
                size_index: self.size_index.saturating_sub(1),
                ..Self::default()
            };
        }
        SIZES[self.size_index]
    }

    /// The lookbacks to retry with, in order. Empty while retries are paused.
    pub fn larger_sizes(&self) -> Vec<u64> {
        match self.futile_tries < MOST_FUTILE_TRIES {
            true => SIZES[self.size_index + 1..].into(),
            false => Vec::new(),
        }
    }

    /// Records a retry with a lookback of `events`. If it found more beginnings, later intervals start with it.
    pub fn note_try(&mut self, events: u64, has_helped: bool) {
        if has_helped {
            *self = Self {
                size_index: SIZES.partition_point(|&size| size < events),
                ..Self::default()
            };
        } else {
            self.futile_tries += 1;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_size_that_helps_is_kept_for_a_while_and_futile_tries_stop_for_a_while() {
        let mut lookback = Lookback::default();
        lookback.note_try(SIZES[1], true);
        for _ in 0..MOST_FUTILE_TRIES {
            assert_eq!(lookback.begin_interval(), SIZES[1]);
            assert_eq!(lookback.larger_sizes(), [SIZES[2]]);
            lookback.note_try(SIZES[2], false);
        }
        assert!(lookback.larger_sizes().is_empty());
        for _ in MOST_FUTILE_TRIES..SETTLING_INTERVALS {
            lookback.begin_interval();
        }
        assert_eq!(lookback.begin_interval(), SIZES[0]);
        assert_eq!(lookback.larger_sizes(), SIZES[1..]);
    }
}
