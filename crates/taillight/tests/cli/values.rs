//! `--value`.

use crate::sandbox::{Sandbox, assert_has};

fn with_values(flags: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.compile("gcc", "values", flags);
    sandbox
}

/// Each recorded value of `what`, in order.
fn values_of(sandbox: &Sandbox, what: &str) -> Vec<String> {
    let events = sandbox.report("--view events");
    let rows = events
        .rows()
        .iter()
        .filter(|row| row["event"] == "value" && row["what"] == what);
    rows.map(|row| row["text"].as_str().unwrap().replace("[unreadable]", "?"))
        .collect()
}

#[test]
fn a_return_value_splits_the_histogram_and_is_shown_by_why() {
    for flags in [
        "-O2",
        "-O0 -g",
        "-O2 -g -finstrument-functions",
        "-O2 -static",
    ] {
        let sandbox = with_values(flags);
        sandbox.ok("taillight record --value receive:ret ./values");
        let histogram = sandbox.report("--view histogram --by ret");
        let groups = histogram
            .rows()
            .iter()
            .map(|row| format!("{} {}", row["group"], row["count"]));
        assert_eq!(
            Vec::from_iter(groups),
            [r#""0" 75"#, r#""32" 28"#],
            "{flags}"
        );
        let why = sandbox.json("why --name receive --top 1");
        assert_eq!(why.rows()[0]["values"][0]["what"], "ret");
    }
}

#[test]
fn parameters_are_read_by_name_and_a_bad_pointer_is_harmless() {
    let sandbox = with_values("-O2 -g");
    let whats = [
        "request->length",
        "request->path/s",
        "verb/s",
        "arg2/s",
        "ret",
    ];
    let flags = whats
        .map(|what| format!("--value 'serve:{what}'"))
        .join(" ");
    sandbox.ok(&format!("taillight record {flags} ./values"));
    assert_eq!(
        whats.map(|what| values_of(&sandbox, what).join(" ")),
        [
            "-7 300 ?",
            "/index ? ?",
            "GET PUT ?",
            "GET PUT ?",
            "-1 -1 -1"
        ]
    );
}

#[test]
fn a_value_that_cannot_be_read_is_refused_before_the_program_runs() {
    let sandbox = with_values("-O2 -g");
    for (flags, words) in [
        ("--value serve", &["FUNCTION:WHAT"][..]),
        ("--value serv:ret", &["Near names", "serve"]),
        ("--value serve:reqest", &["serve:reqest", "request", "verb"]),
        ("--calls compiled --value serve:ret", &["takes a patch"]),
    ] {
        assert_has(
            &sandbox.fails(&format!("taillight record {flags} ./values"), 1),
            words,
        );
    }
    assert!(!sandbox.path("taillight.tl").exists());
}
