//! The processes and threads of a live recording, and each thread's scheduler state.
//!
//! The builder's [`TaskTable`] handles fork, exec, rename and mmap. [`Tasks`] adds what only a live
//! recording has: facts from `/proc`, the ends of tasks, and the time range that `--delay` and
//! `--duration` select. States are followed at all times, but events are written only in that range.
//!
//! Terms:
//! - The runtime is Taillight's library inside the target.
//! - A track is one thread's calls, or its samples, in the recording.
//! - A chunk is a run of one thread's events, stored as a unit.

use std::collections::VecDeque;
use std::sync::Arc;

use taillight_builder::address_space::{AddressSpace, MapRequest};
use taillight_builder::builder::RecordingBuilder;
use taillight_builder::procfs;
use taillight_builder::task_table::{LiveThread, PidTid, TaskTable, Tid};
use taillight_builder::tasks::{ProcessEntry, Producer};
use taillight_perf::record::Sample;
use taillight_recording::{Clock, Ending, Event, FunctionId, State, ThreadId, Ticks, TimeRange};

use super::uprobe_stack::{Edge, UprobeStack};
use crate::preload;
use crate::rank::rank_of;

/// How many ended threads [`Tasks::recently_ended`] remembers.
const MAX_ENDED_THREADS: usize = 256;
const MAX_UNCONNECTED: usize = 256;

/// What the sampler keeps for each thread, besides the fields of [`LiveThread`].
#[derive(Default)]
pub struct ThreadData {
    pub state: State,
    /// When the thread's sleep began, until it has been looked at.
    pub unseen_sleep_ns: Option<u64>,
    /// The tid on which the perf events that report this thread were opened. A thread that starts
    /// during an attach can have both inherited events and its own, and only one set may count.
    opened_on: u32,
    uprobe_calls: UprobeStack,
}

type Thread = LiveThread<ThreadData>;

struct EndedThread {
    task: PidTid,
    id: ThreadId,
}

/// An instrumented process that ended before the tracer had heard of it.
struct UnconnectedProcess {
    entry: Arc<ProcessEntry>,
    warning: String,
}

impl UnconnectedProcess {
    fn is_still_unknown(&self) -> bool {
        !self.entry.is_seen_by(Producer::Tracer)
    }
}

/// The tasks that exist at the time of the latest record. Methods ignore a tid that is unknown.
pub struct Tasks {
    builder: Arc<RecordingBuilder>,
    table: TaskTable<Tid, ThreadData>,
    /// The threads that ended last, newest first.
    ended: VecDeque<EndedThread>,
    unconnected: Vec<UnconnectedProcess>,
    time_range: TimeRange,
    /// Whether the latest record lies in `time_range`.
    is_recording: bool,
    /// Whether to warn of each instrumented program that runs without Taillight's runtime.
    pub expects_runtime: bool,
    /// Whether to give each process the rank that its environment names. A recorder that is itself a rank
    /// does not.
    pub finds_ranks: bool,
    /// How many threads and processes have been seen to start.
    pub started: u64,
    /// How many threads are preempted.
    preempted: usize,
}

impl Tasks {
    pub fn new(
        builder: Arc<RecordingBuilder>,
        table: TaskTable<Tid, ThreadData>,
        time_range: TimeRange,
    ) -> Self {
        Self {
            builder,
            table,
            ended: VecDeque::new(),
            unconnected: Vec::new(),
            time_range,
            is_recording: false,
            expects_runtime: false,
            finds_ranks: false,
            started: 0,
            preempted: 0,
        }
    }

    /// Whether events are being written, as of the last [`Self::advance`].
    pub fn is_recording(&self) -> bool {
        self.is_recording
    }

    pub fn pids(&self) -> impl Iterator<Item = u32> {
        self.table.pids()
    }

    pub fn address_space(&self, pid: u32) -> Option<&AddressSpace> {
        Some(&self.table.process(pid)?.space)
    }

    pub fn thread(&self, tid: u32) -> Option<&Thread> {
        self.table.thread(Tid(tid))
    }

