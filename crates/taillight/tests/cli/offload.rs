//! `offload`, with the real software engines and a test double of QATlib.

use serde_json::Value;

use crate::sandbox::{Report, Sandbox, assert_has, checkout, shared_data};

const ZLIB_DRIVER: &str =
    "--eal '--no-pci --no-huge -m 512 --no-shconf --no-telemetry --vdev=compress_zlib'";

#[track_caller]
fn verified(sandbox: &Sandbox, line: &str, rows: usize) -> Report {
    let report = Report(serde_json::from_str(&sandbox.ok(&format!("{line} --json")).out).unwrap());
    assert_eq!(report.rows().len(), rows);
    for row in report.rows() {
        assert_eq!(row["verified"], row["requests"], "{row}");
        assert!(row["ratio"].as_f64().unwrap() < 0.8, "{row}");
    }
    report
}

/// A sandbox with the test double of QATlib, and the start of a command line that loads the double.
fn with_double() -> (Sandbox, &'static str) {
    let sandbox = Sandbox::privileged();
    sandbox.compile(
        "gcc",
        "qat",
        &format!(
            "-O1 -shared -fPIC -DUSER_SPACE -I{} -o libqat.so.4 -lz",
            checkout("target/qatlib/usr/include/qat")
        ),
    );
    sandbox.ok("ln -s libqat.so.4 libusdm.so.0 && seq 80000 >corpus");
    (
        sandbox,
        "LD_LIBRARY_PATH=. taillight offload corpus --loops 2",
    )
}

#[test]
fn every_engine_verifies_every_buffer_of_the_public_corpora() {
    let Some(corpus) = shared_data("corpus") else {
        return;
    };
    let sandbox = Sandbox::privileged();
    let line = format!(
        "taillight offload {corpus} --loops 1 --op compress,decompress --size 16k --depth 8 --batch 4"
    );
    let report = verified(
        &sandbox,
        &format!("{line} --engine zlib,isal,worker,dpdk"),
        8,
    );
    assert!(report.rows().iter().all(|row| row["requests"] == 368
        && (row["bytes_in"] == 6_019_810 || row["bytes_out"] == 6_019_810)));
    verified(&sandbox, &format!("{line} --engine dpdk {ZLIB_DRIVER}"), 2);
}

#[test]
fn lists_threads_overflows_and_fresh_streams_work_on_each_engine() {
    let sandbox = Sandbox::new();
    sandbox.ok("mkdir -p corpus/inner && seq 30000 >corpus/a && seq 9 40000 >corpus/inner/b");
    let line = "taillight offload corpus --engine zlib,isal,worker,dpdk --op compress,decompress --loops 2";
    let report = verified(
        &sandbox,
        &format!("{line} --size 3000,100k --segments 3 --threads 2 --fresh-stream --level 6"),
        16,
    );
    // Two threads make two loops over a corpus of 133 buffers.
    assert_eq!(report.rows()[0]["requests"], 2 * 2 * 133);
    for row in verified(
        &sandbox,
        &format!("{line} --size 4k --depth 100 --batch 7 --overflow"),
        8,
    )
    .rows()
    {
        assert_eq!(
            (&row["overflows"], &row["works_in_submit"]),
            (&row["requests"], &Value::from(row["engine"] != "worker")),
            "{row}"
        );
    }
}

#[test]
fn a_dpdk_device_without_scatter_gather_gets_no_chained_buffers() {
    let sandbox = Sandbox::new();
    sandbox.ok("seq 60000 >corpus");
    let line = "taillight offload corpus --engine dpdk --loops 1";
    verified(&sandbox, &format!("{line} --size 100k {ZLIB_DRIVER}"), 1);
    // Makes every device declare no features.
    sandbox.ok("echo 'void *rte_compressdev_capability_get(void) { static long none[8]; return none; }' | gcc -shared -fPIC -xc - -o flat.so");
    let line = format!("LD_PRELOAD=./flat.so {line}");
    verified(&sandbox, &format!("{line} --size 32k"), 1);
    for chained in ["--size 100k", "--size 4k --segments 2"] {
        let error = sandbox.fails(&format!("{line} {chained} 2>&1 | tail -1 >&2"), 1);
        assert_has(&error, &["no scatter-gather"]);
    }
}

