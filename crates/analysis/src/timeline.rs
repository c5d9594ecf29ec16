//! Hand-built timelines for tests: a list of events, made into a dataset with no file.

use proptest::test_runner::{Config, RngSeed};
use taillight_recording::{
    Definition, Definitions, Event, EventSource, Function, FunctionId, NameKind, Process, Thread,
    ThreadId, TimedEvent,
};

use crate::dataset::Dataset;
use crate::dataset::filter::Filter;

/// How many functions a timeline has from the start. Function `n` is named `fn`, as in `f3`.
pub const FUNCTIONS: u32 = 8;
pub const EXIT: Event = Event::Exit;
/// The run begins here, so that times in results are 1 less than times of events.
pub const ORIGIN_NS: u64 = 1;

pub fn enter(function: u32) -> Event {
    Event::Enter {
        function: FunctionId(function),
        stack: 0,
    }
}

/// The events and definitions of one process.
#[derive(Clone)]
pub struct Timeline {
    pub definitions: Definitions,
    pub events: Vec<TimedEvent>,
    pub events_per_chunk: usize,
}

impl Default for Timeline {
    fn default() -> Self {
        let mut timeline = Self {
            definitions: Definitions::default(),
            events: Vec::new(),
            events_per_chunk: usize::MAX,
        };
        timeline.definitions.run.began_ns = ORIGIN_NS;
        timeline.definitions.add(Definition::Process(Process {
            pid: 100,
            has_calls: true,
            ..Process::default()
        }));
        for id in 0..FUNCTIONS {
            timeline.name(NameKind::Function, &format!("f{id}"));
        }
        timeline
    }
}

impl Timeline {
    /// A timeline of thread 0 alone. Each event comes after its time.
    pub fn of(events: &[(u64, Event)]) -> Self {
        let mut timeline = Self::default();
        timeline.add(0, events);
        timeline
    }

    /// Defines a function, or the name of a span, a request or the like.
    pub fn name(&mut self, kind: NameKind, name: &str) -> FunctionId {
        let id = FunctionId(self.definitions.functions.len() as u32);
        self.definitions.add(Definition::Function(Function {
            id,
            kind,
            name: Some(name.into()),
            ..Function::default()
        }));
        id
    }

    /// Adds events, in order of time, to thread `n`. That is named `tn`, and has the tid `100 + n`.
    pub fn add(&mut self, thread: u32, events: &[(u64, Event)]) {
        let id = ThreadId(thread);
        self.definitions.add(Definition::Thread(Thread {
            id,
            tid: 100 + thread,
            name: format!("t{thread}"),
            ..Thread::default()
        }));
        self.events
            .extend(events.iter().map(|&(time_ns, event)| TimedEvent {
                thread: id,
                time_ns,
                event,
            }));
    }

    /// Adds events, in order of time, to the process's control track.
    pub fn control(&mut self, events: &[(u64, Event)]) {
        const CONTROL: u32 = 99;
        self.add(CONTROL, events);
        self.definitions.add(Definition::Thread(Thread {
            id: ThreadId(CONTROL),
            control: true,
            ..Thread::default()
        }));
    }

    pub fn dataset(&self) -> Dataset {
        self.filtered(Filter::default())
    }

    pub fn filtered(&self, filter: Filter) -> Dataset {
        let source = EventSource::from_events(
            self.definitions.clone(),
            self.events.iter().copied(),
            self.events_per_chunk,
        );
        Dataset::new(vec![("timeline".into(), source.unwrap())], filter).unwrap()
    }
}

/// The settings of every property test: the same cases each run, and no files.
pub fn seeded() -> Config {
    Config {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    }
}
