//! The runtime adds no thread, wait or system call to the target, and keeps within the target's limits.

use crate::sandbox::{ONE_CPU, Sandbox, TRACED, assert_has, is_root, skip};

/// The ways to run a program with the runtime in it.
const WRAPPERS: [&str; 3] = [
    "taillight run --",
    "taillight record --lossless --",
    "taillight record --lossless -e cpu-timer --",
];

/// Binding at start-up keeps the dynamic loader off the program's small stacks.
fn with_fragile() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.compile("gcc", "fragile", &format!("{TRACED} -Wl,-z,now"));
    sandbox
}

#[test]
fn a_program_with_one_thread_keeps_to_one() {
    let sandbox = with_fragile();
    for wrapper in WRAPPERS {
        sandbox.ok(&format!("timeout 60 {wrapper} ./fragile single-threaded"));
    }
    assert_eq!(sandbox.calls().row("hot")["muted"], true);
}

#[test]
fn mlockall_locks_the_programs_memory_alone_and_fails_only_where_it_would() {
    let sandbox = with_fragile();
    for wrapper in WRAPPERS {
        sandbox.ok(&format!("{wrapper} ./fragile lock-too-much"));
        sandbox.ok(&format!("{wrapper} ./fragile lock"));
    }
    assert!(sandbox.calls().count("work") > 0);
    if !is_root() {
        return skip("only root may lock without limit");
    }
    let privileged = Sandbox::privileged();
    privileged.compile("gcc", "fragile", TRACED);
    privileged.ok("taillight record ./fragile lock");
}

#[test]
fn a_limit_on_address_space_is_left_to_the_program() {
    let sandbox = with_fragile();
    // A limit that is set later cannot take back the tables, nor blocks that are in use.
    for command in [
        "prlimit --as=$((256 << 20)) ./fragile allocate 240",
        "./fragile allocate 180",
    ] {
        sandbox.record_all(command);
        assert_eq!(sandbox.calls().count("work"), 1_000_000, "{command}");
    }
}

#[test]
fn no_hook_needs_a_kilobyte_of_stack() {
    let sandbox = with_fragile();
    let bytes = |wrapper: &str| -> Vec<u32> {
        let out = sandbox.ok(&format!("{wrapper} ./fragile stack")).out;
        out.lines().map(|line| line.parse().unwrap()).collect()
    };
    let alone = bytes("");
    for wrapper in [
        "taillight record",
        "TAILLIGHT_CLOCK=kernel taillight record",
    ] {
        let recorded = bytes(&format!("{wrapper} --calls all --lossless"));
        assert_eq!(sandbox.calls().count("work"), 400_000);
        let most = recorded.iter().max().unwrap();
        assert!(*most < alone[0] + 1000, "{recorded:?}, alone {alone:?}");
    }
}

#[test]
fn the_timer_samples_a_handler_that_runs_on_a_small_signal_stack() {
    let sandbox = with_fragile();
    sandbox.ok("./fragile signal-stack");
    sandbox.ok("taillight record -e cpu-timer ./fragile signal-stack");
    let samples = sandbox.report("--view samples");
    assert!(samples.figure("burn_in_handler", "total_share") > 0.5);
}

#[test]
fn processes_come_and_go_while_the_recorder_is_stopped_and_are_all_recorded() {
    // Root's perf buffers are not shared with other tests, and hold all that happens meanwhile.
    let sandbox = Sandbox::privileged();
    sandbox.compile("gcc", "fragile", TRACED);
    // The program itself lets the recorder go on, so any wait for the recorder would be for ever.
    sandbox.ok("timeout 60 taillight record -F 0 ./fragile stop");
    let calls = sandbox.calls();
    assert_eq!((calls.count("work"), calls.warnings()), (30, "[]".into()));
    assert!(calls.row("work")["cpu_ns"].is_u64(), "{}", calls.0);
}

#[test]
fn a_recorder_that_is_killed_before_it_accepts_processes_leaves_no_segments() {
    let sandbox = with_fragile();
    // The pipe stays open until the program has ended.
    let out = sandbox.run("taillight record ./fragile kill | cat").out;
    let children: Vec<_> = out.lines().collect();
    assert_eq!(children.len(), 20);
    let segments = std::fs::read_to_string("/proc/sysvipc/shm").unwrap();
    for segment in segments.lines() {
        let creator = segment.split_whitespace().nth(4).unwrap();
        assert!(!children.contains(&creator), "{segment}");
    }
}

#[test]
fn the_child_of_a_signal_handler_returns_into_the_hook_that_was_interrupted() {
    let sandbox = with_fragile();
    // Under a lowered limit, the child's segment cannot take the place of its parent's.
    for mode in ["fork-in-handler", "fork-in-handler limited"] {
        sandbox.record_all(&format!("./fragile {mode}"));
    }
}

