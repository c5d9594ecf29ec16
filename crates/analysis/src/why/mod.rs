//! Explains why the slowest calls, spans, requests, busy periods or stalls were slow.
//!
//! An *instance* is any one of those. The slowest instances of one name, and some typical ones, are
//! replayed from their threads' events. Every nanosecond is charged to one cause, so the causes add
//! up. A cause's *excess* is its time beyond its mean in typical instances.
//!
//! | Step | Modules |
//! | --- | --- |
//! | Choose a name, and find its instances | `select`, `call_instances`, `busy_periods`, `deadlocks`, `stalls` |
//! | Keep the slowest, and a random sample of the rest | `reservoir` |
//! | Find where a request's task could not be polled | `executor` |
//! | Read the events around each kept instance | `replay`, `thread_state`, `sleeps`, `server` |
//! | Split each instance's time into a `breakdown` | `attribution`, `slice`, `preemption` |
//! | Compare with what is typical, and name the causes | `baseline`, `classify`, `placement`, `describe`, `cause_list` |
//! | Split each wait by what its holder did, and so on down | `chain`, `holders`, `signals`, `roots` |
//! | Look for a pattern in the outliers' times | `periodicity` |
//! | Run those steps, and build the `result` | `explain`, `call_values` |
//! | Do the same for one interval of `top` | `live` |

mod attribution;
mod baseline;
mod breakdown;
mod busy_periods;
mod call_instances;
mod call_values;
mod cause_list;
mod chain;
#[cfg(test)]
mod chain_tests;
mod classify;
mod deadlocks;
mod describe;
mod executor;
mod explain;
mod holders;
mod instance;
pub(crate) mod live;
mod open_frames;
mod paths;
mod periodicity;
mod placement;
mod preemption;
mod replay;
mod reservoir;
mod result;
mod roots;
mod sample_clock;
mod select;
mod server;
mod signals;
mod sleeps;
mod slice;
mod stalls;
#[cfg(test)]
mod tests;
mod thread_state;

pub use self::cause_list::ELSEWHERE;
pub use self::describe::WAKING_UP;
use self::explain::explain;
pub use self::result::{CallValue, Cause, Kind, Of, PeriodGroup, Root, Row, Subject, Tail, Why};
pub(crate) use self::roots::{SleepGroup, ThreadSleep, holders_of};
use self::select::{Scope, Split};
use crate::dataset::Dataset;
use crate::passes::requests::stats::RequestStats;
use crate::passes::shared::SharedPasses;
use crate::views::calls;

/// How many instances are explained, unless the user says.
pub const DEFAULT_TOP: usize = 5;

/// Explains the `top` slowest instances of the filter's name, or of whatever has the worst tail.
pub fn why(dataset: &Dataset, top: usize) -> Why {
    why_split(dataset, top, Split::ByName)
}

/// The same, where the requests of each label count as a name of their own.
pub fn why_by_label(dataset: &Dataset, top: usize) -> Why {
    why_split(dataset, top, Split::ByLabel)
}

fn why_split(dataset: &Dataset, top: usize, split: Split) -> Why {
    let scope = Scope {
        top,
        allows_shortcut: false,
    };
    let passes = SharedPasses::new(dataset);
    let requests = select::among_requests(dataset, scope, split);
    let selection = select::among_deadlocks(&passes, scope)
        .or(requests.selection)
        .or_else(|| select::among_the_rest(&passes, &calls::from_passes(&passes).rows, scope));
    match selection {
        Some(selection) => explain(&passes, selection, scope),
        None => {
            let mut trust = requests.stats.trust(dataset);
            trust.warnings.extend(dataset.unpatched_warning());
            Why::empty(trust)
        }
    }
}

/// As [`why`], from the passes that the summary has run anyway. Without `top`, of very many calls it
/// explains only the slowest. It also returns the statistics of requests, so that the summary need not
/// read them again.
pub(crate) fn beside_summary(
    passes: &SharedPasses,
    rows: &[calls::Row],
    top: Option<usize>,
) -> (RequestStats, Option<Why>) {
    let scope = Scope {
        top: top.unwrap_or(DEFAULT_TOP),
        allows_shortcut: top.is_none(),
    };
    let requests = select::among_requests(passes.dataset, scope, Split::ByName);
    let selection = select::among_deadlocks(passes, scope)
        .or(requests.selection)
        .or_else(|| select::among_the_rest(passes, rows, scope));
    let why = selection.map(|selection| explain(passes, selection, scope));
    (requests.stats, why)
}

/// Whether [`beside_summary`] may give less than `why` without a `top`.
pub(crate) fn has_shortcut(passes: &SharedPasses, why: &Why) -> bool {
    why.symbol.is_some() && call_instances::are_many(passes)
}
