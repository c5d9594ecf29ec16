//! Statistics for each function.

use serde::Serialize;
use serde::ser::SerializeMap;
use taillight_recording::{Ending, NameKind};

use crate::dataset::dataset::{Pass, Place};
use crate::passes::pairing::{Call, Observer, Stall};
use crate::passes::sample_profile::SampleProfile;
use crate::stats::distribution::{Distribution, Spread};
use crate::{Dataset, Symbol, Trust, samples};

/// A function's whole calls, without the hooks' cost and as recorded.
#[derive(Clone, Debug, Default)]
pub(crate) struct Durations {
    pub corrected: Distribution,
    pub raw: Distribution,
}

impl Durations {
    #[inline(always)]
    pub fn add(&mut self, call: &Call) {
        self.corrected.add(call.ns);
        self.raw.add_whole(call.raw_ns);
    }

    pub fn timing(&self) -> Timing {
        Timing(self.corrected.spread().zip(self.raw.spread()))
    }
}

/// The figures without the hooks' cost and as recorded, if any call was seen from start to end.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Timing(pub Option<(Spread, Spread)>);

impl Serialize for Timing {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        Self::serialize_spreads(
            &[("", self.0.map(|it| it.0)), ("raw_", self.0.map(|it| it.1))],
            serializer,
        )
    }
}

impl Timing {
    /// For durations from which nothing is subtracted.
    pub fn as_recorded(durations: &Distribution) -> Self {
        Self(durations.spread().map(|spread| (spread, spread)))
    }

    pub fn serialize_as_recorded<S: serde::Serializer>(
        &self,
        serializer: S,
    ) -> Result<S::Ok, S::Error> {
        Self::serialize_spreads(&[("", self.0.map(|it| it.1))], serializer)
    }

    fn serialize_spreads<S: serde::Serializer>(
        spreads: &[(&str, Option<Spread>)],
        serializer: S,
    ) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        for &(prefix, spread) in spreads {
            let hundredths = |ns: f64| (ns * 100.0).round() / 100.0;
            map.serialize_entry(&format!("{prefix}min_ns"), &spread.map(|it| it.min))?;
            map.serialize_entry(
                &format!("{prefix}mean_ns"),
                &spread.map(|it| hundredths(it.mean)),
            )?;
            map.serialize_entry(
                &format!("{prefix}stddev_ns"),
                &spread.map(|it| hundredths(it.stddev)),
            )?;
            for (index, name) in ["p50", "p90", "p99", "p999", "max"].into_iter().enumerate() {
                let figure = spread.map(|it| [it.p50, it.p90, it.p99, it.p999, it.max][index]);
                map.serialize_entry(&format!("{prefix}{name}_ns"), &figure)?;
            }
        }
        map.end()
    }
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Row {
    pub name: String,
    pub kind: NameKind,
    /// Entries seen.
    pub count: u64,
    pub total_ns: u64,
    pub self_ns: u64,
    pub raw_total_ns: u64,
    pub raw_self_ns: u64,
    /// The parts of `total_ns` and `self_ns` in which its thread had a CPU.
    pub cpu_ns: Option<u64>,
    pub self_cpu_ns: Option<u64>,
    #[serde(flatten)]
    pub timing: Timing,
    pub muted: bool,
    /// The share of the run in which it was not muted.
    pub coverage: f64,
    /// The share of samples that were taken inside it, if any was.
    pub sample_share: Option<f64>,
    /// Whether its self time holds the time of muted functions that it calls.
    pub calls_muted: bool,
    /// Whether a call takes less time than its own hooks do.
    pub too_short: bool,
    /// Calls that a jump left, whose ends are inferred.
    pub inferred: u64,
    pub module: Option<String>,
    pub source: Option<String>,
    #[serde(skip)]
    pub symbol: Symbol,
}

pub struct Calls {
    /// The largest total first.
    pub rows: Vec<Row>,
    /// What the hooks added to a call, on average.
    pub hook_ns: Option<f64>,
    pub trust: Trust,
}

/// Distinct sequences of calls that are counted for each function.
const PATHS: usize = 4;

#[derive(Clone, Default)]
pub(crate) struct Tally {
    count: u64,
    inferred: u64,
    total_ns: f64,
    self_ns: f64,
    raw_total_ns: u64,
    raw_self_ns: u64,
    off_ns: f64,
    self_off_ns: f64,
    pub durations: Durations,
    /// The longest call: its thread's number in the pass, its start and its recorded length.
    pub worst: (usize, u64, u64),
    /// The hashes of the first few sequences of calls that were made under it, and how often each was.
    paths: [(u64, u64); PATHS],
    pub calls_in_full_sight: u64,
    calls_muted: bool,
    muted_ns: u64,
    /// The length of the processes that called it, and the number of the last one.
    run_ns: u64,
    process: usize,
}

impl Tally {
    /// How many calls made the most common sequence of calls, unless that is none at all.
    pub fn same_path(&self) -> u64 {
        self.paths
            .iter()
            .filter(|path| path.0 != 0)
            .map(|path| path.1)
            .max()
            .unwrap_or(0)
    }

