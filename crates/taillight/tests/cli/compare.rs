//! `compare` and `diff`. The changes here are many times the noise. Small ones are in the benchmarks.

use std::fs;

use serde_json::Value;

use crate::sandbox::{Report, Sandbox, assert_has, fields, wait_until};

#[track_caller]
fn row<'a>(report: &'a Report, side: u64, name: &str, metric: &str) -> &'a Value {
    let found = report
        .rows()
        .iter()
        .find(|row| row["side"] == side && row["name"] == name && row["metric"] == metric);
    found.unwrap_or_else(|| panic!("no {name} {metric} in {}", report.0))
}

#[test]
fn batching_takes_time_out_of_ioctl_and_limiting_polls_costs_latency() {
    let sandbox = Sandbox::new();
    sandbox.ok("taillight header >taillight.h");
    for (name, flags) in [
        ("plain", ""),
        ("batched", "-DBATCH=32"),
        ("limited", "-DPOLL_US=20000"),
    ] {
        sandbox.ok(&format!(
            "gcc -O2 -Wall -Wextra -Werror -I. {flags} $EXAMPLES/emulator.c -o {name}"
        ));
    }
    let report = sandbox.json(
        "compare --runs 12 -e cpu-timer -L build plain,batched,limited './{build}' --html out.html",
    );
    assert_eq!(
        fields(&report.rows()[0]),
        "name metric before after ratio ci verdict runs_needed of side"
    );
    assert_eq!(row(&report, 1, "run", "cpu_ns")["verdict"], "faster");
    assert_eq!(
        (
            &report.rows()[2]["name"],
            &report.rows()[2]["of"],
            &report.rows()[2]["verdict"]
        ),
        (&"ioctl".into(), &"syscall".into(), &"faster".into())
    );
    assert_eq!(row(&report, 2, "interrupt", "p50_ns")["verdict"], "slower");
    let again = sandbox.json("diff taillight-compare/1 taillight-compare/2");
    assert_eq!(
        row(&again, 1, "run", "wall_ns")["ratio"],
        row(&report, 1, "run", "wall_ns")["ratio"]
    );
    assert!(!again.warnings().contains("take turns"));
    assert_has(
        &sandbox.consume("page.js", &["out.html", "read"]),
        &[
            "./batched",
            "ioctl (system call)",
            "much less after",
            "./plain: ",
        ],
    );
    sandbox.ok("taillight view taillight-compare/1");
}

#[test]
fn a_clear_verdict_stops_the_runs_and_sets_the_exit_status() {
    let sandbox = Sandbox::new();
    let ran = sandbox
        .run("taillight compare --fail-if-slower 5% --markdown -p 'echo >>prepared' -w 2 'true | true' 'sleep 0.3'");
    assert_eq!(ran.code, Some(3), "{}", ran.err);
    assert_has(
        &ran.out,
        &[
            "**sleep 0.3 is slower than true \\| true.**",
            "| wall time |",
        ],
    );
    let runs = sandbox.number("ls taillight-compare/1 | wc -l");
    assert!(
        [7.0, 14.0, 28.0].contains(&runs)
            && sandbox.number("wc -l <prepared") == 2.0 * (runs + 2.0)
    );
    assert_has(
        &sandbox
            .ok("taillight diff taillight-compare/2 taillight-compare/1 --fail-if-slower 5%")
            .out,
        &["is faster than"],
    );
}

#[test]
fn every_side_mutes_the_same_functions() {
    let sandbox = Sandbox::with("hot");
    let report = sandbox.json("compare --runs 2 './hot timed 0.2' './hot timed 0.0001'");
    assert!(
        !report.warnings().contains("different"),
        "{}",
        report.warnings()
    );
    for side in ["1", "2"] {
        let calls = sandbox.report(&format!("taillight-compare/{side} --view calls"));
        assert!(calls.count("cold") == 4 && !calls.names().contains(&"hot"));
    }
}

#[test]
fn the_names_of_the_muted_functions_may_be_longer_than_a_command_line() {
    let sandbox = Sandbox::new();
    // An argument may have 128 kB.
    let names: Vec<_> = (0..200).map(|n| format!("f{n:01000}")).collect();
    let mut source: String = (names.iter())
        .map(|name| format!("void {name}(void) {{}}\n"))
        .collect();
    source += &format!(
        "int main(void) {{ for (int i = 0; i < 50000; i++) {}(); }}\n",
        names.join("(), ")
    );
    std::fs::write(sandbox.path("long.c"), source).unwrap();
    sandbox.ok("gcc -finstrument-functions long.c -o long");
    sandbox.ok("taillight compare --lossless --runs 2 ./long ./long");
    let calls = sandbox.report("taillight-compare/1 --view calls");
    assert!(calls.rows().len() < 50, "{}", calls.rows().len());
}

