//! The counters that a program keeps itself, with `TL_COUNTER`.

use std::collections::BTreeMap;
use std::ops::ControlFlow;

use taillight_recording::{Event, NameKind, Thread, Tracks};

use crate::dataset::recording::Recording;
use crate::views::counters::INTERVALS;
use crate::{Dataset, Symbol};

#[derive(Clone)]
pub(crate) struct Gauge {
    /// The largest value noted in each interval.
    pub peaks: [Option<f64>; INTERVALS],
    sum: f64,
    count: u64,
}

impl Gauge {
    pub fn mean(&self) -> f64 {
        self.sum / self.count as f64
    }
}

/// `interval` gives the number of the interval that holds a time.
pub(crate) fn add(
    dataset: &Dataset,
    recording: &Recording,
    thread: &Thread,
    interval: impl Fn(u64) -> usize,
    gauges: &mut BTreeMap<Symbol, Gauge>,
) {
    let threads = recording.has(NameKind::Counter).then_some(thread.id);
    recording.source.read(
        threads.as_slice(),
        Tracks::Calls,
        recording.range,
        |_, time, event| {
            if let Event::Value { name, value } = event
                && recording.range.contains(time)
                && let Some(name) =
                    Some(recording.symbols.get(name)).filter(|&name| dataset.is_named(name))
            {
                let gauge = gauges.entry(name).or_insert(Gauge {
                    peaks: [None; INTERVALS],
                    sum: 0.0,
                    count: 0,
                });
                let (peak, value) = (&mut gauge.peaks[interval(time)], value as f64);
                *peak = Some(peak.unwrap_or(value).max(value));
                (gauge.sum, gauge.count) = (gauge.sum + value, gauge.count + 1);
            }
            ControlFlow::Continue(())
        },
    );
}
