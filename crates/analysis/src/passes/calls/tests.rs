//! Tests that cutting threads into parts, and the number of cores, change no result.

use proptest::prelude::*;
use taillight_recording::{Delay, Ending, Event, HookCost, Layer, NameKind, State, Visibility};

use super::callee_sets::CalleeSets;
use super::pass::Both;
use super::reader::CallReader;
use super::stats::{CallStats, Paths};
use super::tree::{CallTree, Threads};
use crate::dataset::Dataset;
use crate::dataset::filter::Filter;
use crate::timeline::{EXIT, FUNCTIONS, Timeline, enter, seeded};

/// Everything that the three passes find, as text.
fn results(dataset: &Dataset, events_per_batch: u64) -> Vec<String> {
    let chosen: Vec<bool> = dataset
        .catalog
        .symbols()
        .map(|symbol| symbol.0 % 2 == 0)
        .collect();
    let new_pass = || Both {
        first: CallStats::new(dataset.catalog.len(), Paths::Counted),
        second: Both {
            first: CallTree::new(Threads::Apart),
            second: CalleeSets::new(&chosen),
        },
    };
    let mut total = new_pass();
    let reader = CallReader::new(dataset).with_events_per_batch(events_per_batch);
    let read = reader.read_all(&mut total, new_pass);
    let Both {
        first: stats,
        second: Both {
            first: tree,
            second: sets,
        },
    } = total;

    let mut lines = Vec::new();
    for thread in &read.threads {
        lines.push(format!("{:?}", thread.overhead));
    }
    for symbol in dataset.catalog.symbols() {
        if let Some(function) = stats.get(symbol) {
            let counts = [
                function.count,
                function.inferred,
                function.fully_visible_calls,
            ];
            let raw = [function.raw_total_ns, function.raw_self_ns];
            let times = [
                function.total_ns,
                function.self_ns,
                function.off_cpu_ns,
                function.self_off_cpu_ns,
            ];
            let buckets = function.durations.corrected.coarse_buckets(0);
            lines.push(format!(
                "{symbol:?} {counts:?} {raw:?} {times:?} {buckets:?}"
            ));
        }
        if let Some(groups) = sets.by_function.get(&symbol) {
            let mut counts: Vec<_> = groups
                .by_callees
                .iter()
                .map(|(set, durations)| (set, durations.count()))
                .collect();
            counts.sort();
            lines.push(format!("{symbol:?} {} {counts:?}", groups.unknown.count()));
        }
    }
    for node in &tree.nodes {
        let times = [node.self_ns, node.off_cpu_ns];
        lines.push(format!(
            "{} {:?} {} {} {times:?}",
            node.parent, node.symbol, node.count, node.raw_self_ns
        ));
    }
    lines
}

/// One or more events. Costs are whole halves of a nanosecond, so that sums are exact in any order.
fn step() -> impl Strategy<Value = Vec<Event>> {
    let span = taillight_recording::FunctionId(FUNCTIONS);
    let sleep = |state| vec![Event::State(state), Event::State(State::Running(0))];
    prop_oneof![
        30 => (0..FUNCTIONS).prop_map(|function| vec![enter(function)]),
        27 => Just(vec![EXIT]),
        4 => Just(vec![Event::Begin { layer: Layer::Span, name: span }]),
        4 => Just(vec![Event::End { layer: Layer::Span, ending: None }]),
        3 => Just(sleep(State::Blocked)),
        2 => Just([sleep(State::Preempted), vec![Event::Delay { reason: Delay::Wait, ns: 40 }]].concat()),
        2 => Just(vec![Event::Close(Ending::Inferred)]),
        1 => Just(vec![Event::Lost { events: 3 }]),
        1 => Just(vec![Event::Visibility(Visibility::Partial)]),
        2 => Just(vec![Event::Visibility(Visibility::Full)]),
        1 => (0..40_u32).prop_map(|ns| vec![Event::Cost(HookCost { call_ps: 1000 * ns, inside_ps: 500 * ns })]),
    ]
}

fn timeline(threads: &[Vec<(u64, Vec<Event>)>], events_per_chunk: usize) -> Timeline {
    let mut timeline = Timeline {
        events_per_chunk,
        ..Timeline::default()
    };
    timeline.name(NameKind::Span, "span");
    for (thread, steps) in (0..).zip(threads) {
        let mut now = 1;
        let mut events = vec![(now, Event::State(State::Running(0)))];
        for (gap_ns, step) in steps {
            for &event in step {
                now += gap_ns;
                events.push((now, event));
            }
        }
        timeline.add(thread, &events);
    }
    timeline
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_thread_read_in_parts_gives_what_it_gives_whole(
        threads in prop::collection::vec(prop::collection::vec((1..100_u64, step()), 1..200), 1..3),
        events_per_chunk in 1..12_usize,
        events_per_batch in 1..30_u64,
        range in prop::option::weighted(0.3, (0..3000_u64, 0..6000_u64)),
    ) {
        let mut timeline = timeline(&threads, events_per_chunk);
        timeline.control(&[700, 2500, 6000].map(|time| (time, Event::Stopped { ns: 170 })));
        let mut filter = Filter::default();
        if let Some((from_ns, length_ns)) = range {
            let from_ns = from_ns.min(timeline.dataset().length_ns());
            filter.from_ns = Some(from_ns);
            filter.to_ns = Some(from_ns + length_ns);
        }
        let dataset = timeline.filtered(filter);
        prop_assert_eq!(results(&dataset, events_per_batch), results(&dataset, u64::MAX / 2));
    }
}

#[test]
fn inexact_sums_are_the_same_to_the_bit_on_any_number_of_cores() {
    let cost = Event::Cost(HookCost {
        call_ps: 21_337,
        inside_ps: 9_001,
    });
    let mut steps = vec![(1, vec![cost, enter(0)])];
    steps.extend(
        (0..3000).map(|call| (1 + call * 7919 % 997, vec![enter(1), enter(2), EXIT, EXIT])),
    );
    let dataset = timeline(&[steps], 50).dataset();
    let on_cores = |cores| {
        let pool = rayon::ThreadPoolBuilder::new()
            .num_threads(cores)
            .build()
            .unwrap();
        pool.install(|| results(&dataset, 100))
    };
    assert_eq!(on_cores(1), on_cores(5));
}

#[test]
fn a_call_path_that_crosses_a_cut_is_the_same_path() {
    let call = vec![
        enter(1),
        enter(2),
        enter(3),
        EXIT,
        EXIT,
        enter(4),
        EXIT,
        EXIT,
    ];
    let dataset = timeline(&[vec![(5, call); 100]], 3).dataset();
    let new_stats = || CallStats::new(dataset.catalog.len(), Paths::Counted);
    let mut stats = new_stats();
    CallReader::new(&dataset)
        .with_events_per_batch(20)
        .read_all(&mut stats, new_stats);
    let f1 = dataset.recordings[0]
        .symbols
        .get(taillight_recording::FunctionId(1));
    assert_eq!(stats.get(f1).unwrap().calls_on_common_path(), 100);
}
