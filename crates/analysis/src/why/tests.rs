//! Each cause of `why`, on a hand-built timeline whose answer is plain.

use taillight_recording::{
    Definition, Delay, Event, Frame, FrameName, Function, FunctionId, HookCost, Layer, Module,
    ModuleId, NameKind, Role, Sampler, SamplerId, SourceFunction, Stack, StackId, State, Step,
    ThreadId, Value, Waker,
};

use super::breakdown::{Breakdown, TimeBucket};
use super::result::{Cause, Kind, Row};
use super::why;
use crate::dataset::filter::Filter;
use crate::timeline::{EXIT, FUNCTIONS, Timeline, enter};

const US: u64 = 1000;
/// When the slow call begins.
const SLOW_NS: u64 = 1000 * US;
const CLOCK: SamplerId = SamplerId(0);
const CLOCK_PERIOD_NS: u64 = 100 * US;
const FAULTS: SamplerId = SamplerId(1);
const RUNNING: Event = Event::State(State::Running(0));

/// A sample in `f7`.
fn sample(sampler: SamplerId) -> Event {
    Event::Sample {
        sampler,
        stack: StackId(0),
        weight: CLOCK_PERIOD_NS,
    }
}

/// A timeline with no events, and the samplers of a recording that root made.
fn sampled_timeline() -> Timeline {
    let mut timeline = Timeline::default();
    let samplers = [
        ("cpu-clock", Role::Profile),
        ("page-faults", Role::Counter),
        ("fault-ends", Role::FaultEnds),
        ("wakes", Role::Wakes),
    ];
    for (id, (event, role)) in (0..).zip(samplers) {
        timeline.definitions.add(Definition::Sampler(Sampler {
            id: SamplerId(id),
            event: event.into(),
            role,
            is_clock: role == Role::Profile,
            period: Some(CLOCK_PERIOD_NS),
            sees_kernel: true,
            ..Sampler::default()
        }));
    }
    let function = SourceFunction {
        function: FunctionId(7),
        source: None,
    };
    timeline
        .definitions
        .add(Definition::Frame(Frame::default()));
    timeline.definitions.add(Definition::FrameName(FrameName {
        functions: vec![function],
        ..FrameName::default()
    }));
    timeline
        .definitions
        .add(Definition::Stack(Stack::default()));
    timeline
}

/// Thread 0 calls `f0` 20 times for 10 µs, and then once for `duration_us`. The times of the events
/// `inside` that call are in µs from its beginning.
fn slow_call(duration_us: u64, inside: &[(u64, Event)]) -> Timeline {
    let mut events = vec![(1, RUNNING)];
    for call in 1..=20 {
        events.push((20 * call * US, enter(0)));
        events.push(((20 * call + 10) * US, EXIT));
    }
    events.push((SLOW_NS, enter(0)));
    events.extend(inside.iter().map(|&(us, event)| (SLOW_NS + us * US, event)));
    events.push((SLOW_NS + duration_us * US, EXIT));
    let mut timeline = sampled_timeline();
    timeline.add(0, &events);
    timeline
}

fn slowest(timeline: &Timeline, name: &str) -> Row {
    let filter = Filter {
        name: Some(name.into()),
        ..Filter::default()
    };
    why(&timeline.filtered(filter), 1).rows.remove(0)
}

/// Checks the kind, the place and the µs of every cause of `row`, and returns the first cause.
#[track_caller]
fn assert_causes(mut row: Row, expected: &[(Kind, &str, u64)]) -> Cause {
    let found: Vec<_> = row
        .causes
        .iter()
        .map(|cause| (cause.kind, cause.place.as_str(), cause.ns))
        .collect();
    let expected: Vec<_> = expected
        .iter()
        .map(|&(kind, place, us)| (kind, place, us * US))
        .collect();
    assert_eq!(found, expected);
    row.causes.remove(0)
}

#[test]
fn code_is_put_down_to_the_function_that_is_not_usually_called() {
    let timeline = slow_call(90, &[(5, enter(1)), (5, enter(2)), (85, EXIT), (85, EXIT)]);
    let expected = [(Kind::Code, "f2 < f1", 80), (Kind::Code, "f0", 10)];
    let cause = assert_causes(slowest(&timeline, "f0"), &expected);
    assert_eq!(cause.excess_ns, 80_000);
    assert_eq!(cause.detail.unwrap(), "f1 is not usually called");
}

