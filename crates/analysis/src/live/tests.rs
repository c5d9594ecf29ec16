//! Cuts hand-built timelines into intervals.

use taillight_recording::{
    Event, EventSource, Layer, NameKind, RecentChunks, State, Step, TimeRange,
};

use super::{History, Interval, ThreadState, interval};
use crate::dataset::live::LiveDefinitions;
use crate::timeline::Timeline;

const MILLISECOND: u64 = 1_000_000;
const SECOND: u64 = 1000 * MILLISECOND;
const LONG_LOOKBACK: u64 = 1 << 20;

/// The timeline's first three seconds, one by one.
fn intervals(timeline: &Timeline, lookback: u64) -> Vec<Interval> {
    let events = timeline.events.iter().copied();
    let whole = EventSource::from_events(timeline.definitions.clone(), events, 4).unwrap();
    let mut recent = RecentChunks::default();
    for chunk in whole.stored(|_| true) {
        recent.push(chunk.unwrap());
    }
    let mut definitions = LiveDefinitions::default();
    for definition in timeline.definitions.clone().into_list() {
        definitions.add(definition);
    }
    Vec::from_iter((0..3).map(|second| {
        let range = TimeRange {
            from: second * SECOND + 1,
            to: (second + 1) * SECOND,
        };
        let source = recent.select(range, lookback).into_source().unwrap();
        definitions.with_dataset(source, range, interval)
    }))
}

/// Work of 1 ms every 10 ms, but for one piece from 0.9 s to 2.1 s.
fn work_times() -> impl Iterator<Item = TimeRange> {
    let steps = (1..=90).chain(211..300);
    steps.map(|step| TimeRange {
        from: step * 10 * MILLISECOND,
        to: step * 10 * MILLISECOND + if step == 90 { 1200 } else { 1 } * MILLISECOND,
    })
}

fn assert_long_one_is_timed_once_and_whole(timeline: &Timeline) {
    let intervals = intervals(timeline, LONG_LOOKBACK);
    let counts = intervals.iter().map(|interval| {
        let counts = interval.latencies.iter().map(|latency| latency.count);
        counts.sum::<u64>()
    });
    assert_eq!(Vec::from_iter(counts), [89, 0, 90]);
    let mut history = History::default();
    for interval in intervals {
        history.push(interval);
    }
    let overview = history.overview().unwrap();
    assert_eq!(overview.latencies[0].latency.count, 179);
    assert_eq!(overview.latencies[0].timings.len(), 3);
    assert_eq!(overview.outliers.len(), 1);
    assert_eq!(overview.outliers[0].slowest.duration_ns, 1200 * MILLISECOND);
}

fn requests(times: impl Iterator<Item = TimeRange>) -> Timeline {
    let mut timeline = Timeline::default();
    let name = timeline.name(NameKind::Request, "get");
    let mut events = Vec::new();
    for (id, time) in (0..).zip(times) {
        let event = |step| Event::Request {
            step,
            name,
            stage: name,
            id,
        };
        events.extend([(time.from, event(Step::Begin)), (time.to, event(Step::End))]);
    }
    events.sort_by_key(|&(time, _)| time);
    timeline.add(0, &events);
    timeline
}

#[test]
fn a_request_that_crosses_intervals_is_timed_once_and_whole() {
    assert_long_one_is_timed_once_and_whole(&requests(work_times()));
}

#[test]
fn a_span_that_crosses_intervals_is_timed_once_and_whole() {
    let mut timeline = Timeline::default();
    let name = timeline.name(NameKind::Span, "flush");
    let layer = Layer::Span;
    for time in work_times() {
        let ending = None;
        let begin = (time.from, Event::Begin { layer, name });
        timeline.add(0, &[begin, (time.to, Event::End { layer, ending })]);
    }
    assert_long_one_is_timed_once_and_whole(&timeline);
}

#[test]
fn a_request_that_began_before_the_lookback_is_reported_as_unmatched() {
    let others = (1000..2000).map(|step| TimeRange {
        from: step * MILLISECOND + 1,
        to: step * MILLISECOND + 2,
    });
    let timeline = requests(work_times().chain(others));
    let unmatched = |lookback| {
        let intervals = intervals(&timeline, lookback).into_iter();
        Vec::from_iter(intervals.map(|interval| interval.unmatched_requests))
    };
    assert_eq!(unmatched(0), [0, 0, 1]);
    assert_eq!(unmatched(LONG_LOOKBACK), [0, 0, 0]);
}

#[test]
fn a_thread_with_no_events_in_an_interval_keeps_its_state_and_its_time() {
    let timeline = Timeline::of(&[
        (1, Event::State(State::Running(0))),
        (SECOND / 4 + 1, Event::State(State::Blocked)),
    ]);
    let mut history = History::default();
    for interval in intervals(&timeline, LONG_LOOKBACK) {
        history.push(interval);
    }
    let thread = &history.overview().unwrap().threads[0];
    assert_eq!(thread.state, Some(ThreadState::Blocked));
    assert_eq!(thread.row.cpu_ns, Some(SECOND / 4));
    let blocked_ms = thread.row.blocked_ns.unwrap().div_ceil(MILLISECOND);
    assert_eq!(blocked_ms, 2750);
}