    #[inline(always)]
    fn count_path(&mut self, hash: u64) {
        self.calls_in_full_sight += 1;
        // A rare path gives up its place, so the counts are lower bounds.
        let index = self
            .paths
            .iter()
            .position(|path| path.0 == hash)
            .unwrap_or_else(|| {
                let rarest = (0..PATHS)
                    .min_by_key(|&index| self.paths[index].1)
                    .unwrap_or(0);
                self.paths[rarest] = (hash, 0);
                rarest
            });
        self.paths[index].1 += 1;
    }
}

#[derive(Default)]
pub(crate) struct Frame {
    path: u64,
    calls_muted: bool,
}

pub(crate) struct Tallies {
    pub by_symbol: Vec<Tally>,
    /// Only the summary needs that.
    counts_paths: bool,
    thread: usize,
    process: usize,
    process_ns: u64,
}

impl Tallies {
    pub fn new(symbols: usize) -> Self {
        Self {
            by_symbol: vec![Tally::default(); symbols],
            counts_paths: true,
            thread: 0,
            process: 0,
            process_ns: 0,
        }
    }

    pub fn gather(dataset: &Dataset) -> (Self, Pass<'_>) {
        let mut tallies = Self::new(dataset.catalog.len());
        let pass = dataset.pair(&mut tallies, Self::arrive);
        (tallies, pass)
    }

    fn arrive(&mut self, place: Place) {
        self.thread = place.number;
        if place.first_of_process {
            (self.process, self.process_ns) = (self.process + 1, place.coverage.recorded_ns);
            for symbol in place.coverage.muted_symbols() {
                let tally = self.tally(symbol);
                tally.muted_ns = tally
                    .muted_ns
                    .saturating_add(place.coverage.muted_ns(symbol));
            }
        }
    }

    #[inline(always)]
    fn tally(&mut self, symbol: Symbol) -> &mut Tally {
        let tally = &mut self.by_symbol[symbol.index()];
        if tally.process != self.process {
            (tally.process, tally.run_ns) =
                (self.process, tally.run_ns.saturating_add(self.process_ns));
        }
        tally
    }

    pub fn row(&self, symbol: Symbol, hook_ns: f64) -> Option<Row> {
        let tally = &self.by_symbol[symbol.index()];
        let timing = tally.durations.timing();
        let whole = |ns: f64| ns.round() as u64;
        let total_ns = whole(tally.total_ns.max(tally.self_ns)).min(tally.raw_total_ns);
        let self_ns = whole(tally.self_ns).min(tally.raw_self_ns);
        (tally.count > 0 || tally.raw_total_ns > 0 || tally.muted_ns > 0).then(|| Row {
            count: tally.count,
            total_ns,
            self_ns,
            cpu_ns: Some(total_ns.saturating_sub(whole(tally.off_ns))),
            self_cpu_ns: Some(self_ns.saturating_sub(whole(tally.self_off_ns))),
            raw_total_ns: tally.raw_total_ns,
            raw_self_ns: tally.raw_self_ns,
            timing,
            muted: tally.muted_ns > 0,
            coverage: 1.0 - tally.muted_ns as f64 / tally.run_ns.max(1) as f64,
            calls_muted: tally.calls_muted,
            too_short: timing
                .0
                .is_some_and(|(corrected, _)| corrected.mean < hook_ns),
            inferred: tally.inferred,
            symbol,
            ..Row::default()
        })
    }

    pub fn calls(&self, survey: &SampleProfile, pass: &Pass) -> Calls {
        let (dataset, sampled, knows_cpu) = (
            survey.dataset,
            samples::tallies(survey),
            pass.knows_cpu_time(),
        );
        let events: u64 = pass.threads.iter().map(|it| it.facts.hook_events).sum();
        let hook_ns = (events > 0).then(|| {
            2.0 * pass.threads.iter().map(|it| it.facts.hooks_ns).sum::<f64>() / events as f64
        });
        let symbols = (0..dataset.catalog.len() as u32)
            .map(Symbol)
            .filter(|&symbol| dataset.is_named(symbol));
        let named = |row: Row| {
            let entry = dataset.catalog.entry(row.symbol).clone();
            Row {
                name: entry.name,
                kind: entry.kind,
                module: entry.module,
                source: entry.source,
                cpu_ns: row.cpu_ns.filter(|_| knows_cpu),
                self_cpu_ns: row.self_cpu_ns.filter(|_| knows_cpu),
                sample_share: sampled.get(&row.symbol).map(|it| survey.share(it.total)),
                ..row
            }
        };
        let mut rows: Vec<_> = symbols
            .filter_map(|symbol| self.row(symbol, hook_ns.unwrap_or(0.0)))
            .map(named)
            .collect();
        rows.sort_by(|a, b| {
            (b.total_ns, b.raw_total_ns, &a.name).cmp(&(a.total_ns, a.raw_total_ns, &b.name))
        });
        Calls {
            rows,
            hook_ns,
            trust: dataset.trust_after(pass),
        }
    }
}

