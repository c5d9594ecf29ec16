//! The views of `report`, and the demo.

use serde_json::json;

use crate::sandbox::{Sandbox, assert_has, fields};

fn recorded(busy_every: u32) -> Sandbox {
    let sandbox = Sandbox::with("poller");
    sandbox.record_all(&format!("./poller {busy_every}"));
    sandbox
}

#[test]
fn the_demo_prints_its_commands_and_ends_with_a_report() {
    let sandbox = Sandbox::new();
    let out = sandbox.ok("taillight demo --dir here").out;
    assert_has(
        &out,
        &[
            "$ cc -O2 -g demo.c",
            "$ taillight record -- ./demo",
            "300000 flows",
            "grow_table",
            ". handle_packet took",
        ],
    );
    // A stall that is mostly the scheduler's comes second.
    assert!(
        out.contains("1. handle_packet took") || out.contains("waiting for a"),
        "{out}"
    );
    // What it says to run next runs.
    for command in out.split("\nNext\n").nth(1).unwrap().lines() {
        sandbox.ok(&format!("cd here && {command}"));
    }
    assert_has(
        &sandbox.run("CC=no-such-cc taillight demo --dir here").err,
        &["needs a C compiler", "no-such-cc"],
    );
}

#[test]
fn the_histogram_tells_empty_polls_from_busy_ones() {
    let sandbox = recorded(10);
    let histogram = sandbox.report("--view histogram --name poll_ring");
    let groups: Vec<_> = histogram
        .rows()
        .iter()
        .map(|row| json!([row["group"], row["callees"], row["count"]]))
        .collect();
    assert_eq!(
        json!(groups),
        json!([
            ["all", null, 4000],
            ["path", ["check_ring"], 3600],
            ["path", ["check_ring", "process"], 400]
        ])
    );
    assert!(histogram.rows()[2]["raw_min_ns"].as_u64().unwrap() >= 200_000);
    for row in histogram.rows() {
        assert_eq!(
            row["buckets"]
                .as_array()
                .unwrap()
                .iter()
                .map(|bucket| bucket["count"].as_u64().unwrap())
                .sum::<u64>(),
            row["count"]
        );
    }
    assert_has(
        &sandbox
            .ok("taillight report --view histogram --name poll_ring")
            .out,
        &["Every path called check_ring", "90.0%"],
    );
    assert!(sandbox.report("").0["same_path"].is_null());
}

#[test]
fn a_loop_with_no_work_is_said_to_take_one_path() {
    let sandbox = recorded(9999);
    assert_has(
        &sandbox.ok("taillight report").out,
        &["All 4,000 calls of poll_ring", "same short path"],
    );
    assert_has(
        &sandbox
            .ok("taillight report --view histogram --name poll_ring")
            .out,
        &["Every call took the same path"],
    );
}

#[test]
fn the_summary_names_an_outlier_and_the_command_that_explains_it() {
    let sandbox = recorded(2500);
    let summary = sandbox.report("");
    let outliers = summary.0["outliers"].as_array().unwrap();
    assert!(
        outliers
            .iter()
            .any(|it| it["raw_duration_ns"].as_u64().unwrap() >= 200_000)
    );
    assert_has(
        &sandbox.ok(summary.0["next"][0].as_str().unwrap()).out,
        &[outliers[0]["name"].as_str().unwrap(), "not the usual"],
    );
}

#[test]
fn the_hooks_cost_is_subtracted_shown_as_a_range_and_flagged() {
    let sandbox = recorded(10);
    let calls = sandbox.calls();
    assert!(calls.figure("check_ring", "p50_ns") < calls.figure("check_ring", "raw_p50_ns"));
    assert!(calls.figure("main", "total_ns") < calls.figure("main", "raw_total_ns"));
    assert_eq!(calls.row("process")["too_short"], false);
    let text = sandbox.ok("taillight report --view calls").out;
    assert_has(
        text.lines()
            .find(|line| line.ends_with("check_ring"))
            .unwrap(),
        &["–"],
    );
    assert_has(&text, &["The truth lies in it", "which is subtracted"]);
}