    pub fn threads(&self) -> impl Iterator<Item = &Thread> {
        self.table.threads()
    }

    /// Whether events are being written, and a thread is waiting for a CPU.
    pub fn is_any_waiting_for_cpu(&self) -> bool {
        self.is_recording && self.preempted > 0
    }

    /// The id that `task` had, if it is among the threads that ended last.
    pub fn recently_ended(&self, task: PidTid) -> Option<ThreadId> {
        Some(self.ended.iter().find(|ended| ended.task == task)?.id)
    }

    /// The tid whose perf events count for thread `tid`. Records from other events are duplicates.
    pub fn opened_on(&self, tid: u32) -> Option<u32> {
        Some(self.thread(tid)?.data.opened_on)
    }

    /// Moves the current time forward. When the time range begins, each thread's state is written.
    /// When the range ends, each thread's state is written as unknown.
    pub fn advance(&mut self, time: u64) {
        let TimeRange { from, to } = self.time_range;
        if !self.is_recording && self.time_range.contains(time) {
            self.is_recording = true;
            for thread in self.table.threads_mut() {
                push_state(thread, from);
            }
        } else if self.is_recording && time > to {
            self.is_recording = false;
            for thread in self.table.threads_mut() {
                end_uprobe_calls(thread, Ending::Unfinished, to);
                thread.track.push(Ticks(to), Event::State(State::Unknown));
            }
        }
    }

    /// Adds a process whose start was not seen, from `/proc`. Ends any earlier process with that pid.
    pub fn adopt_process(&mut self, pid: u32, time: u64) {
        let command = procfs::command(pid);
        let space = AddressSpace::of_running(pid, self.table.files());
        self.end_process(pid, time);
        self.table.add_process(pid, command, space, time);
        self.find_rank(pid);
    }

    fn find_rank(&self, pid: u32) {
        if self.finds_ranks
            && let Some(process) = self.table.process(pid)
            && let Some(rank) = rank_of(pid)
        {
            process.entry.set_rank(rank);
        }
    }

    /// Adds a thread whose start was not seen, and its process if that is unknown too.
    pub fn add_thread(&mut self, task: PidTid, name: &[u8], opened_on: u32, time: u64) {
        self.end_thread(task.tid, time);
        if self.table.process(task.pid).is_none() {
            self.adopt_process(task.pid, time);
        }
        self.table.thread_or_add(task, time).data.opened_on = opened_on;
        self.rename(task.tid, name, time);
    }

    /// Handles `PERF_RECORD_FORK`, for a new thread or a new process.
    pub fn fork(&mut self, parent_tid: u32, child: PidTid, time: u64) {
        let Some(parent_thread) = self.thread(parent_tid) else {
            return;
        };
        let parent = parent_thread.task;
        let opened_on = parent_thread.data.opened_on;
        // Attaching has already found the child, and opened events on it.
        if self.opened_on(child.tid) == Some(child.tid) {
            return;
        }
        // The exit of an earlier task with the child's number may have been lost.
        if child.pid != parent.pid {
            self.end_process(child.pid, time);
        }
        self.end_thread(child.tid, time);

        self.started += 1;
        self.table.fork(parent, child, time);
        self.set_opened_on(child.tid, opened_on);
        // A new thread waits for a CPU.
        self.set_state(child.tid, State::Preempted, time);
    }

    /// Handles the `PERF_RECORD_COMM` of an `exec`. Afterwards the process's only thread has tid `pid`.
    pub fn exec(&mut self, pid: u32, name: &[u8], opened_on: u32, time: u64) {
        let command = command_after_exec(pid, name);
        self.end_process(pid, time);
        self.end_thread(pid, time);
        let task = PidTid { pid, tid: pid };
        self.table.exec(task, name, command, time);
        self.set_opened_on(pid, opened_on);
        self.find_rank(pid);
    }

    fn set_opened_on(&mut self, tid: u32, opened_on: u32) {
        if let Some(thread) = self.table.thread_mut(Tid(tid)) {
            thread.data.opened_on = opened_on;
        }
    }

