//! One thread's sleeps in some ranges of time, each with the wait that it was part of.

use taillight_recording::{ThreadId, TimeRange};

use crate::dataset::recording::Recording;
use crate::passes::shared::SharedPasses;
use crate::passes::waits::follower::{Sleep, Wait, read_waits_around};

#[derive(Clone, Copy)]
pub struct KnownSleep {
    pub sleep: Sleep,
    /// If it has no stack of its own, it has that of another wait at its place.
    pub wait: Wait,
    pub is_idle: bool,
}

/// In order of time.
#[derive(Default)]
pub struct Sleeps(Vec<KnownSleep>);

impl Sleeps {
    /// The sleeps that touch `times`.
    pub fn read(
        passes: &SharedPasses,
        recording: &Recording,
        thread: ThreadId,
        times: impl IntoIterator<Item = TimeRange>,
    ) -> Self {
        let ranges = TimeRange::join(times);
        let mut found = Vec::new();
        let add = |wait: &Wait, sleeps: &[Sleep]| {
            for &sleep in sleeps
                .iter()
                .filter(|sleep| touches_any(&ranges, sleep.time))
            {
                let borrow = || {
                    wait.call
                        .and_then(|_| passes.waits().thread(recording, thread).stack_of(wait))
                };
                let stack = wait.stack.or_else(borrow);
                found.push(KnownSleep {
                    sleep,
                    wait: Wait { stack, ..*wait },
                    is_idle: wait.call.is_some()
                        && passes.waits().thread(recording, thread).is_idle(wait),
                });
            }
        };
        let sleeping = (passes.waits_if_read())
            .and_then(|census| census.thread(recording, thread).sleeping.as_ref());
        match (sleeping, ranges.first().zip(ranges.last())) {
            (Some(sleeping), Some((first, last))) => {
                let extent = TimeRange {
                    from: first.from,
                    to: last.to,
                };
                sleeping.read(extent, add);
            }
            _ => read_waits_around(recording, thread, &ranges, add),
        }
        Self(found)
    }

    /// The sleep that goes on at `time`.
    pub fn at(&self, time: u64) -> Option<&KnownSleep> {
        let index = self.0.partition_point(|known| known.sleep.time.to <= time);
        self.0
            .get(index)
            .filter(|known| known.sleep.time.from <= time)
    }
}

/// Whether `time` touches any of `ranges`, which must be sorted and must not overlap.
pub fn touches_any(ranges: &[TimeRange], time: TimeRange) -> bool {
    let index = ranges.partition_point(|range| range.to < time.from);
    ranges.get(index).is_some_and(|range| range.touches(time))
}
