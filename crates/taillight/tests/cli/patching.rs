//! The calls of programs that have no hooks, which `record` starts.

use std::collections::BTreeMap;

use crate::sandbox::{Sandbox, assert_has, checkout, is_root, skip};

/// Each call in the source is then a call in the machine code.
const PLAIN: &str = "-O2 -g -fno-optimize-sibling-calls -fno-ipa-cp -fno-ipa-sra -fno-ipa-icf";

fn with_plain(name: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.compile("gcc", name, PLAIN);
    sandbox
}

/// The calls under `main`, without those of a static program's C library around it.
fn main_sequence(sandbox: &Sandbox) -> String {
    let all = &sandbox.sequences("")[0];
    let from_main = &all[all.rfind("main(").unwrap()..];
    let mut depth = 0;
    let end = from_main.find(|letter| {
        depth += i32::from(letter == '(') - i32::from(letter == ')');
        letter == ')' && depth == 0
    });
    from_main[..=end.unwrap()].into()
}

#[test]
fn every_compiler_and_way_of_linking_gives_the_same_sequence() {
    let sandbox = Sandbox::new();
    for compiler in ["gcc -fno-ipa-cp -fno-ipa-sra", "clang"] {
        for flags in [
            "-O0",
            "-O2",
            "-O1",
            "-O2 -no-pie",
            "-O2 -static",
            "-O2 -static-pie",
            "-O2 -fcf-protection=full",
        ] {
            sandbox.compile(
                compiler,
                "nested",
                &format!("{flags} -fno-optimize-sibling-calls -falign-functions=32"),
            );
            let ran = sandbox.ok("taillight record ./nested");
            assert_eq!(ran.err.lines().count(), 1, "{}", ran.err);
            assert_eq!(
                main_sequence(&sandbox),
                "main(branch(leaf leaf) grows(leaf))",
                "{compiler} {flags}"
            );
        }
    }
    assert_eq!(sandbox.calls().row("leaf")["traced_by"], "patch");
}

#[test]
fn a_stripped_program_has_its_calls_by_address() {
    let sandbox = with_plain("recursion");
    let address = sandbox
        .ok("nm recursion | awk '$3 == \"fib\" { print $1 }' && strip recursion")
        .out;
    sandbox.record_all("./recursion 15 0");
    let name = format!("recursion+0x{}", address.trim().trim_start_matches('0'));
    assert!(sandbox.calls().count(&name) > 100);
}

#[test]
fn compiled_means_that_nothing_is_patched() {
    let sandbox = with_plain("nested");
    sandbox.ok("taillight record --calls compiled ./nested");
    assert!(sandbox.calls().rows().is_empty());
}

#[test]
fn a_call_that_ends_in_a_jump_lasts_until_its_callee_returns() {
    let sandbox = Sandbox::new();
    sandbox.compile("gcc", "values", "-O2");
    sandbox.ok("objdump -d --disassemble=jumps values | grep 'jmp.*receive'");
    for flags in ["--calls all", "--calls off --probe jumps"] {
        sandbox.ok(&format!("taillight record {flags} ./values"));
        assert_has(
            &sandbox.sequences("")[0],
            &[&["jumps(receive)"; 3].join(" ")],
        );
    }
}

#[test]
fn the_planners_hazards_compute_the_same_under_the_recorder() {
    let sandbox = Sandbox::new();
    for name in ["call_each.c", "cases.inc", "hazards_x86_64.S"] {
        std::fs::copy(
            checkout(&format!("crates/planner/tests/programs/{name}")),
            sandbox.path(name),
        )
        .unwrap();
    }
    for linking in ["-pie", "-no-pie", "-static"] {
        let expected = sandbox
            .ok(&format!(
                "gcc {linking} call_each.c hazards_x86_64.S && ./a.out"
            ))
            .out;
        // With the kernel's clock, every hook takes the slow path.
        for clock in ["cycles", "kernel"] {
            let ran = sandbox.ok(&format!(
                "TAILLIGHT_CLOCK={clock} taillight record --calls all ./a.out"
            ));
            assert_eq!(ran.out, expected, "{linking} {clock}");
            let calls = sandbox.calls();
            for name in [
                "loop_to_first_byte",
                "calls_at_second_byte",
                "state_at_cold_jump",
                "computed_goto",
            ] {
                assert_eq!(
                    (calls.count(name), &calls.row(name)["inferred"]),
                    (4, &0.into()),
                    "{name}"
                );
            }
        }
    }
    assert_has(
        &sandbox.ok("taillight report --view unpatched").out,
        &["it runs on into the next function"],
    );
}

