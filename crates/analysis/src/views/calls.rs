//! `--view calls`: the count, total time and durations of each function and span.

use rustc_hash::FxHashMap;
use serde::Serialize;
use taillight_recording::NameKind;

use crate::dataset::Dataset;
use crate::dataset::catalog::{CatalogEntry, Symbol};
use crate::dataset::trust::Trust;
use crate::passes::calls::reader::CallsRead;
use crate::passes::calls::stats::FunctionStats;
use crate::passes::shared::{CallResults, SharedPasses};
use crate::stats::timing::Timing;

/// One function or span. Times without `raw` have the hooks' cost subtracted.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Row {
    pub name: String,
    pub kind: NameKind,
    /// Entries seen, and calls that were only counted.
    pub count: u64,
    pub total_ns: u64,
    pub self_ns: u64,
    pub raw_total_ns: u64,
    pub raw_self_ns: u64,
    /// The parts of `total_ns` and `self_ns` in which the thread had a CPU, if that was recorded.
    pub cpu_ns: Option<u64>,
    pub self_cpu_ns: Option<u64>,
    #[serde(flatten)]
    pub timing: Timing,
    /// Whether the function was muted or removed at some time.
    pub muted: bool,
    /// The share of the run in which the function was not muted.
    pub coverage: f64,
    /// The share of samples that were taken inside the function, if any was.
    pub sample_share: Option<f64>,
    /// Whether its self time holds the time of muted functions that it calls.
    pub calls_muted: bool,
    /// Whether a call takes less time than its own hooks do.
    pub too_short: bool,
    /// Calls that a jump left, whose ends are inferred.
    pub inferred: u64,
    pub module: Option<String>,
    pub source: Option<String>,
    /// `None` for a span.
    pub traced_by: Option<TracedBy>,
    /// The part of `count` that was not timed. All times are of the other calls.
    pub counted: u64,
    /// Whether muting, or a patch that came late, hid calls that nothing counted.
    pub count_is_lower_bound: bool,
    /// Whether its patch was removed at some time, after which not even windows saw it.
    pub removed: bool,
    /// Whether it was patched only once its library or its process had proved busy.
    #[serde(skip)]
    pub late: bool,
    #[serde(skip)]
    pub symbol: Symbol,
}

impl Row {
    /// The calls whose entries were seen.
    pub fn timed(&self) -> u64 {
        self.count - self.counted
    }
}

/// What times a function's calls.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum TracedBy {
    Compiler,
    Patch,
    Uprobe,
}

impl TracedBy {
    /// As in JSON.
    pub fn name(self) -> &'static str {
        match self {
            Self::Compiler => "compiler",
            Self::Patch => "patch",
            Self::Uprobe => "uprobe",
        }
    }

    fn of(entry: &CatalogEntry) -> Option<Self> {
        match entry.kind {
            NameKind::Function if entry.patched => Some(Self::Patch),
            NameKind::Function => Some(Self::Compiler),
            NameKind::Uprobed => Some(Self::Uprobe),
            _ => None,
        }
    }
}

/// The whole view.
pub struct Calls {
    /// The largest total first.
    pub rows: Vec<Row>,
    /// What the hooks added to a call, on average.
    pub hook_ns: Option<f64>,
    pub trust: Trust,
}

pub fn calls(dataset: &Dataset) -> Calls {
    from_passes(&SharedPasses::new(dataset))
}