#[test]
fn it_ends_with_the_answer_and_saves_requests_for_why() {
    let sandbox = Sandbox::new();
    let said =
        sandbox.ok("taillight offload --engine worker,isal --size 4k,64k --duration 1ms --rate 400 -o out.tl").out;
    assert_has(
        &said,
        &[
            "isal does its work inside submit",
            "worker against zlib. Lower latency: ",
            "zlib 64k",
        ],
    );
    let requests = sandbox.report("out.tl --view requests");
    assert_eq!(
        requests.row("worker 4k")["stages"]
            .as_array()
            .unwrap()
            .iter()
            .map(|it| it["name"].as_str().unwrap())
            .collect::<Vec<_>>(),
        [
            "begin",
            "waiting for room",
            "submit",
            "in the engine",
            "until polled"
        ]
    );
    assert_eq!(
        sandbox.json("why out.tl --name 'worker 64k'").rows()[0]["name"],
        "worker 64k"
    );
    sandbox.ok("taillight view out.tl && taillight diff out.tl out.tl");
}

#[test]
fn the_real_qatlib_finds_no_device_and_the_list_says_so() {
    let sandbox = Sandbox::privileged();
    if sandbox.succeeds("grep -qs . /sys/bus/pci/drivers/{4xxx,420xx,c6xx}/*/vendor") {
        return crate::sandbox::skip("this machine has a QuickAssist device");
    }
    let real = format!(
        "LD_LIBRARY_PATH=$(echo {}/usr/lib/*-gnu) taillight offload",
        checkout("target/qatlib")
    );
    assert_has(
        &sandbox.ok(&format!("{real} --list")).out,
        &[
            "never run on hardware. Not usable: QATlib finds no device",
            "compress_isal, queue pair 0",
            "ok worker",
        ],
    );
    // The library prints a line of its own.
    assert_has(
        &sandbox.fails(&format!("{real} --engine qat 2>&1 | tail -1 >&2"), 1),
        &["no device"],
    );
}

#[test]
fn both_of_qatlibs_apis_recover_from_full_rings_overflows_and_failed_checks() {
    let (sandbox, line) = with_double();
    let line = format!("{line} --engine qat,qat-dp --size 4k --depth 32");
    let report = verified(
        &sandbox,
        &format!("{line} --op compress,decompress --batch 1,4 --segments 3 --threads 2 --overflow"),
        8,
    );
    assert!(
        report
            .rows()
            .iter()
            .all(|row| row["retries"].as_u64() > Some(0)
                && row["overflows"].as_f64() > row["requests"].as_f64().map(|all| 0.9 * all)
                && row["works_in_submit"] == false)
    );
    assert_has(&report.warnings(), &["never on hardware"]);
    assert!(
        verified(&sandbox, &format!("QAT_FAULT=verify {line}"), 2)
            .rows()
            .iter()
            .all(|row| row["verify_failures"].as_u64() > Some(0))
    );
    assert_has(
        &sandbox.fails(&format!("{line} --threads 3"), 1),
        &["it has 2"],
    );
}

#[test]
fn quickassist_gets_no_mixed_buffers_and_no_destination_under_its_least() {
    let (sandbox, line) = with_double();
    let line = format!("{line} --engine qat,qat-dp --op compress,decompress");
    sandbox.ok("seq 400000 >corpus");
    verified(&sandbox, &format!("{line} --size 1M --depth 2"), 4);
    // An output that fits the smallest destination cannot be made to overflow.
    let report = verified(&sandbox, &format!("{line} --size 512 --overflow"), 4);
    assert!(report.rows().iter().all(|row| row["overflows"] == 0));
}

#[test]
fn a_corrupted_output_or_a_silent_engine_is_an_error_and_the_finished_rows_are_kept() {
    let (sandbox, line) = with_double();
    for (fault, cause) in [("corrupt", "is corrupted"), ("hang", "did not complete")] {
        let ran = sandbox.run(&format!(
            "QAT_FAULT={fault} {line} --engine qat --size 4k,16k --timeout 2s --csv"
        ));
        assert_eq!(
            (ran.code, ran.out.lines().count()),
            (Some(1), 2),
            "{}",
            ran.err
        );
        assert_has(&ran.err, &["qat 16k", cause]);
    }
    sandbox.ok("touch empty");
    assert_has(
        &sandbox.fails("taillight offload empty", 1),
        &["corpus is empty"],
    );
    assert_has(
        &sandbox.fails("taillight offload absent", 1),
        &["absent", "No such file"],
    );
    assert_has(
        &sandbox.run("taillight offload --size 0").err,
        &["from 1 byte"],
    );
}