#[test]
fn a_library_with_hooks_that_is_loaded_after_mlockall_locks_nothing_of_taillights() {
    let sandbox = Sandbox::new();
    sandbox.compile("gcc", "fragile", "-O2");
    let plugin = format!("{TRACED} -shared -fPIC -DNAME=loaded -o libplugin.so");
    sandbox.compile("gcc", "plugin", &plugin);
    sandbox.ok("taillight record ./fragile lock-and-load");
    assert!(sandbox.calls().count("loaded") > 0);
}

#[test]
fn a_child_in_another_ipc_namespace_is_not_missing_in_silence() {
    let sandbox = with_fragile();
    if !sandbox.succeeds("./fragile new-namespace") {
        return skip("this user may not make namespaces");
    }
    let ran = sandbox.ok("taillight record ./fragile new-namespace");
    assert_has(&ran.err, &["ran untraced", "IPC namespace"]);
}

#[test]
fn a_quiet_thread_takes_little_more_than_a_page() {
    let sandbox = with_fragile();
    let kb = sandbox.number("taillight record ./fragile crowd");
    // The first process of a recording has 4 MB of blocks prepared.
    assert!(kb < 4096.0 + 1000.0 * 16.0, "{kb} kB");
    assert_eq!(sandbox.calls().count("work"), 1000);
}

#[test]
fn the_recorder_leaves_the_cpu_that_a_busy_thread_is_pinned_to() {
    if std::thread::available_parallelism().unwrap().get() < 2 {
        return skip("there is only one CPU");
    }
    with_fragile().ok("taillight record ./fragile pin");
}

#[test]
fn why_names_the_recorder_when_it_preempts() {
    let sandbox = Sandbox::with("hot");
    sandbox.ok(&format!(
        "{ONE_CPU} taillight record --calls all --lossless ./hot timed 0.3"
    ));
    sandbox.ok("taillight export --format tl -o copy.tl");
    for file in ["taillight.tl", "copy.tl"] {
        let why = sandbox.json(&format!("why {file} --name poll_once --top 50"));
        let mut causes = why
            .rows()
            .iter()
            .flat_map(|row| row["causes"].as_array().unwrap());
        assert!(
            causes.any(|cause| cause["kind"] == "preempted"
                && cause["where"]
                    .as_str()
                    .unwrap()
                    .starts_with("taillight (pid")),
            "{}",
            why.0
        );
    }
    assert_eq!(sandbox.report("--view threads").rows().len(), 1);
}

#[test]
fn a_program_with_a_seccomp_allow_list_is_traced_and_muted_and_its_child_is_spared() {
    let sandbox = Sandbox::with("filtered");
    for how in ["prctl", "syscall", "raw"] {
        let ran = sandbox.ok(&format!("taillight record ./filtered {how}"));
        let calls = sandbox.calls();
        assert!(calls.row("hot")["muted"] == true && calls.count("in_thread") == 1);
        assert_has(&ran.err, &["seccomp filter"]);
    }
}

#[test]
fn a_filter_that_leaves_no_safe_way_costs_only_the_recording_and_record_says_why() {
    let sandbox = Sandbox::with("filtered");
    sandbox.compile("gcc", "nested", TRACED);
    for command in [
        "./filtered strict",
        "./filtered prctl ./nested",
        "./filtered syscall ./nested",
        "./filtered raw ./nested",
        "-e cpu-timer ./filtered syscall",
    ] {
        let ran = sandbox.ok(&format!("taillight record {command}"));
        assert_has(&ran.err, &["seccomp filter"]);
        assert!(!sandbox.calls().is_complete());
    }
}

#[test]
fn the_runtimes_work_is_one_row_and_the_stated_cost_covers_it() {
    let sandbox = Sandbox::privileged();
    // These hook calls cannot be patched out, so muting leaves a cost that only samples show.
    sandbox.compile("gcc", "hot", &format!("{TRACED} -mcmodel=large"));
    sandbox.ok("taillight record ./hot timed 1");
    let samples = sandbox.report("--view samples --top 1000");
    let is_runtime = |row: &&serde_json::Value| {
        (row["module"].as_str()).is_some_and(|module| module.starts_with("taillight-runtime"))
    };
    let rows: Vec<_> = samples.rows().iter().filter(is_runtime).collect();
    assert!(
        matches!(rows[..], [row] if row["name"] == "[taillight]"),
        "{rows:?}"
    );
    let sampled = samples.figure("[taillight]", "self_share");
    let cost = &sandbox.report("").0["cost"];
    let stated = cost["worst_share"].as_f64().unwrap();
    assert!(
        sampled > 0.2 && stated > 0.75 * sampled,
        "{stated} for {sampled}"
    );
    assert!(cost["setup_ns"].as_u64() > Some(0));
}

#[test]
fn the_page_faults_of_a_growing_ring_are_not_the_programs() {
    let sandbox = Sandbox::with("overflow");
    // The recorder is stopped, so the thread faults in each page of its ring itself.
    sandbox.ok("taillight record --calls all ./overflow");
    let faults = &sandbox.report("").0["scheduling"]["page_faults"];
    assert!((1..1000).contains(&faults.as_u64().unwrap()), "{faults}");
}
