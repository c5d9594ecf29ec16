//! `--calls auto`, and the flags that steer it.

use crate::sandbox::{Report, Sandbox, TRACED, assert_has};

fn times_of(events: &Report, kind: &str) -> Vec<f64> {
    events
        .rows()
        .iter()
        .filter(|row| row["event"] == kind)
        .map(|row| row["time_ns"].as_f64().unwrap())
        .collect()
}

#[test]
fn hot_functions_are_patched_out_stay_in_the_report_and_are_seen_late_in_the_run() {
    let sandbox = Sandbox::with("hot");
    sandbox.ok("taillight record --lossless ./hot");
    let calls = sandbox.calls();
    for name in ["hot", "inlined", "poll_once"] {
        assert!(
            calls.row(name)["muted"] == true
                && (0.0..1.0).contains(&calls.figure(name, "coverage")),
            "{}",
            calls.row(name)
        );
    }
    assert_eq!(
        (calls.count("cold"), calls.figure("cold", "coverage")),
        (1, 1.0)
    );
    assert!(
        calls.rows().iter().all(|row| row["inferred"] == 0),
        "patching broke no pairing"
    );
    assert!(calls.row("main")["max_ns"].is_u64() && calls.row("main")["calls_muted"] == true);
    assert_eq!(calls.warnings(), "[]");

    let changed = times_of(&sandbox.report("--view events --name cold"), "enter")[0];
    assert!(
        sandbox
            .report(&format!("--view calls --from {changed}ns"))
            .row("hot")["p50_ns"]
            .is_u64()
    );
    assert!(sandbox.report("").0["run"]["windows"].as_u64().unwrap() >= 5);
}

#[test]
fn every_form_of_hook_call_is_patched() {
    let sandbox = Sandbox::new();
    let forms = [
        "-fno-plt",
        "-no-pie -fno-PIE",
        "-fcf-protection -Wl,-z,ibtplt",
        "-fuse-ld=lld",
        "-fuse-ld=mold",
        "-s",
    ];
    for (compiler, flags) in forms
        .map(|flags| ("gcc", flags))
        .into_iter()
        .chain([("clang", "")])
    {
        sandbox.compile(compiler, "hot", &format!("{TRACED} {flags}"));
        // The program ends only once its code has changed, and must then end although its main thread left first.
        let ran = sandbox.ok("taillight record --lossless ./hot pthread_exit");
        assert!(
            !ran.err.contains("warning"),
            "{compiler} {flags}: {}",
            ran.err
        );
    }
}

#[test]
fn a_forked_child_starts_unpatched_and_is_muted_in_its_turn() {
    let sandbox = Sandbox::with("hot");
    sandbox.ok("taillight record ./hot fork");
    assert_eq!(sandbox.report("").0["run"]["processes"], 2);
}

#[test]
fn keep_and_skip_overrule_the_budget() {
    let sandbox = Sandbox::with("hot");
    let ran =
        sandbox.ok("taillight record --lossless --keep 'poll_*' --skip cold --skip hot --keep absent ./hot timed 0.5");
    assert_has(&ran.err, &["--keep absent matched no function"]);
    let calls = sandbox.calls();
    assert_eq!(calls.names(), ["inlined", "main", "poll_once"]);
    assert!(calls.row("poll_once")["muted"] == false && calls.row("inlined")["muted"] == true);
    assert_eq!(
        calls.count("poll_once") % 1000,
        0,
        "the program polls in thousands"
    );
}

#[test]
fn calls_all_mutes_nothing() {
    let sandbox = Sandbox::with("hot");
    sandbox.record_all("./hot timed 0.3");
    let calls = sandbox.calls();
    assert!(
        calls
            .rows()
            .iter()
            .all(|row| row["muted"] == false && row["coverage"] == 1.0)
    );
    assert_eq!(calls.count("hot"), 4 * calls.count("poll_once"));
}

#[test]
fn code_that_cannot_be_patched_is_muted_by_a_check_and_says_so() {
    let sandbox = Sandbox::with("hot");
    sandbox.compile(
        "gcc",
        "hot",
        &format!("{TRACED} -mcmodel=large -o indirect"),
    );
    for command in ["./hot undumpable 1", "./indirect timed 1"] {
        sandbox.ok(&format!("taillight record {command}"));
        let calls = sandbox.calls();
        assert_eq!(calls.row("hot")["muted"], true);
        assert_has(
            &calls.warnings(),
            &["cannot be patched", "check in the hook"],
        );
    }
}

#[test]
fn code_that_the_program_may_not_make_writable_is_patched_all_the_same() {
    let sandbox = Sandbox::with("hot");
    sandbox.compile("gcc", "deny", "");
    let ran = sandbox.ok("taillight record ./deny writable-code ./hot pthread_exit");
    assert!(!ran.err.contains("warning"), "{}", ran.err);
}

#[test]
fn delay_and_duration_record_only_their_window() {
    let sandbox = Sandbox::with("hot");
    sandbox.ok("taillight record --delay 1s --duration 500ms ./hot timed 3");
    assert_eq!(sandbox.calls().names(), ["hot", "inlined", "poll_once"]);
    assert!(sandbox.report("--view calls --to 1s").rows().is_empty());
    assert!(sandbox.report("--view calls --from 2.8s").rows().is_empty());
}

#[test]
fn outside_the_window_even_calls_all_runs_patched() {
    let sandbox = Sandbox::with("hot");
    assert_has(
        &sandbox
            .ok("taillight record --calls all --delay 1h ./hot pthread_exit")
            .err,
        &["after the --delay"],
    );
    sandbox.ok("taillight record --calls all --duration 100ms ./hot pthread_exit");
}
