//! Finds the system calls, of any thread, that may have ended some waits.

use rustc_hash::{FxHashMap, FxHashSet};
use taillight_recording::{Channel, Outcome, ThreadId, TimeRange, Tracks};

use super::sleeps::touches_any;
use crate::dataset::recording::Recording;
use crate::passes::waits::follower::read_waits_around;

/// A system call that wakes sleepers, as by unlocking, writing or making room.
#[derive(Clone, Copy, Debug)]
pub struct Signal {
    pub thread: ThreadId,
    /// From the call's start to its return.
    pub time: TimeRange,
}

/// A time in which a thread's system calls were not recorded.
struct Gap {
    thread: ThreadId,
    time: TimeRange,
}

#[derive(Default)]
pub struct Signals {
    /// Each list is in order of the calls' starts.
    by_channel: FxHashMap<Channel, Vec<Signal>>,
    /// The longest signal, which bounds the search for those that overlap a time.
    longest_ns: u64,
    gaps: Vec<Gap>,
}

impl Signals {
    /// The signals on `channels` that touch `times`.
    pub fn read(
        recording: &Recording,
        channels: &FxHashSet<Channel>,
        times: Vec<TimeRange>,
    ) -> Self {
        let ranges = TimeRange::join(times);
        let mut signals = Self::default();
        let threads = recording.definitions().threads.keys().copied();
        for thread in threads.filter(|&thread| {
            !channels.is_empty() && recording.source.has(thread, Tracks::SystemCalls)
        }) {
            read_waits_around(recording, thread, &ranges, |wait, _| {
                if let Some(time) = wait.gap_before.filter(|&gap| touches_any(&ranges, gap)) {
                    signals.gaps.push(Gap { thread, time });
                }
                if let Some(channel) = wait.call.and_then(|call| call.signals)
                    && wait.outcome != Some(Outcome::Failed)
                    && channels.contains(&channel)
                    && touches_any(&ranges, wait.time)
                {
                    signals.longest_ns = signals.longest_ns.max(wait.time.length());
                    let time = wait.time;
                    signals
                        .by_channel
                        .entry(channel)
                        .or_default()
                        .push(Signal { thread, time });
                }
            });
        }
        for list in signals.by_channel.values_mut() {
            list.sort_by_key(|signal| (signal.time.from, signal.thread));
        }
        signals
    }

    /// The calls of other threads than `waiter` that were under way at some point of `time`.
    pub fn during(&self, channel: Channel, time: TimeRange, waiter: ThreadId) -> Vec<Signal> {
        let all = self.by_channel.get(&channel).map_or(&[][..], Vec::as_slice);
        let first = all
            .partition_point(|signal| signal.time.from.saturating_add(self.longest_ns) < time.from);
        let begun = all[first..]
            .iter()
            .take_while(|signal| signal.time.from <= time.to);
        begun
            .filter(|signal| signal.time.to >= time.from && signal.thread != waiter)
            .copied()
            .collect()
    }

    /// Whether any other thread's signals may be missing in `time`.
    pub fn may_be_missing(&self, time: TimeRange, waiter: ThreadId) -> bool {
        self.gaps
            .iter()
            .any(|gap| gap.thread != waiter && gap.time.touches(time))
    }
}
