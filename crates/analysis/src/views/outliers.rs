//! Finds the functions whose longest call stands out from their usual ones, for the summary and `why`.

use std::cmp::Reverse;

use serde::Serialize;
use taillight_recording::TimeRange;

use super::calls::Row;
use crate::dataset::catalog::Symbol;
use crate::dataset::thread_name::ThreadName;
use crate::passes::calls::stats::LongestCall;
use crate::passes::shared::{CallResults, SharedPasses};
use crate::stats::distribution::Spread;

/// A function needs this many calls before one of them can be unusual.
pub(crate) const FEWEST_CALLS: u64 = 20;
/// An outlier takes this many times the median.
const LEAST_RATIO: u64 = 5;
/// An outlier also takes this much longer than the median.
const LEAST_EXCESS_NS: u64 = 10_000;
/// An inner call is blamed for a stall if it holds this many tenths of the outer call's excess.
const BLAMED_TENTHS: u64 = 8;
const MOST_OUTLIERS: usize = 3;

/// A function's longest call.
#[derive(Clone, Debug, Serialize)]
pub struct Outlier {
    pub name: String,
    /// Without the hooks' cost, and as recorded.
    pub duration_ns: u64,
    pub raw_duration_ns: u64,
    /// The function's median.
    pub typical_ns: u64,
    /// When the call began, from the start of the recording.
    pub time_ns: u64,
    #[serde(flatten)]
    pub thread: ThreadName,
    #[serde(skip)]
    pub symbol: Symbol,
}

/// A function whose longest call stands out.
#[derive(Clone, Copy)]
struct OutlierCandidate<'a> {
    row: &'a Row,
    call: LongestCall,
    spread: Spread,
    excess_ns: u64,
}

impl<'a> OutlierCandidate<'a> {
    fn of(row: &'a Row, calls: &CallResults) -> Option<Self> {
        let stats = calls.stats.get(row.symbol)?;
        let spread = row.timing.corrected()?;
        let excess_ns = spread.max.saturating_sub(spread.p50);
        let stands_out = stats.durations.count() >= FEWEST_CALLS
            && spread.max / LEAST_RATIO > row.timing.raw()?.p50
            && excess_ns > LEAST_EXCESS_NS;
        stands_out.then_some(Self {
            row,
            call: stats.longest,
            spread,
            excess_ns,
        })
    }

    fn time(&self) -> TimeRange {
        TimeRange {
            from: self.call.began,
            to: self.call.began + self.call.raw_ns,
        }
    }

    fn overlaps(&self, other: &Self) -> bool {
        self.call.thread_number == other.call.thread_number && self.time().touches(other.time())
    }
}

/// The largest excess first. One stall lengthens every call around it, so only the innermost is named.
pub(crate) fn outliers(passes: &SharedPasses, rows: &[Row]) -> Vec<Outlier> {
    let calls = passes.calls();
    let dataset = passes.dataset;
    let idle_calls = passes.waits().idle_calls_under(dataset);
    // Such a function's call lasts as long as there is no work.
    let is_waiting_for_work = |row: &Row| {
        dataset.filter.name.is_none()
            && (idle_calls.get(&row.symbol)).is_some_and(|&calls| calls >= row.timed() / 2)
            && row.cpu_ns.is_some_and(|cpu_ns| cpu_ns < row.total_ns / 2)
    };
    let mut candidates: Vec<_> = rows
        .iter()
        .filter(|row| !is_waiting_for_work(row))
        .filter_map(|row| OutlierCandidate::of(row, calls))
        .collect();
    candidates.sort_by_key(|candidate| Reverse(candidate.excess_ns));
    let mut outliers = Vec::new();
    while outliers.len() < MOST_OUTLIERS
        && let Some(&worst) = candidates.first()
    {
        let innermost = candidates
            .extract_if(.., |candidate| candidate.overlaps(&worst))
            .filter(|candidate| candidate.excess_ns >= worst.excess_ns / 10 * BLAMED_TENTHS)
            .min_by_key(|candidate| candidate.call.raw_ns)
            .unwrap_or(worst);
        let thread = &calls.read.threads[innermost.call.thread_number];
        outliers.push(Outlier {
            name: innermost.row.name.clone(),
            symbol: innermost.row.symbol,
            duration_ns: innermost.spread.max,
            raw_duration_ns: innermost.call.raw_ns,
            typical_ns: innermost.spread.p50,
            time_ns: innermost.call.began.saturating_sub(thread.recording.origin),
            thread: thread.recording.thread_name(thread.thread),
        });
    }
    outliers
}
