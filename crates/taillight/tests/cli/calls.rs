//! What has broken other tracers in following calls.

use std::collections::BTreeMap;

use crate::sandbox::{Sandbox, TRACED, assert_has};

#[test]
fn every_compiler_and_code_style_gives_the_same_sequence() {
    let sandbox = Sandbox::new();
    for compiler in ["gcc", "clang"] {
        for flags in [
            "-O0",
            "-O2",
            "-Os",
            "-O2 -fno-plt",
            "-O2 -fno-omit-frame-pointer -fstack-protector-all",
            "-O2 -mcmodel=large",
        ] {
            sandbox.compile(
                compiler,
                "nested",
                &format!("-finstrument-functions {flags}"),
            );
            sandbox.record_all("./nested");
            assert_eq!(
                sandbox.sequences(""),
                ["main(branch(leaf inlined(leaf)) grows(inlined(leaf)))"],
                "{compiler} {flags}"
            );
        }
    }
}

#[test]
fn clang_after_inlining_leaves_out_what_was_inlined() {
    let sandbox = Sandbox::new();
    sandbox.compile(
        "clang",
        "nested",
        "-O2 -finstrument-functions-after-inlining",
    );
    sandbox.record_all("./nested");
    assert_eq!(
        sandbox.sequences(""),
        ["main(branch(leaf leaf) grows(leaf))"]
    );
}

#[test]
fn an_exit_hook_that_is_jumped_to_is_an_exit_like_any_other() {
    let sandbox = Sandbox::with("nested");
    sandbox.ok("objdump -d --disassemble=branch nested | grep 'jmp.*__cyg_profile_func_exit'");
    sandbox.record_all("./nested");
    assert_eq!(sandbox.calls().row("branch")["inferred"], 0);
    assert!(sandbox.calls().row("branch")["max_ns"].is_u64());
}

#[test]
fn longjmp_and_pthread_exit_close_what_they_skip() {
    let sandbox = Sandbox::new();
    for (compiler, level) in [("gcc", "-O0"), ("gcc", "-O2"), ("clang", "-O2")] {
        sandbox.compile(
            compiler,
            "jumps",
            &format!("{level} -finstrument-functions -Wno-infinite-recursion"),
        );
        sandbox.record_all("./jumps");
        let main = "main(through(jump!)! large(leaf) recurse(recurse(recurse(jump!)!)!) leaf)";
        assert_eq!(
            sandbox.sequences(""),
            [main, "thread(quit!)!"],
            "{compiler} {level}"
        );
        let calls = sandbox.calls();
        assert_eq!(calls.row("jump")["inferred"], 2);
        assert!(
            calls.row("jump")["mean_ns"].is_null(),
            "an inferred end gives no duration"
        );
    }
}

#[test]
fn exceptions_leave_the_next_call_under_the_right_parent() {
    let sandbox = Sandbox::new();
    for (compiler, thrown) in [("g++", "(app::fail)"), ("clang++", "(app::fail!)!")] {
        for flags in ["", "-static-libstdc++"] {
            sandbox.compile(compiler, "exceptions", &format!("{TRACED} {flags}"));
            sandbox.record_all("./exceptions");
            assert_eq!(
                sandbox.sequences(""),
                [format!("main(app::Parser::parse{thrown} app::large)")]
            );
        }
    }
    assert_eq!(
        sandbox
            .report("--view calls --name app::Parser::parse")
            .names(),
        ["app::Parser::parse(char const*) const"]
    );
}

#[test]
fn coroutines_keep_their_counts_and_a_bounded_depth() {
    let sandbox = Sandbox::with("coroutines");
    sandbox.record_all("./coroutines");
    let calls = sandbox.calls();
    assert_eq!(
        ["coroutine", "step", "yield", "work"].map(|name| calls.count(name)),
        [3, 6000, 6000, 12000]
    );
    let deepest = sandbox
        .report("--view tree")
        .rows()
        .iter()
        .map(|row| row["path"].as_array().unwrap().len())
        .max();
    assert!(deepest.unwrap() <= 12, "{deepest:?}");
    assert!(calls.row("main")["max_ns"].is_u64());
}

fn numbers(line: &str) -> Vec<u64> {
    line.split_whitespace()
        .map(|word| word.parse().unwrap())
        .collect()
}

#[test]
fn a_signal_in_the_middle_of_a_hook_loses_neither_event() {
    let sandbox = Sandbox::with("signals");
    let made = numbers(&sandbox.record_all("./signals").out);
    let calls = sandbox.calls();
    assert_eq!([calls.count("in_handler"), calls.count("leaf")], made[..]);
    assert!(calls.rows().iter().all(|row| row["inferred"] == 0) && calls.is_complete());
}

