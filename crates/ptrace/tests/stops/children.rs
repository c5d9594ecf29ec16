//! The tracer's process is also the program's parent.

use std::os::unix::process::ExitStatusExt;

use rustix::process::Signal;
use taillight_ptrace::{Stopped, Stopper, hold_at_start, trace_exec, wait_until_ended};

use crate::injection::map_code;
use crate::program::{Binary, DYNAMIC, Program, STATIC, inject_getpid, retry, unless_ended};

#[test]
fn the_parent_gets_the_exit_status() {
    let mut program = Binary::build("blocked", DYNAMIC).start(&["input"]);
    let pid = program.pid();
    let parent = std::thread::spawn(move || wait_until_ended(pid));
    let stopper = Stopper::new();
    for _ in 0..200 {
        retry(|| stopper.stop_all(pid, inject_getpid));
    }
    assert!(!parent.is_finished());
    program.send_input();
    while unless_ended(|| stopper.stop_all(pid, |_| {})).is_some() {}
    parent.join().unwrap();
    assert_eq!(program.wait().code(), Some(42));
}

#[test]
fn the_parent_learns_of_a_kill_during_a_stop() {
    let mut program = Binary::build("churn", DYNAMIC).start(&[]);
    let work = |stopped: &mut Stopped| {
        program.signal(Signal::KILL);
        stopped.system_call(libc::SYS_getpid, [0; 6])
    };
    assert!(
        retry(|| Stopper::new().stop_all(program.pid(), work))
            .value
            .is_err()
    );
    wait_until_ended(program.pid());
    assert_eq!(program.wait().signal(), Some(libc::SIGKILL));
}

fn spawn_traced(binary: &Binary) -> Program {
    let mut command = binary.command(&[]);
    trace_exec(&mut command);
    Program::spawn(command)
}

#[test]
fn a_static_program_is_held_once_it_has_a_thread_pointer() {
    let mut program = spawn_traced(&Binary::build("compute", STATIC));
    assert!(hold_at_start(program.pid()));
    assert_eq!(program.state(), 'T');
    let work = |stopped: &mut Stopped| {
        map_code(stopped);
        stopped.threads().next().unwrap().thread_pointer
    };
    assert_ne!(
        retry(|| Stopper::new().stop_all(program.pid(), work)).value,
        0
    );
    program.await_state('T');
    program.signal(Signal::CONT);
    program.await_ready();
    program.expect_ok();
}

#[test]
fn a_program_without_a_thread_pointer_is_not_held_or_reaped() {
    for calls in ["-DCALLS=3", "-DCALLS=1000"] {
        let flags = ["-static", "-nostdlib", "-fno-stack-protector", calls];
        let mut program = spawn_traced(&Binary::build("no_thread_pointer", &flags));
        assert!(!hold_at_start(program.pid()));
        assert_eq!(program.wait().code(), Some(7));
    }
}

#[test]
fn a_program_that_is_not_traced_is_not_held() {
    let program = Binary::build("compute", STATIC).start(&[]);
    assert!(!hold_at_start(program.pid()));
    program.expect_ok();
}
