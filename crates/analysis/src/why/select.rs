//! The first step of `why`: chooses the name to explain, and gathers its instances.
//!
//! What the user marked comes first: requests, then spans and uprobed functions. Then come the busy
//! periods of threads that serve, and then calls. If no calls represent the program, its threads' stalls
//! are explained. A deadlock comes before all of those.
//!
//! An *instance* is one call, span, request, busy period or stall.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;
use taillight_recording::TimeRange;

use super::busy_periods::{self, BusyPeriods, TypicalPeriods};
use super::instance::{Instance, InstanceKind};
use super::reservoir::Reservoir;
use super::result::Of;
use super::{DEFAULT_TOP, call_instances, deadlocks, stalls};
use crate::dataset::Dataset;
use crate::dataset::catalog::Symbol;
use crate::dataset::trust::Trust;
use crate::passes::requests::stats::{Labelled, RecordedJob, RequestStats, Waits};
use crate::passes::shared::SharedPasses;
use crate::stats::distribution::{Distribution, Spread};
use crate::stats::latencies::Latencies;
use crate::views::calls::Row;
use crate::views::outliers::{FEWEST_CALLS, outliers};
use crate::views::requests::label_text;

/// This many more busy periods are explained than are listed, since the recorder may have made some slow.
const SPARE_PERIODS: usize = 16;
/// How many other names are suggested.
const MOST_OTHERS: usize = 3;
/// If some functions were muted, the recorded calls represent the program only if one function has
/// this share of the program's CPU time.
const REPRESENTATIVE_SHARE: f64 = 0.1;

/// How much is to be explained.
#[derive(Clone, Copy)]
pub struct Scope {
    /// How many instances are listed.
    pub top: usize,
    /// Whether, of very many calls or spans, it is enough to read those near the slowest.
    pub allows_shortcut: bool,
}

/// The busy period that is listed first is one of this many of the longest, however many are listed.
pub const LEADING_CANDIDATES: usize = DEFAULT_TOP + SPARE_PERIODS;

pub fn periods_to_explain(scope: Scope) -> usize {
    LEADING_CANDIDATES.max(scope.top + SPARE_PERIODS)
}

/// The name to explain, and its instances.
pub struct Selection {
    pub of: Of,
    /// See [`Subject::name`](super::Subject::name).
    pub name: Option<String>,
    /// For busy periods, which are compared with those of their own threads.
    pub groups: Vec<TypicalPeriods>,
    pub reservoir: Reservoir,
    /// The durations of all instances, if the reservoir was given only some.
    pub all_durations: Option<Distribution>,
    /// These three are for calls and spans. `corrected` is their durations without the hooks' cost.
    pub symbol: Option<Symbol>,
    pub corrected: Option<Spread>,
    /// Whether the reservoir has only the instances near the slowest.
    pub is_shortcut: bool,
    pub requests: RequestSelection,
    /// The next best names.
    pub others: Vec<String>,
    pub trust: Trust,
}

/// What only a selection of requests has.
#[derive(Default)]
pub struct RequestSelection {
    /// The label, or the glob, that all its requests have.
    pub label: Option<String>,
    /// The next best labels.
    pub other_labels: Vec<String>,
    pub long_jobs: Vec<RecordedJob>,
}

/// Which requests are compared with each other.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Split {
    ByName,
    ByLabel,
}

impl Selection {
    pub fn unnamed(of: Of, reservoir: Reservoir, others: Vec<String>, trust: Trust) -> Self {
        Self {
            of,
            name: None,
            groups: Vec::new(),
            reservoir,
            all_durations: None,
            symbol: None,
            corrected: None,
            is_shortcut: false,
            requests: RequestSelection::default(),
            others,
            trust,
        }
    }

    /// The durations of all instances.
    pub fn durations(&self) -> &Distribution {
        self.all_durations
            .as_ref()
            .unwrap_or(&self.reservoir.durations)
    }
}

/// The result of reading all requests.
pub struct RequestsRead {
    pub stats: RequestStats,
    /// `None` if no request finished.
    pub selection: Option<Selection>,
}