impl Observer for Tallies {
    type Frame = Frame;

    #[inline(always)]
    fn enter(&mut self, _: Symbol, _: Option<&Frame>) -> Frame {
        Frame::default()
    }

    fn off_cpu(&mut self, stall: Stall, _: &Frame) {
        let tally = &mut self.by_symbol[stall.symbol.index()];
        tally.off_ns += if stall.outermost { stall.ns } else { 0.0 };
        tally.self_off_ns += if stall.innermost { stall.ns } else { 0.0 };
    }

    #[inline(always)]
    fn leave(&mut self, call: &Call, frame: Frame, parent: Option<&mut Frame>) {
        let (thread, counts_paths) = (self.thread, self.counts_paths);
        let tally = self.tally(call.symbol);
        tally.count += u64::from(call.entered);
        tally.self_ns += call.self_ns;
        tally.raw_self_ns = tally.raw_self_ns.saturating_add(call.raw_self_ns);
        tally.calls_muted |= frame.calls_muted;
        if call.outermost {
            tally.total_ns += call.ns;
            tally.raw_total_ns = tally.raw_total_ns.saturating_add(call.raw_ns);
        }
        if call.is_whole() {
            if call.ns > tally.durations.corrected.max() as i64 as f64 {
                tally.worst = (thread, call.began, call.raw_ns);
            }
            tally.durations.add(call);
            if counts_paths && call.in_full_sight {
                tally.count_path(frame.path);
            }
        } else {
            tally.inferred += u64::from(call.ending == Some(Ending::Inferred));
        }
        if let Some(parent) = parent {
            if counts_paths {
                let step = frame.path.rotate_left(29) ^ (u64::from(call.symbol.0) + 1);
                parent.path =
                    (parent.path.rotate_left(7) ^ step).wrapping_mul(0x9e37_79b9_7f4a_7c15);
            }
            parent.calls_muted |= tally.muted_ns > 0;
        }
    }
}

pub fn calls(dataset: &Dataset) -> Calls {
    let mut tallies = Tallies {
        counts_paths: false,
        ..Tallies::new(dataset.catalog.len())
    };
    let pass = dataset.pair(&mut tallies, Tallies::arrive);
    tallies.calls(&SampleProfile::new(dataset), &pass)
}

#[cfg(test)]
mod tests {
    use taillight_recording::{Delay, Event, HookCost, State, TimeRange};

    use super::*;
    use crate::timeline::{EXIT, enter, play};

    fn rows(events: &[(u64, Event)], window: TimeRange) -> Vec<Row> {
        let mut tallies = Tallies::new(4);
        play(&mut tallies, events, window);
        (0..4)
            .map(|symbol| tallies.row(Symbol(symbol), 30.0).unwrap_or_default())
            .collect()
    }

    fn times(row: &Row) -> (u64, u64, u64, u64) {
        (row.count, row.total_ns, row.self_ns, row.raw_total_ns)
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
        let rows = rows(&events, TimeRange::ALL);
        assert_eq!(times(&rows[1]), (1, 430, 420, 1000));
        assert_eq!(times(&rows[2]), (2, 10, 10, 30));
        assert_eq!((rows[1].too_short, rows[2].too_short), (false, true));
    }

    #[test]
    fn cpu_time_leaves_out_sleep_and_counts_a_wait_for_the_recorder_once() {
        let [on, off] = [State::Running(0), State::Blocked].map(Event::State);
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
        let rows = rows(&events, TimeRange::ALL);
        assert_eq!(
            (cpu(&rows[1]), cpu(&rows[2])),
            ((880, Some(580), Some(560)), (320, Some(20), Some(20)))
        );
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
        assert_eq!(times(&rows(&events, TimeRange::ALL)[1]), (2, 100, 80, 100));
    }

    #[test]
    fn nothing_is_timed_across_a_gap() {
        for gap in [Event::Lost { events: 7 }, Event::Gap] {
            let rows = rows(
                &[
                    (10, enter(1)),
                    (20, enter(2)),
                    (30, EXIT),
                    (200_000, gap),
                    (200_010, EXIT),
                ],
                TimeRange::ALL,
            );
            assert_eq!(
                (times(&rows[1]), rows[1].timing),
                ((1, 20, 10, 20), Timing(None))
            );
        }
    }

    #[test]
    fn a_window_clips_the_calls_that_cross_it_and_gives_them_no_duration() {
        let events = [
            (10, enter(1)),
            (20, enter(3)),
            (30, EXIT),
            (110, enter(2)),
            (130, EXIT),
            (900, EXIT),
        ];
        let rows = rows(&events, TimeRange { from: 100, to: 200 });
        assert_eq!(
            (times(&rows[1]), rows[1].timing),
            ((0, 100, 80, 100), Timing(None))
        );
        assert_eq!(
            (times(&rows[2]), times(&rows[3])),
            ((1, 20, 20, 20), (0, 0, 0, 0))
        );
    }
}
