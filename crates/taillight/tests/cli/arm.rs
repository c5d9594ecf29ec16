//! The AArch64 build, on an emulated machine with a PMU and pointer authentication.

use crate::guest::Console;
use crate::sandbox::{Report, Sandbox, TRACED, assert_has, checkout, skip_for_missing_tool};

#[test]
fn an_emulated_arm_machine_samples_counts_traces_mutes_and_patches() {
    let built = concat!(env!("CARGO_MANIFEST_DIR"), "/../../target/arm");
    if !std::path::Path::new(built)
        .join("aarch64-unknown-linux-gnu/debug/taillight")
        .exists()
    {
        return skip_for_missing_tool("scripts/test has not made the AArch64 build");
    }
    let sandbox = Sandbox::privileged();
    sandbox.ok("taillight header >taillight.h && mkdir -p root/bin root/lib");
    for (name, flags) in [
        ("spin", "-O2 -fomit-frame-pointer"),
        ("marks", "-O2 -I."),
        ("broods", "-O1 -pthread"),
        ("nested", TRACED),
        ("jumps", TRACED),
        ("hot", TRACED),
    ] {
        sandbox.compile(
            "aarch64-linux-gnu-gcc",
            name,
            &format!("{flags} -mbranch-protection=standard -o root/bin/{name}"),
        );
    }
    for (name, binary, flags) in [
        ("nested", "nested-plain", "-fno-optimize-sibling-calls"),
        (
            "nested",
            "nested-static",
            "-fno-optimize-sibling-calls -static",
        ),
        ("state", "state", ""),
        ("state", "state-static", "-static"),
        ("values", "values", "-g"),
        ("hot", "hot-plain", ""),
        ("live", "live", "-pthread -DSIGNAL_PERIOD_US=2000"),
    ] {
        let flags = format!("-O2 {flags} -mbranch-protection=standard -o root/bin/{binary}");
        sandbox.compile("aarch64-linux-gnu-gcc", name, &flags);
    }
    let flags = "-O2 -fnon-call-exceptions -static-libstdc++ -mbranch-protection=standard -o root/bin/unwinds";
    sandbox.compile("aarch64-linux-gnu-g++", "unwinds", flags);
    let hazards = checkout("crates/planner/tests/programs");
    sandbox.ok(&format!(
        "aarch64-linux-gnu-gcc -I{hazards} {hazards}/call_each.c {hazards}/hazards_aarch64.S -o root/bin/hazards"
    ));
    let console = sandbox.ok(&format!(
        "cp {built}/guest/bin/busybox {built}/aarch64*/debug/{{taillight,libtaillight_sampler.so}} root/bin && cp $PROGRAMS/arm-guest root/init &&
         cp /usr/aarch64-linux-gnu/lib/{{ld-linux-aarch64.so.1,libc.so.6,libm.so.6,libgcc_s.so.1}} root/lib &&
         (cd root && find . | cpio --quiet -o -H newc >../initrd) &&
         timeout 400 qemu-system-aarch64 -M virt -cpu max,pauth-impdef=on -icount shift=0,sleep=off -nic none -m 1G -nographic -no-reboot \
           -kernel {built}/guest/boot/vmlinuz* -initrd initrd -append 'quiet loglevel=0 panic=-1 PATH=/bin'"
    )).out;
    assert_has(
        &console.replace('\r', ""),
        &[
            "same nested-plain",
            "same nested-static",
            "same hazards",
            "same state\n",
            "same state-static",
            "0 cut, 21 caught, 3 cleanups",
            "ready\n",
            "patched\n",
            "original\ncorrect\n",
        ],
    );
    let console = Console(console);
    let result = |name: &str| console.report(name);
    let share = |tree: &Report, end: &str| -> f64 {
        let rows = tree
            .rows()
            .iter()
            .filter(|row| row["path"][0] == "_start" && row["path"].to_string().ends_with(end));
        rows.map(|row| row["share"].as_f64().unwrap()).sum()
    };

    for name in [
        "record-cycles",
        "record-instructions",
        "embedded-cycles",
        "embedded-instructions",
        "unlimited-stack",
        "timer",
    ] {
        let tree = result(name);
        assert!(
            share(&tree, r#""main","outer","inner","loop"]"#) > 0.5
                && share(&tree, r#""on_signal","loop"]"#) > 0.03,
            "{name}: {}",
            tree.0
        );
        assert!(
            name.strip_prefix("record-")
                .is_none_or(|event| tree.0["trust"]["event"] == event)
        );
    }
    let start = &result("record-cycles").0["rows"][0];
    assert!(start["total_ns"].as_u64() > Some(100_000_000), "{start}");
    let counters = result("counters");
    let counted = counters.0["functions"][0]["counts"]["instructions"]
        .as_f64()
        .unwrap();
    assert!(
        counters.0["functions"][0]["name"] == "loop" && (counted / 400e6 - 1.0).abs() < 0.05,
        "{}",
        counters.0
    );

    // The same programs, built for this machine, are the reference.
    for (name, view, fields) in [
        ("nested", "tree", ["path", "count"]),
        ("jumps", "calls", ["name", "inferred"]),
        ("marks", "requests", ["name", "count"]),
    ] {
        sandbox.compile("gcc", name, &format!("{TRACED} -I."));
        sandbox.record_all(&format!("./{name}"));
        let sorted = |report: Report| {
            std::collections::BTreeSet::from_iter(
                report
                    .rows()
                    .iter()
                    .map(|row| fields.map(|field| row[field].to_string())),
            )
        };
        assert_eq!(
            sorted(result(name)),
            sorted(sandbox.report(&format!("--view {view}")))
        );
    }
    // This kernel is too old to forbid swapping events, so the uprobes are anchored.
    let probed = result("probed");
    assert!(
        probed.count("probed") == 63 && probed.warnings().contains("before Linux 6.12"),
        "{}",
        probed.0
    );
    let muted = result("muted");
    assert!(
        muted.row("hot")["muted"] == true
            && muted.count("cold") == 2
            && !muted.warnings().contains("patched"),
        "{}",
        muted.0
    );
    assert_eq!(result("patched").row("hot")["muted"], true);

    for name in ["nested-plain", "nested-static"] {
        assert_eq!(["branch", "leaf"].map(|it| result(name).count(it)), [1, 3]);
    }
    assert_eq!(result("hazards").count("conditional_tail_calls"), 4);
    let verbs = result("values");
    let groups = verbs
        .rows()
        .iter()
        .map(|row| row["group"].as_str().unwrap());
    assert_eq!(Vec::from_iter(groups), ["GET", "PUT", "[unreadable]"]);
    assert_eq!(result("removed").row("hot")["removed"], true);
    assert_eq!(result("attached").count("asked"), 100);
}
