//! The pass over a process's control track, which finds for how long each function was muted.
//!
//! A muted function's calls are not recorded, except in windows: short periods in which all muted
//! functions are traced again.

use std::ops::ControlFlow;

use rustc_hash::FxHashMap;
use taillight_recording::{Delay, Event, Muting, ProcessId, TimeRange, TraceLevel, Tracks};

use crate::dataset::catalog::{Symbol, SymbolMap};
use crate::dataset::recording::Recording;

/// One function's time muted, on the scale of [`MutingHistory::outside_windows_ns`].
#[derive(Clone, Copy, Debug, Default)]
struct MutedTime {
    /// The total time of the periods that have ended.
    past_ns: u64,
    /// When the current period began, if the function is muted now.
    since_ns: Option<u64>,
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
    muted: FxHashMap<Symbol, MutedTime>,
}

impl MutingHistory {
    /// `process` must be one of the recording's selected processes.
    pub fn read(recording: &Recording, process: ProcessId) -> Self {
        let mut history = Self::default();
        let control = recording.selected[&process].control;
        let from_start = TimeRange {
            from: 0,
            to: recording.range.to,
        };
        recording.source.read(
            control.as_slice(),
            Tracks::Calls,
            from_start,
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
        }
        self.advance(time, range);
        match event {
            Event::Level(level) => {
                self.windows += u64::from(level == TraceLevel::Unmuted && range.contains(time));
                self.level = Some(level);
            }
            Event::Muting { function, state } => {
                let symbol = symbols.get(function);
                let muted = MutedTime {
                    past_ns: self.muted_ns(symbol),
                    since_ns: (state == Muting::Muted).then_some(self.outside_windows_ns),
                };
                self.muted.insert(symbol, muted);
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

    /// For how long the function's calls were not recorded because it was muted.
    pub fn muted_ns(&self, symbol: Symbol) -> u64 {
        let muted = self.muted.get(&symbol).copied().unwrap_or_default();
        muted.past_ns
            + muted
                .since_ns
                .map_or(0, |since_ns| self.outside_windows_ns - since_ns)
    }

    /// The functions that were muted for some time.
    pub fn muted_symbols(&self) -> impl Iterator<Item = Symbol> {
        self.muted
            .keys()
            .copied()
            .filter(|&symbol| self.muted_ns(symbol) > 0)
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
