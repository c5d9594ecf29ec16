//! The pass over a process's control track, which finds for how long each function was muted.
//!
//! A muted function's calls are not recorded, except in windows: short periods in which all muted
//! functions are traced again. A muted patched function's other calls are counted. A removed function
//! has its own bytes back, so no window sees it and nothing counts it.

use std::ops::ControlFlow;

use rustc_hash::FxHashMap;
use taillight_recording::{Delay, Event, Muting, ProcessId, TimeRange, TraceLevel, Tracks};

use crate::dataset::catalog::{Symbol, SymbolMap};
use crate::dataset::recording::Recording;

/// What was done to one function.
#[derive(Clone, Copy, Debug, Default)]
struct FunctionHistory {
    state: Muting,
    /// When `state` began, on the scale of [`MutingHistory::time_hidden_in`] for that state.
    since_ns: u64,
    /// The time unrecorded in earlier states, and the part of that in which it was removed.
    past_ns: u64,
    past_removed_ns: u64,
    /// When the calls in its next count began, on the recording's clock.
    counting_since: Option<u64>,
    /// The sum of its counts. `None` if it has none.
    counted: Option<u64>,
}

/// Which of a process's counts of calls apply to what the filter selects.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Counts {
    #[default]
    All,
    /// Those whose whole period lies in the time range.
    InRange,
    /// A count does not say which thread made the calls, and a flight recording keeps few counts.
    None,
}

/// What Taillight did to one process, within the selected time range.
#[derive(Clone, Debug, Default)]
pub struct MutingHistory {
    /// The time in which calls were being recorded.
    pub recorded_ns: u64,
    pub windows: u64,
    /// The time that was spent changing the process's code.
    pub patching_ns: u64,
    /// Time that the runtime took from threads before they recorded, mostly to connect to the recorder.
    pub setup_ns: u64,
    /// The part of `recorded_ns` outside windows. Only that part counts as muted.
    outside_windows_ns: u64,
    /// `None` while it is not known.
    level: Option<TraceLevel>,
    now: u64,
    counts: Counts,
    /// Whether some of the control track is missing.
    has_gap: bool,
    /// When the first function was removed, on the recording's clock.
    first_removal: Option<u64>,
    functions: FxHashMap<Symbol, FunctionHistory>,
}

impl MutingHistory {
    /// `process` must be one of the recording's selected processes.
    pub fn read(recording: &Recording, process: ProcessId) -> Self {
        let mut history = Self::default();
        if recording.is_cut_by_thread || recording.snapshots.is_some() {
            history.counts = Counts::None;
        } else if recording.is_cut_in_time {
            history.counts = Counts::InRange;
        }
        let control = recording.selected[&process].control;
        // The last counts are written after `--duration` has ended.
        recording.source.read(
            control.as_slice(),
            Tracks::Calls,
            TimeRange::ALL,
            |_, time, event| {
                history.event(time, event, &recording.symbols, recording.range);
                ControlFlow::Continue(())
            },
        );
        history.advance(recording.end_of(process), recording.range);
        history
    }

    fn event(&mut self, time: u64, event: Event, symbols: &SymbolMap, range: TimeRange) {
        if event == Event::Gap {
            self.level = None;
            self.has_gap = true;
        }
        self.advance(time, range);
        match event {
            Event::Level(level) => {
                self.windows += u64::from(level == TraceLevel::Unmuted && range.contains(time));
                self.level = Some(level);
            }
            Event::Muting { function, state } => {
                self.change_state(time, symbols.get(function), state)
            }
            Event::Counted { function, calls } => {
                self.count(time, symbols.get(function), calls, range)
            }
            Event::Delay {
                reason: Delay::Patching,
                ns,
            } if range.contains(time) => {
                self.patching_ns = self.patching_ns.saturating_add(ns);
            }
            Event::Delay {
                reason: Delay::Setup,
                ns,
            } if range.contains(time) => self.setup_ns = self.setup_ns.saturating_add(ns),
            _ => {}
        }
    }

    fn change_state(&mut self, time: u64, symbol: Symbol, state: Muting) {
        let before = self.function(symbol);
        let history = FunctionHistory {
            state,
            since_ns: self.time_hidden_in(state),
            past_ns: self.muted_ns(symbol),
            past_removed_ns: self.removed_ns(symbol),
            counting_since: before.counting_since.or(Some(time)),
            counted: before.counted,
        };
        self.functions.insert(symbol, history);
        if state == Muting::Removed {
            self.first_removal.get_or_insert(time);
        }
    }

