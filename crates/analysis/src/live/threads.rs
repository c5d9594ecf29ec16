//! What each thread did in one interval, and its state at the end.

use std::ops::ControlFlow;

use rustc_hash::FxHashMap;
use serde::Serialize;
use taillight_recording::{Event, State, TimeRange, Tracks};

use crate::passes::samples::profile::{SampleProfile, ThreadProfile};
use crate::views::samples_by_key::{Part, SamplesByKey};
use crate::views::threads;

const MOST_FUNCTIONS: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum ThreadState {
    Running,
    Preempted,
    Blocked,
    Ended,
}

/// One thread.
#[derive(Clone, Debug, Serialize)]
pub struct Thread {
    #[serde(flatten)]
    pub row: threads::Row,
    /// `None` if the scheduler's events are missing.
    pub state: Option<ThreadState>,
    /// The functions that most of its samples landed in.
    #[serde(skip)]
    pub functions: Vec<Part>,
}

/// The most CPU time first.
pub fn threads(profile: &SampleProfile) -> Vec<Thread> {
    // After an `exec`, two threads have one tid. The later one is used.
    let by_tid = FxHashMap::from_iter(profile.threads.iter().map(|it| (it.thread.tid, it)));
    let with_details = |row: threads::Row| {
        let thread = by_tid[&row.thread.tid];
        Thread {
            row,
            state: last_state(thread),
            functions: leaf_functions(profile, thread),
        }
    };
    Vec::from_iter(threads::rows(profile).into_iter().map(with_details))
}

fn last_state(profile: &ThreadProfile) -> Option<ThreadState> {
    let recording = profile.recording;
    let end = TimeRange {
        from: recording.range.to,
        to: recording.range.to,
    };
    let mut last = State::Unknown;
    let threads = [profile.thread.id];
    (recording.source).read(&threads, Tracks::Samples, end, |_, time, event| {
        if time >= end.to {
            return ControlFlow::Break(());
        }
        if let Event::State(state) = event {
            last = state;
        }
        ControlFlow::Continue(())
    });
    match last {
        State::Unknown => None,
        State::Gone => Some(ThreadState::Ended),
        State::Preempted => Some(ThreadState::Preempted),
        State::Blocked => Some(ThreadState::Blocked),
        State::Running(_) => Some(ThreadState::Running),
    }
}

fn leaf_functions(profile: &SampleProfile, thread: &ThreadProfile) -> Vec<Part> {
    let mut by_leaf = SamplesByKey::default();
    for (&stack, &amount) in &thread.stacks {
        by_leaf.add(thread.recording.stacks.leaf(stack), amount);
    }
    let mut parts = by_leaf.parts(profile, |&leaf| profile.dataset.catalog.name(leaf).into());
    parts.truncate(MOST_FUNCTIONS);
    parts
}
