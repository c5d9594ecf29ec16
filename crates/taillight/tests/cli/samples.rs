//! Sampling programs that were not built for it, and unwinding their stacks.

use crate::sandbox::{ONE_CPU, Report, Sandbox, TRACED, assert_has, fields, is_root, skip};

const STOCK: &str = "-O2 -fomit-frame-pointer";
const WITH_FRAME_POINTERS: &str = "-O2 -fno-omit-frame-pointer";

fn stock(name: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.compile("gcc", name, STOCK);
    sandbox
}

impl Report {
    fn complete_stacks(&self) -> f64 {
        self.0["trust"]["complete_stacks"].as_f64().unwrap()
    }

    /// The heaviest path to a function, as in `main;parse;`.
    #[track_caller]
    fn path_to(&self, name: &str) -> String {
        let paths = self
            .rows()
            .iter()
            .map(|row| (row["path"].as_array().unwrap(), row["count"].as_u64()));
        let (path, _) = paths
            .filter(|it| it.0.last().unwrap() == name)
            .max_by_key(|it| it.1)
            .expect(name);
        path.iter()
            .map(|name| format!("{};", name.as_str().unwrap()))
            .collect()
    }
}

#[track_caller]
fn assert_split(samples: &Report, within: f64) {
    let (heavy, light) = (
        samples.figure("heavy", "total_share"),
        samples.figure("light", "total_share"),
    );
    assert!(
        (heavy / (heavy + light) - 0.75).abs() < within,
        "{heavy} and {light}"
    );
    assert!(samples.complete_stacks() > 0.98, "{}", samples.0["trust"]);
}

#[test]
fn a_known_split_is_found_without_root_with_inlined_frames_and_lines() {
    let sandbox = Sandbox::new();
    sandbox.compile("gcc", "split", &format!("{STOCK} -g"));
    sandbox.ok("taillight record -F 4999 ./split 1 30");
    let samples = sandbox.report("--view samples");
    assert_split(&samples, 0.03);
    assert_eq!(samples.rows()[0]["name"], "churn");
    assert!(
        samples.figure("descend", "total_share") <= 1.0,
        "recursion counts once"
    );
    assert_has(
        &sandbox.report("--view tree").path_to("churn"),
        &[&format!("main;{}heavy;churn;", "descend;".repeat(31))],
    );
    let heavy = sandbox.report("--view samples --name heavy");
    assert_eq!(
        (
            &heavy.row("heavy")["callers"][0]["name"],
            &heavy.row("heavy")["callees"][0]["name"]
        ),
        (&"descend".into(), &"churn".into())
    );
    assert_has(
        heavy.row("heavy")["lines"][0]["name"].as_str().unwrap(),
        &["split.c:"],
    );
    assert_has(
        &sandbox.ok("taillight report -i taillight.tl --stdio").out,
        &["Where the CPU time went", "churn", "--view samples"],
    );
}

#[test]
fn stacks_are_whole_with_each_linker_and_without_names() {
    let sandbox = Sandbox::new();
    for (compiler, flags) in [
        ("clang", "-fuse-ld=lld"),
        ("gcc", "-fuse-ld=mold -no-pie"),
        ("gcc", "-static"),
    ] {
        sandbox.compile(compiler, "split", &format!("{STOCK} {flags}"));
        sandbox.ok("taillight record -F 4999 ./split 0.3");
        assert_split(&sandbox.report("--view samples"), 0.1);
    }
    sandbox.compile("gcc", "split", STOCK);
    sandbox
        .ok("mkdir debug && cp split debug && strip split && taillight record -F 4999 ./split 0.3");
    let samples = sandbox.report("--view samples");
    assert!(
        samples.rows()[0]["name"]
            .as_str()
            .unwrap()
            .starts_with("split+0x")
    );
    assert!(
        samples.rows()[0]["self_share"].as_f64() > Some(0.5),
        "one function is one row"
    );
    assert_split(&sandbox.report("--view samples --debug-dir debug"), 0.1);
}

#[test]
fn unwinding_passes_signal_handlers_realigned_frames_assembly_and_the_vdso() {
    let sandbox = stock("frames");
    for (kind, leaf, parts) in [
        ("signal", "spin", ["main;interrupted;", "on_signal;spin;"]),
        ("realigned", "spin", ["main;realigned;", ";spin;"]),
        ("assembly", "by_label", ["main;", ";run_assembly;by_label;"]),
        ("vdso", "read_clock", ["main;", ";read_clock;"]),
    ] {
        sandbox.ok(&format!("taillight record ./frames {kind}"));
        let tree = sandbox.report("--view tree");
        assert_has(&tree.path_to(leaf), &parts);
        assert!(tree.complete_stacks() > 0.95, "{kind}: {}", tree.0["trust"]);
    }
    assert!(
        sandbox
            .report("--view samples")
            .rows()
            .iter()
            .any(|row| row["module"] == "[vdso]")
    );
}