pub(crate) fn from_passes(passes: &SharedPasses) -> Calls {
    let dataset = passes.dataset;
    let CallResults { stats, read } = passes.calls();
    let profile = passes.samples();
    let hook_ns = read.hook_ns_per_call();
    let knows_cpu_time = read.knows_cpu_time();
    let muted_in = processes_that_muted(read);
    let never_called = FunctionStats::default();

    let mut rows = Vec::new();
    for symbol in dataset
        .catalog
        .symbols()
        .filter(|&symbol| dataset.is_named(symbol))
    {
        let function = stats.get(symbol).unwrap_or(&never_called);
        let muting_processes = muted_in.get(&symbol);
        if function.count == 0 && function.raw_total_ns == 0 && muting_processes.is_none() {
            continue;
        }
        let timing = function.durations.timing();
        let rounded = |ns: f64| ns.round() as u64;
        // Subtracting the hooks' cost can overshoot. A total stays between its self time and its raw time.
        let total_ns = rounded(function.total_ns.max(function.self_ns)).min(function.raw_total_ns);
        let self_ns = rounded(function.self_ns).min(function.raw_self_ns);
        let entry = dataset.catalog.entry(symbol).clone();
        let samples = passes.function_samples().get(&symbol);
        let histories = || {
            let numbers = muting_processes.into_iter().flatten();
            numbers.map(|&number| &read.processes[number])
        };
        let count = histories()
            .map(|history| history.counted_calls(symbol))
            .fold(function.count, u64::saturating_add);
        rows.push(Row {
            traced_by: TracedBy::of(&entry),
            name: entry.name,
            kind: entry.kind,
            count,
            counted: count - function.count,
            late: entry.late,
            count_is_lower_bound: entry.late
                || histories().any(|history| !history.has_counted_all(symbol)),
            removed: histories().any(|history| history.removed_ns(symbol) > 0),
            total_ns,
            self_ns,
            raw_total_ns: function.raw_total_ns,
            raw_self_ns: function.raw_self_ns,
            cpu_ns: knows_cpu_time.then(|| total_ns.saturating_sub(rounded(function.off_cpu_ns))),
            self_cpu_ns: knows_cpu_time
                .then(|| self_ns.saturating_sub(rounded(function.self_off_cpu_ns))),
            timing,
            muted: muting_processes.is_some(),
            coverage: muting_processes.map_or(1.0, |muting| {
                coverage(read, symbol, muting, &function.processes)
            }),
            sample_share: samples.map(|samples| profile.share(samples.total)),
            calls_muted: function.calls_muted,
            too_short: timing
                .corrected()
                .is_some_and(|spread| spread.mean < hook_ns.unwrap_or(0.0)),
            inferred: function.inferred,
            module: entry.module,
            source: entry.source,
            symbol,
        });
    }
    rows.sort_by(|a, b| {
        (b.total_ns, b.raw_total_ns, &a.name).cmp(&(a.total_ns, a.raw_total_ns, &b.name))
    });
    Calls {
        rows,
        hook_ns,
        trust: read.trust(dataset),
    }
}

/// For each function that was ever muted, the numbers of the processes in which it was, in order.
fn processes_that_muted(read: &CallsRead) -> FxHashMap<Symbol, Vec<usize>> {
    let mut processes: FxHashMap<Symbol, Vec<usize>> = FxHashMap::default();
    for (number, muting) in read.processes.iter().enumerate() {
        for symbol in muting.muted_symbols() {
            processes.entry(symbol).or_default().push(number);
        }
    }
    processes
}

/// The share of time in which the function was not muted, over the processes that muted or called it.
fn coverage(read: &CallsRead, symbol: Symbol, muting: &[usize], calling: &[usize]) -> f64 {
    let only_calling = calling
        .iter()
        .filter(|process| muting.binary_search(process).is_err());
    let mut muted_ns = 0_u64;
    let mut recorded_ns = 0_u64;
    for &process in muting.iter().chain(only_calling) {
        let history = &read.processes[process];
        muted_ns = muted_ns.saturating_add(history.muted_ns(symbol));
        recorded_ns = recorded_ns.saturating_add(history.recorded_ns);
    }
    1.0 - muted_ns as f64 / recorded_ns.max(1) as f64
}

#[cfg(test)]
mod tests {
    use taillight_recording::{
        Delay, Event, FunctionId, HookCost, MAX_DEPTH, Muting, State, TraceLevel,
    };

    use super::*;
    use crate::dataset::filter::Filter;
    use crate::timeline::{EXIT, ORIGIN_NS, Timeline, enter};

    /// The rows of functions 0 to 3. A function with no row gets an empty one.
    fn rows(dataset: &Dataset) -> [Row; 4] {
        let rows = calls(dataset).rows;
        ["f0", "f1", "f2", "f3"].map(|name| {
            rows.iter()
                .find(|row| row.name == name)
                .cloned()
                .unwrap_or_default()
        })
    }

    /// The count, the total, the self time and the raw total.
    fn times(row: &Row) -> [u64; 4] {
        [row.count, row.total_ns, row.self_ns, row.raw_total_ns]
    }

