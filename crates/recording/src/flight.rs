//! What the flight recorder keeps besides events.

use serde::{Deserialize, Serialize};

use crate::FunctionId;

/// Saves the time around each call, span or request of this name that takes longer than this.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Trigger {
    pub name: String,
    pub over_ns: u64,
}

/// A window in which the file has the events of every thread.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Snapshot {
    pub from_ns: u64,
    pub to_ns: u64,
    pub reason: SnapshotReason,
    /// Of what was slow, or of the `TL_TRIGGER`.
    pub name: Option<String>,
    /// When that began or happened.
    pub time_ns: u64,
    pub duration_ns: Option<u64>,
}

/// Windows for a later reason are kept longer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SnapshotReason {
    Slow,
    Asked,
    /// A process ended without running its exit handlers.
    CutShort,
    Signal,
    Crash,
    /// Written by a later release.
    #[default]
    #[serde(other)]
    Unknown,
}

/// The durations, as recorded, of every call, span or request of one name in the run so far.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Histogram {
    pub name: FunctionId,
    pub min_ns: u64,
    pub max_ns: u64,
    pub mean_ns: f64,
    pub stddev_ns: f64,
    /// Each bucket's least duration, and its count.
    pub buckets: Vec<(u64, u64)>,
    pub unfinished: u64,
    pub unmatched: u64,
    /// Each stage, whether it is a wait, and the time of all requests in it.
    pub stages: Vec<(FunctionId, bool, u64)>,
    /// For each interval from the start of the run: how many ended, and their time in it.
    pub interval_ns: u64,
    pub intervals: Vec<(u64, u64)>,
}