#[test]
fn a_stack_deeper_than_the_copy_is_marked_and_the_fix_works() {
    let sandbox = stock("frames");
    assert_has(
        &sandbox.ok("taillight record ./frames roomy").err,
        &["stacks are complete", "dwarf,65528"],
    );
    assert_eq!(
        sandbox.report("--view tree").path_to("spin"),
        "[incomplete stack];roomy;spin;"
    );
    sandbox.ok("taillight record --call-graph dwarf,65528 ./frames roomy");
    assert_has(
        &sandbox.report("--view tree").path_to("spin"),
        &["main;roomy;spin;"],
    );
}

#[test]
fn generated_code_gets_its_name_from_the_perf_map() {
    let sandbox = stock("frames");
    let map = sandbox.ok("taillight record ./frames generated").out;
    std::fs::remove_file(map.trim()).unwrap();
    assert_has(
        &sandbox.report("--view tree").path_to("script: hot loop"),
        &["main;run_generated;script: hot loop;"],
    );
}

#[test]
fn broken_frame_pointers_are_named_and_sound_ones_are_whole() {
    let sandbox = stock("split");
    assert_has(
        &sandbox
            .ok("taillight record -g --call-graph fp ./split 0.3 100")
            .err,
        &["stacks are complete", "-fno-omit-frame-pointer"],
    );
    assert!(sandbox.report("--view samples").complete_stacks() < 0.1);
    sandbox.compile("gcc", "split", WITH_FRAME_POINTERS);
    sandbox.ok("taillight record -F 4999 --call-graph fp ./split 0.3 100");
    assert_split(&sandbox.report("--view samples"), 0.1);
    assert_has(
        &sandbox.report("--view tree").path_to("heavy"),
        &[&format!("main;{}heavy;", "descend;".repeat(101))],
    );
}

#[test]
fn new_threads_and_children_are_followed_by_perf_events_and_by_the_timer() {
    let sandbox = stock("frames");
    sandbox.compile("gcc", "deny", "");
    for front in ["", "./deny perf"] {
        sandbox.ok(&format!(
            "{front} taillight record -- sh -c './frames others; true'"
        ));
        let samples = sandbox.report("--view samples");
        assert!(
            ["in_thread", "in_child"]
                .iter()
                .all(|name| samples.figure(name, "total_share") > 0.3),
            "{front}"
        );
        assert!(samples.complete_stacks() > 0.95);
    }
}

#[test]
fn where_perf_events_are_denied_a_timer_gives_stacks_and_the_report_says_what_is_missing() {
    let sandbox = stock("split");
    sandbox.compile("gcc", "deny", "");
    sandbox.ok("./deny perf taillight record --calls off --counters page-faults ./split 2");
    let samples = sandbox.report("--view samples");
    assert_split(&samples, 0.15);
    assert_has(
        &samples.warnings(),
        &[
            "perf events are denied",
            "scheduling",
            "page-faults is not measured",
        ],
    );
    let thread = &sandbox.report("--view threads").rows()[0].clone();
    assert!(thread["preempted_ns"].is_null() && thread["page_faults"].is_null());
    assert!(
        (1.8e9..2.3e9).contains(&thread["cpu_ns"].as_f64().unwrap()),
        "{thread}"
    );
    assert_has(
        &sandbox.fails("./deny perf taillight record -p $$", 1),
        &["cannot attach", "denied"],
    );
}

#[test]
fn an_ioctl_storm_does_not_vanish_without_root() {
    let sandbox = stock("storm");
    sandbox.ok("taillight record ./storm 0.5");
    let syscalls = sandbox.report("--view syscalls");
    assert!(syscalls.figure("[in kernel]", "share") > 0.2);
    assert!(
        sandbox
            .report("--view samples")
            .figure("[in kernel]", "self_share")
            > 0.2
    );
    assert_has(&syscalls.warnings(), &["-e cpu-timer"]);

    sandbox.ok("taillight record -e cpu-timer ./storm 0.5");
    let top = sandbox.report("--view syscalls").rows()[0].clone();
    assert_eq!(
        (&top["name"], &top["callers"][0]["name"]),
        (&"ioctl".into(), &"read_register".into())
    );
}

