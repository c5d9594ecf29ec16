//! For how long each function of a process was muted.

use rustc_hash::FxHashMap;
use taillight_recording::{Delay, Event, Muting, TimeRange, TraceLevel};

use crate::dataset::catalog::{Symbol, SymbolMap};

/// Reads a process's control track from its start, and counts the time that lies in a window.
#[derive(Clone, Debug, Default)]
pub struct Coverage {
    /// The time in which calls were being recorded.
    pub recorded_ns: u64,
    pub windows: u64,
    pub patching_ns: u64,
    /// The part of `recorded_ns` outside windows.
    normal_ns: u64,
    level: Option<TraceLevel>,
    now: u64,
    /// For each symbol, its time muted so far, and `normal_ns` when it was muted if it is now.
    muted: FxHashMap<Symbol, (u64, Option<u64>)>,
}

impl Coverage {
    pub fn event(&mut self, time: u64, event: Event, symbols: &SymbolMap, window: TimeRange) {
        if event == Event::Gap {
            self.level = None;
        }
        self.advance(time, window);
        match event {
            Event::Level(level) => {
                self.windows += u64::from(level == TraceLevel::Unmuted && window.contains(time));
                self.level = Some(level);
            }
            Event::Muting { function, state } => {
                let (total, since) = self.muted.entry(symbols.get(function)).or_default();
                *total += self.normal_ns - since.take().unwrap_or(self.normal_ns);
                *since = (state == Muting::Muted).then_some(self.normal_ns);
            }
            Event::Delay {
                reason: Delay::Patching,
                ns,
            } if window.contains(time) => self.patching_ns = self.patching_ns.saturating_add(ns),
            _ => {}
        }
    }

    /// Lets time pass until `time`.
    pub fn advance(&mut self, time: u64, window: TimeRange) {
        let passed = window.overlap(self.now, time);
        self.now = self.now.max(time);
        self.recorded_ns += if matches!(self.level, Some(TraceLevel::Normal | TraceLevel::Unmuted))
        {
            passed
        } else {
            0
        };
        self.normal_ns += if self.level == Some(TraceLevel::Normal) {
            passed
        } else {
            0
        };
    }

    pub fn muted_ns(&self, symbol: Symbol) -> u64 {
        self.muted.get(&symbol).map_or(0, |(total, since)| {
            total + self.normal_ns - since.unwrap_or(self.normal_ns)
        })
    }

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
        for (window, expected) in [
            (TimeRange::ALL, (100, 70)),
            (TimeRange { from: 140, to: 170 }, (30, 20)),
        ] {
            let mut coverage = Coverage::default();
            events.iter().for_each(|&(time, event)| {
                coverage.event(time, event, &SymbolMap(vec![1]), window)
            });
            coverage.advance(999, window);
            assert_eq!(
                (coverage.recorded_ns, coverage.muted_ns(Symbol(1))),
                expected
            );
        }
    }
}
