//! Turns perf records and timer samples into the recording's events.
//!
//! The reader passes records in order of time. Side-band records (forks, exits, names and mappings)
//! update [`Tasks`]. A sample becomes a stack, the end of a page fault, a wake or a uprobe's hit,
//! according to its source's [`Purpose`].
//!
//! The runtime is Taillight's library inside the target. A track is one thread's calls, or its
//! samples, in the recording.

use std::sync::{Arc, Mutex};

use rustc_hash::FxHashMap;
use taillight_builder::added_code::AddedCode;
use taillight_builder::address_space::{Code, MapRequest};
use taillight_builder::builder::{RecordingBuilder, lock};
use taillight_builder::procfs;
use taillight_builder::stacks::{StackInterner, UnwindContext};
use taillight_builder::symbolizer::{Detail, JIT};
use taillight_builder::task_table::PidTid;
use taillight_perf::record::{Origin, Record, Sample};
use taillight_recording::{
    Event, FilePatches, FunctionId, NameKind, Role, SamplerId, State, TimeRange,
};

use super::permission::THIS_THREAD;
use super::plan::{Plan, Purpose, Source, TimerPlan};
use super::recorder_threads::RecorderThreads;
use super::rings::RingKind;
use super::sleepers::Sleepers;
use super::tasks::Tasks;
use super::timer::TimerSample;
use super::uprobe_stack::Edge;
use super::wakes::Wakers;
use super::warnings::Stats;
use crate::activity::Activity;
use crate::lifetimes::Lifetimes;
use crate::shared::Shared;

/// The kernel's mapping for the instructions that uprobes displace. It holds no code of the program.
const UPROBES_MAPPING: &[u8] = b"[uprobes]";

/// Interprets the records of one recording.
pub struct Interpreter {
    plan: Arc<Plan>,
    builder: Arc<RecordingBuilder>,
    pub tasks: Tasks,
    pub stats: Stats,
    pub recorder_threads: RecorderThreads,
    pub sleepers: Sleepers,
    stacks: Arc<Mutex<StackInterner>>,
    added_code: Arc<AddedCode>,
    /// Set if busy files are to be patched.
    pub activity: Option<Activity>,
    /// Set if system calls are to be traced.
    pub lifetimes: Option<Lifetimes>,
    wakers: Wakers,
    /// The function of each uprobe that has been hit. `None` if the recording ran out of function ids.
    uprobe_functions: FxHashMap<SamplerId, Option<FunctionId>>,
    /// For each CPU whose rings have been full: the time until which its records may be missing.
    gap_ends: FxHashMap<u32, u64>,
    /// A launched target inherits its events from a thread of the recorder, which is not recorded.
    recorder_pid: u32,
}

impl Interpreter {
    pub fn new(
        plan: Arc<Plan>,
        shared: &Shared,
        tasks: Tasks,
        wakers: Wakers,
        recorder_threads: RecorderThreads,
    ) -> Self {
        Self {
            plan,
            builder: shared.builder.clone(),
            added_code: shared.added_code.clone(),
            activity: None,
            lifetimes: None,
            tasks,
            stats: Stats::default(),
            recorder_threads,
            sleepers: Sleepers::new(shared),
            stacks: shared.stacks.clone(),
            wakers,
            uprobe_functions: FxHashMap::default(),
            gap_ends: FxHashMap::default(),
            recorder_pid: std::process::id(),
        }
    }

    /// A ring of `cpu` was full, so its records in `gap` may be missing. No thread counts as running
    /// there meanwhile, because running time without samples would be taken for time in the kernel.
    pub fn handle_gap(&mut self, cpu: u32, kind: RingKind, gap: TimeRange) {
        self.stats.ring_was_full = true;
        let end = self.gap_ends.entry(cpu).or_default();
        *end = gap.to.max(*end);
        let is_affected = |state| match kind {
            RingKind::Large => state == State::Running(cpu),
            // Context switches are missing. Any thread that is not running elsewhere may now run here.
            RingKind::Small => !matches!(state, State::Running(other) if other != cpu),
        };
        self.tasks.mark_unknown(is_affected, gap.from);
    }