    pub fn rename(&mut self, tid: u32, name: &[u8], time: u64) {
        self.table.rename(Tid(tid), name, time);
    }

    pub fn map(&mut self, request: MapRequest) {
        self.table.map(request);
    }

    /// Replaces a process's mappings with those in `/proc`, unless the process has ended.
    pub fn reread_mappings(&mut self, pid: u32) {
        let space = AddressSpace::of_running(pid, self.table.files());
        if space.files().next().is_some()
            && let Some(process) = self.table.process_mut(pid)
        {
            process.space = space;
        }
    }

    /// Lets `add_events` push to a thread's track if events are being written, and writes a full track.
    fn record(&mut self, tid: u32, add_events: impl FnOnce(&mut Thread)) {
        if self.is_recording
            && let Some(thread) = self.table.thread_mut(Tid(tid))
        {
            add_events(thread);
            if self.builder.is_due(&thread.track) {
                self.builder
                    .write(&mut thread.track, &Clock::NANOSECONDS, []);
            }
        }
    }

    /// Adds an event to a thread's track.
    pub fn push(&mut self, tid: u32, event: Event, time: u64) {
        self.record(tid, |thread| thread.track.push(Ticks(time), event));
    }

    /// Begins or ends a call of a `--probe` function.
    pub fn hit_uprobe(
        &mut self,
        tid: u32,
        function: FunctionId,
        edge: Edge,
        sample: &Sample,
        time: u64,
    ) {
        self.record(tid, |thread| {
            let push = |event| thread.track.push(Ticks(time), event);
            thread.data.uprobe_calls.hit(function, edge, sample, push);
        });
    }

    /// See [`UprobeStack::restore_return_addresses`].
    pub fn restore_return_addresses(&self, tid: u32, sample: &Sample) -> Option<Vec<u8>> {
        let calls = &self.thread(tid)?.data.uprobe_calls;
        calls.restore_return_addresses(sample)
    }

    /// Ends every thread's open calls of `--probe` functions, because their exits may have been lost.
    pub fn abandon_uprobe_calls(&mut self, time: u64) {
        for thread in self.table.threads_mut() {
            end_uprobe_calls(thread, Ending::Unseen, time);
        }
    }

    /// Sets a thread's scheduler state, and writes an event if the state has changed.
    pub fn set_state(&mut self, tid: u32, state: State, time: u64) {
        let Some(thread) = self.table.thread_mut(Tid(tid)) else {
            return;
        };
        if thread.data.state == state {
            return;
        }
        self.preempted -= usize::from(thread.data.state == State::Preempted);
        self.preempted += usize::from(state == State::Preempted);
        thread.data.state = state;
        thread.data.unseen_sleep_ns = (state == State::Blocked).then_some(time);
        self.record(tid, |thread| {
            match state {
                State::Unknown => end_uprobe_calls(thread, Ending::Unseen, time),
                State::Gone => end_uprobe_calls(thread, Ending::Unfinished, time),
                _ => {}
            }
            push_state(thread, time);
        });
    }

    /// Marks a thread's sleep as looked at. Returns whether it is still the one that began at `since_ns`.
    pub fn end_unseen_sleep(&mut self, tid: u32, since_ns: u64) -> bool {
        let thread = self.table.thread_mut(Tid(tid));
        thread.is_some_and(|thread| {
            thread
                .data
                .unseen_sleep_ns
                .take_if(|ns| *ns == since_ns)
                .is_some()
        })
    }

    /// Sets each thread whose state `is_affected` to unknown, because its records may be missing.
    pub fn mark_unknown(&mut self, is_affected: impl Fn(State) -> bool, time: u64) {
        let tids: Vec<u32> = self
            .table
            .threads_mut()
            .filter(|thread| is_affected(thread.data.state))
            .map(|thread| thread.task.tid)
            .collect();
        for tid in tids {
            self.set_state(tid, State::Unknown, time);
        }
    }

