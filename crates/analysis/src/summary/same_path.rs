//! Finds a loop that does the same thing every time, and judges whether it only polls.

use serde::Serialize;

use crate::passes::calls::stats::CallStats;
use crate::views::calls::Row;
use crate::views::outliers::FEWEST_CALLS;

/// A function has a [`SamePath`] if it has this many calls, and this share of them take one path.
const SAME_PATH_CALLS: u64 = 1000;
const SAME_PATH_SHARE: f64 = 0.999;
/// A poll that finds nothing takes less than this.
const LONGEST_EMPTY_POLL_NS: u64 = 2000;
/// Parts of the names of functions that ask for work, and of those that do it or pass it on.
const POLLING_WORDS: [&str; 5] = ["poll", "_rx", "rx_", "recv", "dequeue"];
const WORKING_WORDS: [&str; 8] = [
    "_tx", "tx_", "xmit", "send", "write", "enqueue", "process", "handle",
];

/// A function that made the same calls, in the same order, nearly every time.
#[derive(Clone, Debug, Serialize)]
pub struct SamePath {
    pub name: String,
    /// Its calls during which nothing was muted.
    pub count: u64,
    /// How many of those calls took the one path.
    pub same: u64,
    /// Whether the path is a short one that polls, and there is no sign of any work.
    #[serde(skip)]
    pub looks_idle: bool,
}

/// Only the repeating function that took the most time is looked at, since helpers often have one path.
pub(super) fn same_path(stats: &CallStats, rows: &[Row]) -> Option<SamePath> {
    let repeating = rows.iter().filter(|row| row.timed() >= SAME_PATH_CALLS);
    let row = repeating.max_by_key(|row| row.raw_total_ns)?;
    let function = stats.get(row.symbol)?;
    let count = function.fully_visible_calls;
    let same = function.calls_on_common_path();
    let has_one_path = count >= SAME_PATH_CALLS && same as f64 >= SAME_PATH_SHARE * count as f64;
    has_one_path.then(|| SamePath {
        name: row.name.clone(),
        count,
        same,
        looks_idle: looks_idle(row, rows),
    })
}

/// A loop that always has work takes one path too, so names and times have to tell the two apart.
fn looks_idle(repeating: &Row, rows: &[Row]) -> bool {
    let is_named_with = |row: &Row, words: &[&str]| {
        let name = row.name.to_lowercase();
        words.iter().any(|word| name.contains(word))
    };
    let as_frequent = || rows.iter().filter(|row| row.count >= repeating.count / 2);
    let is_short = repeating
        .timing
        .corrected()
        .is_some_and(|spread| spread.p50 < LONGEST_EMPTY_POLL_NS);
    let other_loop_takes_longer = rows
        .iter()
        .any(|row| row.timed() >= FEWEST_CALLS && row.raw_total_ns > repeating.raw_total_ns);
    is_short
        && !other_loop_takes_longer
        && as_frequent().any(|row| is_named_with(row, &POLLING_WORDS))
        && !as_frequent().any(|row| is_named_with(row, &WORKING_WORDS))
}