    /// Handles `PERF_RECORD_LOST`: a ring of this kind has dropped a number of `records`.
    pub fn handle_loss(&mut self, records: u64, kind: RingKind, origin: Origin) {
        let Origin { tid, time, .. } = origin;
        self.stats.dropped_records += records;
        self.tasks.push(tid, Event::Missed { records }, time);
        self.tasks.abandon_uprobe_calls(time);
        if kind == RingKind::Small {
            // The dropped records may include mappings.
            let pids: Vec<u32> = self.tasks.pids().collect();
            for pid in pids {
                self.tasks.reread_mappings(pid);
            }
        }
    }

    /// Handles a record from a ring of `cpu`. The event that wrote the record was opened on thread
    /// `opened_on`, and belongs to `source` unless it is the side-band event.
    pub fn handle_record(
        &mut self,
        record: Record,
        origin: Origin,
        cpu: u32,
        source: Option<&Source>,
        opened_on: u32,
    ) {
        let Origin { pid, tid, time, .. } = origin;
        let task = PidTid { pid, tid };
        if let Record::Sample(body) = record {
            if let Some(source) = source
                && let Some(request) = &source.request
                && let Some(sample) = body.read(request)
            {
                self.handle_sample(&sample, source, origin, cpu, opened_on);
            }
            return;
        }
        if pid == self.recorder_pid {
            match record {
                Record::SwitchedIn => self.recorder_threads.switch_in(tid, time),
                Record::SwitchedOut { .. } => {
                    let target_waits = self.tasks.is_any_waiting_for_cpu();
                    self.recorder_threads
                        .switch_out(tid, cpu, time, target_waits);
                }
                _ => {}
            }
            return;
        }
        match (self.tasks.opened_on(tid), &record) {
            // A duplicate, from the thread's second set of events.
            (Some(expected), _) if expected != opened_on => return,
            (Some(_), _) | (None, Record::Comm { by_exec: true, .. }) => {}
            // The record of this thread's start was lost.
            (None, Record::SwitchedIn) => {
                let name = procfs::status(pid, tid).map(|status| status.name);
                self.tasks
                    .add_thread(task, &name.unwrap_or_default(), opened_on, time);
            }
            // A record that trails behind the thread's exit.
            (None, _) => return,
        }
        match record {
            Record::Mmap { path, .. } if path == UPROBES_MAPPING => {}
            Record::Mmap {
                addresses,
                offset,
                build_id,
                path,
            } => self.tasks.map(MapRequest {
                pid,
                addresses,
                offset,
                path,
                build_id,
            }),
            Record::Comm {
                name,
                by_exec: true,
                ..
            } => {
                self.tasks.exec(pid, name, opened_on, time);
                self.forget_process(pid);
                self.set_running(tid, cpu, time);
            }
            Record::Comm { tid, name, .. } => self.tasks.rename(tid, name, time),
            Record::Fork { pid, tid } => self.tasks.fork(task.tid, PidTid { pid, tid }, time),
            Record::Exit => {
                self.tasks.end_thread(tid, time);
                if tid == pid {
                    self.forget_process(pid);
                }
            }
            Record::SwitchedIn => self.set_running(tid, cpu, time),
            Record::SwitchedOut { preempted: true } => {
                self.tasks.set_state(tid, State::Preempted, time);
            }
            Record::SwitchedOut { preempted: false } => {
                self.tasks.set_state(tid, State::Blocked, time);
            }
            Record::Throttled => self.stats.was_throttled = true,
            Record::Sample(_) | Record::Lost { .. } => {}
        }
    }

    fn forget_process(&mut self, pid: u32) {
        if let Some(activity) = &mut self.activity {
            activity.forget(pid);
        }
        if let Some(lifetimes) = &mut self.lifetimes {
            lifetimes.forget(pid);
        }
    }

    fn set_running(&mut self, tid: u32, cpu: u32, time: u64) {
        let state = if self.gap_ends.get(&cpu).is_some_and(|end| time < *end) {
            State::Unknown
        } else {
            State::Running(cpu)
        };
        self.tasks.set_state(tid, state, time);
    }

