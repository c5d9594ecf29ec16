//! What is written is what is read: whole, from any moment, and around any damage.

use std::ops::ControlFlow;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use taillight_recording::*;

/// A thread, the time since the last event, the event, and whether a chunk ends after it.
type Step = (u32, u64, Event, bool);
type Timed = (ThreadId, u64, Event);

const THREADS: [ThreadId; 2] = [ThreadId(0), ThreadId(1)];

fn steps() -> impl Strategy<Value = Vec<Step>> {
    let function = || prop_oneof![0..200_u32, 0..MAX_FUNCTIONS].prop_map(FunctionId);
    let event = prop_oneof![
        4 => (function(), any::<u32>()).prop_map(|(function, stack)| Event::Enter { function, stack }),
        3 => Just(Event::Exit),
        1 => Just(Event::Close(Ending::Inferred)),
        2 => (function(), function(), any::<u64>()).prop_map(|(name, stage, id)| Event::Request { step: taillight_recording::Step::Wait, name, stage, id }),
        1 => (function(), any::<i64>()).prop_map(|(name, value)| Event::Value { name, value }),
        1 => function().prop_map(Event::Stray),
        1 => any::<u64>().prop_map(|ns| Event::Delay { reason: Delay::Wait, ns }),
        1 => function().prop_map(|function| Event::Muting { function, state: Muting::Muted }),
        1 => function().prop_map(|function| Event::Muting { function, state: Muting::Removed }),
        1 => (function(), any::<u64>()).prop_map(|(function, calls)| Event::Counted { function, calls }),
        1 => prop_oneof![
            any::<u64>().prop_map(|ns| Event::Stopped { ns }),
            (function(), any::<u32>(), any::<Option<std::num::NonZeroU32>>()).prop_map(|(name, stack, channel)| Event::SystemCall(taillight_recording::SystemCall { name, action: taillight_recording::Action::Poll, stack, awaits: channel.map(taillight_recording::Channel), signals: None })),
            function().prop_map(|name| Event::WaitDetail(taillight_recording::WaitDetail::Object(name))),
            Just(Event::SystemReturn(taillight_recording::Outcome::TimedOut)),
            Just(Event::SystemCallGap),
            any::<[u8; 16]>().prop_map(Event::TextPiece),
            (function(), any::<u64>()).prop_map(|(name, bits)| Event::CallValue { name, form: ValueForm::Signed, bits }),
        ],
    ];
    prop::collection::vec(
        (
            0..2_u32,
            prop_oneof![1..100_u64, 1..1_u64 << 32],
            event,
            prop::bool::weighted(0.1),
        ),
        1..200,
    )
}

fn nest(open: &mut Vec<(FunctionId, u32)>, event: Event) {
    match event {
        Event::Enter { function, stack } | Event::Resume { function, stack } => {
            open.push((function, stack))
        }
        Event::Exit | Event::Close(_) => drop(open.pop()),
        Event::Gap => open.clear(),
        _ => {}
    }
}

fn write(steps: &[Step]) -> (Vec<u8>, Vec<Timed>) {
    let (mut bytes, mut events, mut now) = (Vec::new(), Vec::new(), 0);
    let mut writer = Writer::new(&mut bytes).unwrap();
    let (mut tracks, mut open, mut buffers) = (
        THREADS.map(Track::of_calls),
        [Vec::new(), Vec::new()],
        BurstBuffers::boxed(),
    );
    for &(thread, gap, event, cut) in steps {
        now += gap;
        let (track, open) = (&mut tracks[thread as usize], &mut open[thread as usize]);
        let by_fast_way = |burst: &mut Burst| {
            match event {
                Event::Enter { function, stack } if burst.accepts(Ticks(now)) => {
                    burst.enter(Ticks(now), function, stack)
                }
                Event::Exit if burst.accepts(Ticks(now)) => burst.exit(Ticks(now)),
                _ => return 0,
            }
            1
        };
        if track.burst(&mut buffers, by_fast_way) == 0 {
            track.push(Ticks(now), event);
        }
        nest(open, event);
        events.push((ThreadId(thread), now, event));
        if cut {
            writer
                .write(
                    track,
                    &Clock::NANOSECONDS,
                    open.iter()
                        .map(|&(function, stack)| taillight_recording::OpenCall {
                            function,
                            stack,
                        }),
                )
                .unwrap();
        }
    }
    tracks
        .iter_mut()
        .for_each(|track| writer.write(track, &Clock::NANOSECONDS, []).unwrap());
    writer.finish().unwrap();
    (bytes, events)
}

fn read(bytes: &[u8], window: TimeRange) -> (Vec<Timed>, Vec<Warning>) {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    let (reader, mut events) = (EventSource::open(file.path()).unwrap(), Vec::new());
    reader.read(
        &THREADS,
        taillight_recording::Tracks::All,
        window,
        |thread, time, event| {
            events.push((thread, time, event));
            ControlFlow::Continue(())
        },
    );
    (events, reader.warnings())
}

/// Each event of a window, with the calls that were open before it.
fn in_context(events: &[Timed], window: TimeRange) -> Vec<(Timed, Vec<(FunctionId, u32)>)> {
    let mut open = [Vec::new(), Vec::new()];
    let all = events.iter().map(|&timed| {
        let before = open[timed.0.0 as usize].clone();
        nest(&mut open[timed.0.0 as usize], timed.2);
        (timed, before)
    });
    // After a seek or a gap, these restate what came before.
    let restates = |event: &Event| {
        matches!(
            event,
            Event::Resume { .. } | Event::Gap | Event::Muting { .. }
        )
    };
    all.filter(|((_, time, event), _)| window.contains(*time) && !restates(event))
        .collect()
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn events_come_back_merged_by_time(steps in steps()) {
        let (bytes, events) = write(&steps);
        prop_assert_eq!(read(&bytes, TimeRange::ALL), (events, vec![]));
    }

    #[test]
    fn a_seek_finds_the_same_events_and_open_calls(steps in steps(), a: prop::sample::Index, b: prop::sample::Index) {
        let (bytes, events) = write(&steps);
        let (a, b) = (a.get(&events).1, b.get(&events).1);
        let window = TimeRange { from: a.min(b), to: a.max(b) };
        prop_assert_eq!(in_context(&read(&bytes, window).0, window), in_context(&events, window));
    }

    #[test]
    fn damage_is_reported_and_costs_one_chunk(steps in steps(), place: prop::sample::Index, cut: bool) {
        let (mut bytes, events) = write(&steps);
        let place = 16 + place.index(bytes.len() - 16);
        if cut { bytes.truncate(place) } else { bytes[place] ^= 0x55 }
        let (left, warnings) = read(&bytes, TimeRange::ALL);
        let (left, all) = (in_context(&left, TimeRange::ALL), in_context(&events, TimeRange::ALL));
        prop_assert!(left.iter().all(|event| all.contains(event)), "nothing false is read");
        prop_assert!(left == all || !warnings.is_empty());
        let step_at = |time| steps[events.partition_point(|event| event.1 < time)];
        let missing: Vec<_> = all.iter().filter(|event| !left.contains(event)).map(|event| step_at(event.0.1)).collect();
        let one_chunk = missing.split_last().is_none_or(|(last, rest)| rest.iter().all(|step| step.0 == last.0 && !step.3));
        prop_assert!(cut || one_chunk);
    }
}
