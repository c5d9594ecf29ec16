//! The program runs on correctly when the tracer is killed at any moment.

use std::process::Command;
use std::thread::sleep;
use std::time::Duration;

use rustix::process::Signal;
use taillight_ptrace::Stopper;

use crate::program::{Binary, DYNAMIC, Program, STATIC, wait_until};

const TARGET: &str = "TAILLIGHT_TEST_TARGET";

#[test]
#[ignore = "the tracer that the other tests in this file start and kill"]
fn tracer() {
    let Ok(pid) = std::env::var(TARGET) else {
        return;
    };
    let stopper = Stopper::new();
    loop {
        let _ = stopper.stop_all(pid.parse().unwrap(), |stopped| {
            println!("tracing");
            for _ in 0..10 {
                let _ = stopped.system_call(libc::SYS_getpid, [0; 6]);
            }
        });
    }
}

fn kill_tracers(program: &Program, count: u64) {
    for round in 0..count {
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.args([
            "--exact",
            "tracer_death::tracer",
            "--ignored",
            "--nocapture",
        ]);
        command.env(TARGET, program.pid().to_string());
        let mut tracer = Program::spawn(command);
        wait_until(|| program.state() == 'Z' || tracer.line().ends_with("tracing"));
        sleep(Duration::from_micros(round * 37 % 1500));
        tracer.signal(Signal::KILL);
        tracer.wait();
    }
}

#[test]
fn a_computation_survives() {
    for flags in [DYNAMIC, STATIC] {
        let program = Binary::build("compute", flags).start(&[]);
        kill_tracers(&program, 100);
        program.expect_ok();
    }
}

#[test]
fn no_signal_is_lost() {
    let program = Binary::build("signals", DYNAMIC).start(&[]);
    kill_tracers(&program, 100);
    program.expect_ok();
}

#[test]
fn a_blocked_call_goes_on() {
    let mut program = Binary::build("blocked", DYNAMIC).start(&["input"]);
    kill_tracers(&program, 50);
    program.send_input();
    assert_eq!(program.outcome().result, 1);
}

#[test]
fn a_restart_block_survives() {
    let mut program = Binary::build("blocked", DYNAMIC).start(&["nanosleep", "600000"]);
    kill_tracers(&program, 50);
    program.await_state('S');
    let call = program.proc_file("syscall");
    assert!(
        call.starts_with(&format!("{} ", libc::SYS_restart_syscall)),
        "{call}"
    );
    program.signal(Signal::USR1);
    assert_eq!(program.outcome().errno, libc::EINTR);
}
