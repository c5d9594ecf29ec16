//! Snapshots that have been requested and cannot be saved yet, because they reach into the future.
//!
//! Overlapping snapshots with the same reason are merged here, so that a burst of slow calls costs
//! one snapshot and not hundreds.
//!
//! A snapshot is a time range whose events the flight recorder saves.

use taillight_recording::{Snapshot, SnapshotReason, TimeRange};

use super::snapshot_file::time_range_of;

/// A merge may extend a snapshot up to this length.
const MAX_EXTENDED_NS: u64 = 1_000_000_000;
/// No merged snapshot is longer than this. A snapshot for a `TL_TRIGGER` is over a second long from
/// the start, so only this limit applies to it.
const MAX_MERGED_NS: u64 = 4_000_000_000;
/// How many of the latest snapshots are tried for a merge.
const MERGE_CANDIDATES: usize = 8;

/// The snapshots whose events have not all arrived, in the order in which they were requested.
#[derive(Default)]
pub struct PendingSnapshots {
    snapshots: Vec<Snapshot>,
}

impl PendingSnapshots {
    pub fn add(&mut self, new: Snapshot) {
        for earlier in self.snapshots.iter_mut().rev().take(MERGE_CANDIDATES) {
            if let Some(merged) = merged_range(earlier, &new) {
                // The merged snapshot is named after the slower of the two causes.
                if new.duration_ns > earlier.duration_ns {
                    *earlier = new;
                }
                earlier.from_ns = merged.from;
                earlier.to_ns = merged.to;
                return;
            }
        }
        self.snapshots.push(new);
    }

    /// Removes and returns the snapshots that end at or before `time_ns`.
    pub fn take_ended_by(&mut self, time_ns: u64) -> Vec<Snapshot> {
        self.snapshots
            .extract_if(.., |snapshot| snapshot.to_ns <= time_ns)
            .collect()
    }
}

/// The time range that covers both snapshots, or `None` if they must stay apart.
fn merged_range(earlier: &Snapshot, new: &Snapshot) -> Option<TimeRange> {
    if earlier.reason != new.reason || !time_range_of(earlier).touches(time_range_of(new)) {
        return None;
    }
    let from = earlier.from_ns.min(new.from_ns);
    let to = earlier.to_ns.max(new.to_ns);
    let earlier_length_ns = earlier.to_ns - earlier.from_ns;
    let max_length_ns = match new.reason {
        SnapshotReason::Asked => MAX_MERGED_NS,
        // A longer snapshot can still absorb one that lies within it.
        _ => earlier_length_ns.clamp(MAX_EXTENDED_NS, MAX_MERGED_NS),
    };
    (to - from <= max_length_ns).then_some(TimeRange { from, to })
}
