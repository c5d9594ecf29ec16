//! What has broken other tracers in following processes and threads.

use serde_json::json;

use crate::sandbox::{Sandbox, TRACED, assert_has, is_root, skip, wait_until};

#[test]
fn streams_and_exit_status_pass_through() {
    let ran = Sandbox::new().run("echo in | taillight record -- sh -c 'cat; echo err >&2; exit 7'");
    assert_eq!((ran.code, ran.out.as_str()), (Some(7), "in\n"));
    assert!(ran.err.starts_with("err\ntaillight: "));
}

#[test]
fn the_command_inherits_no_descriptor_and_no_change_to_its_signals() {
    let sandbox = Sandbox::new();
    let look = "sh -c 'ls /proc/$$/fd; ulimit -n; exec grep ^Sig[BI] /proc/self/status'";
    let alone = sandbox
        .ok(&format!("trap '' HUP; ulimit -Sn 500; {look}"))
        .out;
    assert_eq!(
        sandbox
            .ok(&format!(
                "trap '' HUP; ulimit -Sn 500; taillight record -- {look}"
            ))
            .out,
        alone
    );
}

#[test]
fn no_kind_of_child_writes_into_its_parents_ring() {
    let sandbox = Sandbox::with("children");
    sandbox.record_all("./children");
    let tree = sandbox.report("--view tree --by-thread");
    let pids = |name: &str| {
        tree.rows()
            .iter()
            .filter(|row| row["path"].as_array().unwrap().last().unwrap() == name)
            .map(|row| row["pid"].as_u64().unwrap())
            .collect::<Vec<_>>()
    };
    let mut distinct = ["in_parent", "in_fork", "in_clone", "in_new_image"]
        .map(pids)
        .concat();
    distinct.sort_unstable();
    distinct.dedup();
    assert_eq!(distinct.len(), 5);
    assert_eq!(pids("in_vfork"), pids("in_parent"));
    let calls = sandbox.calls();
    assert_eq!(
        [
            "in_parent",
            "in_fork",
            "in_clone",
            "in_vfork",
            "in_new_image"
        ]
        .map(|name| calls.count(name)),
        [5000, 5000, 5000, 1, 2]
    );
    assert!(calls.is_complete());
}

#[test]
fn exec_closes_open_calls_and_starts_a_new_image() {
    let sandbox = Sandbox::with("exec");
    sandbox.record_all("./exec keep");
    let tree = sandbox.report("--view tree");
    let mut paths: Vec<_> = tree
        .rows()
        .iter()
        .map(|row| row["path"].to_string())
        .collect();
    paths.sort();
    assert_eq!(
        paths,
        [
            r#"["main","in_new_image"]"#,
            r#"["main","replace"]"#,
            r#"["main"]"#
        ]
    );
    assert_eq!(
        (tree.warnings(), &sandbox.report("").0["last_stacks"]),
        ("[]".into(), &json!([]))
    );
}

#[test]
fn exec_with_an_empty_environment_says_that_tracing_did_not_carry_over() {
    let sandbox = Sandbox::with("exec");
    for command in ["./exec clear", "env -i ./exec"] {
        assert_has(
            &sandbox.record_all(command).err,
            &["/exec", "ran untraced", "LD_PRELOAD"],
        );
        assert!(!sandbox.calls().is_complete());
    }
}

#[test]
fn a_daemon_that_reuses_every_descriptor_is_recorded_to_its_end() {
    let sandbox = Sandbox::with("daemon");
    sandbox.record_all("./daemon");
    assert_eq!(sandbox.calls().count("serve"), 2);
    assert_eq!(sandbox.path("untouched").metadata().unwrap().len(), 0);
}

#[test]
fn a_program_that_a_script_leaves_in_the_background_is_recorded() {
    let sandbox = Sandbox::with("poller");
    sandbox.record_all("sh -c './poller 10 &'");
    assert_eq!(sandbox.calls().count("poll_ring"), 4000);
}

#[test]
fn a_program_in_the_background_is_recorded_however_long_it_waits_for_the_recorder() {
    let sandbox = Sandbox::with("poller");
    // The recorder is stopped just after it has seen the script end. The loop gives it time for that.
    sandbox.ok("taillight record --calls all --lossless -- sh -c '{
           while kill -0 $$; do :; done 2>/dev/null
           while [ $((i += 1)) -lt 10000 ]; do :; done
           kill -STOP $PPID; exec ./poller 10
         } &' &
         while grep -q '^State:.[RSD]' /proc/$!/status; do sleep 0.01; done
         sleep 0.6; kill -CONT $!; wait $!");
    assert_eq!(sandbox.calls().count("poll_ring"), 4000);
}

#[test]
fn sigint_and_sigterm_finish_the_file_and_the_target_runs_on() {
    let sandbox = Sandbox::with("waits");
    for (signal, code) in [("INT", 130), ("TERM", 143)] {
        let mut recorder = sandbox.start("taillight record --lossless ./waits");
        recorder.signal(signal);
        assert_eq!(recorder.code(), Some(code));
        let calls = sandbox.calls();
        assert_eq!((calls.count("before"), calls.is_complete()), (1000, true));
        recorder.release();
        assert_eq!(recorder.line(), "done");
    }
}

#[test]
fn after_sigkill_the_file_opens_and_even_a_lossless_target_runs_on() {
    let sandbox = Sandbox::with("waits");
    let mut recorder = sandbox.start("taillight record --calls all --lossless ./waits");
    wait_until(|| {
        sandbox
            .run("taillight report --view calls --csv")
            .out
            .contains("before,function,1000,")
    });
    recorder.signal("KILL");
    assert_eq!(recorder.code(), None);
    recorder.release();
    assert_eq!(recorder.line(), "done");
    let calls = sandbox.calls();
    assert_eq!((calls.count("before"), calls.is_complete()), (1000, false));
    assert_has(&calls.warnings(), &["cut short"]);
}

