//! Times the work that ended in one interval of a live recording, and explains the slowest.
//!
//! What is explained is chosen as `why` chooses it. But `why` drops a call that began before its time
//! range, and here that would lose the slowest. So marked calls are gathered by a pass of their own.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use taillight_recording::TimeRange;

use super::explain::explain;
use super::instance::{Instance, RecordedThread};
use super::reservoir::Reservoir;
use super::result::{Of, Row};
use super::select::{self, Scope, Selection, Split};
use crate::dataset::catalog::Symbol;
use crate::passes::calls::pass::{Call, CallPass, ThreadLayer};
use crate::passes::requests::stats::RequestStats;
use crate::passes::shared::SharedPasses;
use crate::stats::timing::Durations;
use crate::views::calls;

/// The durations of one name's requests, spans or calls, or of the busy periods.
#[derive(Clone, Debug)]
pub struct Timed {
    /// For busy periods, the functions that wait for work.
    pub name: String,
    pub of: Of,
    pub durations: Durations,
}

/// The work that ended in the interval.
pub struct Work {
    pub timed: Vec<Timed>,
    /// The slowest instances of whatever has the worst tail, if they stand out.
    pub outliers: Vec<Row>,
    pub requests: RequestStats,
}

/// `marked` are the spans and the functions that flags name, among the `rows` of the calls view.
pub fn work(passes: &SharedPasses, rows: &[calls::Row], marked: &[Symbol], top: usize) -> Work {
    let dataset = passes.dataset;
    let scope = Scope {
        top,
        allows_shortcut: false,
    };
    let requests = select::among_requests(dataset, scope, Split::ByName);
    let mut timed = Vec::new();
    for (&name, latencies) in &requests.stats.by_name {
        timed.push(Timed {
            name: dataset.catalog.name(name).into(),
            of: Of::Requests,
            durations: Durations::as_recorded(&latencies.durations),
        });
    }
    let calls = ended_calls(passes, marked, top);
    for (&name, calls) in &calls {
        timed.push(Timed {
            name: dataset.catalog.name(name).into(),
            of: Of::calls_or_spans(dataset.kind(name)),
            durations: calls.durations.clone(),
        });
    }
    timed.retain(|timed| timed.durations.count() > 0);

    let deadlocks = select::among_deadlocks(passes, scope);
    let mut selection = requests.selection.or_else(|| worst_tail(passes, calls));
    if selection.is_none() {
        selection = select::among_the_rest(passes, rows, scope);
        timed.extend(selection.as_ref().and_then(|it| unmarked(passes, it)));
    }
    let mut outliers = match deadlocks.or(selection) {
        Some(selection) => explain(passes, selection, scope).rows,
        None => Vec::new(),
    };
    outliers.retain(Row::stands_out);
    Work {
        timed,
        outliers,
        requests: requests.stats,
    }
}

/// The durations of the busy periods or the calls that stand in for marked work. Stalls are no work.
fn unmarked(passes: &SharedPasses, selection: &Selection) -> Option<Timed> {
    let durations = match selection.symbol {
        Some(symbol) => passes.calls().stats.get(symbol)?.durations.clone(),
        None => Durations::as_recorded(selection.durations()),
    };
    Some(Timed {
        name: selection.name.clone()?,
        of: selection.of,
        durations,
    })
}

fn worst_tail(passes: &SharedPasses, calls: BTreeMap<Symbol, EndedCalls>) -> Option<Selection> {
    let (name, calls) = calls.into_iter().min_by_key(|(_, calls)| {
        let durations = &calls.durations.corrected;
        Reverse(durations.max() - durations.quantile(0.5))
    })?;
    let dataset = passes.dataset;
    let of = Of::calls_or_spans(dataset.kind(name));
    Some(Selection {
        name: Some(dataset.catalog.name(name).into()),
        symbol: Some(name),
        corrected: calls.durations.corrected.spread(),
        ..Selection::unnamed(of, calls.reservoir, Vec::new(), dataset.trust(0))
    })
}

/// The whole calls of one name that ended in the interval.
struct EndedCalls {
    durations: Durations,
    reservoir: Reservoir,
}

fn ended_calls(
    passes: &SharedPasses,
    names: &[Symbol],
    top: usize,
) -> BTreeMap<Symbol, EndedCalls> {
    let mut by_name = BTreeMap::new();
    if names.is_empty() {
        return by_name;
    }
    let mut is_wanted = vec![false; passes.dataset.catalog.len()];
    for name in names {
        is_wanted[name.index()] = true;
    }
    let mut layers = passes.call_reader().layers.clone();
    for layer in &mut layers {
        layer.range = layer.recording.range_with_lookback();
    }
    let new_lister = || CallLister {
        is_wanted: &is_wanted,
        thread: RecordedThread::default(),
        from_ns: 0,
        listed: Vec::new(),
    };
    let mut total = new_lister();
    passes.call_reader().read(&layers, &mut total, new_lister);

    for call in total.listed {
        let calls = by_name.entry(call.name).or_insert_with(|| EndedCalls {
            durations: Durations::default(),
            reservoir: Reservoir::new(top),
        });
        calls.durations.add(call.corrected_ns, call.time.length());
        let instance = || Instance::on_thread(call.thread, Some(call.name), call.time);
        calls.reservoir.add(call.time, instance);
    }
    by_name
}

struct ListedCall {
    name: Symbol,
    thread: RecordedThread,
    time: TimeRange,
    /// Its duration without the hooks' cost.
    corrected_ns: f64,
}

/// The pass that lists the whole calls of some names that ended in the interval.
struct CallLister<'a> {
    /// By symbol.
    is_wanted: &'a [bool],
    /// The thread that is being read.
    thread: RecordedThread,
    /// When the interval begins.
    from_ns: u64,
    listed: Vec<ListedCall>,
}

impl CallPass for CallLister<'_> {
    type Frame = ();
    type Suspended = ();

    fn begin_layer(&mut self, layer: &ThreadLayer) {
        self.thread = RecordedThread::new(layer.recording, layer.thread);
        self.from_ns = layer.recording.range.from;
    }

    fn enter(&mut self, _: Symbol, _: Option<&()>) {}

    fn leave(&mut self, call: &Call, (): (), _: Option<&mut ()>) {
        let time = call.time();
        if self.is_wanted[call.symbol.index()] && call.is_whole() && time.to >= self.from_ns {
            self.listed.push(ListedCall {
                name: call.symbol,
                thread: self.thread,
                time,
                corrected_ns: call.ns,
            });
        }
    }

    fn suspend(&mut self, (): ()) {}

    fn merge(&mut self, later: Self) {
        self.listed.extend(later.listed);
    }
}
