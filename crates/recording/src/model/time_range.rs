//! A range of time on a recording's clock.

/// The nanoseconds from `from` to `to`, with both ends included.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct TimeRange {
    pub from: u64,
    pub to: u64,
}

impl TimeRange {
    pub const ALL: Self = Self {
        from: 0,
        to: u64::MAX,
    };

    #[inline]
    pub fn length(self) -> u64 {
        self.to.saturating_sub(self.from)
    }

    #[inline]
    pub fn contains(self, time: u64) -> bool {
        (self.from..=self.to).contains(&time)
    }

    /// The time in the range that is nearest to `time`.
    #[inline]
    pub fn clamp(self, time: u64) -> u64 {
        time.max(self.from).min(self.to)
    }

    /// Whether the two ranges share at least one instant.
    pub fn touches(self, other: Self) -> bool {
        self.from <= other.to && other.from <= self.to
    }

    /// How much of `from..to` lies in the range.
    pub fn overlap(self, from: u64, to: u64) -> u64 {
        self.clamp(to).saturating_sub(self.clamp(from))
    }

    /// The union of `ranges`, as sorted ranges that do not touch.
    pub fn join(ranges: impl IntoIterator<Item = Self>) -> Vec<Self> {
        let mut ranges: Vec<_> = ranges.into_iter().collect();
        ranges.sort_by_key(|range| range.from);
        let mut joined: Vec<Self> = Vec::new();
        for range in ranges {
            match joined.last_mut() {
                Some(last) if last.touches(range) => last.to = last.to.max(range.to),
                _ => joined.push(range),
            }
        }
        joined
    }
}