#[test]
fn every_kind_of_register_survives_both_paths_of_a_hook() {
    let sandbox = Sandbox::new();
    for linking in ["", "-static"] {
        sandbox.compile("gcc", "state", &format!("-O2 -fipa-ra {linking}"));
        let expected = sandbox.ok("./state").out;
        for clock in ["cycles", "kernel"] {
            let ran = sandbox.ok(&format!(
                "TAILLIGHT_CLOCK={clock} taillight record --calls all ./state"
            ));
            assert_eq!(ran.out, expected, "{linking} {clock}");
            assert_eq!(
                ["small", "scale", "extended"].map(|name| sandbox.calls().count(name)),
                [3000; 3]
            );
        }
    }
}

#[test]
fn longjmp_and_pthread_exit_close_what_they_skip() {
    let sandbox = Sandbox::new();
    sandbox.compile(
        "gcc",
        "jumps",
        &format!("{PLAIN} -O1 -falign-functions=32 -Wno-infinite-recursion"),
    );
    sandbox.record_all("./jumps");
    let main = "main(jump! large(leaf) recurse(recurse(recurse(jump!)!)!) leaf)";
    assert_eq!(sandbox.sequences(""), [main, "thread(quit!)!"]);
}

#[test]
fn an_exception_leaves_the_next_call_under_the_right_parent() {
    let sandbox = Sandbox::new();
    sandbox.compile("g++", "exceptions", PLAIN);
    sandbox.ok("taillight record ./exceptions");
    assert_eq!(
        sandbox.sequences(""),
        ["main(app::Parser::parse(app::fail!)! app::large)"]
    );
}

#[test]
fn the_programs_own_backtraces_and_exceptions_pass_through_stubs() {
    let sandbox = Sandbox::new();
    for linking in ["", "-static-libgcc -static-libstdc++", "-static"] {
        sandbox.compile(
            "g++",
            "unwinds",
            &format!("-O2 -fnon-call-exceptions {linking}"),
        );
        let ran = sandbox
            .ok("taillight record --calls off --keep tiny --keep 'load*' --lossless ./unwinds");
        assert_eq!(ran.out, "0 cut, 21 caught, 3 cleanups\n", "{linking}");
        assert_eq!(sandbox.calls().count("load(long const*)"), 3);
    }
}

#[test]
fn a_thread_that_is_cancelled_in_a_stub_runs_its_cleanups() {
    let sandbox = Sandbox::new();
    for linking in ["", "-static"] {
        sandbox.compile("g++", "cancels", &format!("-O2 -pthread {linking}"));
        assert_eq!(
            sandbox
                .ok("taillight record --calls off --keep tiny ./cancels")
                .out,
            "50\n"
        );
        assert!(sandbox.calls().count("tiny(int)") > 0);
    }
}

