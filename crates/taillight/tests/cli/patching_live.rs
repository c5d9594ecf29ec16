//! Patching a process that is already running.

use crate::sandbox::{Running, Sandbox, assert_has, wait_until};

fn with_live(flags: &str) -> (Sandbox, Running) {
    let sandbox = Sandbox::with_probes("live", &format!("-O2 -pthread {flags}"));
    let program = sandbox.start("./live");
    (sandbox, program)
}

/// Returns once the recorder has patched the program.
fn attach(sandbox: &Sandbox, program: &Running, flags: &str) -> Running {
    let _ = std::fs::remove_file(sandbox.path("taillight.tl"));
    let pid = program.child.id();
    sandbox.start(&format!(
        "taillight record {flags} -p {pid} -- sh -c 'echo ready; cat' 2>errors"
    ))
}

fn ask(program: &mut Running, line: &str) -> String {
    program.tell(line);
    program.line()
}

fn finish(mut recorder: Running) {
    recorder.release();
    assert_eq!(recorder.code(), Some(0));
}

fn assert_correct(mut program: Running) {
    program.release();
    assert_eq!(
        (program.line().as_str(), program.code()),
        ("correct", Some(0))
    );
}

#[test]
fn a_running_process_is_timed_and_gets_its_own_code_back() {
    for linking in ["", "-static"] {
        let (sandbox, mut program) = with_live(linking);
        for _ in 0..2 {
            let recorder = attach(&sandbox, &program, "--calls auto");
            // The first traced call of any thread connects the process. Calls are not recorded meanwhile.
            ask(&mut program, "code");
            std::thread::sleep(std::time::Duration::from_millis(100));
            assert_eq!(ask(&mut program, "call"), "patched");
            finish(recorder);
            assert_eq!(ask(&mut program, "code"), "original");
            assert_eq!(sandbox.calls().count("asked"), 100, "{linking}");
        }
        assert_correct(program);
    }
}

#[test]
fn a_delayed_recorder_times_a_process_that_an_earlier_one_has_patched() {
    let (sandbox, mut program) = with_live("");
    for flags in ["--probe asked", "--probe asked --delay 400ms"] {
        let recorder = attach(&sandbox, &program, flags);
        wait_until(|| ask(&mut program, "code") == "patched");
        // Patching starts a quarter of a second before the delay ends.
        std::thread::sleep(std::time::Duration::from_millis(400));
        ask(&mut program, "call");
        finish(recorder);
        assert_eq!(sandbox.calls().count("asked"), 100, "{flags}");
    }
    assert_correct(program);
}

#[test]
fn without_a_flag_for_calls_attaching_only_samples() {
    let (sandbox, mut program) = with_live("");
    let recorder = attach(&sandbox, &program, "");
    assert_eq!(ask(&mut program, "call"), "original");
    finish(recorder);
    assert!(sandbox.calls().rows().is_empty());
}

#[test]
fn naming_a_function_patches_only_that_and_connects_the_headers_probes() {
    let (sandbox, mut program) = with_live("-DPROBES");
    let recorder = attach(&sandbox, &program, "--probe asked");
    ask(&mut program, "call");
    finish(recorder);
    let calls = sandbox.calls();
    assert_eq!(calls.names(), ["asked", "asked span"]);
    assert_eq!(
        [calls.count("asked"), calls.count("asked span")],
        [100, 100]
    );
    ask(&mut program, "call");
    assert_correct(program);
}

#[test]
fn many_attaches_change_no_result_and_leave_one_set_of_mappings() {
    let (sandbox, mut program) = with_live("");
    let pid = program.child.id();
    let record = format!("taillight record --calls auto -F 0 -p {pid}");
    let added = || {
        sandbox.number(&format!(
            "grep -c 'r-xp 00000000 00:00 0 *$\\|SYSV' /proc/{pid}/maps"
        ))
    };
    sandbox.ok(&format!("{record} -- sleep 0.2"));
    let after_one = added();
    sandbox.ok(&format!(
        "for i in $(seq 20); do {record} --duration 20ms && {record} -- sleep 0.02 || exit; done"
    ));
    assert_eq!(
        (added(), ask(&mut program, "code").as_str()),
        (after_one, "original")
    );
    assert_correct(program);
}

