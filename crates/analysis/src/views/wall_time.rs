//! The tree of wall time: each thread's samples, sleeps and preemptions together.

use std::collections::BTreeMap;

use taillight_recording::{Layer, StackId, TimeRange};

use crate::dataset::catalog::Symbol;
use crate::passes::calls::tree::{CallTree, Threads};
use crate::passes::samples::profile::ThreadProfile;
use crate::passes::shared::SharedPasses;
use crate::passes::waits::follower::read_waits;

/// Its weights are nanoseconds, and its counts are samples. Threads are numbered as in the profile.
pub(super) fn tree(passes: &SharedPasses, threads: Threads) -> CallTree {
    let profile = passes.samples();
    let mut tree = CallTree::new(threads);
    for (number, thread) in profile.threads.iter().enumerate() {
        tree.select_root(Layer::Call, number);
        add_running(&mut tree, thread, profile.is_of_time());
        for (SleepPlace { stack, leaf }, ns) in sleeps(passes, thread) {
            let mut path = stack
                .map(|stack| user_path(thread, stack))
                .unwrap_or_default();
            path.push(leaf);
            tree.add_samples(path.into_iter(), 0, ns as f64);
        }
        tree.add_samples(
            [Symbol::PREEMPTED].into_iter(),
            0,
            thread.schedule.preempted_ns as f64,
        );
    }
    tree
}

/// The thread's running time is shared among its samples, so that its parts add up to its life.
fn add_running(tree: &mut CallTree, thread: &ThreadProfile, weights_are_ns: bool) {
    let sampled = BTreeMap::from_iter(&thread.stacks);
    let weight =
        sampled.values().map(|amount| amount.weight).sum::<f64>() + thread.unsampled.weight;
    let running_ns = match thread.schedule.is_known {
        false if weights_are_ns => weight,
        _ => thread.schedule.running_ns as f64,
    };
    if weight == 0.0 {
        return tree.add_samples([Symbol::UNKNOWN].into_iter(), 0, running_ns);
    }
    let stacks = &thread.recording.stacks;
    for (&stack, amount) in sampled {
        let mut path = Vec::from_iter(stacks.symbols(stack));
        path.extend((!stacks.is_complete(stack)).then_some(Symbol::CUT));
        tree.add_samples(
            path.into_iter().rev(),
            amount.samples,
            running_ns * amount.weight / weight,
        );
    }
    let unsampled = thread.unsampled;
    tree.add_samples(
        [Symbol::IN_KERNEL].into_iter(),
        unsampled.samples,
        running_ns * unsampled.weight / weight,
    );
}

/// The outermost function first, and none of the kernel's.
fn user_path(thread: &ThreadProfile, stack: StackId) -> Vec<Symbol> {
    let stacks = &thread.recording.stacks;
    let frames = stacks.frames(stack).filter(|frame| !frame.in_kernel);
    let mut path = Vec::from_iter(frames.flat_map(|frame| frame.symbols()));
    path.extend((!stacks.is_complete(stack)).then_some(Symbol::CUT));
    path.reverse();
    path
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct SleepPlace {
    stack: Option<StackId>,
    leaf: Symbol,
}

fn sleeps(passes: &SharedPasses, thread: &ThreadProfile) -> BTreeMap<SleepPlace, u64> {
    let recording = thread.recording;
    let census = passes.waits().thread(recording, thread.thread.id);
    let times = recording.times(thread.thread.id);
    let stops = recording.stops(thread.thread.process);
    let start_up = recording.start_up(thread.thread.process);
    let mut by_place = BTreeMap::new();
    read_waits(
        recording,
        thread.thread.id,
        times.extent(),
        |wait, sleeps| {
            if wait.is_during_start_up(start_up) {
                return;
            }
            for TimeRange { from, to } in sleeps.iter().flat_map(|sleep| times.parts_of(sleep.time))
            {
                let leaf = if census.is_idle(wait) {
                    Symbol::IDLE
                } else {
                    Symbol::BLOCKED
                };
                let total_ns: &mut u64 = by_place
                    .entry(SleepPlace {
                        stack: census.stack_of(wait),
                        leaf,
                    })
                    .or_default();
                *total_ns = total_ns.saturating_add(to - from - stops.overlap(from, to));
            }
        },
    );
    by_place
}