#[test]
fn with_root_an_ioctl_storm_has_its_caller_and_its_kernel_functions() {
    if !is_root() {
        return skip("only root may sample the kernel");
    }
    let sandbox = Sandbox::privileged();
    sandbox.compile("gcc", "storm", WITH_FRAME_POINTERS);
    let storm = sandbox.start("./storm");
    sandbox.ok(&format!(
        "taillight record -F 499 -g --call-graph fp -p {} -- sleep 1",
        storm.child.id()
    ));
    let syscalls = sandbox.report("--view syscalls");
    let top = &syscalls.rows()[0];
    assert_eq!(
        (&top["name"], &top["callers"][0]["name"]),
        (&"ioctl".into(), &"read_register".into())
    );
    assert_has(&top["kernel_functions"].to_string(), &["pipe_ioctl"]);
    assert!(syscalls.complete_stacks() > 0.95);
    assert_has(
        &sandbox.ok("taillight report --stdio").out,
        &["1. read_register takes", "of it in ioctl"],
    );
}

#[test]
fn a_muted_function_shows_its_share_of_the_samples() {
    let sandbox = Sandbox::new();
    sandbox.compile("gcc", "split", TRACED);
    sandbox.ok("taillight record --budget 0.01% -F 4999 ./split 0.5");
    let calls = sandbox.calls();
    assert_eq!(calls.row("churn")["muted"], true);
    assert!(calls.figure("churn", "sample_share") > 0.5);
    assert_has(
        &sandbox.report("--view tree --samples").path_to("churn"),
        &["heavy;churn;"],
    );
}

#[test]
fn events_that_cannot_be_had_are_named() {
    let sandbox = stock("split");
    assert_has(
        &sandbox.fails("taillight record -e cache-miss true", 1),
        &["Near names: cache-misses"],
    );
    assert_has(
        &sandbox.fails("taillight record -e 'syscalls:*' true", 1),
        &["timing", "--view syscalls"],
    );
    assert!(!sandbox.path("taillight.tl").exists());
    // No processor has this one, and the other reads 0 without root.
    let err = sandbox
        .ok("taillight record -e node-prefetch-misses --counters context-switches ./split 0.1")
        .err;
    assert_has(
        &err,
        &[
            "node-prefetch-misses is not measured",
            "context-switches is not measured",
        ],
    );
    assert!(sandbox.report("--view counters").row("context-switches")["total"].is_null());
    assert!(sandbox.report("--view samples").figure("heavy", "self") > 0.0);
    assert_has(
        &sandbox.fails("taillight report --event node-prefetch-misses", 1),
        &["was not measured"],
    );
}

#[test]
fn buffers_shrink_to_fit_a_low_limit_on_locked_memory() {
    let sandbox = stock("split");
    // What each user may lock beyond the limit is shared with the other tests.
    sandbox.ok("ulimit -l $((200 * $(nproc --all))); taillight record -F 199 ./split 0.3");
    assert!(sandbox.report("--view samples").figure("heavy", "self") > 0.0);
}

#[test]
fn samples_that_are_dropped_are_counted_and_are_not_taken_for_time_in_the_kernel() {
    let sandbox = stock("split");
    // Some stops find the recorder still reading what the last one left, so that a buffer fills while it
    // is being read. The kernel counts a loss only with the next record on the same CPU, hence the last run.
    let stops = "for ms in 1 2 3 4 1 2 3 4; do kill -STOP $PPID; ./split 0.15; kill -CONT $PPID; sleep 0.00$ms; done";
    sandbox.ok(&format!(
        "taillight record -F 9999 -- {ONE_CPU} sh -c 'sleep 0.5; {stops}; exec ./split 0.6'"
    ));
    let samples = sandbox.report("--view samples");
    assert!(samples.0["trust"]["lost_events"].as_u64() > Some(1000) && !samples.is_complete());
    // The processes' start-up is in the kernel. One stop's loss would add some 1,200 samples to it.
    let in_kernel = samples.figure("[in kernel]", "self");
    assert!(in_kernel < 1000.0, "{in_kernel}");
    assert!(samples.figure("heavy", "self") > in_kernel);
}

#[test]
fn the_fields_of_the_views_of_samples_are_as_promised() {
    let sandbox = stock("storm");
    sandbox.ok("taillight record -e cpu-timer ./storm 0.2");
    for (view, expected) in [
        (
            "samples",
            "name self total self_share total_share module source kernel estimated",
        ),
        (
            "syscalls",
            "name samples share cpu_ns callers kernel_functions count total_ns p50_ns p99_ns max_ns",
        ),
        (
            "counters",
            "name unit total missing values from_ns interval_ns steady_from_ns spikes_ns",
        ),
        (
            "threads",
            "pid tid thread rank cpu_ns kernel_ns preempted_ns blocked_ns longest_preempted_ns preemptions blocks \
             migrations page_faults samples cpus stopped_ns",
        ),
    ] {
        assert_eq!(
            fields(&sandbox.report(&format!("--view {view}")).rows()[0]),
            expected
        );
    }
    let trust = &sandbox.report("--view samples").0["trust"];
    assert_eq!(
        fields(trust),
        "complete lost_events warnings event samples complete_stacks"
    );
}
