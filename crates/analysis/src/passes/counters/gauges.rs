//! The pass over gauges: values such as a queue's length, which the target reports with `TL_COUNTER`.

use std::collections::BTreeMap;

use taillight_recording::Event;

use super::intervals::{INTERVAL_COUNT, Intervals};
use crate::dataset::Dataset;
use crate::dataset::catalog::Symbol;
use crate::dataset::recording::Recording;

/// The values that were reported under one name.
pub struct Gauge {
    /// The largest value in each interval.
    pub peaks: [Option<f64>; INTERVAL_COUNT],
    sum: f64,
    count: u64,
}

impl Default for Gauge {
    fn default() -> Self {
        Self {
            peaks: [None; INTERVAL_COUNT],
            sum: 0.0,
            count: 0,
        }
    }
}

impl Gauge {
    pub fn mean(&self) -> f64 {
        self.sum / self.count as f64
    }

    fn raise_peak(&mut self, interval: usize, value: f64) {
        let peak = self.peaks[interval].get_or_insert(value);
        *peak = peak.max(value);
    }
}

/// The gauges whose names the filter selects.
#[derive(Default)]
pub struct Gauges {
    pub by_name: BTreeMap<Symbol, Gauge>,
}

impl Gauges {
    /// Takes an event from a track of calls in `recording`.
    #[inline]
    pub fn event(
        &mut self,
        dataset: &Dataset,
        recording: &Recording,
        intervals: Intervals,
        time: u64,
        event: Event,
    ) {
        let Event::Value { name, value } = event else {
            return;
        };
        let symbol = recording.symbols.get(name);
        if dataset.is_named(symbol) {
            let gauge = self.by_name.entry(symbol).or_default();
            gauge.raise_peak(intervals.index_of(recording.origin, time), value as f64);
            gauge.sum += value as f64;
            gauge.count += 1;
        }
    }

    pub fn merge(&mut self, other: Self) {
        for (symbol, more) in other.by_name {
            let gauge = self.by_name.entry(symbol).or_default();
            gauge.sum += more.sum;
            gauge.count += more.count;
            for (interval, peak) in more.peaks.into_iter().enumerate() {
                if let Some(peak) = peak {
                    gauge.raise_peak(interval, peak);
                }
            }
        }
    }
}
