//! How far to trust a result. Every view carries this beside its rows.

use serde::Serialize;

/// The hint for a recording without calls.
pub const NO_CALLS: &str = "no function calls were recorded. `record` patches a program that it starts, and with --calls auto a running one. `report --view unpatched` says what it left alone, and -finstrument-functions traces such code too";

/// What is missing from the data behind a result.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Trust {
    /// Whether nothing that should have been recorded is missing.
    pub complete: bool,
    pub lost_events: u64,
    pub warnings: Vec<String>,
    /// Only for a result that rests on samples.
    #[serde(flatten)]
    pub sampling: Option<Sampling>,
}

impl Trust {
    /// Drops the [`NO_CALLS`] hint, for a result that has an answer without calls.
    pub(crate) fn drop_no_calls_hint(&mut self) {
        self.warnings.retain(|warning| warning != NO_CALLS);
    }
}

/// The samples behind a result.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Sampling {
    /// What was sampled, as perf names it.
    pub event: Option<String>,
    pub samples: u64,
    /// The share of stacks that reach their thread's first function.
    pub complete_stacks: Option<f64>,
}
