//! What is kept of all the requests of one name: their durations, their stages and their load over
//! time. The flight recorder keeps the same for the spans and calls that it watches.

use taillight_recording::{FunctionId, Histogram, IntervalLoad, StageTotal};

use super::distribution::Distribution;
use crate::dataset::catalog::{Symbol, SymbolMap};

const INTERVALS: usize = 64;
/// Intervals are this long, times a power of two.
const SHORTEST_INTERVAL_NS: u64 = 1000;

/// Throughput and load over time, in a fixed number of intervals. When a time lies past the last
/// interval, neighbours are joined and the intervals become twice as long.
#[derive(Clone, Debug)]
pub(crate) struct LoadSeries {
    pub interval_ns: u64,
    pub intervals: [IntervalLoad; INTERVALS],
}

impl Default for LoadSeries {
    fn default() -> Self {
        Self {
            interval_ns: SHORTEST_INTERVAL_NS,
            intervals: [IntervalLoad::default(); INTERVALS],
        }
    }
}

fn add_load(sum: &mut IntervalLoad, more: IntervalLoad) {
    sum.ended = sum.ended.saturating_add(more.ended);
    sum.open_ns = sum.open_ns.saturating_add(more.open_ns);
}

impl LoadSeries {
    /// The index of the interval that holds `time`. The intervals are lengthened until one does.
    #[inline]
    pub fn interval_at(&mut self, time: u64) -> usize {
        while time / INTERVALS as u64 >= self.interval_ns {
            self.double_intervals();
        }
        (time / self.interval_ns) as usize
    }

    #[cold]
    fn double_intervals(&mut self) {
        let shorter = std::mem::replace(&mut self.intervals, [IntervalLoad::default(); INTERVALS]);
        for (index, load) in shorter.into_iter().enumerate() {
            add_load(&mut self.intervals[index / 2], load);
        }
        self.interval_ns *= 2;
    }

    /// Counts an instance as open in `from..to`. Returns the index of the interval that holds `to`.
    #[inline]
    fn add_open(&mut self, from: u64, mut to: u64) -> usize {
        let last = self.interval_at(to);
        for index in (0..=last).rev() {
            let start = from.max(index as u64 * self.interval_ns);
            let load = &mut self.intervals[index];
            load.open_ns = load.open_ns.saturating_add(to - start);
            if start == from {
                break;
            }
            to = start;
        }
        last
    }

    /// Adds another series, whose intervals are `interval_ns` long.
    fn add_series(&mut self, interval_ns: u64, intervals: &[IntervalLoad]) {
        self.interval_at(interval_ns.saturating_mul(INTERVALS as u64 - 1));
        for (number, &load) in (0..INTERVALS as u64).zip(intervals) {
            let index = self.interval_at(number.saturating_mul(interval_ns));
            add_load(&mut self.intervals[index], load);
        }
    }
}

/// The time that all requests of a name spent in one stage.
#[derive(Clone, Copy, Debug)]
pub(crate) struct StageTime {
    pub stage: Symbol,
    /// Whether no thread works on a request in this stage.
    pub is_wait: bool,
    pub total_ns: u64,
}

/// The statistics of one name. Times count from the start of the selected time range.
#[derive(Clone, Debug, Default)]
pub(crate) struct Latencies {
    pub durations: Distribution,
    /// Requests that began and were not seen to end.
    pub unfinished: u64,
    /// Ends that had no beginning.
    pub unmatched: u64,
    /// The time in each stage, in order of first use.
    pub stages: Vec<StageTime>,
    pub load: LoadSeries,
}

impl Latencies {
    /// Adds an instance that began at `from` and ended at `to`.
    #[inline]
    pub fn add(&mut self, from: u64, to: u64) {
        self.durations.add((to - from) as f64);
        let last = self.load.add_open(from, to);
        add_load(
            &mut self.load.intervals[last],
            IntervalLoad {
                ended: 1,
                open_ns: 0,
            },
        );
    }

    /// Adds a request that began at `from`, and was given up on at `until`.
    pub fn add_unfinished(&mut self, from: u64, until: u64) {
        self.unfinished += 1;
        self.load.add_open(from, until.max(from));
    }

    #[inline]
    pub fn add_stage(&mut self, time: StageTime) {
        let mut known = self.stages.iter_mut();
        match known.find(|known| known.stage == time.stage && known.is_wait == time.is_wait) {
            Some(known) => known.total_ns = known.total_ns.saturating_add(time.total_ns),
            None => self.stages.push(time),
        }
    }

    pub fn merge(&mut self, other: &Self) {
        self.durations.absorb(&other.durations);
        self.unfinished = self.unfinished.saturating_add(other.unfinished);
        self.unmatched = self.unmatched.saturating_add(other.unmatched);
        for &time in &other.stages {
            self.add_stage(time);
        }
        self.load
            .add_series(other.load.interval_ns, &other.load.intervals);
    }

    /// The form in which a flight recording stores the statistics. The flight recorder has no catalog,
    /// so its symbols are function ids.
    pub fn to_histogram(&self, name: FunctionId) -> Histogram {
        let stored = |time: &StageTime| StageTotal {
            stage: FunctionId(time.stage.0),
            is_wait: time.is_wait,
            total_ns: time.total_ns,
        };
        Histogram {
            name,
            unfinished: self.unfinished,
            unmatched: self.unmatched,
            stages: self.stages.iter().map(stored).collect(),
            interval_ns: self.load.interval_ns,
            intervals: self.load.intervals.into(),
            ..self.durations.to_histogram()
        }
    }

    /// Adds a histogram that a flight recording stores.
    pub fn add_stored(&mut self, histogram: &Histogram, symbols: &SymbolMap) {
        self.durations.add_stored(histogram);
        self.unfinished = self.unfinished.saturating_add(histogram.unfinished);
        self.unmatched = self.unmatched.saturating_add(histogram.unmatched);
        for &StageTotal {
            stage,
            is_wait,
            total_ns,
        } in &histogram.stages
        {
            self.add_stage(StageTime {
                stage: symbols.get(stage),
                is_wait,
                total_ns,
            });
        }
        self.load
            .add_series(histogram.interval_ns, &histogram.intervals);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_histogram_gives_back_what_went_into_it() {
        let mut written = Latencies::default();
        for began in (0..900_000).step_by(300) {
            let total_ns = 100 + began % 7000;
            written.add(began, began + total_ns);
            written.add_stage(StageTime {
                stage: Symbol::UNKNOWN,
                is_wait: false,
                total_ns,
            });
        }
        let mut read = Latencies::default();
        read.add_stored(&written.to_histogram(FunctionId(0)), &SymbolMap::default());
        let before = written.durations.spread().unwrap();
        let after = read.durations.spread().unwrap();
        assert_eq!(
            [after.min, after.p50, after.p999, after.max],
            [before.min, before.p50, before.p999, before.max]
        );
        assert!((after.mean - before.mean).abs() + (after.stddev - before.stddev).abs() < 1e-6);
        assert_eq!(read.load.interval_ns, 16_000);
        assert_eq!(read.load.intervals, written.load.intervals);

        let mut total = IntervalLoad::default();
        for load in read.load.intervals {
            add_load(&mut total, load);
        }
        assert_eq!(
            total,
            IntervalLoad {
                ended: 3000,
                open_ns: read.stages[0].total_ns
            }
        );
    }
}