    /// Ends a thread, and its process too if no other thread is left.
    pub fn end_thread(&mut self, tid: u32, time: u64) {
        self.set_state(tid, State::Gone, time);
        let Some(thread) = self.table.remove_thread(Tid(tid)) else {
            return;
        };
        self.ended.truncate(MAX_ENDED_THREADS - 1);
        self.ended.push_front(EndedThread {
            task: thread.task,
            id: thread.id,
        });
        let pid = thread.task.pid;
        let process = self.table.process(pid);
        let process = process.expect("a process outlives its threads");
        process.entry.end_thread(tid, thread.id, time);
        if process.tids().is_empty() {
            // Only the tracer can tell whether the exit handlers ran.
            let cut_short = false;
            process.entry.end(time, cut_short);
            self.remove_process(pid);
        }
    }

    /// Ends a process and all its threads.
    pub fn end_process(&mut self, pid: u32, time: u64) {
        let Some(process) = self.table.process(pid) else {
            return;
        };
        for tid in process.tids().clone() {
            self.end_thread(tid, time);
        }
        self.remove_process(pid);
    }

    /// Removes a process, and warns if its mappings show that it should have been traced and was not.
    fn remove_process(&mut self, pid: u32) {
        let Some(process) = self.table.remove_process(pid) else {
            return;
        };
        if !self.expects_runtime || !process.began_with_exec {
            return;
        }
        let files: Vec<_> = process.space.files().collect();
        let is_traced = process.entry.is_seen_by(Producer::Tracer);
        if !is_traced && let Some(warning) = preload::why_untraced(&files) {
            self.builder.warn_incomplete(warning);
        } else if self.is_recording
            && !is_traced
            && let Some(warning) = preload::why_unconnected(&files)
        {
            // The tracer may yet hear of the process, so the warning waits until the end.
            self.unconnected
                .retain(UnconnectedProcess::is_still_unknown);
            if self.unconnected.len() < MAX_UNCONNECTED {
                let entry = process.entry;
                self.unconnected.push(UnconnectedProcess { entry, warning });
            }
        }
    }

    /// Writes every thread's pending events. Every record up to `time` must have been handled.
    pub fn flush(&mut self, time: u64) {
        for thread in self.table.threads_mut() {
            // The flight recorder saves only the chunks that overlap a snapshot. Repeating a running
            // thread's state on both sides of the chunk boundary leaves no gap between its chunks.
            let repeats_state = self.is_recording
                && self.builder.is_flight
                && matches!(thread.data.state, State::Running(_));
            if repeats_state {
                push_state(thread, time);
            }
            self.builder
                .write(&mut thread.track, &Clock::NANOSECONDS, []);
            if repeats_state {
                push_state(thread, time);
            }
        }
        self.builder.reached(Producer::Sampler, time);
    }

    /// Ends the recording. Threads that are still alive get an unknown state, and are not marked as gone.
    pub fn finish(&mut self, time: u64) {
        self.advance(time);
        self.mark_unknown(|_| true, time);
        self.flush(time);
        let pids: Vec<u32> = self.pids().collect();
        for pid in pids {
            self.remove_process(pid);
        }
        for process in self.unconnected.drain(..) {
            if process.is_still_unknown() {
                self.builder.warn_incomplete(process.warning);
            }
        }
    }
}

/// Adds the thread's current state to its track.
fn push_state(thread: &mut Thread, time: u64) {
    let event = Event::State(thread.data.state);
    thread.track.push(Ticks(time), event);
}

fn end_uprobe_calls(thread: &mut Thread, ending: Ending, time: u64) {
    thread.data.uprobe_calls = UprobeStack::default();
    thread.track.end_all(Ticks(time), ending);
}

/// The command line of a process that has called `exec` and is now called `name`. If the process has
/// since ended or called `exec` again, only the name is known.
fn command_after_exec(pid: u32, name: &[u8]) -> Vec<String> {
    let command = procfs::command(pid);
    if !command.is_empty() && procfs::status(pid, pid).is_some_and(|status| status.name == name) {
        command
    } else {
        vec![String::from_utf8_lossy(name).into()]
    }
}

#[cfg(test)]
mod tests;
