//! Signals and job control work as if there were no stops.

use rustix::process::Signal;
use taillight_ptrace::Stopper;

use crate::program::{Binary, DYNAMIC, inject_getpid, retry};

#[test]
fn every_signal_arrives_once_and_in_order() {
    let program = Binary::build("signals", DYNAMIC).start(&[]);
    let stopper = Stopper::new();
    for _ in 0..500 {
        retry(|| stopper.stop_all(program.pid(), |_| {}));
        let paused = retry(|| stopper.stop_one(program.pid(), inject_getpid));
        assert_eq!(paused.value, program.pid());
    }
    program.expect_ok();
}

#[test]
fn a_handled_signal_during_a_stop_still_gives_eintr() {
    let binary = Binary::build("blocked", DYNAMIC);
    let stopper = Stopper::new();
    for kind in ["epoll", "nanosleep", "poll"] {
        for calls_before in 0..2 {
            for calls_after in 0..2 {
                let mut program = binary.start(&[kind, "30000"]);
                program.await_state('S');
                retry(|| {
                    stopper.stop_all(program.pid(), |stopped| {
                        for _ in 0..calls_before {
                            inject_getpid(stopped);
                        }
                        program.signal(Signal::USR1);
                        for _ in 0..calls_after {
                            inject_getpid(stopped);
                        }
                    })
                });
                assert_eq!(
                    program.outcome().errno,
                    libc::EINTR,
                    "{kind} {calls_before} {calls_after}"
                );
            }
        }
    }
}

#[test]
fn an_ignored_signal_during_a_stop_gives_no_eintr() {
    let mut program = Binary::build("blocked", DYNAMIC).start(&["epoll", "2000"]);
    let stopper = Stopper::new();
    program.await_state('S');
    retry(|| {
        stopper.stop_all(program.pid(), |stopped| {
            program.signal(Signal::WINCH);
            inject_getpid(stopped);
            program.signal(Signal::WINCH);
        })
    });
    assert_eq!(program.outcome().result, 0);
}

#[test]
fn a_group_stopped_program_makes_calls_and_stays_stopped() {
    let program = Binary::build("churn", DYNAMIC).start(&[]);
    let stopper = Stopper::new();
    program.signal(Signal::STOP);
    for _ in 0..20 {
        program.await_state('T');
        assert_eq!(
            retry(|| stopper.stop_all(program.pid(), inject_getpid)).value,
            program.pid()
        );
        assert_eq!(
            retry(|| stopper.stop_one(program.pid(), inject_getpid)).value,
            program.pid()
        );
    }
    program.await_state('T');
    program.signal(Signal::CONT);
    program.expect_ok();
}
