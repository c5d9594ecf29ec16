//! Passes over counters. Each is fed one thread's events, and the threads' results merge.
//!
//! `sampled` sums the counters of `--counters`, and `gauges` the values of `TL_COUNTER`, both by the
//! `intervals` of the time range. `per_call` has the exact counts in each call of a kept function.

pub mod gauges;
pub mod intervals;
pub mod per_call;
pub mod sampled;

use std::ops::ControlFlow;

use taillight_recording::{Event, NameKind, Thread, Tracks};

use self::gauges::Gauges;
use self::intervals::Intervals;
use self::per_call::{PerCallCounts, PerCallPass};
use self::sampled::{SampledCounts, SampledPass};
use super::ordered::run_in_order;
use crate::dataset::Dataset;
use crate::dataset::recording::Recording;

/// The results of all three passes, for one thread or for several.
#[derive(Default)]
pub struct Counts<'a> {
    pub sampled: SampledCounts<'a>,
    pub gauges: Gauges,
    pub per_call: PerCallCounts<'a>,
}

impl<'a> Counts<'a> {
    /// Reads the selected threads on all cores. `visit` sees each thread's own counts, in order.
    pub fn read(
        dataset: &'a Dataset,
        intervals: Intervals,
        mut visit: impl FnMut(&Recording, &Thread, &Self) + Send,
    ) -> Self {
        let mut total = Self::default();
        for recording in &dataset.recordings {
            let threads: Vec<_> = recording.threads_with(Tracks::All).collect();
            run_in_order(
                &threads,
                |thread| Self::of_thread(dataset, recording, thread, intervals),
                |thread, counts| {
                    visit(recording, thread, &counts);
                    total.merge(counts);
                },
            );
        }
        total
    }

    fn of_thread(
        dataset: &'a Dataset,
        recording: &'a Recording,
        thread: &Thread,
        intervals: Intervals,
    ) -> Self {
        let mut sampled = SampledPass::new(dataset, recording, intervals);
        feed(recording, thread, Tracks::Samples, |time, event| {
            sampled.event(time, event)
        });

        // The track of calls may be very long, so it is read only for a pass that can find something.
        let mut gauges = Gauges::default();
        if recording.has(NameKind::Counter) {
            feed(recording, thread, Tracks::Calls, |time, event| {
                gauges.event(dataset, recording, intervals, time, event);
            });
        }
        let mut per_call = PerCallPass::new(dataset, recording);
        if !recording.definitions().run.settings.keep.is_empty() {
            feed(recording, thread, Tracks::Calls, |_, event| {
                per_call.event(event)
            });
        }
        Self {
            sampled: sampled.finish(),
            gauges,
            per_call: per_call.finish(),
        }
    }

    fn merge(&mut self, other: Self) {
        self.sampled.merge(other.sampled);
        self.gauges.merge(other.gauges);
        self.per_call.merge(other.per_call);
    }
}

/// Gives `pass` the events that cover the selected time. It gets a sample, a value or a count only if that
/// is selected.
fn feed(recording: &Recording, thread: &Thread, tracks: Tracks, mut pass: impl FnMut(u64, Event)) {
    let times = recording.times(thread.id);
    recording
        .source
        .read(&[thread.id], tracks, times.extent(), |_, time, event| {
            let is_measurement = matches!(
                event,
                Event::Sample { .. } | Event::Value { .. } | Event::Count { .. }
            );
            if !is_measurement || times.contains(time) {
                pass(time, event);
            }
            ControlFlow::Continue(())
        });
}