    #[test]
    fn hooks_and_waits_come_out_of_parents_and_children() {
        let cost = Event::Cost(HookCost {
            call_ps: 30_000,
            inside_ps: 10_000,
        });
        let wait = Event::Delay {
            reason: Delay::Wait,
            ns: 500,
        };
        let events = [
            (1, cost),
            (100, enter(1)),
            (200, enter(2)),
            (215, EXIT),
            (800, wait),
            (900, enter(2)),
            (915, EXIT),
            (1100, EXIT),
        ];
        let rows = rows(&Timeline::of(&events).dataset());
        assert_eq!(times(&rows[1]), [1, 430, 420, 1000]);
        assert_eq!(times(&rows[2]), [2, 10, 10, 30]);
        assert_eq!([rows[1].too_short, rows[2].too_short], [false, true]);
    }

    #[test]
    fn cpu_time_leaves_out_sleep_and_counts_a_wait_for_the_recorder_once() {
        let on = Event::State(State::Running(0));
        let off = Event::State(State::Blocked);
        let wait = Event::Delay {
            reason: Delay::Wait,
            ns: 120,
        };
        let events = [
            (1, on),
            (100, enter(1)),
            (200, enter(2)),
            (210, off),
            (510, on),
            (520, EXIT),
            (600, off),
            (700, on),
            (710, wait),
            (1100, EXIT),
        ];
        let cpu = |row: &Row| (row.total_ns, row.cpu_ns, row.self_cpu_ns);
        let rows = rows(&Timeline::of(&events).dataset());
        assert_eq!(cpu(&rows[1]), (880, Some(580), Some(560)));
        assert_eq!(cpu(&rows[2]), (320, Some(20), Some(20)));
    }

    #[test]
    fn a_stop_is_subtracted_once_and_is_no_sleep_of_the_programs() {
        let on = Event::State(State::Running(0));
        let mut timeline = Timeline::of(&[
            (1, on),
            (100, enter(1)),
            (200, enter(2)),
            (210, Event::State(State::Blocked)),
            (510, on),
            (520, EXIT),
            (600, enter(3)),
            (650, EXIT),
            (700, EXIT),
        ]);
        timeline.control(&[(505, Event::Stopped { ns: 300 })]);
        let dataset = timeline.dataset();
        let rows = rows(&dataset);
        assert_eq!(times(&rows[1]), [1, 300, 230, 600]);
        assert_eq!(times(&rows[2]), [1, 20, 20, 320]);
        assert_eq!(rows[2].cpu_ns, Some(15));

        let thread = &crate::threads::threads(&dataset).rows[0];
        let slept = [thread.blocked_ns, thread.blocks, thread.stopped_ns];
        assert_eq!(slept, [5, 0, 295].map(Some));
        let cost = crate::summary::summary(&dataset).cost;
        assert_eq!((cost.stops, cost.longest_stop_ns), (1, Some(300)));
        assert_eq!(cost.hook_ns, Some(0.0));
    }

    /// Functions 1 to 3 are each timed once, muted at 100, and seen once in a window. The first two
    /// are patched and counted, and the second is removed at 500.
    fn muted_timeline() -> Timeline {
        let calls = [enter(1), EXIT, enter(2), EXIT, enter(3), EXIT];
        let mut timeline =
            Timeline::of(&Vec::from_iter((10..).zip(calls).chain((310..).zip(calls))));
        let [f1, f2, f3] = [1, 2, 3].map(FunctionId);
        for function in [f1, f2] {
            timeline
                .definitions
                .functions
                .get_mut(&function)
                .unwrap()
                .patched = true;
        }
        let muting = |function, state| Event::Muting { function, state };
        let counted = |function, calls| Event::Counted { function, calls };
        timeline.control(&[
            (1, Event::Level(TraceLevel::Normal)),
            (101, muting(f1, Muting::Muted)),
            (101, muting(f2, Muting::Muted)),
            (101, muting(f3, Muting::Muted)),
            (201, counted(f1, 10)),
            (301, Event::Level(TraceLevel::Unmuted)),
            (401, Event::Level(TraceLevel::Normal)),
            (501, counted(f1, 20)),
            (501, counted(f2, 7)),
            (501, muting(f2, Muting::Removed)),
            (701, Event::Level(TraceLevel::Unmuted)),
            (801, Event::Level(TraceLevel::Normal)),
            (1001, Event::Level(TraceLevel::Off)),
            (1100, counted(f1, 40)),
        ]);
        timeline
    }

