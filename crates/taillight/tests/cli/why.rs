//! `why`, on faults whose cause is known.

use serde_json::Value;

use crate::sandbox::{ONE_CPU, Sandbox, TRACED, assert_has, fields, is_root, skip};

/// The inode of the first pid namespace, as in the kernel.
const PROC_PID_INIT_INO: u32 = 0xEFFF_FFFC;

/// A busy machine may preempt anything for any time, so preemptions count only where one was planted.
fn first_cause<'a>(row: &'a Value, planted: &str) -> &'a Value {
    let causes = row["causes"].as_array().unwrap();
    assert_eq!(
        causes
            .iter()
            .map(|cause| cause["ns"].as_u64().unwrap())
            .sum::<u64>(),
        row["duration_ns"],
        "{row}"
    );
    let counts = |cause: &&Value| {
        !["preempted", "unexplained"].contains(&cause["kind"].as_str().unwrap())
            || cause["where"].as_str().unwrap().contains(planted)
    };
    causes.iter().find(counts).unwrap()
}

fn finds_planted_faults(flags: &str, calls: &str) {
    let sandbox = Sandbox::with_probes("planted", flags);
    let planted = sandbox
        .ok(&format!(
            "taillight record --calls {calls} --lossless ./planted 3 10 100 150"
        ))
        .out;
    let why = sandbox.json("why --name get --top 200");
    assert_eq!(planted.lines().count(), 10);
    for line in planted.lines() {
        let [id, kind, place] = line.split(' ').collect::<Vec<_>>()[..] else {
            panic!("{line}")
        };
        let row = why
            .rows()
            .iter()
            .find(|row| row["id"] == id.parse::<u64>().unwrap())
            .unwrap();
        let cause = first_cause(row, "hog");
        // With no calls or spans, and no root, a sleep is known only by its stage.
        let place = if kind == "blocked" && flags == "-O2" && calls == "compiled" {
            "serve"
        } else {
            place
        };
        assert!(
            cause["kind"] == kind && cause["where"].as_str().unwrap().contains(place),
            "{line}: {row}"
        );
        assert!(
            kind != "queued" || cause["by"] == format!("compact {id}"),
            "{row}"
        );
    }
    assert_eq!(
        fields(&why.rows()[0]),
        "name id label duration_ns partial typical_ns time_ns pid tid thread rank causes root values"
    );
    assert_eq!(
        fields(&why.rows()[0]["causes"][0]),
        "kind where ns excess_ns count by detail object inferred causes"
    );
    assert_has(
        &sandbox.ok("taillight why --name get").out,
        &[
            "the slowest 0.1% take",
            "longer than usual",
            "queued",
            "blocked",
        ],
    );
    assert_has(
        &sandbox.ok("taillight why --name get --top 20 --csv").out,
        &[
            "name,id,time_ns,duration_ns,typical_ns,kind,where",
            ",page_faults,",
        ],
    );
}

#[test]
fn each_kind_of_fault_is_found_from_calls() {
    finds_planted_faults(TRACED, "auto");
}

#[test]
fn each_kind_of_fault_is_found_from_spans() {
    finds_planted_faults("-O2 -DSPANS", "compiled");
}

#[test]
fn each_kind_of_fault_is_found_from_samples_alone() {
    finds_planted_faults("-O2", "compiled");
}

#[test]
fn each_kind_of_fault_is_found_in_a_plain_binary() {
    finds_planted_faults("-O2", "auto");
}

#[test]
fn root_sees_the_system_call_of_a_sleep_and_who_ended_it() {
    if !is_root() {
        return skip("only root may sample context switches");
    }
    let sandbox = Sandbox::privileged();
    sandbox.ok("taillight header > taillight.h");
    sandbox.compile("gcc", "planted", "-O2 -I.");
    let planted = sandbox
        .ok("taillight record ./planted 3 2 100 150 | tail -1 | cut -d' ' -f1")
        .out;
    let why = sandbox.json("why --name get --top 100");
    let cause = first_cause(
        why.rows()
            .iter()
            .find(|row| row["id"] == planted.trim().parse::<u64>().unwrap())
            .unwrap(),
        "hog",
    );
    assert_has(
        &cause.to_string(),
        &["blocked", "flush_log", "in clock_nanosleep"],
    );
    if sandbox.number("stat -Lc %i /proc/self/ns/pid") != f64::from(PROC_PID_INIT_INO) {
        return skip("wakers are known only in the first pid namespace");
    }
    sandbox.ok("taillight report --view events --thread worker --csv | grep ',woken,planted (pid'");
}

#[test]
fn a_call_is_explained_by_name_and_a_wrong_name_gets_the_near_ones() {
    let sandbox = Sandbox::with_probes("service", TRACED);
    sandbox.ok("taillight record --lossless ./service 10000");
    let why = sandbox.json("why --name handle --top 100");
    let slept = why
        .rows()
        .iter()
        .map(|row| first_cause(row, "hog"))
        .filter(|it| {
            it["kind"] == "blocked" && it["where"].as_str().unwrap().starts_with("sync_disk")
        });
    assert_eq!(
        (slept.count(), &why.0["subject"]["count"]),
        (3, &30_000.into())
    );
    assert_has(
        &sandbox.fails("taillight why --name handel", 1),
        &["Near names: handle"],
    );
}

#[test]
fn with_nothing_to_go_by_a_stop_is_told_from_a_rival() {
    let sandbox = Sandbox::new();
    sandbox.compile("gcc", "split", "-O2");
    sandbox
        .ok(r#"taillight record --calls compiled -- bash -c './split 1 & sleep 0.3; kill -STOP $!; sleep 0.5; kill -CONT $!; wait $!'"#);
    let why = sandbox.json("why --thread split");
    assert_eq!(
        (
            &why.0["subject"]["of"],
            &first_cause(&why.rows()[0], "hog")["kind"]
        ),
        (&"stalls".into(), &"blocked".into())
    );
    assert!(why.rows()[0]["duration_ns"].as_u64() > Some(450_000_000));

    sandbox.ok(&format!(
        "cp split hog; taillight record -- {ONE_CPU} bash -c './split 0.5 & ./hog 0.5; wait'"
    ));
    let why = sandbox.json("why --thread split");
    let causes = why.0["tail"]["causes"].as_array().unwrap();
    assert!(causes.iter().any(|cause| cause["kind"] == "preempted"
        && cause["where"].as_str().unwrap().starts_with("hog (pid")));
    assert!(causes.iter().all(|cause| cause["kind"] != "blocked"));
}
