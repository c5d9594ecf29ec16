//! The times in which the recorder held all of a process's threads with ptrace.
//!
//! The scheduler shows a held thread as blocked. That time is Taillight's, so every analysis of
//! durations or of sleep takes it out.

use std::ops::ControlFlow;

use taillight_recording::{Event, EventSource, ThreadId, TimeRange, Tracks};

/// One process's stops.
#[derive(Clone, Copy, Debug, Default)]
pub struct Stops<'a> {
    /// In order. No two touch.
    ranges: &'a [TimeRange],
}

/// The stops on a process's `control` track, for [`Stops::new`].
pub(super) fn read(source: &EventSource, control: Option<ThreadId>) -> Vec<TimeRange> {
    let mut ranges = Vec::new();
    let threads = control.as_slice();
    source.read(threads, Tracks::Calls, TimeRange::ALL, |_, to, event| {
        if let Event::Stopped { ns: ns @ 1.. } = event {
            let from = to.saturating_sub(ns);
            ranges.push(TimeRange { from, to });
        }
        ControlFlow::Continue(())
    });
    TimeRange::join(ranges)
}

impl<'a> Stops<'a> {
    pub(super) fn new(ranges: &'a [TimeRange]) -> Self {
        Self { ranges }
    }

    /// The stops that end after `time`.
    pub(crate) fn after(self, time: u64) -> &'a [TimeRange] {
        &self.ranges[self.ranges.partition_point(|stop| stop.to <= time)..]
    }

    pub(crate) fn contains(self, time: u64) -> bool {
        let next = self.after(time).first();
        next.is_some_and(|stop| stop.from <= time)
    }

    /// The parts of `time` that lie in a stop, in order. None is empty.
    pub(crate) fn within(self, time: TimeRange) -> impl Iterator<Item = TimeRange> + use<'a> {
        let later = self.after(time.from).iter();
        later
            .take_while(move |stop| stop.from < time.to && time.from < time.to)
            .map(move |stop| TimeRange {
                from: time.clamp(stop.from),
                to: time.clamp(stop.to),
            })
    }

    /// How much of `from..to` lies in stops.
    pub(crate) fn overlap(self, from: u64, to: u64) -> u64 {
        let parts = self.within(TimeRange { from, to });
        parts.map(TimeRange::length).sum()
    }
}
