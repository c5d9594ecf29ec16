//! The flight recorder.

use serde_json::Value;

use crate::sandbox::{Sandbox, TRACED, assert_has, wait_until};

fn saved(sandbox: &Sandbox, reason: &str) -> Vec<Value> {
    sandbox.report("").0["saved"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|it| it["reason"] == reason)
        .cloned()
        .collect()
}

#[test]
fn slow_ones_are_saved_with_controls_and_the_histogram_has_all() {
    let sandbox = Sandbox::with_probes("service", TRACED);
    let said = sandbox
        .ok("taillight record --lossless --flight 8M --trigger 'get > 25 ms' --trigger 'handel>1s' ./service 10000")
        .err;
    assert_has(
        &said,
        &["named handel", "Near names: handle", "wrote histograms and"],
    );
    assert_eq!(sandbox.report("--view requests").count("get"), 30_000);
    let why = sandbox.json("why --top 1000");
    for id in [10_000, 20_000, 30_000] {
        let row = why.rows().iter().find(|row| row["id"] == id).unwrap();
        assert_has(&row["causes"].to_string(), &["blocked", "sync_disk"]);
    }
    assert!(
        !why.0["typical"].as_array().unwrap().is_empty() && why.0["subject"]["count"] == 30_000
    );

    sandbox.ok("taillight record --lossless --trigger 'leaf>100s' ./service 99999");
    assert_eq!(
        (sandbox.calls().rows().len(), saved(&sandbox, "slow").len()),
        (0, 0)
    );
    assert!(sandbox.report("--view histogram --name leaf").count("leaf") >= 30_000);
    assert!(sandbox.path("taillight.tl").metadata().unwrap().len() < 100_000);
}

#[test]
fn a_signal_the_program_and_a_crash_each_save_a_window() {
    let sandbox = Sandbox::with_probes("service", TRACED);
    let mut recorder = sandbox.start("taillight record --flight 4M ./service");
    wait_until(|| sandbox.succeeds("taillight report --view requests | grep get"));
    recorder.signal("USR1");
    wait_until(|| saved(&sandbox, "signal").len() == 1);
    recorder.tell("t");
    wait_until(|| saved(&sandbox, "asked").len() == 1);
    assert_eq!(saved(&sandbox, "asked")[0]["name"], "missed deadline");
    recorder.tell("c");
    assert_eq!(recorder.code(), Some(134));
    assert_eq!(saved(&sandbox, "crash")[0]["name"], "SIGABRT");
    assert_has(
        &sandbox.ok("taillight report").out,
        &["a crash: SIGABRT", "cut short", "main"],
    );
}

#[test]
fn a_bad_trigger_says_how_to_write_one() {
    let sandbox = Sandbox::new();
    for (flags, help) in [
        ("--trigger get", "in quotes"),
        ("--trigger 'get>2'", "needs a unit"),
        ("--trigger 'get>fast'", "200us"),
        ("--flight 64", "from 1M"),
    ] {
        let ran = sandbox.run(&format!("taillight record {flags} true"));
        assert_eq!(ran.code, Some(2));
        assert_has(&ran.err, &[help]);
    }
    assert_has(
        &sandbox.fails("taillight record --flight 1M -o /dev/null true", 1),
        &["regular file"],
    );
}
