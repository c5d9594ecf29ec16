//! Divides the selected time range into equal intervals, for series of counters over time.

use taillight_recording::TimeRange;

/// How many values a series has.
pub const INTERVAL_COUNT: usize = 60;

/// [`INTERVAL_COUNT`] consecutive intervals. Times count from the start of each recording.
#[derive(Clone, Copy)]
pub struct Intervals {
    /// When the first interval begins.
    pub from_ns: u64,
    /// The length of each interval.
    pub length_ns: u64,
}

impl Intervals {
    pub fn covering(range: TimeRange) -> Self {
        Self {
            from_ns: range.from,
            length_ns: range.length().div_ceil(INTERVAL_COUNT as u64).max(1),
        }
    }

    /// The interval nearest to `time`, which is on the clock of a recording that starts at `origin`.
    pub fn index_of(self, origin: u64, time: u64) -> usize {
        let elapsed_ns = time.saturating_sub(origin.saturating_add(self.from_ns));
        ((elapsed_ns / self.length_ns) as usize).min(INTERVAL_COUNT - 1)
    }

    pub fn start_of(self, index: usize) -> u64 {
        self.from_ns + index as u64 * self.length_ns
    }
}