#[test]
fn overhead_sets_the_recorded_command_against_the_bare_one() {
    let sandbox = Sandbox::with("waits");
    let report = sandbox.json("compare --overhead --runs 8 --calls all --lossless ./waits");
    assert_eq!(row(&report, 1, "run", "cpu_ns")["verdict"], "slower");
    assert_eq!(sandbox.report("taillight-compare/1").0["run"]["calls"], 0);
}

#[test]
fn a_command_that_fails_or_hangs_stops_it_and_the_finished_runs_are_kept() {
    let sandbox = Sandbox::new();
    let ran = sandbox
        .run("taillight compare true 'echo >>runs; test $(wc -l <runs) -lt 4 || { seq 99; echo broken; exit 7; }'");
    assert_eq!(ran.code, Some(7));
    assert_has(
        &ran.err,
        &["status 7", "  99\n", "broken", "2 finished runs"],
    );
    assert_eq!(
        sandbox
            .json("diff taillight-compare/1 taillight-compare/2")
            .0["sides"][1]["runs"],
        2
    );
    let ran = sandbox.run("taillight compare --timeout 3s true 'echo stuck; sleep 600'");
    assert_eq!(ran.code, Some(124));
    assert_has(&ran.err, &["--timeout", "stuck"]);
    assert!(sandbox.path("taillight-compare.old/2/000002.tl").exists());
    assert_has(
        &sandbox.fails("taillight compare -o . true true", 1),
        &["holds other files"],
    );
    assert_has(
        &sandbox.fails("taillight compare -L n 1,2 true", 1),
        &["{n}"],
    );
}

#[test]
fn ctrl_c_reports_the_rounds_so_far() {
    let sandbox = Sandbox::new();
    let mut running = sandbox.spawn("taillight compare --runs 10000 true true");
    wait_until(|| sandbox.path("taillight-compare/2/000003.tl").exists());
    running.signal("INT");
    assert_has(&running.line(), &["true"]);
    assert_has(&running.line(), &["Wall time", "runs each"]);
    assert_eq!(running.code(), Some(130));
}

#[test]
fn diff_says_what_makes_a_comparison_unsure_or_unfair() {
    let sandbox = Sandbox::with("work");
    sandbox.ok("taillight record -o a ./work 0 && taillight record -F 499 -o b ./work 300");
    let report = sandbox.json("diff a b");
    assert_eq!(
        (
            &report.rows()[0]["verdict"],
            &report.rows()[0]["ci"],
            &report.rows()[2]["name"]
        ),
        (&"inconclusive".into(), &Value::Null, &"parse".into())
    );
    assert_has(
        &report.warnings(),
        &["noise between runs is unknown", "different settings: -F"],
    );
    assert_eq!(
        sandbox.run("taillight diff a b --fail-if-slower 5%").code,
        Some(1)
    );
    for (side, name, count) in [
        ("old", "f", 1000),
        ("same", "f", 1005),
        ("other", "g", 2000),
    ] {
        fs::create_dir(sandbox.path(side)).unwrap();
        (0..5).for_each(|run| {
            fs::write(
                sandbox.path(&format!("{side}/{run}")),
                format!("main;{name} {}\n", count + run),
            )
            .unwrap()
        });
    }
    assert_eq!(sandbox.json("diff old same").rows()[0]["verdict"], "same");
    assert_has(
        &sandbox.json("diff old other").warnings(),
        &["nothing in common"],
    );
    assert_has(
        &sandbox.fails("taillight diff a old", 1),
        &["nothing in common"],
    );
}

#[test]
fn a_failing_command_never_exits_with_a_status_that_means_something_else() {
    let sandbox = Sandbox::new();
    for status in [2, 3, 124, 130] {
        for commands in [
            format!("true 'exit {status}'"),
            format!("--prepare 'exit {status}' true true"),
        ] {
            let ran = sandbox.run(&format!("taillight compare --fail-if-slower 5% {commands}"));
            assert_eq!(ran.code, Some(1), "{commands}");
            assert_has(&ran.err, &[&format!("failed with status {status}")]);
        }
    }
    sandbox.ok("taillight record -o a true; taillight record -o b sh -c 'exit 3'; true");
    assert_has(
        &sandbox.json("diff a b").warnings(),
        &["failed in 1 of the 1 runs of b, first with status 3"],
    );
}

