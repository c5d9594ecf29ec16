//! A tokio service with the `taillight-tracing` layer.

use std::path::Path;

use serde_json::Value;

use crate::sandbox::{Sandbox, assert_has, skip_for_missing_tool};

/// A sandbox with that crate's example, which `cargo test --workspace` builds.
pub fn with_example(name: &str) -> Option<Sandbox> {
    let built =
        Path::new(env!("CARGO_BIN_EXE_taillight")).with_file_name(format!("examples/{name}"));
    if !built.exists() {
        skip_for_missing_tool("`cargo test --workspace --no-run` builds the examples");
        return None;
    }
    let sandbox = Sandbox::new();
    let mut copy = std::process::Command::new("cp");
    assert!(
        copy.arg(built)
            .arg(sandbox.path(name))
            .status()
            .unwrap()
            .success()
    );
    Some(sandbox)
}

/// The requests that were late by about the planted delay. Other tests' load makes some late too.
fn late_requests(sandbox: &Sandbox, arguments: &str) -> Vec<Value> {
    sandbox.ok(&format!(
        "taillight record --lossless -- ./service {arguments} > count"
    ));
    let mut rows = sandbox.json("why --name get --top 1000").rows().to_vec();
    rows.retain(|row| row["duration_ns"].as_u64() > Some(18_000_000));
    rows
}

fn is_blamed_on(row: &Value, function: &str) -> bool {
    let cause = &row["causes"][0];
    let children = cause["causes"].as_array().unwrap();
    let names_it = |child: &Value| child["where"].as_str().unwrap().contains(function);
    cause["kind"] == "executor" && cause["by"] == "housekeeping" && children.iter().any(names_it)
}

#[test]
fn a_task_that_holds_the_executor_is_named_with_its_code() {
    let Some(sandbox) = with_example("service") else {
        return;
    };
    for (fault, function) in [
        ("cpu", "rebuild_index"),
        ("sleep", "reload_config_blocking"),
    ] {
        for workers in [1, 4] {
            let count_blamed = |_| {
                let late = late_requests(&sandbox, &format!("{fault} {workers}"));
                late.iter()
                    .filter(|row| is_blamed_on(row, function))
                    .count()
            };
            // With 4 workers, another may take over the timers in time, so a run may have no late request.
            let (runs, fewest) = if workers == 1 { (1, 8) } else { (5, 1) };
            assert!(
                (0..runs).map(count_blamed).any(|blamed| blamed >= fewest),
                "{fault} {workers}: {}",
                sandbox.ok("taillight why --name get").out
            );
            let text = sandbox.ok("taillight why --name get --top 1000").out;
            assert_has(
                &text,
                &["waiting for the executor (busy with the task `housekeeping`)"],
            );
            assert!(!text.contains("behind"), "{text}");
        }
    }
}

#[test]
fn a_slow_backend_is_not_blamed_on_the_executor_and_each_root_span_is_one_request() {
    let Some(sandbox) = with_example("service") else {
        return;
    };
    for workers in [1, 4] {
        let late = late_requests(&sandbox, &format!("backend {workers}"));
        let is_backends = |row: &&Value| {
            row["root"]["kind"] == "awaiting"
                && row["root"]["where"] == "backend"
                && row["label"] == "/orders"
        };
        assert!(
            late.iter().filter(is_backends).count() >= 4,
            "{}",
            sandbox.ok("taillight why --top 9").out
        );
        assert!(
            !late
                .iter()
                .any(|row| row["causes"][0]["by"] == "housekeeping")
        );

        let requests = sandbox.report("--view requests");
        assert_eq!(requests.names(), ["get", "housekeeping"]);
        assert_eq!(requests.figure("get", "count"), sandbox.number("cat count"));
        let stages = requests.row("get")["stages"].as_array().unwrap();
        let awaited = stages
            .iter()
            .find(|it| it["name"] == "backend" && it["waiting"] == true);
        assert!(awaited.unwrap()["mean_ns"].as_f64() >= Some(1e6));
        let labels = sandbox
            .ok("taillight report --view requests --by label")
            .out;
        assert_has(&labels, &["get[/users]", "get[/orders]"]);
    }
}

#[test]
fn the_flight_recorder_triggers_on_a_root_span() {
    let Some(sandbox) = with_example("service") else {
        return;
    };
    sandbox.ok("taillight record --lossless --trigger 'get>15ms' -- ./service sleep 1 > count");
    assert_eq!(
        sandbox.report("--view requests").figure("get", "count"),
        sandbox.number("cat count")
    );
    // On a busy machine, many requests are later than those that the fault held up.
    let why = sandbox.json("why --name get --top 1000");
    assert!(
        why.rows()
            .iter()
            .any(|row| is_blamed_on(row, "reload_config_blocking"))
    );
}
