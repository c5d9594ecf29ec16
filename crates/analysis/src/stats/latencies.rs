//! What is kept of all the requests of one name, or of the spans or calls that the flight recorder watches.

use taillight_recording::{FunctionId, Histogram};

use crate::Symbol;
use crate::dataset::catalog::SymbolMap;
use crate::passes::request_matcher::StageInterval;
use crate::stats::distribution::Distribution;

const INTERVALS: usize = 64;
/// Intervals are this long, times a power of two.
const SHORTEST_INTERVAL_NS: u64 = 1000;

/// Throughput and load over time. The intervals double as time goes on.
#[derive(Clone, Debug)]
pub(crate) struct Pace {
    pub interval_ns: u64,
    /// How many ended in each, and the time of all in it.
    pub intervals: [(u64, u64); INTERVALS],
}

impl Default for Pace {
    fn default() -> Self {
        Self {
            interval_ns: SHORTEST_INTERVAL_NS,
            intervals: [(0, 0); INTERVALS],
        }
    }
}

fn sum(a: (u64, u64), b: (u64, u64)) -> (u64, u64) {
    (a.0.saturating_add(b.0), a.1.saturating_add(b.1))
}

impl Pace {
    /// The interval that holds `time`.
    #[inline]
    pub fn reach(&mut self, time: u64) -> usize {
        while time / INTERVALS as u64 >= self.interval_ns {
            let old = self.intervals;
            self.intervals = std::array::from_fn(|at| {
                old.get(2 * at)
                    .map_or((0, 0), |&it| sum(it, old[2 * at + 1]))
            });
            self.interval_ns *= 2;
        }
        (time / self.interval_ns) as usize
    }

    #[inline]
    fn add(&mut self, from: u64, mut to: u64, ended: bool) {
        let last = self.reach(to);
        for at in (0..=last).rev() {
            let start = from.max(at as u64 * self.interval_ns);
            self.intervals[at] = sum(
                self.intervals[at],
                (u64::from(ended && at == last), to - start),
            );
            if start == from {
                break;
            }
            to = start;
        }
    }
}

/// Times count from the start of the recording, or of the part under study.
#[derive(Clone, Debug, Default)]
pub(crate) struct Latencies {
    pub durations: Distribution,
    pub unfinished: u64,
    pub unmatched: u64,
    /// In order of first use: each stage, whether it is a wait, and the time of all in it.
    pub stages: Vec<(Symbol, bool, u64)>,
    pub pace: Pace,
}

impl Latencies {
    #[inline]
    pub fn add(&mut self, from: u64, to: u64, legs: &[StageInterval]) {
        self.durations.add((to - from) as f64);
        self.pace.add(from, to, true);
        legs.iter()
            .for_each(|leg| self.add_stage(leg.stage, leg.waits, leg.to - leg.from));
    }

    pub fn add_unfinished(&mut self, from: u64, until: u64) {
        self.unfinished += 1;
        self.pace.add(from, until.max(from), false);
    }

    #[inline]
    fn add_stage(&mut self, stage: Symbol, waits: bool, ns: u64) {
        match self
            .stages
            .iter_mut()
            .find(|it| (it.0, it.1) == (stage, waits))
        {
            Some(known) => known.2 = known.2.saturating_add(ns),
            None => self.stages.push((stage, waits, ns)),
        }
    }

    /// Symbols must be the ids of functions.
    pub fn to_histogram(&self, name: Symbol) -> Histogram {
        Histogram {
            name: FunctionId(name.0),
            unfinished: self.unfinished,
            unmatched: self.unmatched,
            stages: self
                .stages
                .iter()
                .map(|&(stage, waits, ns)| (FunctionId(stage.0), waits, ns))
                .collect(),
            interval_ns: self.pace.interval_ns,
            intervals: self.pace.intervals.into(),
            ..self.durations.to_histogram()
        }
    }

    pub fn merge(&mut self, histogram: &Histogram, symbols: &SymbolMap) {
        self.durations.merge(histogram);
        self.unfinished = self.unfinished.saturating_add(histogram.unfinished);
        self.unmatched = self.unmatched.saturating_add(histogram.unmatched);
        histogram
            .stages
            .iter()
            .for_each(|&(stage, waits, ns)| self.add_stage(symbols.get(stage), waits, ns));
        self.pace
            .reach(histogram.interval_ns.saturating_mul(INTERVALS as u64 - 1));
        for (at, &interval) in (0..INTERVALS as u64).zip(&histogram.intervals) {
            let at = self.pace.reach(at.saturating_mul(histogram.interval_ns));
            self.pace.intervals[at] = sum(self.pace.intervals[at], interval);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_histogram_gives_back_what_went_into_it() {
        let mut written = Latencies::default();
        for began in (0..900_000).step_by(300) {
            let leg = StageInterval {
                from: began,
                to: began + 100 + began % 7000,
                ..StageInterval::default()
            };
            written.add(leg.from, leg.to, &[leg]);
        }
        let mut read = Latencies::default();
        read.merge(&written.to_histogram(Symbol(0)), &SymbolMap::default());
        let (before, after) = (
            written.durations.spread().unwrap(),
            read.durations.spread().unwrap(),
        );
        assert_eq!(
            (after.min, after.p50, after.p999, after.max),
            (before.min, before.p50, before.p999, before.max)
        );
        assert!((after.mean - before.mean).abs() + (after.stddev - before.stddev).abs() < 1e-6);
        assert_eq!(
            (read.pace.interval_ns, read.pace.intervals),
            (16_000, written.pace.intervals)
        );
        assert_eq!(
            read.pace.intervals.into_iter().fold((0, 0), sum),
            (3000, read.stages[0].2)
        );
    }
}
