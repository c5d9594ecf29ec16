//! Runs the commands of the README and the guides, as they are written there.

use std::fs;
use std::path::Path;

use crate::sandbox::{Sandbox, assert_has, checkout, skip};

/// The lines after a prompt.
fn commands(guide: &str) -> Vec<String> {
    let text = fs::read_to_string(checkout(&format!("docs/guides/{guide}.md"))).unwrap();
    text.lines()
        .filter_map(|line| line.strip_prefix("$ "))
        .map(String::from)
        .collect()
}

/// Returns what they print. Jobs that they leave behind are ended.
fn follow(sandbox: &Sandbox, lines: &[String]) -> String {
    let script = lines.join("\n");
    sandbox
        .ok(&format!("set -e; exec 2>&1; trap 'kill $(jobs -p) 2>/dev/null || true' EXIT; ln -s $EXAMPLES .\n{script}"))
        .out
}

#[test]
fn the_readmes_commands_run() {
    let (sandbox, text) = (
        Sandbox::new(),
        fs::read_to_string(checkout("README.md")).unwrap(),
    );
    sandbox.ok("taillight demo --dir . && mv demo server");
    let lines: Vec<_> = text
        .lines()
        .filter(|line| line.starts_with("taillight "))
        .map(String::from)
        .collect();
    assert_has(
        &follow(&sandbox, &lines),
        &["grow_table", "wrote taillight.html"],
    );
}

#[test]
fn the_dpdk_guide_runs() {
    let sandbox = Sandbox::privileged();
    let mut lines = commands("dpdk");
    let built = checkout("target/bench/dpdk");
    sandbox.ok(&format!("ln -s {} .", checkout("benches")));
    if Path::new(&built).join("testpmd-plain").exists() {
        sandbox.ok(&format!("ln -s {built} dpdk"));
    } else {
        // scripts/test does not make this build, so CI may lack it too.
        skip(
            "Debian's testpmd stands in, with no names. `benches/run dpdk` builds the guide's, in several minutes",
        );
        sandbox.ok("mkdir dpdk && ln -s /usr/bin/dpdk-testpmd dpdk/testpmd-plain");
        lines.retain(|line| !line.contains("eth_memif_rx"));
    }
    assert_has(
        &follow(&sandbox, &lines),
        &["Where the CPU time went", "preemptions", "worker"],
    );
}

#[test]
fn the_compare_guide_runs() {
    assert_has(
        &follow(&Sandbox::new(), &commands("compare")),
        &["write_bus", "faster"],
    );
}

#[test]
fn the_convoy_guide_runs() {
    assert_has(
        &follow(&Sandbox::new(), &commands("convoy")),
        &["Root cause", "pg_sleep", "ProcSleep"],
    );
}

#[test]
fn the_mpi_guide_runs() {
    let lines = [
        vec!["export OMPI_MCA_rmaps_base_oversubscribe=1 LIB=$BUILT".into()],
        commands("mpi"),
    ]
    .concat();
    assert_has(&follow(&Sandbox::new(), &lines), &["relax", "rank 1"]);
}

#[test]
fn the_load_guide_runs() {
    let Some(sandbox) = crate::tracing::with_example("quic_server") else {
        return;
    };
    assert_has(
        &follow(&sandbox, &commands("load")),
        &["Completed", "message ", "p99<"],
    );
    // On a busy machine, any number of the 1,500 messages may have been slower for other reasons.
    let why = sandbox.ok("taillight why load.tl server.tl --top 1500").out;
    assert_has(&why, &["code in quic_server::compact_cache"]);
}

#[test]
fn the_offload_guide_runs() {
    assert_has(
        &follow(&Sandbox::new(), &commands("offload")),
        &["Is it worth it?", "777"],
    );
}