#[test]
fn a_rise_in_latency_fails_its_gate_and_is_in_the_headline() {
    let sandbox = Sandbox::with_probes("tail", "-O2");
    // The longest requests of the second command take over 12 ms, which is far beyond the noise.
    let ran = sandbox.run(
        "taillight compare --json --fail-if 'get:p99 > +10%' --fail-if 'g*:count>+0' './tail 0 200' './tail 20000 200'",
    );
    assert_eq!(ran.code, Some(3), "{}", ran.err);
    assert_has(&ran.err, &["failed the gate 'get:p99 > +10%'"]);
    let report = Report(serde_json::from_str(&ran.out).unwrap());
    let gates = &report.0["gates"];
    assert_eq!(fields(&gates[0]), "gate side result reason rows");
    let check = &gates[0]["rows"][0];
    assert_eq!(
        fields(check),
        "name of metric result reason before after raw_before raw_after change runs_needed"
    );
    assert_eq!(fields(&check["change"]), "estimate low high");
    assert_eq!(gates[0]["result"], "failed");
    assert_eq!(gates[1]["result"], "passed");
    assert_eq!(check["after"], row(&report, 1, "get", "p99_ns")["after"]);

    let diff = "taillight diff taillight-compare/1 taillight-compare/2";
    let ran = sandbox.run(&format!("{diff} --fail-if 'get:p99>+1ms'"));
    assert_eq!(ran.code, Some(3), "{}", ran.err);
    assert_has(ran.out.lines().next().unwrap(), &["slower", "get (", "p99"]);
    assert_has(
        &ran.out,
        &["Gate 'get:p99>+1ms' failed: get, p99 went from"],
    );
    sandbox.ok(&format!("{diff} --fail-if 'get:p99>+100s'"));

    let ran = sandbox.run(&format!("{diff} --name get --fail-if-slower 5%"));
    assert_eq!(ran.code, Some(3), "{}", ran.err);
    assert_has(&ran.out, &["failed: get, p99"]);

    // The pipe has no reader when the table is printed.
    let ran = sandbox.run(&format!(
        "exec 4> >(true); wait $!; {diff} --fail-if 'get:p99>+10%' >&4"
    ));
    assert_eq!(ran.code, Some(3), "{}", ran.err);
}

#[test]
fn the_headline_names_a_slower_part_of_a_faster_run_and_name_judges_callees_too() {
    let sandbox = Sandbox::new();
    for (side, parse, flush) in [("old", 9000, 1000), ("new", 3000, 2000)] {
        fs::create_dir(sandbox.path(side)).unwrap();
        for run in 0..5 {
            let stacks = format!(
                "main;parse {}\nmain;reply;Log<int>::flush(bool) {}\n",
                parse + run,
                flush + run
            );
            fs::write(sandbox.path(&format!("{side}/{run}")), stacks).unwrap();
        }
    }
    let ran = sandbox.ok("taillight diff old new --fail-if-slower 5%");
    assert_eq!(
        ran.out.lines().next().unwrap(),
        "new is faster than old in samples, but slower in Log<int>::flush(bool) (samples)"
    );
    for (flags, status) in [
        ("--fail-if-slower 5% --name reply", 3),
        ("--fail-if-slower 5% --name parse", 0),
        ("--fail-if 'Log<int>::flush:samples>+50%'", 3),
        ("--fail-if 'Log<int>::flush:samples>+150%'", 0),
        ("--fail-if 'samples<-10%'", 3),
        ("--fail-if 'parse:p99>+10%'", 1),
    ] {
        let ran = sandbox.run(&format!("taillight diff old new {flags}"));
        assert_eq!(ran.code, Some(status), "{flags}\n{}{}", ran.out, ran.err);
    }
}

#[test]
fn a_gate_that_cannot_be_judged_is_an_error_before_runs_are_spent() {
    let sandbox = Sandbox::with_probes("tail", "-O2");
    let compare = "taillight compare --runs 50 './tail 0 10' './tail 0 10'";
    let ran = sandbox.run(&format!("{compare} --fail-if 'get:p98>+10%'"));
    assert_eq!(ran.code, Some(2));
    assert_has(&ran.err, &["'p98' is not a metric"]);
    assert!(!sandbox.path("taillight-compare").exists());
    for flags in [
        "--fail-if 'gets:p99>+10%'",
        "--name gets --fail-if-slower 5%",
    ] {
        assert_has(
            &sandbox.fails(&format!("{compare} {flags}"), 1),
            &["named gets", "Near names: get"],
        );
        assert_eq!(sandbox.number("ls taillight-compare/1 | wc -l"), 1.0);
    }
}

#[test]
fn a_traced_function_can_be_gated_unless_it_was_muted() {
    let sandbox = Sandbox::with("hot");
    let compare = "taillight compare --runs 2 './hot timed 0.2' './hot timed 0.2'";
    assert_has(
        &sandbox.fails(&format!("{compare} --fail-if 'hot:p99>+10%'"), 1),
        &["hot was muted", "--keep"],
    );
    let ran = sandbox.ok(&format!(
        "{compare} --json --fail-if 'cold:count>+0' --fail-if 'cold:p50>+1h'"
    ));
    let gates = &serde_json::from_str::<Value>(&ran.out).unwrap()["gates"];
    assert!(gates[0]["result"] == "passed" && gates[0]["rows"][0]["after"] == 2.0);
    let median = &gates[1]["rows"][0];
    assert!(median["raw_after"].as_f64().unwrap() >= median["after"].as_f64().unwrap());
}