/// Reads all requests, and chooses the name with the worst tail. A load's messages come first.
pub fn among_requests(dataset: &Dataset, scope: Scope, split: Split) -> RequestsRead {
    let mut by_name: FxHashMap<Labelled, Reservoir> = FxHashMap::default();
    let mut stats = RequestStats::visiting(dataset, Waits::Explained, |recording, request| {
        let time = TimeRange {
            from: request.began,
            to: request.ended,
        };
        let reservoir = by_name
            .entry(Labelled {
                name: request.name,
                label: request.label.filter(|_| split == Split::ByLabel),
            })
            .or_insert_with(|| Reservoir::new(scope.top));
        reservoir.add(time, || Instance {
            kind: InstanceKind::Work,
            recording: recording.index,
            name: Some(request.name),
            id: Some(request.id),
            label: request.label,
            is_partial: false,
            duration_ns: time.length(),
            intervals: request.intervals.into(),
            holds: Vec::new(),
        });
    });

    let mut ranked = Vec::from_iter(by_name);
    ranked.sort_by_cached_key(|(name, reservoir)| {
        let tail_ns = reservoir.durations.max() - reservoir.durations.quantile(0.5);
        (!is_from_load(dataset, reservoir), Reverse(tail_ns), *name)
    });
    let rest = ranked.iter().skip(1).map(|&(key, _)| key);
    let text = |symbol| dataset.catalog.name(symbol).to_owned();
    let other_labels = Vec::from_iter(
        rest.clone()
            .filter_map(|key| key.label)
            .map(text)
            .take(MOST_OTHERS),
    );
    let others = suggestions(
        dataset,
        rest.filter(|_| split == Split::ByName).map(|key| key.name),
    );
    let long_jobs = std::mem::take(&mut stats.long_jobs);
    let selection = ranked
        .into_iter()
        .next()
        .map(|(Labelled { name, label }, reservoir)| {
            // A flight recording has the durations of more requests than it has events of.
            let all_durations = stats
                .by_name
                .get(&name)
                .map(|of_name| of_name.durations.clone())
                .filter(|durations| {
                    split == Split::ByName && durations.count() > reservoir.durations.count()
                });
            Selection {
                name: Some(dataset.catalog.name(name).into()),
                all_durations,
                requests: RequestSelection {
                    label: match split {
                        Split::ByLabel => Some(label_text(dataset, label).into()),
                        Split::ByName => dataset.filter.label.clone(),
                    },
                    other_labels,
                    long_jobs,
                },
                ..Selection::unnamed(Of::Requests, reservoir, others, stats.trust(dataset))
            }
        });
    RequestsRead { stats, selection }
}

/// Whether the requests are messages that `taillight load` sent.
fn is_from_load(dataset: &Dataset, reservoir: &Reservoir) -> bool {
    reservoir.slowest(1).iter().any(|instance| {
        let run = &dataset.recordings[instance.recording].definitions().run;
        run.target.is_some()
    })
}

fn suggestions(dataset: &Dataset, names: impl Iterator<Item = Symbol>) -> Vec<String> {
    names
        .take(MOST_OTHERS)
        .map(|name| dataset.catalog.name(name).into())
        .collect()
}

/// Takes the deadlocked waits, if there are any and the user has asked for no name.
pub fn among_deadlocks(passes: &SharedPasses, scope: Scope) -> Option<Selection> {
    let dataset = passes.dataset;
    if dataset.filter.name.is_some() {
        return None;
    }
    let reservoir = deadlocks::gather(passes, scope.top)?;
    Some(Selection::unnamed(
        Of::Deadlocks,
        reservoir,
        Vec::new(),
        dataset.trust(0),
    ))
}

/// Chooses among busy periods, the `rows` of the calls view, and the threads' stalls.
pub fn among_the_rest(passes: &SharedPasses, rows: &[Row], scope: Scope) -> Option<Selection> {
    let dataset = passes.dataset;
    let mut is_mostly_muted = is_mostly_muted(passes, rows);
    let mut candidates = candidates(passes, rows);
    let mut trust = passes.calls().read.trust(dataset);
    trust.drop_no_calls_hint();

    let is_marked = dataset.filter.name.is_some()
        || candidates
            .first()
            .is_some_and(|&name| !dataset.kind(name).is_code() || is_asked_for(dataset));
    if !is_marked && let Some(periods) = busy_periods::gather(passes, periods_to_explain(scope)) {
        match repeating_function(&periods, rows) {
            Some(function) => {
                candidates.retain(|&name| name != function);
                candidates.insert(0, function);
                is_mostly_muted = false;
            }
            None => {
                candidates.retain(|&name| !dataset.catalog.entry(name).is_kernel_or_standard());
                let others = suggestions(dataset, candidates.into_iter());
                return Some(Selection {
                    name: Some(periods.idle_places),
                    groups: periods.groups,
                    ..Selection::unnamed(Of::BusyPeriods, periods.reservoir, others, trust)
                });
            }
        }
    }

    let best = candidates.first().copied();
    if dataset.filter.name.is_none()
        && best.is_none_or(|name| is_mostly_muted && dataset.kind(name).is_code())
        && let Some(reservoir) = stalls::gather(passes.samples(), scope.top)
    {
        let others = suggestions(dataset, candidates.into_iter());
        return Some(Selection::unnamed(Of::Stalls, reservoir, others, trust));
    }

    let name = best?;
    let stats = passes.calls().stats.get(name);
    let mut all_durations = flight_durations(dataset, name);
    let corrected = stats
        .filter(|_| all_durations.is_none())
        .and_then(|stats| stats.durations.corrected.spread());
    let near_slowest = (scope.allows_shortcut && call_instances::are_many(passes))
        .then(|| call_instances::near_slowest(passes, name))
        .flatten();
    let is_shortcut = near_slowest.is_some();
    if is_shortcut && all_durations.is_none() {
        all_durations = stats.map(|stats| stats.durations.raw.clone());
    }
    let reservoir = near_slowest.unwrap_or_else(|| call_instances::all(passes, name, scope.top));
    Some(Selection {
        of: Of::calls_or_spans(dataset.kind(name)),
        name: Some(dataset.catalog.name(name).into()),
        groups: Vec::new(),
        reservoir,
        all_durations,
        symbol: Some(name),
        corrected,
        is_shortcut,
        requests: RequestSelection::default(),
        others: suggestions(dataset, candidates.into_iter().skip(1)),
        trust,
    })
}

