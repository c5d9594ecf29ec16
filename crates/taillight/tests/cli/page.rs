//! The HTML page, in a real browser.

use crate::sandbox::{Sandbox, TRACED, assert_has};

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
