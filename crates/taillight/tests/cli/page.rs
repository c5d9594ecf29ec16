//! The HTML page, in a real browser.

use serde_json::{Value, json};

use crate::sandbox::{Sandbox, TRACED, assert_has};

/// Runs a scenario of `consumers/agreement` in each browser.
pub fn check_in_browsers(sandbox: &Sandbox, scenario: &str) {
    for browser in ["chromium", "firefox-esr"] {
        sandbox.consume("agreement/main.js", &[browser, scenario]);
    }
}

fn record_workers() -> Sandbox {
    let sandbox = Sandbox::with_probes("workers", TRACED);
    sandbox.ok(
        "taillight record --lossless --keep={serve,handle,lookup,decode,encode,work,read_disk} ./workers",
    );
    sandbox
}

#[test]
fn tooltips_shares_and_marks_are_the_jsons_on_many_threads_with_windows_of_detail() {
    let sandbox = record_workers();
    sandbox.ok("taillight view -o page.html
        taillight report --json > summary.json
        taillight why --top 500 --json > why.json
        taillight report --view tree --calls --json > tree.json
        taillight report --view calls --json > calls.json
        taillight report --view samples --json > samples.json
        taillight report --view histogram --name lookup --json > histogram-lookup.json
        taillight report --view histogram --name work --json > histogram-work.json");

    // A busy machine makes other requests slower, and other threads may hold one up.
    let why = sandbox.json("why --top 500");
    let only_slept = |row: &Value| {
        let causes = row["causes"].as_array().unwrap();
        causes[0]["where"]
            .as_str()
            .unwrap()
            .starts_with("read_disk")
            && causes[0]["ns"].as_f64().unwrap() > 0.9 * row["duration_ns"].as_f64().unwrap()
            && causes.iter().all(|cause| cause["causes"] == json!([]))
    };
    let dot = why.rows().iter().position(only_slept).unwrap();
    let tid = &why.rows()[dot]["tid"];
    sandbox.ok(&format!(
        "echo {dot} > dot.json && taillight report --view events --thread {tid} --json > events.json"
    ));
    check_in_browsers(&sandbox, "workers");
}

#[test]
fn a_filter_is_named_and_shares_stay_the_jsons() {
    let sandbox = record_workers();
    for (name, flags) in [("named", "--name read_disk"), ("late", "--from 500ms")] {
        sandbox.ok(&format!(
            "taillight view {flags} -o {name}.html && taillight report --view tree --calls {flags} --json > {name}.json"
        ));
    }
    check_in_browsers(&sandbox, "filters");
}

#[test]
fn a_search_finds_the_method_of_a_long_template_and_scrolls_to_it_in_a_deep_tree() {
    let sandbox = Sandbox::new();
    let numbered = |word: &str| Vec::from_iter((0..200).map(|number| format!("{word}{number}")));
    let callers = numbered("level").join(";");
    let arguments = numbered("Argument").join(", ");
    let stacks = format!("{callers};Table<{arguments}>::rehash(int) 1\nidle 3\n");
    std::fs::write(sandbox.path("stacks"), stacks).unwrap();
    sandbox.ok("taillight view stacks -o page.html");
    check_in_browsers(&sandbox, "longNames");
}

#[test]
fn a_search_in_a_comparison_gives_both_sides_and_each_part_names_its_statistic() {
    let sandbox = Sandbox::new();
    std::fs::write(sandbox.path("before"), "main;parse 10\nmain;send 30\n").unwrap();
    std::fs::write(sandbox.path("after"), "main;parse 60\nmain;send 20\n").unwrap();
    sandbox.ok("taillight diff before after --html page.html");
    check_in_browsers(&sandbox, "comparison");
}

#[test]
fn a_crash_is_a_finding_in_the_words_of_report() {
    let sandbox = Sandbox::with_probes("service", TRACED);
    sandbox.run("echo c | taillight record ./service");
    let finding = &sandbox.report("").0["findings"][0];
    assert_eq!(finding["kind"], "crash");
    sandbox.ok("taillight view");
    assert_has(
        &sandbox.consume("page.js", &["taillight.html", "read"]),
        &[finding["text"].as_str().unwrap()],
    );
}

#[test]
fn the_colours_of_a_legend_differ_in_light_and_in_dark() {
    let sandbox = Sandbox::new();
    sandbox.ok("echo 'main 1' > stacks && taillight view stacks");
    sandbox.consume("colours.js", &["taillight.html"]);
}

#[test]
fn the_page_zooms_searches_sorts_and_explains_an_outlier_with_no_error_or_request() {
    let sandbox = Sandbox::with_probes("service", TRACED);
    sandbox.ok(
        "taillight record --lossless --keep handle --skip leaf ./service 1500 && taillight view",
    );
    sandbox.consume("page.js", &["taillight.html", "explore"]);
}

#[test]
fn names_that_look_like_markup_or_formulas_stay_text() {
    let sandbox = Sandbox::new();
    std::fs::write(
        sandbox.path("stacks"),
        "</script><b>;=1+1 3\n<!--<script>;\x1b[31m<img src=x> 2\n",
    )
    .unwrap();
    sandbox.ok("taillight view stacks");
    assert_has(
        &sandbox.consume("page.js", &["taillight.html", "read"]),
        &["</script><b>", "=1+1", "<!--<script>", "<img src=x>"],
    );
    assert_has(
        &sandbox
            .ok("taillight report stacks --view samples --csv")
            .out,
        &["\n'=1+1,3,"],
    );
    assert!(
        !sandbox
            .ok("taillight report stacks --view tree")
            .out
            .contains('\x1b')
    );
    sandbox.ok("cp /bin/sleep '<b>=1+1' && taillight record './<b>=1+1' 0.01 && taillight view");
    assert_has(
        &sandbox.consume("page.js", &["taillight.html", "read"]),
        &["<b>=1+1"],
    );
}

#[test]
fn a_page_of_millions_of_events_is_small_and_never_replaces_its_recording() {
    let sandbox = Sandbox::with("waits");
    sandbox.record_all("./waits");
    assert!(sandbox.number("taillight view -o - | wc -c") < 10e6);
    assert_has(
        &sandbox.fails("taillight view -o ./taillight.tl", 1),
        &["is being read"],
    );
    assert_has(
        &sandbox.fails("taillight view -o /absent/page.html", 1),
        &["/absent/page.html", "No such file"],
    );
}