/// Whether `--keep`, `--probe` or `--value` named any function.
fn is_asked_for(dataset: &Dataset) -> bool {
    dataset.recordings.iter().any(|recording| {
        let settings = &recording.definitions().run.settings;
        !settings.keep.is_empty() || !settings.probes.is_empty() || !settings.values.is_empty()
    })
}

/// A function that is a better unit of work than the busy periods: it is called many times a period, and
/// takes most of their time. Its slowest call must also account for much of the worst period's excess,
/// unless no period stands out. Of several, the one with the most time is chosen.
fn repeating_function(periods: &BusyPeriods, rows: &[Row]) -> Option<Symbol> {
    const CALLS_PER_PERIOD: u64 = 8;
    const TIME_SHARE: f64 = 0.6;
    let durations = &periods.reservoir.durations;
    let worst_excess_ns = durations.max() - durations.quantile(0.5);
    let repeats = |row: &&Row| {
        !row.muted
            && row.timed() >= CALLS_PER_PERIOD * durations.count()
            && row.raw_total_ns as f64 >= TIME_SHARE * periods.total_ns as f64
            && row.timing.corrected().is_some_and(|spread| {
                spread.max >= worst_excess_ns / 2 || worst_excess_ns < durations.quantile(0.5)
            })
    };
    rows.iter()
        .filter(repeats)
        .max_by_key(|row| (row.raw_total_ns, row.symbol))
        .map(|row| row.symbol)
}

/// Whether some functions were muted, and no other has [`REPRESENTATIVE_SHARE`] of the CPU time.
fn is_mostly_muted(passes: &SharedPasses, rows: &[Row]) -> bool {
    let threads = &passes.samples().threads;
    let cpu_ns: u64 = threads
        .iter()
        .map(|thread| thread.schedule.running_ns)
        .sum();
    let is_representative = |row: &Row| {
        !row.muted
            && row.timed() >= FEWEST_CALLS
            && row.cpu_ns.unwrap_or(row.total_ns) as f64 >= REPRESENTATIVE_SHARE * cpu_ns as f64
    };
    rows.iter().any(|row| row.muted) && !rows.iter().any(is_representative)
}

/// The functions and spans that may be explained, the best first.
fn candidates(passes: &SharedPasses, rows: &[Row]) -> Vec<Symbol> {
    let is_named = passes.dataset.filter.name.is_some();
    let mut symbols = worst_tail_first(rows.iter().filter(|row| is_named || !row.kind.is_code()));
    for outlier in outliers(passes, rows) {
        if !symbols.contains(&outlier.symbol) {
            symbols.push(outlier.symbol);
        }
    }
    if symbols.is_empty() {
        return worst_tail_first(rows.iter().filter(|row| row.timed() >= FEWEST_CALLS));
    }
    symbols
}

/// Rows with no timed call are left out.
fn worst_tail_first<'a>(rows: impl Iterator<Item = &'a Row>) -> Vec<Symbol> {
    let mut timed: Vec<_> = rows
        .filter_map(|row| Some((row.symbol, row.timing.corrected()?)))
        .collect();
    timed.sort_by_key(|(_, spread)| Reverse((spread.max - spread.p50, spread.max)));
    timed.into_iter().map(|(symbol, _)| symbol).collect()
}

/// The durations of `name` over the whole run, if flight recordings have histograms of it.
fn flight_durations(dataset: &Dataset, name: Symbol) -> Option<Distribution> {
    let mut latencies = Latencies::default();
    for recording in &dataset.recordings {
        for stored in dataset.run_histograms(recording)? {
            if stored.symbol == name {
                latencies.add_stored(stored.histogram, &recording.symbols);
            }
        }
    }
    (latencies.durations.count() > 0).then_some(latencies.durations)
}
