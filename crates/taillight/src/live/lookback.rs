//! Chooses how many earlier events are read with each interval.
//!
//! A request is timed only if its beginning is among them, and each one costs time. So the number is small
//! until a beginning is missing. Some beginnings are never found, as when they were lost, and so looking stops
//! for a while when it does not help.

/// Numbers of events, the smallest first.
const SIZES: [u64; 3] = [32 << 10, 512 << 10, 8 << 20];
/// After this many intervals in which no larger size has helped, a smaller size is used and looking starts again.
const SETTLING_INTERVALS: u32 = 10;
const MOST_FUTILE_TRIES: u32 = 6;

#[derive(Default)]
pub struct Lookback {
    /// An index in [`SIZES`].
    usual: usize,
    /// These two count from when `usual` last changed.
    intervals: u32,
    futile_tries: u32,
}

impl Lookback {
    /// The size to try first.
    pub fn begin_interval(&mut self) -> u64 {
        self.intervals += 1;
        if self.intervals > SETTLING_INTERVALS {
            *self = Self {
                usual: self.usual.saturating_sub(1),
                ..Self::default()
            };
        }
        SIZES[self.usual]
    }

    /// The sizes to try next, while beginnings are missing.
    pub fn larger_sizes(&self) -> Vec<u64> {
        match self.futile_tries < MOST_FUTILE_TRIES {
            true => SIZES[self.usual + 1..].into(),
            false => Vec::new(),
        }
    }

    /// Takes whether one of [`Self::larger_sizes`] found more beginnings.
    pub fn note_try(&mut self, events: u64, has_helped: bool) {
        if has_helped {
            *self = Self {
                usual: SIZES.partition_point(|&size| size < events),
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
