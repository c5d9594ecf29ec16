//! The sampler that a program links or preloads, and its files.

use std::fs;

use crate::sandbox::{Sandbox, assert_has};

const PRELOAD: &str = "LD_PRELOAD=$BUILT/libtaillight_sampler.so";

#[test]
fn a_c_program_links_either_library_and_falls_back_to_a_timer() {
    let sandbox = Sandbox::new();
    sandbox.compile("gcc", "deny", "");
    let (shared, archive) = (
        "-L$BUILT -ltaillight_sampler -Wl,-rpath,$BUILT",
        "$BUILT/libtaillight_sampler.a",
    );
    for (library, wrapper, compression) in [
        (shared, "", "gzip"),
        (archive, "", "zlib"),
        (shared, "./deny perf", "none"),
    ] {
        sandbox.compile(
            "gcc",
            "embedded",
            &format!("-O2 -I$BUILT/include {library}"),
        );
        let said = sandbox
            .ok(&format!("{wrapper} ./embedded {compression}"))
            .out;
        let ((event, count), samples) = (
            said.trim().split_once(' ').unwrap(),
            sandbox.report(&format!("{compression} --view samples")),
        );
        assert_eq!(
            (
                event == "cpu-timer",
                samples.0["trust"]["samples"].to_string()
            ),
            (!wrapper.is_empty(), count.into())
        );
        assert!(
            ["first_thread", "late_thread", "main"]
                .iter()
                .all(|name| samples.figure(name, "total_share") > 0.3),
            "{}",
            samples.0
        );
        assert!(samples.0["trust"]["complete_stacks"].as_f64() > Some(0.95));
    }
}

#[test]
fn ten_kilohertz_for_a_minute_survives_malloc_dlopen_exceptions_fork_and_threads() {
    let sandbox = Sandbox::new();
    sandbox.compile("g++", "hammer", "-O2");
    let ran = sandbox.ok(&format!(
        "nice -19 env TAILLIGHT_SAMPLER_FREQUENCY=10000 TAILLIGHT_SAMPLER_FOLDER=out {PRELOAD} ./hammer 60"
    ));
    let samples = sandbox.report("out --view samples");
    assert!(
        ran.err.is_empty()
            && ["allocate()", "load()", "fling()"]
                .iter()
                .all(|name| samples.figure(name, "total") > 0.0),
        "{}",
        ran.err
    );
}

#[test]
fn a_bad_setting_is_named_and_the_program_runs_and_a_wrapper_leaves_its_childs_file_alone() {
    let sandbox = Sandbox::with("work");
    let ran = sandbox.ok(&format!(
        "TAILLIGHT_SAMPLER_EVENT=cycels {PRELOAD} /bin/echo ran"
    ));
    assert_has(&(ran.out + &ran.err), &["ran", "cycels", "unsampled"]);
    sandbox.ok(&format!("PMI_RANK=3 {PRELOAD} bash -c './work 300; true'"));
    assert_eq!(
        sandbox
            .report("perflow_mpi_rank_3.pflw --view ranks")
            .rows()[0]["name"],
        "churn"
    );
}

#[test]
fn each_flaw_of_a_file_has_its_own_error() {
    let sandbox = Sandbox::with("work");
    sandbox.ok("taillight record --calls off ./work 0 && taillight export --format pflw -o out");
    let (original, exported) = (
        sandbox.report("--view samples"),
        sandbox.report("out --view samples"),
    );
    assert_eq!(
        ["parse", "main"].map(|name| exported.figure(name, "total")),
        ["parse", "main"].map(|name| original.figure(name, "total"))
    );
    let sound = fs::read(sandbox.path("out/perflow_mpi_rank_0.pflw")).unwrap();
    let with = |at: usize, byte: u8| [&sound[..at], &[byte], &sound[at + 1..]].concat();
    for (bytes, cause) in [
        (with(0, b'X'), "wrong magic"),
        (with(4, 2), "version 2"),
        (sound[..sound.len() - 3].into(), "cut short"),
        (with(66, 1), "depth"),
        (with(13, 1), "count of"),
    ] {
        fs::write(sandbox.path("bad.pflw"), bytes).unwrap();
        assert_has(
            &sandbox.fails("taillight report bad.pflw", 1),
            &["bad.pflw", cause],
        );
    }
    // PerFlow says that it has compressed, and has not.
    fs::write(sandbox.path("out/perflow_mpi_rank_0.pflw.gz"), with(6, 1)).unwrap();
    assert_eq!(sandbox.report("out/*.gz --view samples").0, exported.0);
}
