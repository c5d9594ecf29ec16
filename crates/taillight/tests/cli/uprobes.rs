//! `--probe`, through the kernel's uprobes.

use crate::sandbox::{Sandbox, assert_has, is_root, skip, wait_until};

/// `None` where uprobes cannot be had.
fn with_uprobes() -> Option<Sandbox> {
    if !is_root() || !std::path::Path::new("/sys/bus/event_source/devices/uprobe").exists() {
        skip("uprobes need root, and a kernel that has them");
        return None;
    }
    Some(Sandbox::privileged())
}

fn built(flags: &str) -> Option<Sandbox> {
    let sandbox = with_uprobes()?;
    sandbox.compile(
        "g++",
        "probed",
        &format!("-O1 -fno-optimize-sibling-calls {flags}"),
    );
    Some(sandbox)
}

#[test]
fn a_function_is_timed_and_its_slow_call_is_explained_from_samples() {
    let Some(sandbox) = built("") else { return };
    let ran = sandbox
        .ok("taillight record --calls compiled --probe dispatch --probe 'desc*@./probed' --probe printf ./probed");
    assert_eq!(ran.out, "499500\n");
    assert_has(&ran.err, &["costs microseconds"]);
    let calls = sandbox.calls();
    assert_eq!(
        ["dispatch", "descend", "printf"].map(|name| calls.count(name)),
        [1000, 5, 1]
    );
    assert!(calls.figure("dispatch", "max_ns") > 50e6 && calls.is_complete());
    let why = sandbox.json("why --name dispatch --top 1");
    assert!(
        why.rows()[0]["causes"]
            .as_array()
            .unwrap()
            .iter()
            .any(|it| it["kind"] == "code" && it["where"].as_str().unwrap().contains("slow_part"))
    );
    // The probe on the return hides the caller from the stack.
    assert_eq!(
        sandbox
            .report("--view samples --name dispatch")
            .row("dispatch")["callers"][0]["name"],
        "main"
    );
    assert_has(
        &sandbox.fails(
            "taillight record --calls compiled --probe dispach ./probed",
            1,
        ),
        &["Near names: dispatch"],
    );
}

#[test]
fn probes_stay_in_a_process_whose_children_and_threads_end() {
    let Some(sandbox) = with_uprobes() else {
        return;
    };
    sandbox.compile("gcc", "broods", "-O1 -pthread");
    sandbox.ok("taillight record --calls compiled --probe probed ./broods");
    assert_eq!(sandbox.calls().count("probed"), 63);
}

#[test]
fn an_exception_passes_through_a_probed_function_of_a_running_process() {
    let Some(sandbox) = built("-DTHROWS") else {
        return;
    };
    let mut program = sandbox.start("./probed wait");
    let mut recorder = sandbox.spawn(&format!(
        "taillight record --calls compiled --probe dispatch -p {}",
        program.child.id()
    ));
    wait_until(|| sandbox.path("taillight.tl").exists());
    program.release();
    assert_eq!(
        (program.line().as_str(), program.code(), recorder.code()),
        ("499500", Some(0), Some(0))
    );
    assert_eq!(sandbox.calls().count("dispatch"), 1000);
}

#[test]
fn without_root_it_is_refused_with_the_reason() {
    assert_has(
        &Sandbox::new().fails("taillight record --calls compiled --probe printf true", 1),
        &["uprobes", "need root", "sudo"],
    );
}
