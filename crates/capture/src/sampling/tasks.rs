//! The live processes and threads, each thread with its track of samples and states.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use taillight_perf::record::Sample;
use taillight_recording::{
    Clock, Ending, Event, FunctionId, State, ThreadId, Ticks, TimeRange, Track,
};

use super::probed::Probed;
use super::uprobes::Edge;
use crate::launch;
use taillight_builder::address_space::AddressSpace;
use taillight_builder::builder::RecordingBuilder;
use taillight_builder::modules::ModuleFiles;
use taillight_builder::procfs;
use taillight_builder::tasks::{ProcessEntry, Producer, TaskRegistry};

pub struct Image {
    member: Arc<ProcessEntry>,
    pub space: AddressSpace,
    threads: usize,
    /// Whether it was seen to start by `exec`, when the runtime should have been loaded.
    is_fresh: bool,
}

pub struct Task {
    id: ThreadId,
    pid: u32,
    pub name: Vec<u8>,
    pub state: State,
    /// The thread whose events it is heard through. Attaching can give a thread two sets.
    pub family: u32,
    track: Track,
    pub probed: Probed,
}

impl Task {
    pub fn end_probed(&mut self, time: u64, ending: Ending) {
        self.probed = Probed::default();
        self.track.end_all(Ticks(time), ending);
    }
}

pub struct Tasks {
    builder: Arc<RecordingBuilder>,
    registry: Arc<TaskRegistry>,
    pub files: Arc<ModuleFiles>,
    pub images: FxHashMap<u32, Image>,
    pub threads: FxHashMap<u32, Task>,
    pub window: TimeRange,
    /// Whether the window is open at the time of the last record.
    is_recording: bool,
    expects_runtime: bool,
}

impl Tasks {
    pub fn new(
        builder: Arc<RecordingBuilder>,
        registry: Arc<TaskRegistry>,
        files: Arc<ModuleFiles>,
        window: TimeRange,
        expects_runtime: bool,
    ) -> Self {
        let (images, threads) = Default::default();
        Self {
            builder,
            registry,
            files,
            images,
            threads,
            window,
            is_recording: false,
            expects_runtime,
        }
    }

    /// Lets time pass. States are followed all along, and written only within the window.
    pub fn advance(&mut self, time: u64) {
        if !self.is_recording && self.window.contains(time) {
            self.is_recording = true;
            self.threads.values_mut().for_each(|task| {
                task.track
                    .push(Ticks(self.window.from), Event::State(task.state))
            });
        } else if self.is_recording && time > self.window.to {
            self.is_recording = false;
            for task in self.threads.values_mut() {
                task.end_probed(self.window.to, Ending::Unfinished);
                task.track
                    .push(Ticks(self.window.to), Event::State(State::Unknown));
            }
        }
    }

    pub fn is_recording(&self) -> bool {
        self.is_recording
    }

    fn add_image(
        &mut self,
        pid: u32,
        command: Vec<String>,
        space: AddressSpace,
        is_fresh: bool,
        time: u64,
    ) {
        self.end_process(pid, time);
        let member = self.registry.process(Producer::Sampler, pid, command, time);
        self.images.insert(
            pid,
            Image {
                member,
                space,
                threads: 0,
                is_fresh,
            },
        );
    }

    /// Takes in a process whose start was not seen, in place of any other with its pid.
    pub fn adopt(&mut self, pid: u32, time: u64) {
        self.add_image(
            pid,
            procfs::command(pid),
            AddressSpace::of_running(pid, &self.files),
            false,
            time,
        );
    }

    pub fn add_thread(&mut self, pid: u32, tid: u32, name: &[u8], family: u32, time: u64) {
        self.end_thread(tid, time);
        if !self.images.contains_key(&pid) {
            self.adopt(pid, time);
        }
        let image = self.images.get_mut(&pid).expect("it was just added");
        image.threads += 1;
        let id = image.member.thread(Producer::Sampler, tid, time);
        self.threads.insert(
            tid,
            Task {
                id,
                pid,
                name: Vec::new(),
                state: State::Unknown,
                family,
                track: Track::of_samples(id),
                probed: Probed::default(),
            },
        );
        self.rename(tid, name);
    }

    pub fn fork(&mut self, parent_tid: u32, pid: u32, tid: u32, time: u64) {
        let Some(parent) = self.threads.get(&parent_tid) else {
            return;
        };
        let (name, family) = (parent.name.clone(), parent.family);
        // Attaching may have found it first.
        if self
            .threads
            .get(&tid)
            .is_some_and(|task| task.family == tid)
        {
            return;
        }
        if let Some(image) = self.images.get(&parent.pid).filter(|_| parent.pid != pid) {
            self.add_image(
                pid,
                image.member.command(),
                image.space.clone(),
                false,
                time,
            );
        }
        self.add_thread(pid, tid, &name, family, time);
        self.set_state(tid, State::Preempted, time);
    }