#[test]
fn a_killed_recorder_leaves_the_process_correct_and_the_next_one_cleans_up() {
    let (sandbox, mut program) = with_live("");
    let pid = program.child.id();
    for milliseconds in (0..120).step_by(5) {
        sandbox.run(&format!(
            "timeout -s KILL 0.{milliseconds:03}1 taillight record --calls auto -p {pid}"
        ));
    }
    let mut killed = attach(&sandbox, &program, "--calls auto");
    killed.signal("KILL");
    killed.code();
    assert_eq!(ask(&mut program, "call"), "patched");

    let recorder = attach(&sandbox, &program, "--keep asked");
    ask(&mut program, "call");
    finish(recorder);
    assert_eq!(sandbox.calls().names(), ["asked"]);
    assert_eq!(ask(&mut program, "code"), "original");
    assert_correct(program);
}

#[test]
fn a_second_recorder_leaves_the_first_ones_patches_alone() {
    let (sandbox, mut program) = with_live("");
    let first = attach(&sandbox, &program, "--keep asked");
    ask(&mut program, "call");
    let second = sandbox.ok(&format!(
        "taillight record -o second.tl --calls auto -p {} -- true",
        program.child.id()
    ));
    assert_has(&second.err, &["another recorder"]);
    ask(&mut program, "call");
    finish(first);
    assert_eq!(sandbox.calls().count("asked"), 200);
}

/// Attaches to `guarded HOW`, lets it finish, and returns what the recorder printed.
fn record_guarded(sandbox: &Sandbox, command: &str) -> String {
    sandbox.compile("gcc", "guarded", "-O2");
    let mut program = sandbox.start(command);
    let recorder = attach(sandbox, &program, "--calls auto");
    program.release();
    assert_eq!(program.code(), Some(0));
    finish(recorder);
    std::fs::read_to_string(sandbox.path("errors")).unwrap()
}

#[test]
fn a_process_that_cannot_be_patched_safely_is_only_sampled_with_the_reason() {
    let sandbox = Sandbox::new();
    for (how, reason) in [
        ("seccomp", "seccomp filter"),
        ("crowded", "no free addresses"),
    ] {
        assert_has(
            &record_guarded(&sandbox, &format!("./guarded {how}")),
            &["is not patched", reason],
        );
        assert!(sandbox.calls().rows().is_empty());
    }
}

#[test]
fn a_debuggers_hold_on_a_process_is_named() {
    let sandbox = Sandbox::new();
    let said = record_guarded(&sandbox, "strace -D -o /dev/null ./guarded plain");
    assert_has(&said, &["already traces", "detach"]);
}

#[test]
fn a_function_with_a_breakpoint_is_left_alone_and_a_ban_on_new_code_is_no_obstacle() {
    let sandbox = Sandbox::new();
    record_guarded(&sandbox, "./guarded no-new-code");
    assert_eq!(sandbox.calls().count("work"), 10);
    record_guarded(&sandbox, "./guarded breakpoint");
    assert_eq!(sandbox.calls().count("work"), 10);
    let unpatched = sandbox.report("--view unpatched");
    assert_has(
        &unpatched.row("has_breakpoint")["reason"].to_string(),
        &["breakpoint"],
    );
}

#[test]
fn children_that_already_run_are_patched_too() {
    let sandbox = Sandbox::new();
    sandbox.compile("gcc", "guarded", "-O2");
    let mut parent = sandbox.start("sh -c './guarded plain; true'");
    let recorder = attach(&sandbox, &parent, "--calls auto");
    parent.release();
    wait_until(|| parent.child.try_wait().unwrap().is_some());
    finish(recorder);
    assert_eq!(sandbox.calls().count("work"), 10);
}

#[test]
fn a_process_that_cannot_be_stopped_unnoticed_is_not_called_patched() {
    let sandbox = Sandbox::new();
    let said = record_guarded(&sandbox, "./guarded receiving");
    assert_has(&said, &["patching had to wait", "would cut short"]);
    let unpatched = sandbox.ok("taillight report --view unpatched").out;
    assert_has(&unpatched, &["Patched 0 functions"]);
}