#[test]
fn samples_in_stubs_belong_to_the_patched_functions_stack() {
    let sandbox = Sandbox::new();
    for linking in ["", "-static"] {
        sandbox.compile("gcc", "recursion", &format!("{PLAIN} -O1 {linking}"));
        sandbox.ok("taillight record --calls off --keep fib --lossless -F 4000 ./recursion 31 0");
        let tree = sandbox.report("--view tree --samples");
        let paths = Vec::from_iter(tree.rows().iter().map(|row| row["path"].to_string()));
        assert!(
            paths
                .iter()
                .any(|path| path.contains(r#""fib","[taillight]""#)),
            "{paths:?}"
        );
        let is_broken = |path: &&String| {
            path.contains("[jit]") || (path.contains("fib") && !path.contains("main"))
        };
        assert_eq!(paths.iter().find(is_broken), None, "{linking}");
        assert!(
            tree.0["trust"]["complete_stacks"].as_f64().unwrap() > 0.98,
            "{}",
            tree.0["trust"]
        );
    }
}

#[test]
fn coroutines_and_signal_handlers_keep_their_counts() {
    let sandbox = with_plain("coroutines");
    sandbox.record_all("./coroutines");
    assert_eq!(
        ["step", "work"].map(|name| sandbox.calls().count(name)),
        [6000, 12000]
    );

    sandbox.compile("gcc", "signals", PLAIN);
    let made = sandbox.record_all("./signals").out;
    let calls = sandbox.calls();
    assert_eq!(
        format!("{} {}", calls.count("in_handler"), calls.count("leaf")),
        made.trim()
    );
    assert!(calls.rows().iter().all(|row| row["inferred"] == 0) && calls.is_complete());
}

#[test]
fn rust_and_fortran_programs_are_timed() {
    let sandbox = Sandbox::new();
    let source = checkout("crates/taillight/tests/programs/panics.rs");
    let mut rustc =
        std::process::Command::new(std::path::Path::new(env!("CARGO")).with_file_name("rustc"));
    assert!(
        rustc
            .args(["-O", &source, "-o"])
            .arg(sandbox.path("panics"))
            .status()
            .unwrap()
            .success()
    );
    assert_eq!(
        sandbox.record_all("./panics").out,
        sandbox.ok("./panics").out
    );
    let calls = sandbox.calls();
    assert_eq!(
        (
            calls.count("panics::check"),
            &calls.row("panics::check")["inferred"]
        ),
        (4, &2.into())
    );

    sandbox.ok("gfortran -O2 -fno-inline $PROGRAMS/relax.f90 -o relax && taillight record ./relax");
    assert_eq!(sandbox.calls().count("smooth_"), 100);
}

fn with_engine() -> Sandbox {
    let sandbox = with_plain("engine");
    sandbox.compile(
        "gcc",
        "engine",
        "-O2 -DLIBRARY -shared -fPIC -o libengine.so",
    );
    sandbox
}

#[test]
fn a_library_and_a_descendant_are_patched_once_they_are_busy() {
    let sandbox = with_engine();
    for command in ["./engine busy", "sh -c './engine busy; ./engine exec'"] {
        sandbox.ok(&format!("taillight record -- {command}"));
        let calls = sandbox.calls();
        assert!(
            (1..1500).contains(&calls.count("engine_step")),
            "{}",
            calls.0
        );
        assert_eq!(calls.row("engine_step")["count_is_lower_bound"], true);
        assert!(!calls.names().contains(&"in_child"));
        assert!(sandbox.report("").0["cost"]["stops"].as_u64().unwrap() > 0);
    }
}

#[test]
fn a_named_function_is_patched_each_time_that_its_library_is_loaded() {
    let sandbox = with_engine();
    for flags in [
        "--keep 'engine_*'",
        "--probe engine_step@./libengine.so",
        "--calls all",
    ] {
        sandbox.ok(&format!("taillight record {flags} ./engine reload"));
        assert_eq!(sandbox.calls().count("engine_step"), 40, "{flags}");
    }
}

#[test]
fn children_of_fork_vfork_and_exec_are_counted() {
    let sandbox = with_engine();
    for linking in ["", "-static -w"] {
        sandbox.compile("gcc", "engine", &format!("{PLAIN} {linking}"));
        sandbox.record_all("./engine children");
        // A static program that a descendant runs has no runtime to make it wait for its patches.
        assert_eq!(
            sandbox.calls().count("in_child"),
            if linking.is_empty() { 3 } else { 2 }
        );
    }
}

#[test]
fn the_hottest_functions_get_their_bytes_back_and_rare_ones_stay_timed() {
    let sandbox = with_plain("hot");
    sandbox.ok("taillight record ./hot timed 1");
    let calls = sandbox.calls();
    assert_eq!(
        ["removed", "count_is_lower_bound"].map(|field| &calls.row("hot")[field]),
        [true; 2]
    );
    assert_eq!(
        (calls.count("cold"), calls.figure("cold", "coverage")),
        (2, 1.0)
    );
}

#[test]
fn a_dpdk_poll_and_its_caller_stay_counted_however_hot() {
    let sandbox = with_plain("empty_polls");
    let rounds = sandbox.number("taillight record --lossless ./empty_polls") as u64;
    let calls = sandbox.calls();
    assert_eq!(calls.row("helper")["removed"], true);
    for name in ["forward", "eth_test_rx"] {
        let row = calls.row(name);
        assert!(row["muted"] == true && row["removed"] == false, "{row}");
        assert_eq!(calls.count(name), rounds, "{row}");
    }
}

#[test]
fn calls_that_are_no_longer_timed_are_counted_exactly() {
    let sandbox = with_plain("paced");
    sandbox.ok("taillight record --budget 0.5% --lossless ./paced");
    let calls = sandbox.calls();
    let row = calls.row("step");
    assert!(
        row["muted"] == true && row["counted"].as_u64().unwrap() > 0,
        "{row}"
    );
    assert!(
        row["removed"] == true || calls.count("step") == 300_000,
        "{row}"
    );
}

#[test]
fn any_number_of_library_functions_are_probed_without_root() {
    let sandbox = Sandbox::new();
    sandbox.ok("taillight record --calls off --probe 'Py*' --probe getpid -- python3 -c 'import os; [os.getpid() for _ in range(50)]'");
    let calls = sandbox.calls();
    assert!(
        calls.rows().len() > 20 && (50..55).contains(&calls.count("getpid")),
        "{:?}",
        calls.names()
    );
    let warnings = calls.warnings();
    assert_eq!(warnings.matches("tail call").count(), 1, "{warnings}");
}

#[test]
fn a_probed_function_that_has_hooks_is_counted_once() {
    let sandbox = Sandbox::with("nested");
    sandbox.ok("taillight record --probe leaf ./nested");
    assert_eq!(
        (
            sandbox.calls().count("leaf"),
            sandbox.calls().count("branch")
        ),
        (3, 1)
    );
}

#[test]
fn a_program_with_hooks_that_is_busy_before_the_runtime_starts_is_left_to_its_hooks() {
    let sandbox = Sandbox::with("slow_start");
    sandbox.ok("taillight record sh -c './slow_start; true'");
    let calls = sandbox.calls();
    assert_eq!(calls.names(), ["main", "work"]);
    assert_eq!(calls.row("work")["traced_by"], "compiler");
    assert_eq!(calls.count("work"), 10);
}

#[test]
fn counts_equal_uprobes_for_a_sample_of_pythons_functions() {
    if !is_root() {
        return skip("uprobes need root");
    }
    let sandbox = Sandbox::privileged();
    let python = "env PYTHONHASHSEED=0 setarch -R python3 -S -c 'print(sorted({str(n): n for n in range(300)})[7])'";
    sandbox.record_all(&format!("sh -c \"exec {python}\""));
    let patched = sandbox.calls();
    let is_fit =
        |name: &&str| name.contains("Py") && !name.contains('+') && patched.count(name) < 3000;
    let mut names = Vec::from_iter(patched.names().into_iter().filter(is_fit));
    fastrand::Rng::with_seed(1).shuffle(&mut names);
    names.truncate(30);
    let probes =
        Vec::from_iter(names.iter().map(|name| format!("--probe {name}@python3"))).join(" ");
    sandbox.ok(&format!(
        "taillight record --calls compiled {probes} -- sh -c \"exec {python}\""
    ));
    let counts = |calls: &crate::sandbox::Report| {
        BTreeMap::from_iter(names.iter().map(|&name| (name, calls.count(name))))
    };
    assert_eq!(
        (names.len(), counts(&patched)),
        (30, counts(&sandbox.calls()))
    );
}

#[test]
fn programs_that_read_their_code_or_are_malformed_are_left_alone_with_the_reason() {
    let sandbox = Sandbox::new();
    let reason_for = |command: &str| {
        sandbox.ok(&format!(
            "ASAN_OPTIONS=detect_leaks=0 taillight record {command}"
        ));
        assert!(sandbox.calls().rows().is_empty(), "{command}");
        sandbox.report("--view unpatched").rows()[0]["reason"]
            .as_str()
            .unwrap()
            .to_owned()
    };
    sandbox.compile("gcc", "nested", "-O2 -fsanitize=address");
    assert_has(&reason_for("./nested"), &["reads or changes"]);
    sandbox.compile(
        "gcc",
        "nested",
        "-O2 && objcopy -R .eh_frame -R .eh_frame_hdr nested && true",
    );
    assert_has(&reason_for("./nested"), &["no .eh_frame"]);
    sandbox.ok("echo 'package main; func main() { println() }' >hello.go && go build hello.go");
    assert_has(&reason_for("./hello"), &["written in Go"]);
}

#[test]
fn generated_code_is_left_to_samples_and_the_report_says_so() {
    let sandbox = with_plain("frames");
    std::fs::remove_file(sandbox.ok("taillight record ./frames generated").out.trim()).unwrap();
    assert_has(
        &sandbox.ok("taillight report --view unpatched").out,
        &["[jit]", "generated"],
    );
}

#[test]
fn a_function_that_the_program_copies_is_left_alone() {
    let sandbox = Sandbox::new();
    for linking in ["-pie", "-no-pie -fno-pie"] {
        sandbox.compile("gcc", "generated", &format!("-O2 {linking}"));
        sandbox.ok("taillight record ./generated");
        assert_has(
            &sandbox.report("--view unpatched").row("spin")["reason"].to_string(),
            &["reads its bytes"],
        );
    }
}

#[test]
fn a_plan_is_cached_and_never_used_for_another_build_with_its_id() {
    let sandbox = Sandbox::new();
    for level in ["-O2", "-O0", "-O2"] {
        sandbox.compile(
            "gcc",
            "nested",
            &format!("{PLAIN} {level} -Wl,--build-id=0xabcdef12"),
        );
        sandbox.ok("taillight record ./nested");
        assert_eq!(sandbox.calls().count("leaf"), 3);
    }
    assert_eq!(
        sandbox.number("ls .cache/taillight/plans/abcdef12-* | wc -l"),
        2.0
    );
}

#[test]
fn a_program_that_forbids_ptrace_once_it_runs_is_muted_and_told_why() {
    let sandbox = with_plain("guarded");
    assert_has(
        &sandbox.ok("taillight record ./guarded undumpable").err,
        &["stay as they are", "not dumpable"],
    );
    assert_eq!(sandbox.calls().row("work")["muted"], true);
}

#[test]
fn compare_patches_only_when_asked() {
    let sandbox = with_plain("poller");
    let compare = |flags| {
        sandbox
            .ok(&format!(
                "taillight compare --runs 2 --json {flags} './poller 10' './poller 11'"
            ))
            .out
    };
    assert!(!compare("").contains("self_ns"));
    assert_has(&compare("--calls auto"), &["self_ns"]);
}

#[test]
fn a_probe_takes_a_function_by_any_name_that_a_user_would_give_it() {
    let sandbox = Sandbox::new();
    sandbox.compile("gcc", "variants", "-O3");
    let address = sandbox
        .ok("nm variants | awk '$3 == \"plain_sum\" { print $1 }' && strip -o stripped variants")
        .out;
    let unnamed = format!("stripped+0x{}", address.trim().trim_start_matches('0'));
    for (arguments, name) in [
        ("--probe scale ./variants", "scale.constprop.0"),
        (
            "--probe plain_sum -- env A=1 sh -c './variants; true'",
            "plain_sum",
        ),
        (&format!("--probe {unnamed} ./stripped"), &unnamed),
        (&format!("--keep {unnamed} ./stripped"), &unnamed),
        (
            "--probe crc32_z@libz.so.1 -- python3 -c 'import zlib; [zlib.crc32(b\"x\") for _ in range(5)]'",
            "crc32_z",
        ),
    ] {
        sandbox.ok(&format!("taillight record --calls off {arguments}"));
        assert_eq!(sandbox.calls().count(name), 5, "{arguments}");
    }
    for (flags, words) in [
        ("--probe sum", "indirect function"),
        ("--probe strlen", "indirect function"),
        ("--value scale:arg2", "Near names: scale.constprop.0"),
    ] {
        assert_has(
            &sandbox.fails(&format!("taillight record {flags} ./variants"), 1),
            &[words],
        );
    }
}
