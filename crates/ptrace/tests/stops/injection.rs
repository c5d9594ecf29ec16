//! A stopped thread makes system calls, and then goes on as before.

use std::fs::File;
use std::os::unix::fs::FileExt;

use rustix::process::Signal;
use taillight_ptrace::{Stopped, Stopper};

use crate::program::{Binary, DYNAMIC, Program, STATIC, inject_getpid, retry};

pub fn map_code(stopped: &mut Stopped) -> u64 {
    let protection = (libc::PROT_READ | libc::PROT_EXEC) as u64;
    let flags = (libc::MAP_PRIVATE | libc::MAP_ANONYMOUS) as u64;
    stopped
        .system_call(libc::SYS_mmap, [0, 4096, protection, flags, u64::MAX, 0])
        .unwrap()
}

/// The contents of every executable mapping that can be read.
fn code(program: &Program) -> Vec<u8> {
    let memory = File::open(format!("/proc/{}/mem", program.pid())).unwrap();
    let mut code = Vec::new();
    for line in program
        .proc_file("maps")
        .lines()
        .filter(|line| line.contains(" r-xp ") && !line.contains("vsyscall"))
    {
        let mut bounds = line
            .split(['-', ' '])
            .map(|word| u64::from_str_radix(word, 16).unwrap());
        let start = bounds.next().unwrap();
        let mut bytes = vec![0; (bounds.next().unwrap() - start) as usize];
        memory.read_exact_at(&mut bytes, start).unwrap();
        code.extend(bytes);
    }
    code
}

fn map_and_unmap(program: &Program) {
    let stopper = Stopper::new();
    let code_before = code(program);
    for _ in 0..100 {
        let address = retry(|| stopper.stop_one(program.pid(), map_code)).value;
        assert!(program.proc_file("maps").contains(&format!("{address:x}-")));
        let unmap = |stopped: &mut Stopped| {
            stopped.system_call(libc::SYS_munmap, [address, 4096, 0, 0, 0, 0])
        };
        assert_eq!(
            retry(|| stopper.stop_all(program.pid(), unmap))
                .value
                .unwrap(),
            0
        );
    }
    assert!(code(program) == code_before, "a trampoline was left behind");
}

#[test]
fn a_running_program_maps_memory() {
    let program = Binary::build("compute", DYNAMIC).start(&[]);
    map_and_unmap(&program);
    program.expect_ok();
}

#[test]
fn a_static_program_maps_memory() {
    let program = Binary::build("compute", STATIC).start(&[]);
    map_and_unmap(&program);
    program.expect_ok();
}

#[test]
fn a_program_under_mdwe_maps_memory() {
    let program = Binary::build("compute", DYNAMIC).start(&["mdwe"]);
    map_and_unmap(&program);
    program.expect_ok();
}

#[test]
fn a_sleeping_or_group_stopped_program_maps_memory() {
    let mut program = Binary::build("blocked", DYNAMIC).start(&["input"]);
    map_and_unmap(&program);
    program.signal(Signal::STOP);
    program.await_state('T');
    map_and_unmap(&program);
    program.await_state('T');
    program.signal(Signal::CONT);
    program.send_input();
    assert_eq!(program.outcome().result, 1);
}

#[test]
fn a_failing_call_gives_its_errno() {
    let program = Binary::build("compute", DYNAMIC).start(&[]);
    let close = |stopped: &mut Stopped| stopped.system_call(libc::SYS_close, [9999, 0, 0, 0, 0, 0]);
    let error = retry(|| Stopper::new().stop_one(program.pid(), close))
        .value
        .unwrap_err();
    assert_eq!(error.raw_os_error(), Some(libc::EBADF));
    program.expect_ok();
}

#[test]
fn a_restartable_sequence_is_aborted() {
    let program = Binary::build("rseq", DYNAMIC).start(&[]);
    let stopper = Stopper::new();
    for _ in 0..50 {
        retry(|| stopper.stop_one(program.pid(), inject_getpid));
    }
    program.signal(Signal::USR1);
    program.expect_ok();
}