#[test]
fn samples_show_the_code_inside_a_call() {
    let timeline = slow_call(300, &[50, 150, 250].map(|us| (us, sample(CLOCK))));
    let cause = assert_causes(slowest(&timeline, "f0"), &[(Kind::Code, "f7 < f0", 300)]);
    assert_eq!(cause.excess_ns, 290_000);
}

#[test]
fn a_sleep_is_blocked_time_and_names_the_thread_that_ended_it() {
    let mut timeline = slow_call(
        520,
        &[
            (5, Event::State(State::Blocked)),
            (505, Event::Woken(Waker::Thread(ThreadId(1)))),
            (505, Event::State(State::Preempted)),
            (515, RUNNING),
        ],
    );
    timeline.add(1, &[]);
    let expected = [
        (Kind::Blocked, "f0", 500),
        (Kind::Preempted, "waking up", 10),
        (Kind::Code, "f0", 10),
    ];
    let cause = assert_causes(slowest(&timeline, "f0"), &expected);
    assert_eq!(cause.by.unwrap(), "t1 (pid 100, tid 101)");
    assert_eq!(cause.count, Some(1));
}

#[test]
fn a_preemption_is_put_down_to_the_thread_that_had_the_same_cpu() {
    let mut timeline = slow_call(510, &[(5, Event::State(State::Preempted)), (505, RUNNING)]);
    let blocked = Event::State(State::Blocked);
    timeline.add(
        1,
        &[
            (SLOW_NS, Event::State(State::Running(1))),
            (2 * SLOW_NS, blocked),
        ],
    );
    timeline.add(
        2,
        &[(SLOW_NS + 5 * US, RUNNING), (SLOW_NS + 405 * US, blocked)],
    );
    let expected = [
        (Kind::Preempted, "t2 (pid 100, tid 102)", 400),
        (Kind::Preempted, "an unrecorded thread", 100),
        (Kind::Code, "f0", 10),
    ];
    assert_causes(slowest(&timeline, "f0"), &expected);
}

#[test]
fn page_faults_take_their_sleeps_and_the_way_into_the_kernel() {
    let timeline = slow_call(
        213,
        &[
            (2, sample(FAULTS)),
            (52, Event::FaultEnd),
            (56, sample(FAULTS)),
            (60, Event::State(State::Blocked)),
            (200, RUNNING),
            (206, Event::FaultEnd),
        ],
    );
    let expected = [(Kind::PageFaults, "f7 < f0", 203), (Kind::Code, "f0", 10)];
    assert_eq!(
        assert_causes(slowest(&timeline, "f0"), &expected).count,
        Some(2)
    );
}

#[test]
fn a_queued_request_names_the_request_that_it_waited_behind() {
    let mut timeline = sampled_timeline();
    let name = timeline.name(NameKind::Request, "get");
    let inbox = timeline.name(NameKind::Stage, "inbox");
    let serve = timeline.name(NameKind::Stage, "serve");
    let step = |us, step, stage, id| {
        (
            us * US,
            Event::Request {
                step,
                name,
                stage,
                id,
            },
        )
    };
    timeline.add(
        0,
        &[
            (1, RUNNING),
            step(20, Step::Begin, name, 2),
            step(20, Step::Wait, inbox, 2),
        ],
    );
    timeline.add(
        1,
        &[
            (1, Event::State(State::Running(1))),
            step(15, Step::Begin, name, 1),
            step(100, Step::End, name, 1),
            step(120, Step::Stage, serve, 2),
            step(120, Step::End, name, 2),
        ],
    );
    let cause = assert_causes(slowest(&timeline, "get"), &[(Kind::Queued, "inbox", 100)]);
    assert_eq!(cause.by.unwrap(), "get 1");
}

#[test]
fn hooks_and_a_sleep_on_a_full_ring_are_the_recorders() {
    let timeline = slow_call(
        511,
        &[
            (
                1,
                Event::Cost(HookCost {
                    call_ps: 2_000_000,
                    inside_ps: 0,
                }),
            ),
            (5, Event::State(State::Blocked)),
            (505, RUNNING),
            (
                506,
                Event::Delay {
                    reason: Delay::Wait,
                    ns: 500 * US,
                },
            ),
        ],
    );
    let expected = [
        (Kind::Recorder, "waiting on a full ring", 500),
        (Kind::Recorder, "hooks and probes", 1),
        (Kind::Code, "f0", 10),
    ];
    assert_causes(slowest(&timeline, "f0"), &expected);
}

