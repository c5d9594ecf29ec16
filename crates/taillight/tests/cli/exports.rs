//! Exports, read back by the programs that they are for.

use crate::sandbox::{Sandbox, TRACED, assert_has};

fn recorded() -> Sandbox {
    let sandbox = Sandbox::with_probes("marks", TRACED);
    sandbox.compile("gcc", "split", "-O2 -finstrument-functions");
    sandbox.record_all("sh -c './marks; ./split 0.2 2'");
    sandbox
}

fn numbers(text: &str) -> Vec<f64> {
    text.lines().map(|line| line.parse().unwrap()).collect()
}

#[test]
fn perfetto_finds_the_calls_requests_counters_and_states() {
    let sandbox = recorded();
    sandbox.ok("taillight export --format perfetto -o trace");
    let queries = [
        "trace",
        "select count(*) from slice where name = 'heavy' and dur > 0",
        "select sum(dur) from slice where name = 'heavy'",
        "select max(dur) from slice where name = 'compress'",
        "select sum(dur) from slice where name = 'running'",
        "select count(*) > 0 from counter c join counter_track t on c.track_id = t.id where name = 'depth'",
        "select count(*) from stats where severity != 'info' and value > 0",
    ];
    let (calls, threads) = (sandbox.calls(), sandbox.report("--view threads"));
    let running = threads
        .rows()
        .iter()
        .map(|row| row["cpu_ns"].as_f64().unwrap())
        .sum();
    let slowest = sandbox
        .report("--view requests")
        .figure("compress", "max_ns");
    let expected = [
        calls.figure("heavy", "count"),
        calls.figure("heavy", "raw_total_ns"),
        slowest,
        running,
        1.0,
        0.0,
    ];
    assert_eq!(numbers(&sandbox.consume("perfetto.js", &queries)), expected);
    assert_has(
        &sandbox
            .ok("taillight export --format perfetto --max-events 100 -o trace")
            .err,
        &["left out", "100 events"],
    );
}

#[test]
fn pprof_and_speedscope_agree_with_the_report() {
    let sandbox = recorded();
    sandbox
        .ok("taillight export --format pprof -o calls.pb && taillight export --format pprof --samples -o samples.pb");
    let flat = |flags: &str| {
        sandbox.number(&format!(
            "go tool pprof -top {flags} | awk '$6 == \"heavy\" {{ printf \"%d\", $1 }}'"
        ))
    };
    let (calls, own) = (
        sandbox.calls(),
        sandbox.report("--view samples").figure("heavy", "self"),
    );
    assert_eq!(
        flat("-sample_index calls calls.pb"),
        calls.figure("heavy", "count")
    );
    assert_eq!(
        flat("-sample_index wall -unit ns calls.pb"),
        calls.figure("heavy", "self_ns")
    );
    assert_eq!(flat("-sample_index samples samples.pb"), own);
    sandbox.ok("taillight export --format folded --samples -o stacks.txt");
    assert_eq!(
        sandbox
            .report("stacks.txt --view samples")
            .figure("heavy", "self"),
        own
    );
    let table = sandbox.consume("speedscope.js", &["stacks.txt"]);
    assert!(
        table
            .lines()
            .any(|row| row.ends_with(" heavy") && row.contains(&format!(") {own} ("))),
        "{own} in {table}"
    );
}

#[test]
fn duckdb_reads_the_tables_and_the_filters_apply() {
    let sandbox = recorded();
    sandbox.ok("taillight export --format parquet -o all && taillight export --format parquet --name light -o part");
    let queries = [
        "select sum(raw_ns) from 'all/events.parquet' where name = 'heavy' and event = 'exit'",
        "select count from 'all/calls.parquet' where name = 'heavy'",
        "select sum(samples) from 'all/stacks.parquet' where name = 'heavy'",
        "select max(id) from 'all/requests.parquet'",
        "select count(distinct name) from 'part/events.parquet'",
    ];
    let (calls, own) = (
        sandbox.calls(),
        sandbox.report("--view samples").figure("heavy", "self"),
    );
    let expected = [
        calls.figure("heavy", "raw_total_ns"),
        calls.figure("heavy", "count"),
        own,
        u64::MAX as f64,
        1.0,
    ];
    assert_eq!(numbers(&sandbox.consume("query.py", &queries)), expected);
}

#[test]
fn a_window_cut_into_a_recording_reports_as_the_window_did() {
    let sandbox = recorded();
    // Start-up may take any share of the run, so the window is placed by the calls of `heavy`.
    let events = sandbox.report("--view events --name heavy");
    let entries = events.rows().iter().filter(|row| row["event"] == "enter");
    let times = Vec::from_iter(entries.map(|row| row["time_ns"].as_u64().unwrap()));
    let after_entry = |index: usize| times[index].midpoint(times[index + 1]);
    let from = after_entry(times.len() / 2);
    let to = after_entry(times.len() * 3 / 4);
    let window = format!("--from {from}ns --to {to}ns");
    sandbox.ok(&format!("taillight export --format tl -o whole.tl && taillight export --format tl {window} -o cut.tl"));
    for view in ["calls", "samples", "requests", "threads"] {
        assert_eq!(
            sandbox.report(&format!("--view {view} whole.tl")).0,
            sandbox.report(&format!("--view {view}")).0
        );
    }
    for view in ["calls", "samples", "threads"] {
        assert_eq!(
            sandbox.report(&format!("--view {view} cut.tl")).rows(),
            sandbox.report(&format!("--view {view} {window}")).rows()
        );
    }
    assert!(sandbox.report("--view calls cut.tl").count("heavy") < sandbox.calls().count("heavy"));
}

#[test]
fn exports_weigh_samples_by_their_periods() {
    let sandbox = Sandbox::new();
    sandbox.compile("gcc", "fault_rates", "-O2");
    sandbox.ok("taillight record -e page-faults -F 999 --calls off ./fault_rates");
    let expected = sandbox
        .report("--view samples")
        .figure("trickle", "total_share");
    sandbox.ok("taillight export --format folded -o stacks && taillight export --format pprof -o profile.gz");
    let folded = sandbox
        .number("awk '{ all += $NF } /;trickle/ { some += $NF } END { print some / all }' stacks");
    let pprof = sandbox.number("go tool pprof -top -cum -nodefraction=0 profile.gz | awk '$6 == \"trickle\" { print $5 / 100 }'");
    assert!(
        expected < 0.1 && (folded - expected).abs() < 1e-3 && (pprof - expected).abs() < 1e-3,
        "{expected} {folded} {pprof}"
    );
}
