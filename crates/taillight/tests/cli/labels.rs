//! Labels that requests get at run time.

use std::collections::BTreeMap;

use crate::sandbox::{Report, Sandbox, assert_has};

fn counts<'a>(report: &'a Report, field: &str) -> BTreeMap<&'a str, u64> {
    let rows = report.rows().iter();
    rows.map(|row| (row[field].as_str().unwrap(), row["count"].as_u64().unwrap()))
        .collect()
}

#[test]
fn requests_histograms_and_why_split_by_label() {
    let sandbox = Sandbox::with_probes("labels", "-O2");
    sandbox.ok("./labels 1 && g++ -x c++ -Wall -Wextra -Wshadow -Wold-style-cast -Werror -I. -c $PROGRAMS/labels.c");
    sandbox.record_all("./labels 300");
    let long = "x".repeat(128);
    let labels = [
        "",
        "/search",
        "8 bytes!",
        "=café\x1b[2J",
        "[no label]",
        &long,
    ];
    let expected = BTreeMap::from(labels.map(|label| (label, 100)));
    assert_eq!(
        counts(&sandbox.report("--view requests --by label"), "label"),
        expected
    );
    let histogram = sandbox.report("--view histogram --name get --by label");
    assert_eq!(counts(&histogram, "group"), expected);
    assert_eq!(sandbox.report("--view requests").count("get"), 600);
    assert!(
        sandbox
            .report("--view requests --label '/s*'")
            .figure("get", "min_ns")
            >= 300e3
    );

    let why = sandbox.json("why --label /search");
    assert_eq!(why.0["subject"]["count"], 100);
    assert!(!why.rows().is_empty());
    assert!(why.rows().iter().all(|row| row["label"] == "/search"));
    let why = sandbox.json("why --by label");
    assert_eq!(why.0["subject"]["count"], 100);
    let label = &why.0["subject"]["label"];
    assert!(label.is_string() && !why.rows().is_empty(), "{}", why.0);
    assert!(
        why.rows()
            .iter()
            .all(|row| row["label"] == *label || *label == "[no label]")
    );

    for arguments in [
        "--view requests --by label",
        "--view histogram --by label",
        "--view requests --by label --csv",
    ] {
        let text = sandbox.ok(&format!("taillight report {arguments}")).out;
        assert_has(&text, &["/search", "café"]);
        assert!(!text.contains('\x1b') && !text.contains(",=caf"), "{text}");
    }
    assert_has(
        &sandbox.fails("taillight why --label /find", 1),
        &["no request has the label /find", "/search"],
    );
}

#[test]
fn labels_past_the_limit_are_counted_together() {
    let sandbox = Sandbox::with_probes("labels", "-O2");
    sandbox.record_all("./labels 0 1500");
    let requests = sandbox.report("--view requests --by label");
    let counts = counts(&requests, "label");
    assert_eq!(
        [counts.len() as u64, counts["[other]"], counts["/user/999"]],
        [1001, 500, 1]
    );
    assert_has(&requests.warnings(), &["over 1000 distinct labels"]);
}

#[test]
fn a_gate_judges_one_label() {
    let sandbox = Sandbox::with_probes("labels", "-O2");
    let compare =
        "taillight compare --fail-if 'get[/search]:p50>+50%' --json './labels 100' './labels 500'";
    let ran = sandbox.run(compare);
    assert_eq!(ran.code, Some(3), "{}{}", ran.out, ran.err);
    assert_has(&ran.out, &[r#""name":"get[/search]""#]);
    assert!(!ran.out.contains("get[8 bytes!]"));
}

#[test]
fn a_split_without_labels_says_how_to_set_them() {
    let sandbox = Sandbox::new();
    sandbox.ok("taillight record -- true");
    for arguments in [
        "report --view requests --by label",
        "report --view histogram --by label",
        "why --by label",
        "why --label x",
    ] {
        assert_has(
            &sandbox.fails(&format!("taillight {arguments}"), 1),
            &["TL_REQUEST_LABEL"],
        );
    }
}
