//! Whatever two threads do, `why` attributes each nanosecond of a call, span, request or stall once.
//!
//! Time that is counted twice makes the causes exceed the duration. Time that is lost becomes a cause
//! of its own, which is looked for here. In a debug build `why` also asserts that every breakdown adds up.

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;
use taillight_analysis::why::why;
use taillight_analysis::{Dataset, Filter};
use taillight_recording::*;

const THREADS: u32 = 2;
/// Their ids are their positions.
const NAMES: [(&str, NameKind); 6] = [
    ("outer", NameKind::Function),
    ("inner", NameKind::Function),
    ("span", NameKind::Span),
    ("get", NameKind::Request),
    ("queue", NameKind::Stage),
    ("uprobed", NameKind::Uprobed),
];
const SAMPLERS: [(&str, Role); 4] = [
    ("cpu-clock", Role::Profile),
    ("page-faults", Role::Counter),
    ("context-switches", Role::Switches),
    ("fault-ends", Role::FaultEnds),
];
/// The detail of the cause that takes unattributed time.
const UNATTRIBUTED: &str = "no recorded event accounts for this time";

fn any_event() -> impl Strategy<Value = Event> {
    let step = select(vec![Step::Begin, Step::Wait, Step::Stage, Step::End]);
    let request = |(step, id)| Event::Request {
        step,
        name: FunctionId(3),
        stage: FunctionId(4),
        id,
    };
    let state = select(vec![
        State::Running(0),
        State::Running(1),
        State::Blocked,
        State::Preempted,
        State::Unknown,
    ]);
    let rare = select(vec![
        Event::Lost { events: 1 },
        Event::Missed { records: 1 },
        Event::Woken(Waker::Interrupt),
        Event::Close(Ending::Inferred),
    ]);
    let reason = select(vec![Delay::Wait, Delay::Setup]);
    prop_oneof![
        8 => (0..2_u32).prop_map(|id| Event::Enter { function: FunctionId(id), stack: 0 }),
        10 => Just(Event::Exit),
        4 => Just(Event::Begin { layer: Layer::Span, name: FunctionId(2) }),
        4 => Just(Event::End { layer: Layer::Span, ending: None }),
        2 => Just(Event::Begin { layer: Layer::Uprobe, name: FunctionId(5) }),
        2 => Just(Event::End { layer: Layer::Uprobe, ending: None }),
        16 => (step, 0..3_u64).prop_map(request),
        8 => state.prop_map(Event::State),
        8 => (0..3_u32).prop_map(|id| Event::Sample { sampler: SamplerId(id), stack: StackId(0), weight: 1000 }),
        2 => Just(Event::FaultEnd),
        2 => (reason, 0..5000_u64).prop_map(|(reason, ns)| Event::Delay { reason, ns }),
        2 => (0..90_000_u32).prop_map(|ps| Event::Cost(HookCost { call_ps: ps, inside_ps: ps / 2 })),
        1 => rare,
    ]
}

/// The events of all threads, in order of time.
fn any_events() -> impl Strategy<Value = Vec<TimedEvent>> {
    let gap_ns = prop_oneof![1 => Just(0), 9 => 1..2000_u64, 1 => 1..5_000_000_u64];
    prop::collection::vec((0..THREADS, gap_ns, any_event()), 100..400).prop_map(|steps| {
        let mut time_ns = 1;
        let mut events = Vec::new();
        for (thread, gap_ns, event) in steps {
            time_ns += gap_ns;
            events.push(TimedEvent {
                thread: ThreadId(thread),
                time_ns,
                event,
            });
        }
        events
    })
}

/// Defines only the first `samplers` of [`SAMPLERS`], as a recording with fewer privileges does.
fn definitions(samplers: usize) -> Definitions {
    let mut definitions = Definitions::default();
    definitions.add(Definition::Process(Process {
        has_calls: true,
        ..Process::default()
    }));
    for id in 0..THREADS {
        definitions.add(Definition::Thread(Thread {
            id: ThreadId(id),
            tid: id + 1,
            ..Thread::default()
        }));
    }
    for (id, (name, kind)) in (0..).zip(NAMES) {
        definitions.add(Definition::Function(Function {
            id: FunctionId(id),
            name: Some(name.into()),
            kind,
            ..Function::default()
        }));
    }
    for (id, &(event, role)) in (0..).zip(&SAMPLERS[..samplers]) {
        definitions.add(Definition::Sampler(Sampler {
            id: SamplerId(id),
            event: event.into(),
            role,
            is_clock: role == Role::Profile,
            period: Some(1000),
            ..Sampler::default()
        }));
    }
    definitions.add(Definition::Frame(Frame::default()));
    definitions.add(Definition::FrameName(FrameName {
        functions: vec![SourceFunction::default()],
        ..FrameName::default()
    }));
    definitions.add(Definition::Stack(Stack::default()));
    definitions
}

/// Checks every row of `why`, and returns how many there are.
fn check_rows(source: EventSource, name: Option<&str>) -> usize {
    let filter = Filter {
        name: name.map(String::from),
        ..Filter::default()
    };
    let dataset = Dataset::new(vec![(String::new(), source)], filter).unwrap();
    let rows = why(&dataset, 20).rows;
    for row in &rows {
        let total_ns: u64 = row.causes.iter().map(|cause| cause.ns).sum();
        assert_eq!(total_ns, row.duration_ns, "{row:?}");
        for cause in &row.causes {
            assert_ne!(cause.detail.as_deref(), Some(UNATTRIBUTED), "{row:?}");
        }
    }
    rows.len()
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        cases: 100,
        ..ProptestConfig::default()
    })]

    #[test]
    fn no_time_of_a_call_span_or_request_is_lost_or_counted_twice(
        events in any_events(),
        samplers in 0..=SAMPLERS.len(),
        events_per_chunk in 20..400_usize,
    ) {
        let mut explained = 0;
        for name in ["outer", "span", "get", "uprobed"] {
            let source = EventSource::from_events(definitions(samplers), events.clone(), events_per_chunk);
            explained += check_rows(source.unwrap(), Some(name));
        }
        prop_assert!(explained > 0);
    }

    #[test]
    fn no_time_of_a_stall_is_lost_or_counted_twice(mut events in any_events()) {
        events.retain(|timed| timed.event.is_from_kernel() && timed.event.nesting().is_none());
        // Makes most gaps long enough to be stalls.
        for timed in &mut events {
            timed.time_ns *= 100;
        }
        let source = EventSource::from_events(definitions(SAMPLERS.len()), events, usize::MAX);
        check_rows(source.unwrap(), None);
    }
}
