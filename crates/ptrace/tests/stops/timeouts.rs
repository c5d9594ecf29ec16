//! A blocked call gets no `EINTR`, and ends when it would have.

use std::io::Write;
use std::thread::sleep;
use std::time::Duration;

use taillight_ptrace::Stopper;

use crate::program::{Binary, DYNAMIC, Program, STATIC, inject_getpid, retry, unless_ended};

const TIMEOUT_MS: &str = "3000";
const TIMEOUT: Duration = Duration::from_secs(3);
const FIRST_STOP: Duration = Duration::from_secs(2);

/// Socket timeouts count in ticks, so even without a stop they can end one tick early.
const EARLIEST: Duration = TIMEOUT.saturating_sub(Duration::from_millis(10));
/// A call that started over at the first stop would take five seconds.
const LATEST: Duration = Duration::from_millis(4500);

fn assert_on_time(kind: &str, elapsed: Duration) {
    assert!(
        (EARLIEST..LATEST).contains(&elapsed),
        "{kind} took {elapsed:?}"
    );
}

fn assert_all_on_time(mut program: Program) {
    loop {
        let line = program.line();
        match line.split_once(' ') {
            None => break,
            // Unlike `eprintln!`, this shows when the test passes.
            Some((kind, "unavailable")) => {
                let _ = writeln!(std::io::stderr(), "SKIPPED: this kernel has no {kind}");
            }
            Some((kind, time)) => {
                assert_on_time(kind, Duration::from_micros(time.parse().expect(&line)))
            }
        }
    }
    assert!(program.wait().success());
}

fn stop_until_it_ends(flags: &[&str], arguments: &[&str]) {
    let program = Binary::build("timeouts", flags).start(arguments);
    let stopper = Stopper::new();
    sleep(FIRST_STOP);
    while unless_ended(|| stopper.stop_all(program.pid(), |_| {})).is_some() {
        sleep(Duration::from_millis(2));
    }
    assert_all_on_time(program);
}

#[test]
fn repeated_stops_change_no_timeout() {
    stop_until_it_ends(DYNAMIC, &[TIMEOUT_MS]);
}

#[test]
fn repeated_stops_change_no_timeout_of_a_static_program() {
    stop_until_it_ends(STATIC, &[TIMEOUT_MS]);
}

#[test]
fn socket_timeouts_are_found_without_pidfd_getfd() {
    stop_until_it_ends(DYNAMIC, &[TIMEOUT_MS, "leaderless"]);
}

#[test]
fn after_one_stop_calls_are_ended_at_their_deadline() {
    let program = Binary::build("timeouts", DYNAMIC).start(&[TIMEOUT_MS]);
    let stopper = Stopper::new();
    sleep(FIRST_STOP + Duration::from_millis(400));
    unless_ended(|| stopper.stop_all(program.pid(), |_| {}));
    assert_eq!(stopper.finish(), []);
    drop(stopper);
    assert_all_on_time(program);
}

#[test]
fn a_sleep_keeps_its_deadline_through_injected_calls() {
    let binary = Binary::build("blocked", DYNAMIC);
    let kinds = ["epoll", "nanosleep", "poll", "futex", "vtime"];
    let programs = kinds.map(|kind| binary.start(&[kind, TIMEOUT_MS]));
    let stopper = Stopper::new();
    sleep(FIRST_STOP);
    for _ in 0..10 {
        for program in &programs {
            unless_ended(|| stopper.stop_one(program.pid(), inject_getpid));
        }
    }
    for (kind, mut program) in kinds.into_iter().zip(programs) {
        let outcome = program.outcome();
        assert_eq!(
            outcome.errno,
            if kind == "futex" { libc::ETIMEDOUT } else { 0 }
        );
        assert_on_time(kind, outcome.elapsed);
    }
}

#[test]
fn the_next_call_does_not_inherit_a_deadline() {
    let mut program = Binary::build("blocked", DYNAMIC).start(&["repeatedly", TIMEOUT_MS]);
    let stopper = Stopper::new();
    // From the second call on, all are made with the same registers.
    program.send_input();
    sleep(Duration::from_millis(500));
    // The restarted call returns without sleeping, so only the mark tells the two apart.
    retry(|| stopper.stop_all(program.pid(), |_| program.send_input()));
    let outcome = program.outcome();
    assert_eq!(outcome.errno, libc::EAGAIN);
    assert_on_time("the last call", outcome.elapsed);
}

#[test]
fn a_socket_keeps_a_deadline_that_comes_long_after_the_stopper_has_gone() {
    let mut program = Binary::build("blocked", DYNAMIC).start(&["once", "4000"]);
    let stopper = Stopper::new();
    sleep(FIRST_STOP);
    retry(|| stopper.stop_all(program.pid(), |_| {}));
    assert_eq!(stopper.finish(), []);
    drop(stopper);
    let outcome = program.outcome();
    assert_eq!((outcome.result, outcome.errno), (4000, libc::EAGAIN));
    assert_on_time("recv", outcome.elapsed - Duration::from_secs(1));
}