#[test]
fn a_crash_shows_where_each_thread_was() {
    let sandbox = Sandbox::with("crash");
    for (signal, name) in [(11, "SIGSEGV"), (9, "SIGKILL")] {
        assert_eq!(
            sandbox
                .run(&format!("ulimit -c 0; taillight record ./crash {signal}"))
                .code,
            Some(128 + signal)
        );
        assert_has(
            &sandbox.ok("taillight report").out,
            &[
                &format!("killed by {name}"),
                "die < main",
                "wait_for_ever < thread",
            ],
        );
    }
}

#[test]
fn thousands_of_short_threads_all_appear_and_leave_no_rings_behind() {
    let sandbox = Sandbox::with("threads");
    let segments: u32 = sandbox
        .ok("ulimit -n 64; taillight record ./threads")
        .out
        .trim()
        .parse()
        .unwrap();
    assert!(segments <= 12, "{segments} segments are still mapped");
    assert_eq!(
        (
            sandbox.calls().count("task"),
            &sandbox.report("").0["run"]["threads"]
        ),
        (3040, &3041.into())
    );
    assert_eq!(
        sandbox.report("--view calls --thread crowd").count("task"),
        40
    );

    // The others are named `=1+1` and an escape sequence.
    for view in ["tree --by-thread --top 9999", "events"] {
        let (text, csv) = (
            sandbox.ok(&format!("taillight report --view {view}")).out,
            sandbox
                .ok(&format!("taillight report --view {view} --csv"))
                .out,
        );
        assert!(
            text.contains(r"=1+1\u{1b}[2J")
                && csv.contains(",'=1+1")
                && !(text + &csv).contains('\x1b')
        );
    }
}

#[test]
fn a_static_program_is_not_an_empty_trace_in_silence() {
    let sandbox = Sandbox::new();
    for flag in ["-static", "-static-pie"] {
        sandbox.compile("gcc", "nested", &format!("{TRACED} {flag}"));
        for command in ["./nested", "sh -c './nested; true'"] {
            assert_has(
                &sandbox.record_all(command).err,
                &["nested is statically linked"],
            );
            assert_has(&sandbox.calls().warnings(), &["statically linked"]);
        }
    }
}

#[test]
fn a_setuid_program_is_not_an_empty_trace_in_silence() {
    // Any setuid program will do, and this one changes nothing.
    assert_has(
        &Sandbox::new().record_all("mount --version").err,
        &["mount is setuid"],
    );
}

#[test]
fn a_target_that_drops_root_is_still_traced_and_keeps_no_root_thread() {
    if !is_root() {
        return skip("only root can change user");
    }
    let sandbox = Sandbox::privileged();
    for name in ["hot", "nested"] {
        sandbox.compile("gcc", name, TRACED);
    }
    sandbox
        .ok("taillight record -- sh -c './hot setuid && setpriv --reuid 65534 --regid 65534 --clear-groups ./nested'");
    let calls = sandbox.calls();
    assert!(calls.count("cold") > 0 && calls.count("leaf") == 3 && calls.is_complete());
}

#[test]
fn a_target_that_scribbles_over_shared_memory_neither_crashes_nor_hangs_the_recorder() {
    let sandbox = Sandbox::with("scribble");
    for seed in 1..4 {
        assert_has(
            &sandbox
                .ok(&format!("timeout 120 taillight record ./scribble {seed}"))
                .err,
            &["overwrote Taillight's memory"],
        );
        assert!(!sandbox.calls().is_complete());
    }
}

#[test]
fn a_thread_filter_selects_each_time_that_a_renamed_thread_had_the_name() {
    let sandbox = Sandbox::new();
    sandbox.compile("gcc", "renamed", &format!("{TRACED} -pthread"));
    sandbox.record_all("./renamed");
    sandbox.ok("taillight export --format tl --thread put -o put.tl");
    for selection in ["--thread put", "put.tl"] {
        let calls = sandbox.report(&format!("{selection} --view calls"));
        assert!(
            calls.count("put") == 50 && !calls.names().contains(&"get"),
            "{}",
            calls.0
        );
    }
    let threads = sandbox.report("--thread get --view threads");
    let [thread] = threads.rows() else {
        panic!("{}", threads.0);
    };
    let cpu_ns = thread["cpu_ns"].as_f64().unwrap();
    assert!(
        thread["thread"] == "get" && (0.28e9..0.38e9).contains(&cpu_ns),
        "{thread}"
    );
    let sleeps = |name| {
        let calls = sandbox.report(&format!("--thread {name} --view syscalls"));
        calls.names().contains(&"clock_nanosleep")
    };
    assert_eq!(["get", "idle"].map(sleeps), [false, true]);
    assert_has(
        &sandbox.fails("taillight report --thread delete", 1),
        &["get", "idle", "put"],
    );
}

#[test]
fn a_library_that_is_initialised_before_the_c_library_does_not_stop_tracing() {
    let sandbox = Sandbox::with("nested");
    sandbox.ok("echo 'int early;' | gcc -shared -Wl,-z,initfirst -x c - -o early.so");
    sandbox.record_all("sh -c 'LD_PRELOAD=./early.so:$LD_PRELOAD exec ./nested'");
    assert_eq!(sandbox.calls().count("branch"), 1);
}
