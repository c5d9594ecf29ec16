//! The first screen of `report`: what it leads with, and that it fits.

use serde_json::Value;

use crate::sandbox::{Report, Sandbox, assert_has, is_root, skip};

fn findings(summary: &Report) -> Vec<&str> {
    let findings = summary.0["findings"].as_array().unwrap().iter();
    findings.map(|it| it["text"].as_str().unwrap()).collect()
}

fn one_line(text: &str) -> String {
    Vec::from_iter(text.split_whitespace()).join(" ")
}

/// Checks the screen in real terminals, and that it has the JSON's findings first.
#[track_caller]
fn assert_fits(sandbox: &Sandbox) -> Report {
    let summary = sandbox.report("");
    assert!((1..=3).contains(&findings(&summary).len()));
    for columns in [60, 80, 132] {
        let line = format!(
            "NO_COLOR=1 script -qec 'stty rows 50 cols {columns}; taillight report' /dev/null 2>&1"
        );
        let screen = sandbox.ok(&line).out;
        // A slow start shows a progress line, and then erases it.
        let screen = screen.rsplit("\x1b[2K").next().unwrap();
        let widest = screen.lines().map(|line| line.chars().count()).max();
        assert!(
            screen.lines().count() <= 40 && widest <= Some(columns),
            "{screen}"
        );
        let opening = one_line(screen.split("\r\n\r\n").next().unwrap());
        assert_has(&opening, &findings(&summary));
    }
    summary
}

fn check_folding(sandbox: &Sandbox) {
    sandbox.compile("g++", "templates", "-O2 -g -pthread");
    sandbox.ok("taillight record -- ./templates");
    let summary = assert_fits(sandbox);
    let busiest = &summary.0["busy"][0];
    assert_has(
        busiest["name"].as_str().unwrap(),
        &["Table<", "::rebalance("],
    );
    assert!(busiest["share"].as_f64() > Some(0.7), "{busiest}");
    let said = findings(&summary).join(" ");
    assert_has(&said, &["storage::engine::Table::rebalance takes"]);
    assert!(
        !said.contains("read_key") && !said.contains("basic_string"),
        "{said}"
    );
    assert!(!summary.0["outliers"].to_string().contains("read_key"));
    let calls = sandbox
        .ok("COLUMNS=90 taillight report --view samples --sort total --top 30")
        .out;
    assert_has(&calls, &["rebalance"]);
}

#[test]
fn library_code_is_folded_under_the_programs_method_and_an_idle_wait_is_no_finding() {
    check_folding(&Sandbox::new());
}

#[test]
fn as_root_the_kernel_is_folded_under_the_programs_functions() {
    if !is_root() {
        return skip("only root may sample the kernel");
    }
    let sandbox = Sandbox::privileged();
    check_folding(&sandbox);
    sandbox.ok("taillight record -- dd if=/dev/zero of=/dev/null bs=1M count=30000");
    let summary = assert_fits(&sandbox);
    let busiest = &summary.0["busy"][0];
    assert_eq!(
        [&busiest["module"], &busiest["under"][0]["name"]],
        ["dd", "read"]
    );
}

#[test]
fn a_convoy_leads_with_its_root_cause_and_is_not_called_idle() {
    let sandbox = Sandbox::new();
    sandbox.compile("g++", "convoy", "-O2 -g -pthread");
    sandbox.ok("taillight record -- ./convoy lock 4000");
    let summary = assert_fits(&sandbox);
    let said = findings(&summary).join(" ");
    assert_has(&said, &["mutex `table_mutex`", "The root cause is"]);
    // On a busy machine, the longest hold may be one in which the holder was preempted.
    assert!(
        said.contains("rehash_table") || said.contains("waiting for a CPU"),
        "{said}"
    );
    assert!(!said.contains("polls"), "{said}");
}

#[test]
fn the_demos_one_path_is_no_finding_and_its_usual_time_is_the_tables() {
    let sandbox = Sandbox::new();
    sandbox.ok("taillight demo --dir .");
    let summary = assert_fits(&sandbox);
    let findings = findings(&summary);
    assert!(!findings.join(" ").contains("path"), "{findings:?}");
    let after_usual = findings.iter().find_map(|it| it.split("the usual ").nth(1));
    let usual = after_usual.unwrap();
    let usual = usual.split(". ").next().unwrap();
    assert_has(
        &sandbox
            .ok("taillight report --view calls --name handle_packet")
            .out,
        &[usual],
    );
    assert_has(
        &sandbox.ok("taillight why").out,
        &[&format!("p50 {usual},"), &format!("usual {usual},")],
    );
}

#[test]
fn the_summary_gives_the_excess_that_why_gives_when_the_slowest_call_has_no_neighbours() {
    let sandbox = Sandbox::with("lonely");
    // With so many calls, the summary first tries to read only those near the slowest.
    for steps in [0, 3000] {
        sandbox.record_all(&format!("./lonely {steps}"));
        let summary = sandbox.report("--name handle");
        let why = sandbox.json("why --name handle");
        assert_eq!(summary.0["why"], why.rows()[0]);
        let first: &Value = &summary.0["why"]["causes"][0];
        assert!(first["excess_ns"].as_u64() >= Some(190_000_000), "{first}");
    }
}

#[test]
fn samples_that_cover_a_fraction_of_the_cpu_time_get_a_warning() {
    for sandbox in [Sandbox::new(), Sandbox::privileged()] {
        sandbox.compile("gcc", "short_threads", "-O2 -pthread");
        sandbox.ok("taillight record -- ./short_threads");
        for view in ["summary", "samples", "tree --samples"] {
            let warnings = sandbox.report(&format!("--view {view}")).warnings();
            assert_has(&warnings, &["the samples cover only", "a higher -F"]);
        }
        sandbox.ok("taillight record -F 10000 -- ./short_threads");
        assert!(!sandbox.report("").warnings().contains("cover only"));
    }
}

#[test]
fn python_is_said_to_hide_its_functions() {
    let sandbox = Sandbox::new();
    sandbox.ok("taillight record -- python3 -c 'sum(len(str(i)) for i in range(5000000))'");
    assert_has(
        findings(&assert_fits(&sandbox))[0],
        &["Python interpreter", "PYTHONPERFSUPPORT"],
    );
}