    fn count(&mut self, time: u64, symbol: Symbol, calls: u64, range: TimeRange) {
        let function = self.functions.entry(symbol).or_default();
        let since = function.counting_since.replace(time).unwrap_or(0);
        let applies = match self.counts {
            Counts::All => true,
            Counts::InRange => range.contains(since) && range.contains(time),
            Counts::None => false,
        };
        if applies {
            function.counted = Some(function.counted.unwrap_or(0).saturating_add(calls));
        }
    }

    fn function(&self, symbol: Symbol) -> FunctionHistory {
        self.functions.get(&symbol).copied().unwrap_or_default()
    }

    /// For how long a function that was always in `state` would have gone unrecorded, so far.
    fn time_hidden_in(&self, state: Muting) -> u64 {
        match state {
            Muting::Traced | Muting::Skipped => 0,
            Muting::Muted => self.outside_windows_ns,
            Muting::Removed => self.recorded_ns,
        }
    }

    /// Lets time pass until `time`, and counts the part of that which lies in `range`.
    fn advance(&mut self, time: u64, range: TimeRange) {
        let passed_ns = range.overlap(self.now, time);
        self.now = self.now.max(time);
        match self.level {
            Some(TraceLevel::Normal) => {
                self.recorded_ns += passed_ns;
                self.outside_windows_ns += passed_ns;
            }
            Some(TraceLevel::Unmuted) => self.recorded_ns += passed_ns,
            Some(TraceLevel::Off) | None => {}
        }
    }

    /// For how long the function's calls were not recorded because it was muted or removed.
    pub fn muted_ns(&self, symbol: Symbol) -> u64 {
        let function = self.function(symbol);
        function.past_ns + (self.time_hidden_in(function.state) - function.since_ns)
    }

    /// The part of [`Self::muted_ns`] in which the function was removed.
    pub fn removed_ns(&self, symbol: Symbol) -> u64 {
        let function = self.function(symbol);
        match function.state {
            Muting::Removed => function.past_removed_ns + (self.recorded_ns - function.since_ns),
            _ => function.past_removed_ns,
        }
    }

    /// Whether some function had been removed by `time`, so that not even a window shows every call.
    #[inline]
    pub fn has_removed_by(&self, time: u64) -> bool {
        self.first_removal.is_some_and(|first| first <= time)
    }

    /// The function's calls that were counted and not timed.
    pub fn counted_calls(&self, symbol: Symbol) -> u64 {
        self.function(symbol).counted.unwrap_or(0)
    }

    /// Whether [`Self::counted_calls`] has every call that a muted function made outside windows.
    pub fn has_counted_all(&self, symbol: Symbol) -> bool {
        self.counts == Counts::All
            && !self.has_gap
            && self.function(symbol).counted.is_some()
            && self.removed_ns(symbol) == 0
    }

    /// The functions that were muted or removed for some time.
    pub fn muted_symbols(&self) -> impl Iterator<Item = Symbol> {
        self.functions
            .keys()
            .copied()
            .filter(|&symbol| self.muted_ns(symbol) > 0 || self.counted_calls(symbol) > 0)
    }
}

#[cfg(test)]
mod tests {
    use taillight_recording::FunctionId;

    use super::*;

    #[test]
    fn windows_count_as_covered_and_time_switched_off_does_not_count() {
        let muting = |state| Event::Muting {
            function: FunctionId(0),
            state,
        };
        let events = [
            (0, Event::Level(TraceLevel::Off)),
            (100, Event::Level(TraceLevel::Normal)),
            (110, muting(Muting::Muted)),
            (150, Event::Level(TraceLevel::Unmuted)),
            (160, Event::Level(TraceLevel::Normal)),
            (190, muting(Muting::Traced)),
            (200, Event::Level(TraceLevel::Off)),
        ];
        let recorded_and_muted = |range| {
            let mut history = MutingHistory::default();
            for (time, event) in events {
                history.event(time, event, &SymbolMap::default(), range);
            }
            history.advance(999, range);
            [history.recorded_ns, history.muted_ns(Symbol::UNKNOWN)]
        };
        assert_eq!(recorded_and_muted(TimeRange::ALL), [100, 70]);
        assert_eq!(
            recorded_and_muted(TimeRange { from: 140, to: 170 }),
            [30, 20]
        );
    }
}
