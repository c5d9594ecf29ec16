//! `load` and `sink` between two network namespaces.

use crate::load::balanced;
use crate::sandbox::{Report, Sandbox, assert_has, is_root, skip};

/// Runs a script, which prints the JSON of one load.
fn between_hosts(script: &str) -> Option<Report> {
    if !is_root() {
        skip("only root may make network namespaces");
        return None;
    }
    let ran = Sandbox::privileged().ok(&format!("$PROGRAMS/two-hosts '{script}'"));
    let report = Report(serde_json::from_str(&ran.out).unwrap());
    balanced(&report);
    Some(report)
}

fn figure(report: &Report, field: &str) -> u64 {
    report.rows()[0][field].as_u64().unwrap()
}

#[test]
fn a_wildcard_sink_answers_from_each_address_over_a_small_mtu() {
    for (protocol, flags) in [("udp", ""), ("quic", "--insecure")] {
        for (bound, addresses) in [
            ("0.0.0.0", &["10.9.0.2", "10.9.0.3"][..]),
            ("[::]", &["[fd09::2]", "[fd09::3]", "10.9.0.3"]),
        ] {
            for address in addresses {
                let Some(report) = between_hosts(&format!(
                    "ip link set near mtu 1280; far ip link set far mtu 1280; serve {protocol}://{bound}:9000 --mode echo
                     taillight load {protocol}://{address}:9000 {flags} --mode echo --size 3000 --count 20 --timeout 10s --json"
                )) else { return };
                assert_eq!(figure(&report, "completed"), 20, "{protocol} {address}");
            }
        }
    }
}

#[test]
fn drops_in_the_senders_own_queue_are_not_the_targets() {
    for address in ["10.9.0.2", "[fd09::2]"] {
        let Some(report) = between_hosts(&format!(
            "serve udp://{address}:9000 --mode echo; tc qdisc add dev near root tbf rate 2mbit burst 5k limit 10k
             taillight load udp://{address}:9000 --mode echo --rate 5k --size 1000 --duration 1s --timeout 1s --json"
        )) else { return };
        // The first send that fills the queue may be a segmented one.
        assert!(
            figure(&report, "unsent") > 3000 && figure(&report, "lost") < 300,
            "{}",
            report.0
        );
        assert_has(&report.warnings(), &["own queue"]);
    }
}

#[test]
fn the_senders_link_going_down_is_not_a_closed_port() {
    let Some(report) = between_hosts(
        "serve udp://10.9.0.2:9000 --mode echo
         taillight load udp://10.9.0.2:9000 --mode echo --duration 3s --timeout 200ms --json & load=$!
         until (( $(ip -s -j link show near | grep -oP \"rx.*?packets.:\\K\\d+\") > 200 )); do sleep 0.01; done
         ip link set near down; sleep 0.6; ip link set near up; wait $load",
    ) else { return };
    assert!(figure(&report, "unsent_no_route") > 0, "{}", report.0);
    assert_has(&report.warnings(), &["no route"]);
    assert!(!report.warnings().contains("port"));
}

#[test]
fn a_router_that_needs_fragments_does_not_end_the_run() {
    let Some(report) = between_hosts(
        "nsenter --target $other --net python3 $PROGRAMS/small_router.py >router.log &
         until [[ -s router.log ]]; do sleep 0.01; done
         taillight load udp://10.9.0.2:9000 --mode echo --size 1400 --rate 50 --count 100 --timeout 2s --json",
    ) else { return };
    assert!(figure(&report, "completed") > 50, "{}", report.0);
    assert_has(&report.warnings(), &["larger than its MTU"]);
}
