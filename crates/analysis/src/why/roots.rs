//! Sums up *roots*: the causes at the ends of the chains that `chain` has followed.

use std::cmp::Reverse;

use taillight_recording::{ThreadId, TimeRange};

use super::breakdown::{Holdup, HoldupKind};
use super::chain::{Link, follow};
use super::describe::WAKING_UP;
use super::result::{Cause, Kind, Root};
use crate::dataset::thread_name::ThreadName;
use crate::passes::shared::SharedPasses;

/// The ends of the chains under `cause`, which is the time of `thread`. The longest comes first.
pub fn roots(cause: &Cause, thread: &ThreadName) -> Vec<Root> {
    fn add(cause: &Cause, thread: &ThreadName, is_inferred: bool, roots: &mut Vec<Root>) {
        let thread = cause.thread.as_ref().unwrap_or(thread);
        let is_inferred = is_inferred || cause.inferred;
        if !cause.causes.is_empty() {
            for child in &cause.causes {
                add(child, thread, is_inferred, roots);
            }
            return;
        }
        let is_same = |root: &&mut Root| {
            root.kind == cause.kind && root.place == cause.place && root.thread == *thread
        };
        match roots.iter_mut().find(is_same) {
            Some(root) => {
                root.ns += cause.ns;
                if cause.ns > root.cause.ns {
                    root.cause = cause.clone();
                    root.inferred = is_inferred;
                }
            }
            None => roots.push(Root {
                kind: cause.kind,
                place: cause.place.clone(),
                thread: thread.clone(),
                ns: cause.ns,
                inferred: is_inferred,
                cause: cause.clone(),
            }),
        }
    }
    let mut roots = Vec::new();
    add(cause, thread, false, &mut roots);
    roots.sort_by_key(|root| Reverse(root.ns));
    roots
}

/// A sleep, or a part of one.
#[derive(Clone, Copy)]
pub struct ThreadSleep {
    /// The recording's index in the dataset.
    pub recording: usize,
    pub thread: ThreadId,
    pub time: TimeRange,
}

pub type SleepGroup = Vec<ThreadSleep>;

/// For each group, the ends of its chains, the longest first. Time that no thread is to blame for is left out.
pub fn holders_of(passes: &SharedPasses, groups: &[SleepGroup]) -> Vec<Vec<Root>> {
    // Each group gets a parent, with one child for each recording.
    let mut parents = Vec::from_iter(groups.iter().map(|group| {
        let mut parent = Cause::new(Kind::Blocked, String::new(), 0, 0);
        parent.causes = vec![parent.clone(); passes.dataset.recordings.len()];
        for sleep in group {
            let cause = &mut parent.causes[sleep.recording];
            cause.ns += sleep.time.length();
            cause.holdups.push(Holdup {
                time: sleep.time,
                kind: HoldupKind::Sleep(sleep.thread),
            });
        }
        parent
    }));
    let children = parents
        .iter_mut()
        .flat_map(|parent| parent.causes.iter_mut().enumerate());
    let links = children.flat_map(|(recording, cause)| {
        let ns = cause.ns;
        Link::all(std::slice::from_mut(cause), recording, ns)
    });
    follow(passes, links.collect());
    let nobody = ThreadName::default();
    let holders = |parent: &Cause| {
        let mut roots = roots(parent, &nobody);
        roots.retain(|root| {
            root.thread != nobody && root.kind != Kind::Unexplained && root.place != WAKING_UP
        });
        roots
    };
    parents.iter().map(holders).collect()
}
