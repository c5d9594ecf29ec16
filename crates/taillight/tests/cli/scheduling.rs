//! CPU time, page faults and counters.

use crate::sandbox::{Sandbox, TRACED, assert_has, skip};

#[test]
fn calls_have_cpu_time_beside_wall_time_and_events_have_the_cpu() {
    let sandbox = Sandbox::with("phases");
    sandbox.ok("taillight record -- taskset -c 0 ./phases");
    let calls = sandbox.calls();
    assert!(calls.figure("doze", "total_ns") > 0.6e9 && calls.figure("doze", "cpu_ns") < 0.06e9);
    assert!(calls.figure("work", "cpu_ns") > 0.23e9);
    let tree = sandbox.report("--view tree --name doze");
    assert_eq!(
        tree.rows().last().unwrap()["cpu_ns"],
        calls.row("doze")["cpu_ns"]
    );
    let events = sandbox.report("--view events --name work");
    let entries = Vec::from_iter(events.rows().iter().filter(|row| row["event"] == "enter"));
    assert!(!entries.is_empty() && entries.iter().all(|row| row["cpu"] == 0));
    let thread = sandbox.report("--view threads --thread phases").rows()[0].clone();
    assert!(
        thread["blocks"].as_u64() >= Some(60) && thread["blocked_ns"].as_f64() > Some(0.6e9),
        "{thread}"
    );

    sandbox.compile("gcc", "deny", "");
    sandbox.ok("./deny perf taillight record ./phases");
    assert!(sandbox.calls().row("doze")["cpu_ns"].is_null());
}

#[test]
fn two_threads_on_one_cpu_are_preempted_and_not_blocked() {
    let sandbox = Sandbox::new();
    sandbox.compile("gcc", "split", "-O2");
    sandbox.ok("taillight record -- taskset -c 0 sh -c './split 0.3 & ./split 0.3; wait'");
    let threads = sandbox.report("--view threads --thread split");
    assert_eq!(threads.rows().len(), 2);
    for row in threads.rows() {
        assert!(
            row["preempted_ns"].as_f64() > Some(0.1e9) && row["cpu_ns"].as_f64() > Some(0.29e9),
            "{row}"
        );
        assert!(
            row["blocks"].as_u64().unwrap() < row["preemptions"].as_u64().unwrap()
                && row["cpus"] == serde_json::json!([0]),
            "{row}"
        );
    }
}

#[test]
fn page_faults_are_counted_exactly_and_have_stacks_a_warm_up_and_a_spike() {
    let sandbox = Sandbox::new();
    sandbox.compile("gcc", "phases", "-O2");
    sandbox.ok("taillight record ./phases");
    let counters = sandbox.report("--view counters --name touch");
    let faults = counters.row("page-faults");
    assert_eq!(
        (&faults["total"], &counters.0["functions"][0]["name"]),
        (&6000.0.into(), &"touch".into())
    );
    assert!(
        faults["steady_from_ns"].as_u64().unwrap()
            < faults["spikes_ns"]
                .as_array()
                .unwrap()
                .last()
                .unwrap()
                .as_u64()
                .unwrap()
    );
    assert_has(
        &sandbox.ok("taillight report --view counters").out,
        &["warm-up, until", "spikes at"],
    );
    // The kernel adapts the period of these samples, so only the first faults are sure to have one.
    let by_default = sandbox.report("--view samples --event page-faults");
    assert!(!by_default.rows().is_empty());

    sandbox.ok("taillight record -e page-faults -c 100 ./phases");
    let samples = sandbox.report("--view samples");
    assert!(
        (samples.figure("burst", "total") - 20.0).abs() <= 3.0
            && (samples.figure("warm_up", "total") - 40.0).abs() <= 3.0
    );
}

#[test]
fn a_window_holds_only_its_own_samples() {
    let sandbox = Sandbox::new();
    sandbox.compile("gcc", "split", "-O2");
    // The delay includes the recorder's own start-up, and the program must be running when it ends.
    sandbox.ok("taillight record --calls compiled --delay 1s --duration 300ms ./split 1.6");
    let events = sandbox.report("--view events");
    assert!(
        events
            .rows()
            .iter()
            .all(|row| (1_000_000_000..=1_300_000_000).contains(&row["time_ns"].as_u64().unwrap()))
    );
    assert!(events.rows().iter().any(|row| row["event"] == "sample"));
    let thread = sandbox.report("--view threads").rows()[0].clone();
    assert_eq!(
        ["cpu_ns", "preempted_ns", "blocked_ns"]
            .iter()
            .map(|field| thread[field].as_u64().unwrap())
            .sum::<u64>(),
        300_000_000
    );
}

#[test]
fn hardware_counters_give_ipc_or_are_named_as_missing() {
    let sandbox = Sandbox::new();
    sandbox.compile("gcc", "split", "-O2");
    sandbox.ok("taillight record --counters cycles,instructions,task-clock ./split 0.5");
    let counters = sandbox.report("--view counters");
    assert!(counters.figure("task-clock", "total") > 0.3e9);
    if let Some(why) = counters.row("cycles")["missing"].as_str() {
        assert!(counters.row("cycles")["total"].is_null() && !counters.names().contains(&"IPC"));
        return skip(&format!("real counters are not tested, because {why}"));
    }
    assert!((0.1..8.0).contains(&counters.figure("IPC", "total")));
}

#[test]
fn a_kept_function_gets_exact_counts_from_a_stand_in_pmu_and_a_reason_without_one() {
    let sandbox = Sandbox::with("fake_pmu");
    sandbox.compile("gcc", "phases", TRACED);
    assert_has(
        &sandbox
            .ok("taillight record --keep work --counters task-clock ./phases")
            .err,
        &["lack exact counts"],
    );
    if sandbox
        .ok("cat /sys/bus/event_source/devices/cpu*/rdpmc || true")
        .out
        .contains('2')
    {
        return skip("rdpmc is allowed to everyone here, so it cannot be stood in for");
    }
    sandbox.ok("taillight record --keep counted --counters task-clock ./fake_pmu");
    let calls = sandbox.report("--view counters").0["calls"].clone();
    assert_eq!(
        (calls.as_array().unwrap().len(), &calls[0]["name"]),
        (1, &"counted".into())
    );
    assert_eq!(
        (&calls[0]["min"], &calls[0]["max"]),
        (&1000.into(), &1000.into())
    );
}

#[test]
fn doctor_looks_at_everything_and_each_limit_has_its_remedy() {
    let sandbox = Sandbox::new();
    sandbox.compile("gcc", "deny", "");
    let report = crate::sandbox::Report(
        serde_json::from_str(&sandbox.ok("./deny perf taillight doctor --json").out).unwrap(),
    );
    assert_eq!(
        report.names(),
        [
            "IRQ affinity",
            "NUMA",
            "PMU",
            "clock",
            "governor",
            "huge pages",
            "isolated cores",
            "memlock",
            "permissions",
            "stalls"
        ]
    );
    assert!(
        report
            .rows()
            .iter()
            .all(|row| (row["status"] == "limited") == row["remedy"].is_string())
    );
    assert_has(
        report.row("permissions")["finding"].as_str().unwrap(),
        &["denied"],
    );
}
