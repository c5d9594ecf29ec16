//! Whatever two threads do, the causes of a slow call, span or request add up to its duration.

use std::io::Seek;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use taillight_analysis::why::why;
use taillight_analysis::{Dataset, Filter};
use taillight_recording::*;

const NAMES: [(&str, NameKind); 5] = [
    ("outer", NameKind::Function),
    ("inner", NameKind::Function),
    ("span", NameKind::Span),
    ("get", NameKind::Request),
    ("queue", NameKind::Stage),
];

/// A thread, the time since the last event, and the event.
fn moves() -> impl Strategy<Value = Vec<(usize, u64, Event)>> {
    let step = prop::sample::select(vec![Step::Begin, Step::Wait, Step::Stage, Step::End]);
    let state = prop::sample::select(vec![
        State::Running(0),
        State::Running(1),
        State::Blocked,
        State::Preempted,
        State::Unknown,
    ]);
    let request = |(step, id)| Event::Request {
        step,
        name: FunctionId(3),
        stage: FunctionId(4),
        id,
    };
    let event = prop_oneof![
        4 => (0..2_u32).prop_map(|id| Event::Enter { function: FunctionId(id), stack: 0 }),
        5 => Just(Event::Exit),
        2 => Just(Event::Begin { layer: Layer::Span, name: FunctionId(2) }),
        2 => Just(Event::End { layer: Layer::Span, ending: None }),
        8 => (step, 0..3_u64).prop_map(request),
        4 => state.prop_map(Event::State),
        3 => (0..2_u32).prop_map(|id| Event::Sample { sampler: SamplerId(id), stack: StackId(0), weight: 1000 }),
        1 => Just(Event::FaultEnd),
        1 => (0..5000_u64).prop_map(|ns| Event::Delay { reason: Delay::Wait, ns }),
        1 => (0..90_000_u32).prop_map(|ps| Event::Cost(HookCost { call_ps: ps, inside_ps: ps / 2 })),
    ];
    prop::collection::vec(
        (
            0..2_usize,
            prop_oneof![9 => 1..2000_u64, 1 => 1..5_000_000_u64],
            event,
        ),
        100..400,
    )
}

fn record(moves: &[(usize, u64, Event)]) -> EventSource {
    let mut file = tempfile::tempfile().unwrap();
    let mut writer = Writer::new(&file).unwrap();
    let threads = (0..2).map(|id| {
        Definition::Thread(Thread {
            id: ThreadId(id),
            tid: id + 1,
            ..Thread::default()
        })
    });
    let names = (0..).zip(NAMES).map(|(id, (name, kind))| {
        Definition::Function(Function {
            id: FunctionId(id),
            name: Some(name.into()),
            kind,
            ..Function::default()
        })
    });
    let sampler = |id, event: &str, role| {
        let (is_clock, event) = (role == Role::Profile, event.into());
        Definition::Sampler(Sampler {
            id: SamplerId(id),
            event,
            role,
            is_clock,
            period: Some(1000),
            ..Sampler::default()
        })
    };
    let rest = [
        Definition::Process(Process {
            has_calls: true,
            ..Process::default()
        }),
        sampler(0, "cpu-clock", Role::Profile),
        sampler(1, "page-faults", Role::Counter),
        Definition::Frame(Frame::default()),
        Definition::FrameName(FrameName {
            functions: vec![SourceFunction::default()],
            ..FrameName::default()
        }),
        Definition::Stack(Stack::default()),
    ];
    threads
        .chain(names)
        .chain(rest)
        .for_each(|it| writer.define(&it).unwrap());
    let mut tracks = [0, 1].map(|id| {
        [
            Track::of_calls(ThreadId(id)),
            Track::of_samples(ThreadId(id)),
        ]
    });
    let (mut now, mut depths) = (0, [0_u32; 2]);
    for &(thread, gap, event) in moves.iter() {
        now += gap;
        match event {
            Event::Enter { .. } => depths[thread] += 1,
            Event::Exit if depths[thread] == 0 => continue,
            Event::Exit => depths[thread] -= 1,
            _ => {}
        }
        let is_kernels = matches!(
            event,
            Event::State(_) | Event::Sample { .. } | Event::FaultEnd
        );
        tracks[thread][usize::from(is_kernels)].push(Ticks(now), event);
    }
    tracks
        .as_flattened_mut()
        .iter_mut()
        .for_each(|track| writer.write(track, &Clock::NANOSECONDS, []).unwrap());
    writer.finish().unwrap();
    file.rewind().unwrap();
    EventSource::new(file).unwrap()
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, cases: 100, ..ProptestConfig::default() })]

    #[test]
    fn causes_add_up_to_the_duration(moves in moves()) {
        let mut explained = 0;
        for name in ["outer", "span", "get"] {
            let filter = Filter { name: Some(name.into()), ..Filter::default() };
            for row in why(&Dataset::new(vec![(String::new(), record(&moves))], filter).unwrap(), 5).rows {
                prop_assert_eq!(row.causes.iter().map(|cause| cause.ns).sum::<u64>(), row.duration_ns, "{}", name);
                explained += 1;
            }
        }
        prop_assert!(explained > 0);
    }
}
