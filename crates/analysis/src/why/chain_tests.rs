//! Chains of waits, on timelines that are built by hand. Times are in microseconds.

use std::num::NonZeroU32;

use taillight_recording::{
    Action, Channel, Definition, EarlierName, Event, FunctionId, NameKind, Outcome, State,
    SystemCall, ThreadId,
};

use super::{Cause, Kind, Of, Row, why};
use crate::dataset::filter::Filter;
use crate::timeline::{EXIT, Timeline, enter};
use crate::views::waits::waits;

const US: u64 = 1000;
const CHANNEL: Option<Channel> = Some(Channel(NonZeroU32::MIN));
const RUNNING: Event = Event::State(State::Running(0));
const BLOCKED: Event = Event::State(State::Blocked);
const DONE: Event = Event::SystemReturn(Outcome::Done);

struct Scene {
    timeline: Timeline,
    futex: FunctionId,
}

impl Scene {
    fn new() -> Self {
        let mut timeline = Timeline::default();
        let futex = timeline.name(NameKind::SystemCall, "futex");
        Self { timeline, futex }
    }

    fn call(&self, action: Action) -> Event {
        let is_wake = action == Action::Wake;
        Event::SystemCall(SystemCall {
            name: self.futex,
            action,
            stack: action as u32,
            awaits: CHANNEL.filter(|_| !is_wake),
            signals: CHANNEL.filter(|_| is_wake),
        })
    }

    fn add(&mut self, thread: u32, events: &[(u64, Event)]) {
        let events = Vec::from_iter(events.iter().map(|&(us, event)| (us * US, event)));
        self.timeline.add(thread, &events);
    }

    /// Thread 0 sleeps in `f0` from 10 to 100.
    fn add_victim(&mut self, action: Action) {
        let wait = self.call(action);
        self.add(
            0,
            &[
                (1, RUNNING),
                (10, enter(0)),
                (10, wait),
                (10, BLOCKED),
                (100, RUNNING),
                (100, DONE),
                (100, EXIT),
            ],
        );
    }

    /// The thread runs the function of its own number from `from`, and signals at `to`.
    fn add_holder(&mut self, thread: u32, from: u64, to: u64) {
        let (running, wake) = (
            Event::State(State::Running(thread)),
            self.call(Action::Wake),
        );
        self.add(
            thread,
            &[
                (from, running),
                (from, enter(thread)),
                (to, EXIT),
                (to, wake),
                (to + 1, DONE),
            ],
        );
    }

    /// The same for chunks of any size.
    fn row(&self) -> Row {
        let rows = [usize::MAX, 1, 2].map(|events_per_chunk| {
            let timeline = Timeline {
                events_per_chunk,
                ..self.timeline.clone()
            };
            let filter = Filter {
                name: Some("f0".into()),
                ..Filter::default()
            };
            why(&timeline.filtered(filter), 1).rows.remove(0)
        });
        assert!(
            rows.iter()
                .all(|row| outline(&row.causes) == outline(&rows[0].causes))
        );
        rows[0].clone()
    }
}

/// As `blocked f0 90 [t1 code f1 80]`. An inferred thread has a question mark.
fn outline(causes: &[Cause]) -> String {
    let one = |cause: &Cause| {
        let thread = cause
            .thread
            .as_ref()
            .map(|name| format!("{}{} ", name.thread, if cause.inferred { "?" } else { "" }));
        let children = Some(outline(&cause.causes))
            .filter(|text| !text.is_empty())
            .map(|text| format!(" [{text}]"));
        let kind = format!("{:?}", cause.kind).to_lowercase();
        format!(
            "{}{kind} {} {}{}",
            thread.unwrap_or_default(),
            cause.place,
            cause.ns / US,
            children.unwrap_or_default()
        )
    };
    Vec::from_iter(causes.iter().map(one)).join(", ")
}

#[test]
fn a_wait_for_a_lock_is_split_among_all_who_held_it_and_ends_with_waking_up() {
    let mut scene = Scene::new();
    scene.add_victim(Action::Lock);
    scene.add_holder(1, 1, 70);
    scene.add_holder(2, 60, 95);
    let row = scene.row();
    assert_eq!(
        outline(&row.causes),
        "blocked f0 90 [t1 code f1 60, t2 code f2 25, t0 preempted waking up 5]"
    );
    let root = row.root.unwrap();
    assert_eq!(
        (root.kind, &*root.place, &*root.thread.thread, root.ns),
        (Kind::Code, "f1", "t1", 60 * US)
    );
}

#[test]
fn a_holder_is_shown_with_what_its_outermost_function_called() {
    let mut scene = Scene::new();
    scene.add_victim(Action::Lock);
    let (running, wake) = (Event::State(State::Running(1)), scene.call(Action::Wake));
    let entries = [running, enter(1), enter(2), enter(3)].map(|event| (1, event));
    let exits = [EXIT, EXIT, EXIT, wake, DONE].map(|event| (100, event));
    scene.add(1, &[&entries[..], &exits].concat());
    assert_eq!(scene.row().root.unwrap().place, "f3 < f2 < f1");
}

