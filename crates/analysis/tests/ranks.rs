//! `ranks` on samples whose periods differ, as a PMU's do at a set frequency.

use taillight_analysis::ranks::ranks;
use taillight_analysis::{Dataset, Filter};
use taillight_recording::*;

#[test]
fn many_short_periods_make_no_straggler() {
    let mut definitions = Definitions::default();
    definitions.add(Definition::Sampler(Sampler {
        event: "cycles:u".into(),
        role: Role::Profile,
        ..Sampler::default()
    }));
    definitions.add(Definition::Frame(Frame::default()));
    definitions.add(Definition::FrameName(FrameName {
        functions: vec![SourceFunction::default()],
        ..FrameName::default()
    }));
    definitions.add(Definition::Stack(Stack::default()));
    let mut events = Vec::new();
    for (number, samples, weight) in [(0, 1000, 3000), (1, 4000, 250), (2, 1000, 1000)] {
        definitions.add(Definition::Process(Process {
            id: ProcessId(number),
            rank: Some(Rank {
                number,
                ..Rank::default()
            }),
            ..Process::default()
        }));
        definitions.add(Definition::Thread(Thread {
            id: ThreadId(number),
            process: ProcessId(number),
            tid: number + 1,
            ..Thread::default()
        }));
        events.extend((1..=samples).map(|time_ns| TimedEvent {
            thread: ThreadId(number),
            time_ns,
            event: Event::Sample {
                sampler: SamplerId(0),
                stack: StackId(0),
                weight,
            },
        }));
    }
    events.sort_by_key(|event| event.time_ns);
    let source = EventSource::from_events(definitions, events, 1000).unwrap();
    let view = ranks(&Dataset::new(vec![(String::new(), source)], Filter::default()).unwrap());
    let samples: Vec<_> = view.ranks.iter().map(|rank| rank.samples).collect();
    assert_eq!(samples, [3600, 1200, 1200]);
    assert_eq!(view.stragglers, [0]);
}