    fn handle_sample(
        &mut self,
        sample: &Sample,
        source: &Source,
        origin: Origin,
        cpu: u32,
        opened_on: u32,
    ) {
        let Origin { pid, tid, time, .. } = origin;
        let task = PidTid { pid, tid };
        // The sampled thread of a wake is the waker, which need not be a recorded thread.
        if let Purpose::Wake { tid_offset } = source.purpose {
            self.wakers
                .handle_wake(&mut self.tasks, task, sample.raw, tid_offset, time);
            return;
        }
        // Drop the recorder's own samples, those of unknown threads, and duplicates.
        if pid == self.recorder_pid || self.tasks.opened_on(tid) != Some(opened_on) {
            return;
        }
        self.set_running(tid, cpu, time);
        // The runtime times its own page faults, as set-up.
        if source.is_of_page_faults() && self.is_in_runtime(pid, sample.address) {
            return;
        }
        match &source.purpose {
            Purpose::Sample => {
                let restored = self.tasks.restore_return_addresses(tid, sample);
                let sample = Sample {
                    stack: restored.as_deref().unwrap_or(sample.stack),
                    ..*sample
                };
                self.record_stack(source.definition.id, task, &sample, time);
            }
            Purpose::FaultEnd => self.tasks.push(tid, Event::FaultEnd, time),
            Purpose::Uprobe { function, edge } => {
                if let Some(function) = self.uprobe_function(source.definition.id, function) {
                    self.stats.uprobe_calls += u64::from(*edge == Edge::Entry);
                    self.tasks.hit_uprobe(tid, function, *edge, sample, time);
                }
            }
            Purpose::Wake { .. } => {}
        }
    }

    fn is_in_runtime(&self, pid: u32, address: u64) -> bool {
        let code = (self.tasks.address_space(pid)).and_then(|space| space.find(address));
        match code {
            Some(Code::File { file, .. }) => file.is_runtime(),
            _ => self.added_code.runtime_at(address).is_some(),
        }
    }

    fn uprobe_function(&mut self, source: SamplerId, name: &str) -> Option<FunctionId> {
        *self
            .uprobe_functions
            .entry(source)
            .or_insert_with(|| self.builder.label(NameKind::Uprobed, name.into()))
    }

    /// Handles a sample that the runtime's timer took in process `pid`.
    pub fn handle_timer_sample(&mut self, pid: u32, taken: TimerSample) {
        let Some(TimerPlan { sampler, period_ns }) = self.plan.timer else {
            return;
        };
        let TimerSample { tid, time, .. } = taken;
        let task = PidTid { pid, tid };
        self.tasks.advance(time);
        // Without perf events, only samples reveal threads and their names.
        if !self.plan.has_perf {
            if self.tasks.thread(tid).is_none() {
                self.tasks.add_thread(task, taken.name, THIS_THREAD, time);
            }
            self.tasks.rename(tid, taken.name, time);
        }
        let sample = Sample {
            weight: period_ns.saturating_mul(taken.periods.into()),
            registers: Some(taken.registers),
            stack: taken.stack,
            ..Sample::default()
        };
        self.record_stack(sampler, task, &sample, time);
    }

    /// Unwinds a sample, and adds it to its thread's track.
    fn record_stack(&mut self, sampler: SamplerId, task: PidTid, sample: &Sample, time: u64) {
        if !self.tasks.is_recording() {
            return;
        }
        let Some(space) = self.tasks.address_space(task.pid) else {
            return;
        };
        let is_profile = self.plan.source(sampler).definition.role == Role::Profile;
        let context = UnwindContext {
            pid: task.pid,
            space,
            added: Some(&self.added_code),
            // Only the profile's stacks are worth loading separate debug files for.
            detail: if is_profile {
                Detail::Full
            } else {
                Detail::Quick
            },
        };
        let mut stacks = lock(&self.stacks);
        let stack = stacks.intern(sample, context);
        if is_profile && let Some(activity) = &mut self.activity {
            let addresses = stacks.user_addresses().iter();
            let files = addresses.filter_map(|&address| match space.find(address)? {
                Code::File { file, .. } => Some(file),
                Code::Generated(_) => None,
            });
            activity.count(task.pid, sample.in_kernel, files);
            let is_generated = |&address: &u64| {
                matches!(space.find(address), Some(Code::Generated(_)))
                    && context.injected_runtime_at(address).is_none()
            };
            if stacks.user_addresses().first().is_some_and(is_generated)
                && activity.count_generated()
            {
                self.builder.file_patches(FilePatches {
                    path: JIT.into(),
                    refusal: Some(
                        "it is generated at run time, and may change at any moment".into(),
                    ),
                    ..FilePatches::default()
                });
            }
        }
        let event = Event::Sample {
            sampler,
            stack: stack.id,
            weight: sample.weight,
        };
        self.tasks.push(task.tid, event, time);
        if is_profile {
            self.stats.count_sample(stack.stop_reason);
        }
    }
}