#[test]
fn json_and_csv_keep_their_fields() {
    let sandbox = recorded(10);
    let timing = "min_ns mean_ns stddev_ns p50_ns p90_ns p99_ns p999_ns max_ns";
    let timing = format!("{timing} raw_{}", timing.replace(' ', " raw_"));
    let calls = format!(
        "name kind count total_ns self_ns raw_total_ns raw_self_ns cpu_ns self_cpu_ns {timing} muted coverage sample_share calls_muted too_short inferred module source traced_by counted count_is_lower_bound removed"
    );
    for (view, expected) in [
        ("summary", calls.as_str()),
        ("calls", &calls),
        (
            "tree",
            "path count share total_ns self_ns raw_total_ns raw_self_ns cpu_ns muted",
        ),
        (
            "tree --by-thread",
            "pid tid thread rank path count share total_ns self_ns raw_total_ns raw_self_ns cpu_ns muted",
        ),
        (
            "events",
            "time_ns pid tid thread cpu event name caller depth raw_ns lost_events id stage value fields what text",
        ),
    ] {
        let report = sandbox.report(&format!("--view {view}"));
        assert_eq!(
            (fields(&report.rows()[0]), fields(&report.0["trust"])),
            (expected.into(), "complete lost_events warnings".into())
        );
        let csv = sandbox
            .ok(&format!("taillight report --csv --view {view}"))
            .out;
        let mut reader = csv::Reader::from_reader(csv.as_bytes());
        assert_eq!(
            reader
                .headers()
                .unwrap()
                .iter()
                .collect::<Vec<_>>()
                .join(" "),
            expected
        );
        assert_eq!(
            reader.records().map(Result::unwrap).count(),
            report.rows().len()
        );
    }
    assert_eq!(
        fields(&sandbox.report("--view histogram --name main").rows()[0]),
        format!("name kind group callees count {timing} buckets")
    );
}

#[test]
fn events_are_in_order_of_time_across_processes_and_name_the_caller() {
    let sandbox = Sandbox::with("poller");
    sandbox.record_all("sh -c './poller 10 & ./poller 20; wait'");
    let events = sandbox.report("--view events");
    assert!(
        events
            .rows()
            .is_sorted_by_key(|row| row["time_ns"].as_u64())
    );
    let busy: Vec<_> = events
        .rows()
        .iter()
        .filter(|row| row["name"] == "process" && row["event"] == "enter")
        .collect();
    assert!(busy.len() == 600 && busy.iter().all(|row| row["caller"] == "poll_ring"));

    let pid = &busy[0]["pid"];
    let own = busy.iter().filter(|row| row["pid"] == *pid).count() as u64;
    assert_eq!(
        sandbox
            .report(&format!("--view calls --pid {pid}"))
            .count("process"),
        own
    );
    assert_eq!(
        sandbox
            .report(&format!("--view calls --thread {pid}"))
            .count("process"),
        own
    );
    let (from, to) = (&busy[100]["time_ns"], &busy[299]["time_ns"]);
    assert_eq!(
        sandbox
            .report(&format!("--view calls --from {from}ns --to {to}ns"))
            .count("process"),
        200
    );
    assert_eq!(
        sandbox
            .report("--view calls taillight.tl taillight.tl")
            .count("process"),
        1200
    );
    assert_eq!(
        sandbox.report("--view calls --sort count --top 2").names(),
        ["check_ring", "poll_ring"]
    );
}

#[test]
fn a_closed_pipe_ends_a_report_quietly() {
    let sandbox = recorded(10);
    for format in ["", "--json", "--csv"] {
        assert_eq!(
            sandbox
                .ok(&format!(
                    "taillight report --view events {format} | head -1"
                ))
                .err,
            ""
        );
    }
}
