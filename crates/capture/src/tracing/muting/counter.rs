//! Reads how often the stubs of muted functions run, and picks the functions that are too hot even for that.
//!
//! A muted stub only counts. Its jumps and its check still take a few nanoseconds, so counted calls have
//! a budget of their own.
//!
//! A stripe is one copy of all the counts. Threads are spread over the stripes by tid, and each stripe
//! is budgeted as if it were one thread.

use std::sync::atomic::Ordering::Relaxed;

use taillight_recording::{Event, Ticks, Track};
use taillight_runtime::abi::{COUNT_STRIPES, Memory};

use super::budget::OverheadBucket;
use crate::tracing::polling::{self, CountedCalls};
use crate::tracing::sites::registry::SiteRegistry;

/// What a counted call costs, as a part of what a timed one does.
const COUNTED_COST: f64 = 0.3;
/// Reading takes cache lines from the threads that count.
const READ_INTERVAL_NS: u64 = 4_000_000;

/// One function's counts.
#[derive(Clone, Default)]
struct Slot {
    /// As last read from each stripe.
    last_counts: [u32; COUNT_STRIPES],
    /// Calls that the recording has yet to be told of.
    unwritten: u64,
    /// Whether the recording has had any count.
    is_known: bool,
}

pub struct ThreadSleep {
    pub tid: u32,
    pub ns: f64,
}

/// The counts of one process.
pub struct StubCounter {
    /// In the order of `StubSites::counted`.
    slots: Vec<Slot>,
    /// One for each stripe, or none if the recording has no budget.
    buckets: Vec<OverheadBucket>,
    read_ns: u64,
}

impl StubCounter {
    pub fn new(budget: Option<f64>, now_ns: u64) -> Self {
        let stripes = budget
            .into_iter()
            .flat_map(|budget| [budget; COUNT_STRIPES]);
        Self {
            slots: Vec::new(),
            buckets: stripes.map(OverheadBucket::for_counted_calls).collect(),
            read_ns: now_ns,
        }
    }

    /// Reads the counts, if that is due. Returns the groups to remove. `call_ns` is a timed call's cost.
    /// `sleeps` is used only then, and gives each thread's sleep since the last time.
    pub fn update(
        &mut self,
        memory: Memory,
        sites: &SiteRegistry,
        call_ns: f64,
        sleeps: impl Iterator<Item = ThreadSleep>,
        now_ns: u64,
    ) -> Vec<u32> {
        let elapsed_ns = now_ns.saturating_sub(self.read_ns);
        if elapsed_ns < READ_INTERVAL_NS {
            return Vec::new();
        }
        self.read_ns = now_ns;
        self.read(memory, sites);
        // A stripe earns credit while its busiest thread is awake.
        let mut slept_ns = [None::<f64>; COUNT_STRIPES];
        for ThreadSleep { tid, ns } in sleeps {
            let least_ns = slept_ns[tid as usize % COUNT_STRIPES].get_or_insert(ns);
            *least_ns = least_ns.min(ns);
        }
        let decisions = self
            .buckets
            .iter_mut()
            .zip(slept_ns)
            .filter_map(|(bucket, slept_ns)| {
                let awake_ns = elapsed_ns as f64 - slept_ns.unwrap_or(0.0);
                bucket.update(awake_ns.max(0.0), call_ns * COUNTED_COST)
            });
        decisions.flat_map(|decision| decision.groups).collect()
    }

    fn read(&mut self, memory: Memory, sites: &SiteRegistry) {
        self.slots
            .resize(sites.stubs.counted().len(), Slot::default());
        let mut counted = Vec::new();
        for (stripe, counts) in memory.count_stripes().iter().enumerate() {
            for (function, slot) in sites.stubs.counted().zip(&mut self.slots) {
                let count = counts[usize::from(function.count_slot)].load(Relaxed);
                let calls =
                    count.wrapping_sub(std::mem::replace(&mut slot.last_counts[stripe], count));
                // Threads that share a stripe may set each other's count back.
                if calls == 0 || calls > u32::MAX / 2 {
                    continue;
                }
                slot.unwritten += u64::from(calls);
                let group = sites.group(function.group);
                if group.is_muted() {
                    counted.push(CountedCalls {
                        group: function.group,
                        calls: calls.into(),
                        height: group.height,
                        is_poll: function.is_poll,
                    });
                }
            }
            polling::remove_poll_loop(&mut counted);
            for function in counted.drain(..) {
                if let Some(bucket) = self.buckets.get_mut(stripe) {
                    bucket.add_calls(function.group, function.calls, function.height);
                }
            }
        }
    }

    /// Writes the calls that were counted since the last time to the process's control track.
    pub fn write_counts(
        &mut self,
        memory: Memory,
        sites: &mut SiteRegistry,
        track: &mut Track,
        now: Ticks,
    ) {
        self.read(memory, sites);
        let mut late_calls = std::mem::take(&mut sites.stubs.late_calls);
        for (function, slot) in sites.stubs.counted().zip(&mut self.slots) {
            let calls = std::mem::take(&mut slot.unwritten)
                + late_calls.remove(&function.group).unwrap_or(0);
            // Even a count of zero shows that the function's calls are complete.
            if !std::mem::replace(&mut slot.is_known, true) || calls > 0 {
                track.push(
                    now,
                    Event::Counted {
                        function: function.id,
                        calls,
                    },
                );
            }
        }
    }
}
