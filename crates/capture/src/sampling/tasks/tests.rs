//! Feeds [`Tasks`] the calls that perf records would cause, and reads back the recording.

use std::fs::File;
use std::io::Seek;
use std::ops::ControlFlow;

use taillight_builder::tasks::TaskRegistry;
use taillight_recording::{EventSource, Run, ThreadId, Tracks};

use super::*;

/// Above the kernel's `PID_MAX_LIMIT`, so that `/proc` knows none of these tasks.
const PID: u32 = 5_000_000;
const WORKER: PidTid = PidTid {
    pid: PID,
    tid: PID + 1,
};
const CHILD: PidTid = PidTid {
    pid: PID + 2,
    tid: PID + 2,
};
const OPENED_ON: u32 = 7;
const ALWAYS: TimeRange = TimeRange {
    from: 0,
    to: u64::MAX,
};

/// Tasks in which process `PID` has called `exec` at time 1, and the file that they are written to.
fn start(time_range: TimeRange) -> (Tasks, File) {
    let file = tempfile::tempfile().unwrap();
    let builder = RecordingBuilder::for_file(file.try_clone().unwrap(), &Run::default());
    let builder = Arc::new(builder.unwrap());
    let registry = TaskRegistry::new(builder.clone());
    let table = TaskTable::new(builder.clone(), registry, Arc::default());
    let mut tasks = Tasks::new(builder, table, time_range);
    tasks.advance(1);
    tasks.exec(PID, b"server", OPENED_ON, 1);
    (tasks, file)
}

fn finish(mut tasks: Tasks, mut file: File, time: u64) -> EventSource {
    tasks.finish(time);
    tasks.builder.finish().unwrap();
    file.rewind().unwrap();
    EventSource::new(file).unwrap()
}

/// The time and the new state of each change of a thread's state.
fn states(recording: &EventSource, thread: ThreadId) -> Vec<(u64, State)> {
    let mut states = Vec::new();
    recording.read(&[thread], Tracks::Samples, ALWAYS, |_, time, event| {
        if let Event::State(state) = event {
            states.push((time, state));
        }
        ControlFlow::Continue(())
    });
    states
}

fn process_ends(recording: &EventSource) -> Vec<Option<u64>> {
    let processes = recording.definitions.processes.values();
    processes.map(|process| process.ended_ns).collect()
}

#[test]
fn a_forked_thread_waits_for_a_cpu_and_is_reported_by_its_parents_events() {
    let (mut tasks, file) = start(ALWAYS);
    tasks.fork(PID, WORKER, 10);
    assert_eq!(tasks.opened_on(WORKER.tid), Some(OPENED_ON));
    let worker = tasks.thread(WORKER.tid).unwrap().id;
    tasks.set_state(WORKER.tid, State::Running(0), 20);
    tasks.set_state(WORKER.tid, State::Running(0), 25);
    tasks.end_thread(WORKER.tid, 30);

    let recording = finish(tasks, file, 40);
    assert_eq!(recording.definitions.threads[&worker].name, "server");
    assert_eq!(
        states(&recording, worker),
        [
            (10, State::Preempted),
            (20, State::Running(0)),
            (30, State::Gone)
        ]
    );
}

#[test]
fn a_process_ends_with_its_last_thread_and_not_with_its_first() {
    let (mut tasks, file) = start(ALWAYS);
    tasks.fork(PID, WORKER, 10);
    tasks.end_thread(PID, 20);
    assert_eq!(tasks.pids().count(), 1);
    tasks.end_thread(WORKER.tid, 30);
    assert_eq!(tasks.pids().count(), 0);
    assert_eq!(process_ends(&finish(tasks, file, 40)), [Some(30)]);
}

#[test]
fn exec_ends_the_old_process_and_all_its_threads() {
    let (mut tasks, file) = start(ALWAYS);
    tasks.fork(PID, WORKER, 10);
    let worker = tasks.thread(WORKER.tid).unwrap().id;
    tasks.exec(PID, b"sh", OPENED_ON, 20);

    let recording = finish(tasks, file, 30);
    assert_eq!(process_ends(&recording), [Some(20), None]);
    assert_eq!(states(&recording, worker).last(), Some(&(20, State::Gone)));
    let new_process = recording.definitions.processes.values().last().unwrap();
    assert_eq!(new_process.command, ["sh"]);
}

#[test]
fn a_reused_pid_ends_the_process_whose_exit_was_lost() {
    let (mut tasks, file) = start(ALWAYS);
    tasks.fork(PID, CHILD, 10);
    tasks.fork(PID, CHILD, 20);
    let recording = finish(tasks, file, 30);
    assert_eq!(process_ends(&recording), [None, Some(20), None]);
}

#[test]
fn a_late_fork_record_does_not_replace_a_thread_that_attaching_found() {
    let (mut tasks, _file) = start(ALWAYS);
    tasks.add_thread(WORKER, b"worker", WORKER.tid, 10);
    let worker = tasks.thread(WORKER.tid).unwrap().id;
    tasks.fork(PID, WORKER, 5);
    assert_eq!(tasks.thread(WORKER.tid).unwrap().id, worker);
    assert_eq!(tasks.opened_on(WORKER.tid), Some(WORKER.tid));
}

#[test]
fn states_are_followed_before_the_time_range_and_written_only_inside_it() {
    let (mut tasks, file) = start(TimeRange { from: 100, to: 200 });
    let main = tasks.thread(PID).unwrap().id;
    for (time, state) in [
        (50, State::Blocked),
        (150, State::Running(1)),
        (250, State::Preempted),
    ] {
        tasks.advance(time);
        tasks.set_state(PID, state, time);
    }
    assert_eq!(
        states(&finish(tasks, file, 300), main),
        [
            (100, State::Blocked),
            (150, State::Running(1)),
            (200, State::Unknown)
        ]
    );
}

#[test]
fn a_thread_that_outlives_the_recording_is_unknown_and_not_gone() {
    let (mut tasks, file) = start(ALWAYS);
    let main = tasks.thread(PID).unwrap().id;
    tasks.set_state(PID, State::Blocked, 10);
    let recording = finish(tasks, file, 20);
    assert_eq!(states(&recording, main).last(), Some(&(20, State::Unknown)));
    assert_eq!(process_ends(&recording), [None]);
}
