//! Gives a process or thread one id, whether the tracer or the sampler meets it first.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, Weak};

use rustc_hash::FxHashMap;
use taillight_recording::{Definition, Process, ProcessId, Rank, Thread, ThreadId};

use crate::builder::{RecordingBuilder, lock};

/// How long an ended thread is remembered, for the side that reads later.
const LAG_NS: u64 = 5_000_000_000;
/// What the runtime calls its own thread.
const AGENT_NAME: &[u8] = b"taillight-agent";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Producer {
    Tracer,
    Sampler,
}

pub struct TaskRegistry {
    builder: Arc<RecordingBuilder>,
    processes: AtomicU32,
    threads: AtomicU32,
    /// The latest image of each pid.
    images: Mutex<FxHashMap<u32, Weak<ProcessEntry>>>,
}

/// One process image.
pub struct ProcessEntry {
    registry: Arc<TaskRegistry>,
    pub id: ProcessId,
    state: Mutex<State>,
}

struct State {
    definition: Process,
    /// By [`Producer`].
    met_by: [bool; 2],
    threads: FxHashMap<u32, ThreadEntry>,
}

struct ThreadEntry {
    definition: Thread,
    met_by: [bool; 2],
    ended_ns: Option<u64>,
}

impl TaskRegistry {
    pub fn new(builder: Arc<RecordingBuilder>) -> Arc<Self> {
        Arc::new(Self {
            builder,
            processes: 0.into(),
            threads: 0.into(),
            images: Mutex::default(),
        })
    }

    /// The image that `pid` runs now. A side that asks again about a pid has seen it call `exec`.
    pub fn process(
        self: &Arc<Self>,
        side: Producer,
        pid: u32,
        command: Vec<String>,
        began_ns: u64,
    ) -> Arc<ProcessEntry> {
        let mut images = lock(&self.images);
        let known = images
            .get(&pid)
            .and_then(Weak::upgrade)
            .filter(|it| !lock(&it.state).met_by[side as usize]);
        let member = known.unwrap_or_else(|| {
            let id = ProcessId(self.processes.fetch_add(1, Relaxed));
            let definition = Process {
                id,
                pid,
                began_ns,
                ..Process::default()
            };
            let state = Mutex::new(State {
                definition,
                met_by: [false; 2],
                threads: FxHashMap::default(),
            });
            Arc::new(ProcessEntry {
                registry: self.clone(),
                id,
                state,
            })
        });
        if images.len() == images.capacity() {
            images.retain(|_, image| image.strong_count() > 0);
        }
        images.insert(pid, Arc::downgrade(&member));
        lock(&member.state).met_by[side as usize] = true;
        member.change(|definition| definition.command = command);
        member
    }

    fn new_thread(&self) -> ThreadId {
        ThreadId(self.threads.fetch_add(1, Relaxed))
    }
}

impl ProcessEntry {
    fn change(&self, change: impl FnOnce(&mut Process)) {
        let definition = &mut lock(&self.state).definition;
        change(definition);
        self.registry
            .builder
            .define(Definition::Process(definition.clone()));
    }

    pub fn command(&self) -> Vec<String> {
        lock(&self.state).definition.command.clone()
    }

    pub fn set_rank(&self, rank: Rank) {
        self.change(|definition| definition.rank = Some(rank));
    }

    pub fn note_calls(&self) {
        if !lock(&self.state).definition.has_calls {
            self.change(|definition| definition.has_calls = true);
        }
    }

    /// It had ended by `ns` at the latest.
    pub fn end(&self, ns: u64, cut_short: bool) {
        self.change(|definition| {
            definition.ended_ns = Some(definition.ended_ns.unwrap_or(ns).min(ns));
            definition.cut_short |= cut_short;
        });
    }

    /// A track for what Taillight does to the process.
    pub fn control_track(&self) -> ThreadId {
        let id = self.registry.new_thread();
        self.registry.builder.define(Definition::Thread(Thread {
            id,
            process: self.id,
            tid: 0,
            name: "taillight".into(),
            control: true,
        }));
        id
    }

    /// The thread that has this `tid` at `now_ns`.
    pub fn thread(&self, side: Producer, tid: u32, now_ns: u64) -> ThreadId {
        let threads = &mut lock(&self.state).threads;
        let is_recent =
            |seat: &ThreadEntry| seat.ended_ns.is_none_or(|ended| now_ns < ended + LAG_NS);
        if threads.len() == threads.capacity() {
            threads.retain(|_, seat| is_recent(seat));
            threads.reserve(threads.len());
        }
        let known = threads
            .remove(&tid)
            .filter(|seat| !seat.met_by[side as usize] && is_recent(seat));
        let mut seat = known.unwrap_or_else(|| {
            let definition = Thread {
                id: self.registry.new_thread(),
                process: self.id,
                tid,
                ..Thread::default()
            };
            self.registry
                .builder
                .define(Definition::Thread(definition.clone()));
            ThreadEntry {
                definition,
                met_by: [false; 2],
                ended_ns: None,
            }
        });
        seat.met_by[side as usize] = true;
        threads.entry(tid).or_insert(seat).definition.id
    }

    /// The sampler hears of every change of name, so it has the last word.
    pub fn rename(&self, side: Producer, tid: u32, name: &[u8]) {
        let (mut state, text) = (lock(&self.state), String::from_utf8_lossy(name));
        let listens = |seat: &&mut ThreadEntry| {
            side == Producer::Sampler || !seat.met_by[Producer::Sampler as usize]
        };
        if let Some(seat) = state
            .threads
            .get_mut(&tid)
            .filter(listens)
            .filter(|seat| seat.definition.name != text)
        {
            (seat.definition.name, seat.definition.control) = (text.into(), name == AGENT_NAME);
            self.registry
                .builder
                .define(Definition::Thread(seat.definition.clone()));
        }
    }

    pub fn end_thread(&self, tid: u32, id: ThreadId, now_ns: u64) {
        if let Some(seat) = lock(&self.state)
            .threads
            .get_mut(&tid)
            .filter(|seat| seat.definition.id == id)
        {
            seat.ended_ns.get_or_insert(now_ns);
        }
    }
}
