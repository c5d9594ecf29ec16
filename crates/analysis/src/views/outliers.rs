//! The functions whose longest call stands out.

use serde::Serialize;

use crate::dataset::dataset::{Pass, Visited};
use crate::views::calls::{Row, Tallies};
use crate::{Symbol, ThreadName};

/// A function needs this many calls before one of them can be unusual.
pub(crate) const FEWEST_CALLS: u64 = 20;
/// An outlier takes this many times the median, and this much longer.
const RATIO: u64 = 5;
const EXCESS_NS: u64 = 10_000;
const MOST: usize = 3;

#[derive(Clone, Debug, Serialize)]
pub struct Outlier {
    pub name: String,
    pub duration_ns: u64,
    pub raw_duration_ns: u64,
    pub typical_ns: u64,
    /// From the start of the recording.
    pub time_ns: u64,
    #[serde(flatten)]
    pub thread: ThreadName,
    #[serde(skip)]
    pub symbol: Symbol,
}

/// One stall lengthens every call around it, so only the innermost of those is named.
pub(crate) fn outliers(tallies: &Tallies, pass: &Pass, rows: &[Row]) -> Vec<Outlier> {
    let unusual = |row| {
        let row: &Row = row;
        let (tally, (corrected, raw)) = (&tallies.by_symbol[row.symbol.index()], row.timing.0?);
        let excess = corrected.max.saturating_sub(corrected.p50);
        let stands_out = corrected.max / RATIO > raw.p50 && excess > EXCESS_NS;
        (tally.durations.raw.count() >= FEWEST_CALLS && stands_out).then_some((
            excess,
            tally.worst,
            corrected,
            row,
        ))
    };
    let mut candidates: Vec<_> = rows.iter().filter_map(unusual).collect();
    candidates.sort_by_key(|it| std::cmp::Reverse(it.0));
    let mut found = Vec::new();
    while found.len() < MOST && !candidates.is_empty() {
        let (excess, (thread, began, length), ..) = candidates[0];
        let overlaps = |&(other, start, span): &(usize, u64, u64)| {
            other == thread && start <= began + length && began <= start + span
        };
        let same_stall = candidates
            .extract_if(.., |it| overlaps(&it.1))
            .filter(|it| it.0 >= excess / 10 * 8);
        let Some((_, (_, began, raw_duration_ns), corrected, row)) =
            same_stall.min_by_key(|it| it.1.2)
        else {
            break;
        };
        let Visited {
            recording, thread, ..
        } = pass.threads[thread];
        let (time_ns, thread) = (
            began.saturating_sub(recording.origin),
            recording.thread_name(thread),
        );
        found.push(Outlier {
            name: row.name.clone(),
            symbol: row.symbol,
            duration_ns: corrected.max,
            raw_duration_ns,
            typical_ns: corrected.p50,
            time_ns,
            thread,
        });
    }
    found
}