#[test]
fn a_handler_that_jumps_out_of_a_hook_does_not_stall_the_ring() {
    let sandbox = Sandbox::with("signals");
    let made = numbers(&sandbox.record_all("./signals jump").out);
    let calls = sandbox.calls();
    assert_eq!(calls.count("in_handler"), made[0]);
    assert!((made[1]..=made[1] + made[0]).contains(&calls.count("leaf")));
    assert!(calls.row("main")["max_ns"].is_u64());
    // On a slow machine a few handlers really nest, as `siglongjmp` unblocks the next signal.
    let tree = sandbox.report("--view tree");
    assert!(tree.rows().len() < 300, "3,000 jumps do not pile up");
    let leaves = tree
        .rows()
        .iter()
        .filter(|row| row["path"].as_array().unwrap().last().unwrap() == "leaf");
    assert_eq!(
        leaves
            .map(|row| row["path"].to_string())
            .collect::<Vec<_>>(),
        [r#"["main","leaf"]"#]
    );
}

#[test]
fn an_instrumented_malloc_memcpy_or_clock_is_never_entered_from_a_hook() {
    let sandbox = Sandbox::new();
    sandbox.compile("gcc", "allocator", &format!("{TRACED} -fno-builtin"));
    for clock in ["cycles", "kernel"] {
        sandbox.ok(&format!(
            "TAILLIGHT_CLOCK={clock} taillight record --calls all ./allocator"
        ));
        assert_has(
            &sandbox.sequences("")[1],
            &[&format!("thread({})", ["malloc free"; 100].join(" "))],
        );
        assert_eq!(
            sandbox.report("--view calls").names(),
            ["calloc", "free", "main", "malloc", "thread"]
        );
    }
}

#[test]
fn other_allocators_and_preloads_are_kept() {
    let sandbox = Sandbox::with("jumps");
    for library in ["libjemalloc.so.2", "libtcmalloc_minimal.so.4"] {
        let script = format!("grep -q {library} /proc/self/maps && ./jumps");
        let ran = sandbox.ok(&format!(
            "LD_PRELOAD={library} taillight record -- sh -c '{script}'"
        ));
        assert_eq!(
            (sandbox.calls().count("leaf"), ran.err.lines().count()),
            (2, 1),
            "{}",
            ran.err
        );
    }
}

#[test]
fn the_runtime_imports_nothing_that_allocates_or_locks_on_a_hooks_path() {
    let sandbox = Sandbox::new();
    let imports = sandbox
        .ok("taillight record -- sh -c 'nm -D --undefined-only --format=just-symbols $LD_PRELOAD'")
        .out;
    let imports: Vec<_> = imports
        .lines()
        .filter_map(|line| line.split('@').next())
        .filter(|name| !name.starts_with("_ITM"))
        .collect();
    // A hook reaches only `pthread_self`, and `pthread_setspecific`, which only stores for the first 32 keys.
    let allowed = [
        "__cxa_finalize",
        "__errno_location",
        "__register_atfork",
        "dl_iterate_phdr",
        "dlsym",
        "environ",
        "pthread_key_create",
        "pthread_self",
        "pthread_setspecific",
        "sigaction",
    ];
    assert_eq!(imports, allowed);
}

#[test]
fn registers_errno_and_page_faults_are_as_without_tracing() {
    let sandbox = Sandbox::with("registers");
    let expected = sandbox.ok("./registers").out;
    assert_eq!(sandbox.record_all("./registers").out, expected);
    assert_eq!(
        sandbox.ok("taillight record ./registers may-fault").out,
        expected
    );
}

#[test]
fn address_sanitizer_still_starts() {
    let sandbox = Sandbox::new();
    sandbox.compile("gcc", "nested", &format!("{TRACED} -fsanitize=address"));
    sandbox.ok("ASAN_OPTIONS=detect_leaks=0 taillight record ./nested");
    assert_eq!(sandbox.calls().count("leaf"), 3);
}

#[test]
fn recursion_never_adds_nested_time_twice() {
    let sandbox = Sandbox::with("recursion");
    sandbox.record_all("./recursion 20 3");
    let calls = sandbox.calls();
    assert_eq!(
        (calls.count("fib"), &calls.row("fib")["inferred"]),
        (21891, &0.into())
    );
    assert_eq!(
        calls.figure("fib", "raw_total_ns"),
        calls.figure("fib", "raw_max_ns")
    );
    let selves: f64 = calls
        .rows()
        .iter()
        .map(|row| row["raw_self_ns"].as_f64().unwrap())
        .sum();
    assert_eq!(selves, calls.figure("main", "raw_total_ns"));
}

#[test]
fn calls_past_the_depth_limit_are_counted_and_named_in_a_warning() {
    let sandbox = Sandbox::with("recursion");
    sandbox.record_all("./recursion 1 40000");
    let calls = sandbox.calls();
    assert_eq!(
        (calls.count("dive"), &calls.row("dive")["inferred"]),
        (40001, &0.into())
    );
    assert_has(&calls.warnings(), &["nested over 16383 deep"]);
    assert_eq!(
        sandbox.report("--view tree --name after").rows()[1]["path"],
        serde_json::json!(["main", "after"])
    );
}

#[test]
fn a_full_ring_drops_and_counts_and_nothing_is_timed_across_the_gap() {
    let sandbox = Sandbox::with("overflow");
    assert_has(
        &sandbox.ok("taillight record --calls all ./overflow").err,
        &["dropped", "--lossless"],
    );
    let calls = sandbox.calls();
    assert!(!calls.is_complete() && calls.row("flood")["max_ns"].is_null());
    // Only the calls that were open at a gap lack an entry or an exit.
    let recorded: u64 = calls
        .rows()
        .iter()
        .map(|row| 2 * row["count"].as_u64().unwrap())
        .sum();
    let all = recorded + calls.0["trust"]["lost_events"].as_u64().unwrap();
    assert!(all.abs_diff(2 * (6_000_000 + 100 + 2)) <= 10, "{all}");
    assert!(calls.count("after") > 0);
}

#[test]
fn lossless_waits_and_books_the_wait_to_the_recorder() {
    let sandbox = Sandbox::with("overflow");
    sandbox.ok("taillight record --calls all --lossless -F 0 ./overflow");
    let calls = sandbox.calls();
    assert_eq!(
        (calls.count("leaf"), calls.is_complete()),
        (6_000_000, true)
    );
    let waited = sandbox.report("").0["cost"]["waited_ns"].as_f64().unwrap();
    assert!(
        waited >= 90e6,
        "the recorder was stopped for 100 ms of it, not {waited} ns"
    );
    assert!(calls.figure("flood", "total_ns") <= calls.figure("flood", "raw_total_ns") - waited);
}

#[test]
fn with_no_shared_memory_the_program_runs_untraced_and_is_told_why() {
    let sandbox = Sandbox::with("recursion");
    sandbox.compile("gcc", "deny", "");
    let ran = sandbox.ok("taillight record ./deny shared-memory ./recursion 10 0");
    assert_eq!(ran.out, "55 1\n");
    assert_has(&ran.err, &["ran untraced", "No space left"]);
    assert!(!sandbox.calls().is_complete());
}

#[test]
fn both_clocks_time_a_sleep_as_at_least_that_long() {
    let sandbox = Sandbox::with("poller");
    for clock in ["cycles", "kernel"] {
        sandbox.ok(&format!(
            "TAILLIGHT_CLOCK={clock} taillight record ./poller 10"
        ));
        let (calls, run) = (
            sandbox.calls(),
            sandbox.report("").0["run"]["duration_ns"].as_f64().unwrap(),
        );
        assert!(
            calls.figure("process", "raw_min_ns") >= 200e3
                && calls.figure("main", "raw_total_ns") <= run
        );
    }
}

#[test]
fn counts_equal_uftraces_on_a_real_program() {
    let sandbox = Sandbox::new();
    sandbox.compile("gcc", "images", "-O1 -finstrument-functions -w");
    sandbox.record_all("./images");
    let calls = sandbox.calls();
    let ours: BTreeMap<_, _> = calls
        .names()
        .into_iter()
        .map(|name| (name, calls.count(name)))
        .collect();
    let report = sandbox
        .ok("uftrace record --no-libcall --no-event ./images && uftrace report --no-pager -f call")
        .out;
    let rows = report
        .lines()
        .skip(2)
        .filter_map(|line| line.trim().split_once("  "));
    let theirs: BTreeMap<_, u64> = rows
        .map(|(count, name)| (name.trim(), count.parse().unwrap()))
        .collect();
    assert!(ours.len() > 60 && ours.values().sum::<u64>() > 100_000);
    assert_eq!(ours, theirs);
}
