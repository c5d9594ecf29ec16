//! Spans, requests and counters, from C, C++ and Rust.

use std::process::Command;

use serde_json::json;

use crate::sandbox::{Sandbox, TRACED, assert_has, fields};

fn stages(sandbox: &Sandbox) -> Vec<String> {
    let requests = sandbox.report("--view requests");
    requests.row("compress")["stages"]
        .as_array()
        .unwrap()
        .iter()
        .map(|it| it["name"].as_str().unwrap().into())
        .collect()
}

#[test]
fn the_header_works_however_the_program_is_built_and_does_nothing_alone() {
    let sandbox = Sandbox::with_probes("marks", "");
    for build in [
        "gcc -std=c99 -O0",
        "gcc -O2 -fno-pie -no-pie",
        "gcc -O2 -flto -ffunction-sections -Wl,--gc-sections -s",
        "g++ -x c++ -O2 -fuse-ld=mold",
        "clang -O2 -fuse-ld=lld -flto -Wl,--gc-sections",
        "clang++ -x c++ -O2 -fno-pie -no-pie",
        "gcc -O2 -static",
        "gcc -O2 -shared -fPIC -o libmarks.so $PROGRAMS/marks.c -I. && gcc -L. -lmarks -Wl,-rpath,. -o marks #",
    ] {
        sandbox.ok(&format!(
            "rm marks; {build} -Wall -Wextra -Werror -I. $PROGRAMS/marks.c -o marks"
        ));
        assert_eq!(
            [
                sandbox.ok("./marks").out,
                sandbox.ok("taillight record ./marks").out
            ],
            ["6\n", "6\n"],
            "{build}"
        );
        assert_eq!(
            (
                sandbox.report("--view requests").count("compress"),
                sandbox.calls().count("copy")
            ),
            (6, 6),
            "{build}"
        );
    }
    sandbox.ok(r#"echo 'void f(void) { TL_COUNTER("a", 1); }' | gcc -include taillight.h -std=c99 -pedantic -Werror -fsyntax-only -xc -"#);
    sandbox.compile("gcc", "marks", "-I. -static");
    assert_has(
        &sandbox.ok("taillight record --calls compiled ./marks").err,
        &["statically linked"],
    );
}

#[test]
fn requests_match_by_id_across_threads_and_strays_are_counted() {
    let sandbox = Sandbox::with_probes("marks", "-O2");
    sandbox.ok("taillight record --calls off ./marks");
    let requests = sandbox.report("--view requests");
    let row = requests.row("compress");
    assert_eq!(
        json!([row["count"], row["unfinished"], row["unmatched"]]),
        json!([6, 1, 1])
    );
    assert_eq!(stages(&sandbox), ["begin", "device", "callback"]);
    let staged: f64 = row["stages"]
        .as_array()
        .unwrap()
        .iter()
        .map(|it| it["mean_ns"].as_f64().unwrap())
        .sum();
    assert!(
        (staged - requests.figure("compress", "mean_ns")).abs() < 1.0
            && requests.figure("compress", "min_ns") > 2e6
    );
    assert_eq!(
        fields(row),
        "name count unfinished unmatched min_ns mean_ns stddev_ns p50_ns p90_ns p99_ns p999_ns max_ns rate_per_s stages from_ns interval_ns throughput in_flight"
    );
    assert_eq!(
        sandbox
            .report("--view histogram --name compress")
            .count("compress"),
        6
    );
    assert_has(
        &sandbox.ok("taillight report --view requests").out,
        &["device (waiting)", "in flight"],
    );

    let events = sandbox.report("--view events");
    let column = |event: &str, field: &str| {
        json!(
            events
                .rows()
                .iter()
                .filter(|row| row["event"] == event)
                .map(|row| &row[field])
                .take(3)
                .collect::<Vec<_>>()
        )
    };
    assert_eq!(
        column("request_end", "id"),
        json!([u64::MAX, 0x7f00_1234_5678_u64, 7])
    );
    assert_eq!(
        (column("counter", "value"), column("trigger", "name")),
        (json!([-1, -2, -3]), json!(["missed deadline"]))
    );
    assert_eq!(
        sandbox.report("--view counters").figure("depth", "total"),
        -3.5
    );
    assert_eq!(
        sandbox.report("--view tree").rows()[1]["path"],
        json!(["submit", "copy"])
    );
}

#[test]
fn requests_that_never_end_are_given_up_on_past_the_limit() {
    let sandbox = Sandbox::with_probes("marks", "-O2");
    sandbox.ok("taillight record --lossless ./marks 1000000");
    let requests = sandbox.report("--view requests");
    assert_eq!(
        (
            requests.figure("leak", "unfinished"),
            requests.is_complete()
        ),
        (1e6, false)
    );
    assert_has(&requests.warnings(), &["over 400000"]);
}

#[test]
fn rust_has_the_same_probes_with_guards() {
    let sandbox = Sandbox::new();
    let folder = env!("CARGO_MANIFEST_DIR");
    for flags in [
        format!("--crate-type=rlib --crate-name=taillight_probe {folder}/../probe/src/lib.rs"),
        format!(
            "--extern=taillight_probe=libtaillight_probe.rlib -Ccodegen-units=4 {folder}/tests/programs/marks.rs"
        ),
    ] {
        let mut rustc = Command::new(std::path::Path::new(env!("CARGO")).with_file_name("rustc"));
        assert!(
            rustc
                .args(["--edition=2024", "-O"])
                .args(flags.split(' '))
                .current_dir(sandbox.path(""))
                .status()
                .unwrap()
                .success()
        );
    }
    sandbox.ok("./marks && taillight record ./marks");
    let requests = sandbox.report("--view requests");
    assert_eq!(
        [
            requests.count("compress"),
            requests.count("plain"),
            sandbox.calls().count("submit")
        ],
        [2; 3]
    );
    assert_eq!(stages(&sandbox), ["begin", "device", "callback"]);
    assert_eq!(
        sandbox.report("--view counters").figure("depth", "total"),
        -3.0
    );
}

#[test]
fn a_dormant_process_gives_calls_and_requests_to_one_recorder_after_another() {
    let sandbox = Sandbox::with_probes("service", TRACED);
    let mut service = sandbox.start("taillight run -- ./service");
    let pid = service.child.id();
    for (round, calls) in ["auto", "all", "auto"].into_iter().enumerate() {
        if round == 2 {
            sandbox.run(&format!("timeout -s KILL 0.5 taillight record -p {pid}"));
        }
        sandbox.ok(&format!(
            "taillight record -p {pid} --lossless --calls {calls} -- sleep 0.7"
        ));
        let (functions, requests) = (sandbox.calls(), sandbox.report("--view requests"));
        assert!(
            requests.count("get") > 10
                && requests.count("get").abs_diff(functions.count("handle")) <= 2,
            "{round}"
        );
        assert_eq!(functions.row("leaf")["muted"], calls == "auto", "{round}");
        assert_eq!(sandbox.report("--view threads").rows().len(), 1);
    }
    service.release();
    assert_eq!(service.code(), Some(0));

    let plain = sandbox.start("./service");
    assert_has(
        &sandbox
            .ok(&format!("taillight record -p {} -- true", plain.child.id()))
            .err,
        &["`taillight run` did not start"],
    );
    assert_has(
        &sandbox.fails("taillight run -- ./none", 127),
        &["cannot run ./none"],
    );
}
