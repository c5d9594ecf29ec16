//! Finds waits for locks that could never end: those in a cycle, and those whose holder had ended.

use taillight_recording::{ThreadId, TimeRange, Tracks};

use super::instance::{Instance, RecordedThread};
use super::reservoir::Reservoir;
use crate::dataset::recording::Recording;
use crate::passes::shared::SharedPasses;
use crate::passes::waits::census::{HeldWait, WaitCensus};

/// A longer cycle is not looked for.
const LONGEST_CYCLE: usize = 64;
/// Threads are deadlocked if they wait for each other this long. They may let go later, by a timeout.
const SHORTEST_NS: u64 = 100_000_000;

/// The selected threads' deadlocked waits. `None` if there are none.
pub fn gather(passes: &SharedPasses, top: usize) -> Option<Reservoir> {
    let mut reservoir = Reservoir::new(top);
    for recording in &passes.dataset.recordings {
        if !recording.has(taillight_recording::NameKind::SystemCall) {
            continue;
        }
        for thread in recording.threads_with(Tracks::Waits) {
            for held in &passes.waits().thread(recording, thread.id).held {
                let range = recording.range;
                if let Some(stuck) = stuck_time(passes.waits(), recording, thread.id, held)
                    && range.overlap(stuck.from, stuck.to) >= SHORTEST_NS
                {
                    let time = TimeRange {
                        from: range.clamp(stuck.from),
                        to: range.clamp(stuck.to),
                    };
                    let thread = RecordedThread::new(recording, thread);
                    reservoir.add(time, || Instance::stall(thread, time));
                }
            }
        }
    }
    (reservoir.durations.count() > 0).then_some(reservoir)
}

/// The part of the wait in which its chain of holders led back to one of them, or to a thread that had ended.
fn stuck_time(
    census: &WaitCensus,
    recording: &Recording,
    waiter: ThreadId,
    first: &HeldWait,
) -> Option<TimeRange> {
    let HeldWait {
        mut time,
        mut holder,
    } = *first;
    let mut waiters = vec![waiter];
    while !waiters.contains(&holder) {
        let overlap = |held: &&HeldWait| held.time.overlap(time.from, time.to);
        let waits = census.thread(recording, holder).held.iter();
        let Some(next) = waits.filter(|held| overlap(held) > 0).max_by_key(overlap) else {
            return recording.end_of_thread(holder).map(|ended| TimeRange {
                from: time.clamp(ended),
                ..time
            });
        };
        if waiters.len() >= LONGEST_CYCLE {
            return None;
        }
        waiters.push(holder);
        time = TimeRange {
            from: time.clamp(next.time.from),
            to: time.clamp(next.time.to),
        };
        holder = next.holder;
    }
    Some(time)
}