#[test]
fn the_root_is_past_a_fellow_victim_who_did_the_waking() {
    let mut scene = Scene::new();
    scene.add_victim(Action::Condition);
    let other = Some(Channel(NonZeroU32::MAX));
    let on_other = |event| match event {
        Event::SystemCall(call) => Event::SystemCall(SystemCall {
            awaits: call.awaits.and(other),
            signals: call.signals.and(other),
            ..call
        }),
        _ => event,
    };
    let [wait, wake] = [Action::Lock, Action::Wake].map(|action| scene.call(action));
    let running = Event::State(State::Running(1));
    scene.add(
        1,
        &[
            (1, running),
            (2, enter(1)),
            (5, on_other(wait)),
            (5, BLOCKED),
            (90, running),
            (90, DONE),
            (100, wake),
            (101, DONE),
        ],
    );
    scene.add(
        2,
        &[
            (1, Event::State(State::Running(2))),
            (1, enter(2)),
            (90, EXIT),
            (90, on_other(wake)),
            (91, DONE),
        ],
    );
    let row = scene.row();
    assert_eq!(
        outline(&row.causes),
        "blocked f0 90 [t1 blocked f1 80 [t2 code f2 80], t1 code f1 10]"
    );
    assert_eq!(row.root.unwrap().thread.thread, "t2");
}

#[test]
fn a_condition_that_two_threads_signalled_is_only_inferred() {
    let mut scene = Scene::new();
    scene.add_victim(Action::Condition);
    scene.add_holder(1, 1, 70);
    scene.add_holder(2, 1, 100);
    let row = scene.row();
    assert_eq!(outline(&row.causes), "blocked f0 90 [t2? code f2 90]");
    assert!(row.root.unwrap().inferred);
}

#[test]
fn a_gap_in_another_threads_calls_makes_a_holder_inferred_or_else_ends_the_chain() {
    let mut scene = Scene::new();
    scene.add_victim(Action::Lock);
    let wake = scene.call(Action::Wake);
    scene.add(
        2,
        &[
            (1, wake),
            (2, DONE),
            (3, Event::SystemCallGap),
            (200, wake),
            (201, DONE),
        ],
    );
    let row = scene.row();
    assert_eq!(outline(&row.causes), "blocked f0 90");
    assert!(
        row.causes[0]
            .detail
            .as_ref()
            .unwrap()
            .ends_with("were not all recorded")
    );

    scene.add_holder(1, 1, 100);
    assert_eq!(
        outline(&scene.row().causes),
        "blocked f0 90 [t1? code f1 90]"
    );
}

#[test]
fn a_wake_that_found_no_sleeper_ended_no_wait() {
    let mut scene = Scene::new();
    scene.add_victim(Action::Receive);
    let wake = scene.call(Action::Wake);
    scene.add(1, &[(50, wake), (51, Event::SystemReturn(Outcome::Failed))]);
    let row = scene.row();
    assert!(
        row.causes[0].causes.is_empty()
            && row.causes[0]
                .detail
                .as_ref()
                .unwrap()
                .ends_with("outside the recording")
    );
}

#[test]
fn a_holder_has_the_name_that_it_had_at_the_time() {
    let mut scene = Scene::new();
    scene.add_victim(Action::Lock);
    scene.add_holder(1, 1, 100);
    let mut thread = scene.timeline.definitions.threads[&ThreadId(1)].clone();
    let earlier = |name: &str, us| EarlierName {
        name: name.into(),
        until_ns: us * US,
    };
    thread.earlier_names = vec![earlier("server", 5), earlier("janitor", 150)];
    scene.timeline.definitions.add(Definition::Thread(thread));
    assert_eq!(
        outline(&scene.row().causes),
        "blocked f0 90 [janitor code f1 90]"
    );
}

#[test]
fn a_thread_that_preempted_is_split_by_what_it_ran() {
    let mut scene = Scene::new();
    scene.add(
        0,
        &[
            (1, RUNNING),
            (10, enter(0)),
            (10, Event::State(State::Preempted)),
            (100, RUNNING),
            (100, EXIT),
        ],
    );
    scene.add(
        1,
        &[
            (10, RUNNING),
            (10, enter(1)),
            (70, EXIT),
            (70, enter(2)),
            (100, EXIT),
            (100, BLOCKED),
        ],
    );
    assert_eq!(
        outline(&scene.row().causes),
        "preempted t1 (pid 100, tid 101) 90 [t1 code f1 60, t1 code f2 30]"
    );
}

#[test]
fn a_poll_that_returns_at_once_still_ends_a_busy_period_and_none_spans_a_gap() {
    let mut scene = Scene::new();
    let [poll, lock] = [Action::Poll, Action::Lock].map(|action| scene.call(action));
    let mut events = vec![(1, RUNNING)];
    for turn in 1..=20 {
        let at = turn * 1000;
        events.extend([(at, poll), (at + 1, DONE)]);
        match turn {
            5 => events.extend([(at + 2, Event::SystemCallGap)]),
            9 => events.extend([
                (at + 2, lock),
                (at + 2, BLOCKED),
                (at + 502, RUNNING),
                (at + 502, DONE),
            ]),
            _ => {}
        }
    }
    scene.add(0, &events);
    let dataset = scene.timeline.dataset();
    let subject = why(&dataset, 1).subject.unwrap();
    assert_eq!((subject.of, subject.count), (Of::BusyPeriods, 18));
    let rows = waits(&dataset).rows;
    assert_eq!(
        (rows.len(), rows[0].idle, rows[0].total_ns),
        (1, false, 500 * US)
    );
}
