//! What later releases must keep: old recordings open whole, and the JSON keeps its fields.
//!
//! Lines may be added to a snapshot, with `UPDATE_EXPECT=1`. A changed or missing one is a break.

use std::collections::{BTreeMap, BTreeSet};

use expect_test::expect_file;
use serde_json::Value;

use crate::sandbox::{Sandbox, checkout};

fn with_fixtures() -> Sandbox {
    let sandbox = Sandbox::privileged();
    sandbox.ok(&format!(
        "cp {}/* .",
        checkout("crates/taillight/tests/fixtures")
    ));
    sandbox
}

pub fn add_paths(value: &Value, path: String, paths: &mut BTreeSet<String>) {
    match value {
        Value::Object(fields) => fields
            .iter()
            .for_each(|(key, it)| add_paths(it, format!("{path}.{key}"), paths)),
        Value::Array(items) if !items.is_empty() => items
            .iter()
            .for_each(|it| add_paths(it, format!("{path}[]"), paths)),
        _ => _ = paths.insert(path),
    }
}

#[test]
fn a_recording_of_each_format_version_opens_whole() {
    let (sandbox, mut listing) = (with_fixtures(), String::new());
    for version in 1..=taillight_recording::VERSION {
        for file in [
            format!("version-{version}.tl"),
            format!("version-{version}-flight.tl"),
        ] {
            let (events, mut counts) = (
                sandbox.report(&format!("{file} --view events")),
                BTreeMap::new(),
            );
            assert!(events.is_complete(), "{}", events.warnings());
            for row in events.rows() {
                let (count, times) = counts
                    .entry(format!("{} {}", row["event"], row["name"]))
                    .or_insert((0, 0));
                (*count, *times) = (*count + 1, *times + row["time_ns"].as_u64().unwrap());
            }
            listing.extend(counts.iter().map(|(what, (count, times))| {
                format!("{file} {what}: {count}, at {times} ns in all\n")
            }));
            for row in sandbox.report(&format!("{file} --view requests")).rows() {
                listing += &format!(
                    "{file} {}: {} requests, up to {} ns\n",
                    row["name"], row["count"], row["max_ns"]
                );
            }
        }
    }
    expect_file!["../snapshots/fixtures.txt"].assert_eq(&listing);
}

#[test]
fn the_json_of_every_command_keeps_its_fields() {
    let (sandbox, mut listing) = (with_fixtures(), String::new());
    let (_sink, address) = crate::load::sink(&sandbox, "udp://127.0.0.1:0 --mode echo");
    sandbox.ok("mv version-1.tl taillight.tl && taillight export --format pflw -o job");
    let views = [
        "summary", "calls", "tree", "events", "samples", "threads", "counters", "syscalls",
        "waits", "requests",
    ];
    let others = [
        "report --view histogram --name parse",
        "report --view samples --name parse",
        "report job --view ranks",
        "why",
        "diff taillight.tl taillight.tl",
        "doctor",
        "load ADDRESS --mode echo --count 5",
        "sink udp://127.0.0.1:0 --duration 1ms",
        "offload --size 4k --loops 1",
        "offload --list",
    ];
    for line in views
        .map(|view| format!("report --view {view}"))
        .into_iter()
        .chain(others.map(String::from))
    {
        let mut paths = BTreeSet::new();
        add_paths(
            &sandbox.json(&line.replace("ADDRESS", &address)).0,
            String::new(),
            &mut paths,
        );
        listing += &format!("taillight {line}\n");
        listing.extend(
            paths
                .iter()
                .filter(|it| !it.starts_with(".trust.warnings"))
                .map(|it| format!("  {}\n", &it[1..])),
        );
    }
    expect_file!["../snapshots/json.txt"].assert_eq(&listing);
}
