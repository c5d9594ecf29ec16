//! A stop holds every thread, or says why it cannot.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::time::Duration;

use rustix::process::Signal;
use taillight_ptrace::{Obstacle, StopError, Stopped, Stopper, check_permission};

use crate::program::{Binary, DYNAMIC, retry};

fn is_held_or_exiting(stat: &str) -> bool {
    const PF_EXITING: u64 = 4;
    let Some((_, fields)) = stat.rsplit_once(") ") else {
        return true;
    };
    let flags: u64 = fields.split(' ').nth(6).unwrap().parse().unwrap();
    fields.starts_with('t') || flags & PF_EXITING != 0
}

fn nothing_runs_during_stops(arguments: &[&str]) {
    let program = Binary::build("churn", DYNAMIC).start(arguments);
    let pid = program.pid();
    let stopper = Stopper::new();
    let check = |stopped: &mut Stopped| {
        let tid = stopped.threads().next().unwrap().tid;
        let memory = File::open(format!("/proc/{pid}/task/{tid}/mem")).unwrap();
        let counter = || {
            let mut bytes = [0; 8];
            memory
                .read_exact_at(&mut bytes, program.addresses[0])
                .unwrap();
            bytes
        };
        let before = counter();
        std::thread::sleep(Duration::from_micros(500));
        assert_eq!(counter(), before);
        assert!(stopped.threads().all(|thread| thread.thread_pointer != 0));
        for task in fs::read_dir(format!("/proc/{pid}/task")).unwrap() {
            let stat = fs::read_to_string(task.unwrap().path().join("stat")).unwrap_or_default();
            assert!(is_held_or_exiting(&stat), "{stat}");
        }
    };
    for _ in 0..300 {
        let paused = retry(|| stopper.stop_all(pid, check));
        assert!(paused.tids.len() >= 3 && paused.began_ns < paused.ended_ns);
    }
    check_permission(pid).unwrap();
    program.expect_ok();
}

#[test]
fn threads_born_during_a_stop_are_held_too() {
    nothing_runs_during_stops(&[]);
}

#[test]
fn the_leader_may_have_exited() {
    nothing_runs_during_stops(&["leaderless"]);
}

#[test]
fn an_exec_during_a_stop_does_not_deadlock() {
    // The file must outlive the first `exec`.
    let binary = Binary::build("churn", DYNAMIC);
    let program = binary.start(&["exec"]);
    let stopper = Stopper::new();
    let mut stops = 0;
    for _ in 0..300 {
        match stopper.stop_all(program.pid(), |_| {}) {
            Ok(_) => stops += 1,
            Err(StopError::Busy(_)) => {}
            Err(error) => panic!("{error}"),
        }
    }
    assert!(stops > 0);
}

#[test]
fn a_transfer_is_not_cut_short() {
    let binary = Binary::build("blocked", DYNAMIC);
    for kind in ["write", "writev", "waitall", "lowat", "vmin"] {
        let program = binary.start(&[kind]);
        program.await_state('S');
        let stopper = Stopper::new();
        for result in [
            stopper.stop_all(program.pid(), |_| {}),
            stopper.stop_one(program.pid(), |_| {}),
        ] {
            assert!(
                matches!(result, Err(StopError::Busy(Obstacle::Transfer { .. }))),
                "{kind}: {result:?}"
            );
        }
        assert_eq!(program.state(), 'S');
    }
}

#[test]
fn a_thread_that_cannot_stop_is_let_go() {
    let mut program = Binary::build("blocked", DYNAMIC).start(&["vfork"]);
    program.await_state('D');
    let stopper = Stopper::new();
    for _ in 0..3 {
        let result = stopper.stop_all(program.pid(), |_| {});
        assert!(
            matches!(result, Err(StopError::Busy(Obstacle::SlowThread { .. }))),
            "{result:?}"
        );
        assert!(program.proc_file("status").contains("TracerPid:\t0\n"));
    }
    assert_eq!(stopper.take_abandoned(program.pid()), []);
    program.send_input();
    assert_eq!(program.outcome().result, 0);
}

#[test]
fn a_failed_stop_says_when_it_held_the_other_threads() {
    let mut program = Binary::build("blocked", DYNAMIC).start(&["vfork-and-sleeper"]);
    program.await_state('D');
    let stopper = Stopper::new();
    assert!(stopper.stop_all(program.pid(), |_| {}).is_err());
    let holds = stopper.take_abandoned(program.pid());
    assert!(
        matches!(&holds[..], [hold] if !hold.is_empty()),
        "{holds:?}"
    );
    assert_eq!(stopper.take_abandoned(program.pid()), []);
    program.send_input();
    assert_eq!(program.outcome().result, 0);
}

#[test]
fn a_zombie_and_a_reaped_process_have_ended() {
    let mut program = Binary::build("blocked", DYNAMIC).start(&["input"]);
    let pid = program.pid();
    let assert_ended = || {
        assert!(matches!(
            Stopper::new().stop_all(pid, |_| {}),
            Err(StopError::Ended)
        ));
        assert!(matches!(check_permission(pid), Err(StopError::Ended)));
    };
    program.signal(Signal::KILL);
    program.await_state('Z');
    assert_ended();
    program.wait();
    assert_ended();
}

#[test]
fn another_tracer_is_named() {
    let program = Binary::build("blocked", DYNAMIC).start(&["input"]);
    let pid = program.pid();
    let inner = retry(|| Stopper::new().stop_all(pid, |_| Stopper::new().stop_all(pid, |_| {})));
    let message = inner.value.unwrap_err().to_string();
    assert!(
        message.starts_with(&format!("process {} already traces", std::process::id())),
        "{message}"
    );
}

#[test]
fn a_panic_during_a_stop_releases_the_threads() {
    let program = Binary::build("compute", DYNAMIC).start(&[]);
    let pid = program.pid();
    let result = std::panic::catch_unwind(|| retry(|| Stopper::new().stop_all(pid, |_| panic!())));
    assert!(result.is_err());
    program.expect_ok();
}
