//! What a flight recording holds besides events: its triggers, its snapshots, and histograms of the
//! whole run.

use serde::{Deserialize, Serialize};

use super::ids::FunctionId;

/// Saves a snapshot around each call, span or request of this name that takes over `over_ns`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Trigger {
    pub name: String,
    pub over_ns: u64,
}

/// A time range in which the file has the events of every thread.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Snapshot {
    pub from_ns: u64,
    pub to_ns: u64,
    pub reason: SnapshotReason,
    /// The name of what was slow, or of the `TL_TRIGGER`.
    pub name: Option<String>,
    /// When the slow instance began, or when the trigger fired.
    pub time_ns: u64,
    /// How long the slow instance took.
    pub duration_ns: Option<u64>,
}

/// Why a snapshot was saved. When the file is full, snapshots with earlier reasons go first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SnapshotReason {
    /// A [`Trigger`] fired.
    Slow,
    /// The program called `TL_TRIGGER`.
    Asked,
    /// A process ended without running its exit handlers.
    CutShort,
    /// The recorder got `SIGUSR1`.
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
    pub buckets: Vec<HistogramBucket>,
    /// Requests that began and were not seen to end.
    pub unfinished: u64,
    /// Ends of requests that had no beginning.
    pub unmatched: u64,
    pub stages: Vec<StageTotal>,
    /// The length of each of `intervals`, which count from the start of the run.
    pub interval_ns: u64,
    pub intervals: Vec<IntervalLoad>,
}

/// Defines a struct that JSON holds as an array of its fields.
macro_rules! array_struct {
    ($(#[$doc:meta])* $name:ident { $($(#[$field_doc:meta])* $field:ident: $type:ty,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
        pub struct $name {
            $($(#[$field_doc])* pub $field: $type,)*
        }

        impl Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                ($(self.$field,)*).serialize(serializer)
            }
        }
    };
}

array_struct! {
    /// How many durations fell in one bucket of a [`Histogram`].
    HistogramBucket {
        /// The bucket's least duration.
        from_ns: u64,
        count: u64,
    }
}

array_struct! {
    /// The time that all requests of one name spent in one stage.
    StageTotal {
        stage: FunctionId,
        /// Whether no thread works on a request in this stage.
        is_wait: bool,
        total_ns: u64,
    }
}

array_struct! {
    /// The load in one interval of time.
    IntervalLoad {
        /// How many instances ended in the interval.
        ended: u64,
        /// The time that all instances together were open in the interval.
        open_ns: u64,
    }
}