    pub fn exec(&mut self, pid: u32, name: &[u8], family: u32, time: u64) {
        // By now it may have ended, or run something else.
        let command = procfs::command(pid);
        let is_current = !command.is_empty()
            && procfs::status(pid, pid).is_some_and(|status| status.name == name);
        let command = if is_current {
            command
        } else {
            vec![String::from_utf8_lossy(name).into()]
        };
        self.add_image(pid, command, AddressSpace::default(), true, time);
        self.add_thread(pid, pid, name, family, time);
    }

    pub fn rename(&mut self, tid: u32, name: &[u8]) {
        if let Some(task) = self.threads.get_mut(&tid).filter(|task| task.name != name) {
            task.name = name.into();
            self.images[&task.pid]
                .member
                .rename(Producer::Sampler, tid, name);
        }
    }

    fn record(&mut self, tid: u32, add: impl FnOnce(&mut Task)) {
        if let Some(task) = self.threads.get_mut(&tid).filter(|_| self.is_recording) {
            add(task);
            if self.builder.is_due(&task.track) {
                self.builder.write(&mut task.track, &Clock::NANOSECONDS, []);
            }
        }
    }

    pub fn push(&mut self, tid: u32, event: Event, time: u64) {
        self.record(tid, |task| task.track.push(Ticks(time), event));
    }

    pub fn hit(&mut self, tid: u32, function: FunctionId, edge: Edge, sample: &Sample, time: u64) {
        self.record(tid, |task| {
            task.probed.hit(function, edge, sample, |event| {
                task.track.push(Ticks(time), event)
            })
        });
    }

    pub fn set_state(&mut self, tid: u32, state: State, time: u64) {
        if self
            .threads
            .get_mut(&tid)
            .is_some_and(|task| std::mem::replace(&mut task.state, state) != state)
        {
            self.record(tid, |task| {
                match state {
                    State::Unknown => task.end_probed(time, Ending::Unseen),
                    State::Gone => task.end_probed(time, Ending::Unfinished),
                    _ => {}
                }
                task.track.push(Ticks(time), Event::State(state));
            });
        }
    }

    /// Records may be missing from here on, for the threads whose state `is_affected`.
    pub fn lose_sight(&mut self, is_affected: impl Fn(State) -> bool, time: u64) {
        let affected: Vec<_> = self
            .threads
            .iter()
            .filter(|(_, task)| is_affected(task.state))
            .map(|it| *it.0)
            .collect();
        affected
            .into_iter()
            .for_each(|tid| self.set_state(tid, State::Unknown, time));
    }

    pub fn end_thread(&mut self, tid: u32, time: u64) {
        self.set_state(tid, State::Gone, time);
        let Some(mut task) = self.threads.remove(&tid) else {
            return;
        };
        self.builder.write(&mut task.track, &Clock::NANOSECONDS, []);
        let image = self
            .images
            .get_mut(&task.pid)
            .expect("it outlives its threads");
        image.member.end_thread(tid, task.id, time);
        image.threads -= 1;
        if image.threads == 0 {
            image.member.end(time, false);
            self.forget(task.pid);
        }
    }

    pub fn end_process(&mut self, pid: u32, time: u64) {
        if self.images.contains_key(&pid) {
            let tids: Vec<_> = self
                .threads
                .iter()
                .filter(|(_, task)| task.pid == pid)
                .map(|it| *it.0)
                .collect();
            tids.into_iter().for_each(|tid| self.end_thread(tid, time));
            self.forget(pid);
        }
    }

    fn forget(&mut self, pid: u32) {
        let image = self
            .images
            .remove(&pid)
            .filter(|image| image.is_fresh && self.expects_runtime);
        if let Some(why) =
            image.and_then(|image| launch::why_untraced(image.space.files().collect()))
        {
            self.builder.warn(true, why);
        }
    }

    /// Every record up to `time` has been taken.
    pub fn flush(&mut self, time: u64) {
        for task in self.threads.values_mut() {
            // The flight recorder saves only the chunks that reach into a window, so they must cover a quiet run too.
            let repeats = self.is_recording
                && self.builder.is_flight
                && matches!(task.state, State::Running(_));
            let mark = |task: &mut Task| {
                repeats.then(|| task.track.push(Ticks(time), Event::State(task.state)))
            };
            mark(task);
            self.builder.write(&mut task.track, &Clock::NANOSECONDS, []);
            mark(task);
        }
        self.builder.reached(Producer::Sampler, time);
    }

    /// Leaves the threads that run on.
    pub fn finish(&mut self, time: u64) {
        self.advance(time);
        self.lose_sight(|_| true, time);
        self.flush(time);
        self.threads.clear();
        self.images
            .keys()
            .copied()
            .collect::<Vec<_>>()
            .into_iter()
            .for_each(|pid| self.forget(pid));
    }
}