#[test]
fn samples_in_the_runtime_are_the_recorders() {
    let mut timeline = slow_call(300, &[50, 150, 250].map(|us| (us, sample(CLOCK))));
    timeline.definitions.add(Definition::Module(Module {
        path: "/tmp/taillight-runtime-0.so".into(),
        ..Module::default()
    }));
    timeline.definitions.add(Definition::Function(Function {
        id: FunctionId(7),
        module: Some(ModuleId(0)),
        name: Some("[taillight]".into()),
        ..Function::default()
    }));
    let expected = [(Kind::Recorder, "hooks and probes", 300)];
    assert_causes(slowest(&timeline, "f0"), &expected);
}

#[test]
fn time_in_an_unknown_state_is_lost_data() {
    let timeline = slow_call(510, &[(5, Event::State(State::Unknown)), (505, RUNNING)]);
    let expected = [(Kind::Recorder, "lost data", 500), (Kind::Code, "f0", 10)];
    assert_causes(slowest(&timeline, "f0"), &expected);
}

#[test]
fn running_time_that_samples_do_not_confirm_is_unexplained() {
    let timeline = slow_call(900, &[(50, sample(CLOCK))]);
    let expected = [(Kind::Unexplained, "f0", 800), (Kind::Code, "f7 < f0", 100)];
    let cause = assert_causes(slowest(&timeline, "f0"), &expected);
    assert!(cause.detail.unwrap().contains("no sample could be taken"));
}

#[test]
fn a_span_that_ends_inside_a_later_call_leaves_that_calls_path() {
    let layer = Layer::Span;
    let name = FunctionId(crate::timeline::FUNCTIONS);
    let mut timeline = slow_call(
        130,
        &[
            (5, Event::Begin { layer, name }),
            (5, enter(1)),
            (
                55,
                Event::End {
                    layer,
                    ending: None,
                },
            ),
            (125, EXIT),
        ],
    );
    assert_eq!(timeline.name(NameKind::Span, "span"), name);
    let expected = [
        (Kind::Code, "f1", 70),
        (Kind::Code, "f1 < span", 50),
        (Kind::Code, "f0", 10),
    ];
    assert_causes(slowest(&timeline, "f0"), &expected);
}

#[test]
fn a_breakdown_adds_up_only_if_each_nanosecond_is_charged_once() {
    for (charged_ns, adds_up) in [(999, false), (1000, true), (1001, false)] {
        let mut breakdown = Breakdown {
            duration_ns: 1000,
            ..Breakdown::default()
        };
        breakdown.charge(TimeBucket::HOOKS, charged_ns);
        assert_eq!(breakdown.adds_up(), adds_up);
    }
}

#[test]
fn a_stop_is_the_recorders_whatever_the_scheduler_says() {
    let mut timeline = slow_call(310, &[(5, Event::State(State::Blocked)), (305, RUNNING)]);
    timeline.control(&[(SLOW_NS + 255 * US, Event::Stopped { ns: 252 * US })]);
    let expected = [
        (Kind::Recorder, "stopping the process to patch it", 252),
        (Kind::Blocked, "f0", 50),
        (Kind::Code, "f0", 8),
    ];
    assert_causes(slowest(&timeline, "f0"), &expected);
}

#[test]
fn a_slow_call_has_its_own_values_and_not_its_callees() {
    let [path, ret] = [FUNCTIONS, FUNCTIONS + 1].map(FunctionId);
    let mut inside = Vec::from_iter(Value::Text(b"/a/path/of/two/pieces").events(path));
    inside.push(enter(1));
    inside.extend(Value::Signed(7).events(ret));
    inside.push(EXIT);
    inside.extend(Value::Signed(-2).events(ret));
    let mut timeline = slow_call(
        90,
        &Vec::from_iter(inside.into_iter().map(|event| (1, event))),
    );
    timeline.name(NameKind::Value, "path/s");
    timeline.name(NameKind::Value, "ret");
    let values = slowest(&timeline, "f0").values;
    let found = values
        .iter()
        .map(|value| (value.what.as_str(), value.text.as_str()));
    assert_eq!(
        Vec::from_iter(found),
        [("path/s", "/a/path/of/two/pieces"), ("ret", "-2")]
    );
}