    #[test]
    fn counts_make_a_muted_function_exact_and_windows_do_not_cover_a_removed_one() {
        let mut timeline = muted_timeline();
        timeline.definitions.run.settings.duration_ns = Some(1000);
        let describe = |row: &Row| {
            let marks = [row.count_is_lower_bound, row.removed];
            let percent = (100.0 * row.coverage).round();
            (
                row.traced_by.unwrap(),
                row.count,
                row.timed(),
                marks,
                percent,
            )
        };
        let rows = rows(&timeline.dataset());
        assert_eq!(
            describe(&rows[1]),
            (TracedBy::Patch, 72, 2, [false, false], 30.0)
        );
        assert_eq!(
            describe(&rows[2]),
            (TracedBy::Patch, 9, 2, [true, true], 20.0)
        );
        assert_eq!(
            describe(&rows[3]),
            (TracedBy::Compiler, 2, 2, [true, false], 30.0)
        );
    }

    #[test]
    fn a_filter_takes_only_the_counts_that_lie_wholly_inside_it() {
        let count = |filter| {
            let row = &rows(&muted_timeline().filtered(filter))[1];
            (row.count, row.count_is_lower_bound)
        };
        let by_time = Filter {
            from_ns: Some(150),
            to_ns: Some(900),
            ..Filter::default()
        };
        let by_thread = Filter {
            thread: Some("t0".into()),
            ..Filter::default()
        };
        assert_eq!([count(by_time), count(by_thread)], [(21, true), (2, true)]);
    }

    #[test]
    fn recursion_counts_its_outermost_call_once() {
        let events = [
            (10, enter(1)),
            (20, enter(2)),
            (30, enter(1)),
            (60, EXIT),
            (70, EXIT),
            (110, EXIT),
        ];
        assert_eq!(
            times(&rows(&Timeline::of(&events).dataset())[1]),
            [2, 100, 80, 100]
        );
    }

    #[test]
    fn calls_past_the_depth_limit_leave_their_callers_whole() {
        let depth = MAX_DEPTH as u64 + 10;
        let entries = (0..depth).map(|level| (10 + level, enter(if level == 0 { 1 } else { 2 })));
        let exits = (0..depth).map(|level| (100_000 + level, EXIT));
        let rows = rows(&Timeline::of(&entries.chain(exits).collect::<Vec<_>>()).dataset());
        assert_eq!(
            rows[1].timing.raw().map(|spread| spread.max),
            Some(100_000 + depth - 11)
        );
        assert_eq!(rows[2].count, MAX_DEPTH as u64 - 1);
    }

    #[test]
    fn nothing_is_timed_across_a_gap() {
        for gap in [Event::Lost { events: 7 }, Event::Gap] {
            let events = [
                (10, enter(1)),
                (20, enter(2)),
                (30, EXIT),
                (200_000, gap),
                (200_010, EXIT),
            ];
            let rows = rows(&Timeline::of(&events).dataset());
            assert_eq!(times(&rows[1]), [1, 20, 10, 20]);
            assert_eq!(rows[1].timing, Timing::default());
        }
    }

    #[test]
    fn a_time_range_clips_the_calls_that_cross_it_and_gives_them_no_duration() {
        let events = [
            (10, enter(1)),
            (20, enter(3)),
            (30, EXIT),
            (110, enter(2)),
            (130, EXIT),
            (900, EXIT),
        ];
        let filter = Filter {
            from_ns: Some(100 - ORIGIN_NS),
            to_ns: Some(200 - ORIGIN_NS),
            ..Filter::default()
        };
        let rows = rows(&Timeline::of(&events).filtered(filter));
        assert_eq!(times(&rows[1]), [0, 100, 80, 100]);
        assert_eq!(rows[1].timing, Timing::default());
        assert_eq!(times(&rows[2]), [1, 20, 20, 20]);
        assert_eq!(times(&rows[3]), [0, 0, 0, 0]);
    }
}
