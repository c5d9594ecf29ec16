//! Each failure gives one line with its cause, and loses nothing that was recorded.

use std::fs;
use std::os::unix::fs::MetadataExt;

use crate::sandbox::{Sandbox, assert_has};

#[test]
fn a_file_that_is_not_a_recording_is_refused_by_name() {
    let sandbox = Sandbox::new();
    assert_has(
        &sandbox.fails("taillight report", 1),
        &["no taillight.tl", "taillight record"],
    );
    sandbox.ok("taillight record true && touch empty && mkdir folder && cp taillight.tl newer && printf '\\x63' | dd of=newer bs=1 seek=12 conv=notrunc");
    for (file, cause) in [
        ("/bin/sh", "not a Taillight recording"),
        ("empty", "is empty"),
        ("absent", "No such file"),
        ("folder", "no recording"),
        ("newer", "version 99"),
    ] {
        assert_has(
            &sandbox.fails(&format!("taillight report {file}"), 1),
            &[file, cause],
        );
    }
}

#[test]
fn a_command_that_cannot_run_leaves_the_last_recording_alone() {
    let sandbox = Sandbox::with("nested");
    sandbox.record_all("./nested");
    assert_has(
        &sandbox.fails("taillight record ./absent", 127),
        &["./absent", "No such file"],
    );
    assert_has(
        &sandbox.fails("taillight record /etc/passwd", 126),
        &["/etc/passwd", "Permission denied"],
    );
    assert_eq!(sandbox.ok("ls -A -I .cache").out, "nested\ntaillight.tl\n");
    assert_eq!(sandbox.calls().count("leaf"), 3);
}

#[test]
fn an_existing_output_is_kept_as_old_and_a_new_one_is_private() {
    let sandbox = Sandbox::with("nested");
    sandbox.ok("taillight record -o out ./nested && taillight record -o out true");
    assert_eq!(sandbox.report("--view calls out.old").count("leaf"), 3);
    assert_eq!(
        sandbox.path("out").metadata().unwrap().mode() & 0o777,
        0o600
    );
}

#[test]
fn an_unwritable_output_is_refused_before_the_command_runs() {
    let sandbox = Sandbox::new();
    for (output, cause) in [
        ("/out.tl", "Permission denied"),
        ("absent/out.tl", "No such file"),
        (".", "directory"),
        ("/dev/full", "No space"),
    ] {
        assert_has(
            &sandbox.fails(&format!("taillight record -o {output} touch ran"), 1),
            &[output, cause],
        );
    }
    assert_eq!(sandbox.ok("ls -A -I .cache").out, "");
}

#[test]
fn a_disk_that_fills_keeps_what_was_written_and_the_target_runs_on() {
    let sandbox = Sandbox::with("waits");
    let ran = sandbox.run("ulimit -f 300; taillight record --calls all --lossless ./waits");
    assert_eq!(
        (ran.code, ran.out.as_str(), ran.err.lines().count()),
        (Some(1), "ready\ndone\n", 1)
    );
    assert_has(&ran.err, &["taillight.tl", "too large"]);
    let calls = sandbox.calls();
    assert!(calls.count("before") == 1000 && calls.count("after") > 0 && !calls.is_complete());
}

#[test]
fn a_cut_or_damaged_recording_gives_its_whole_chunks_and_a_warning() {
    let sandbox = Sandbox::with("waits");
    sandbox.record_all("./waits");
    let whole = fs::read(sandbox.path("taillight.tl")).unwrap();
    let middle = whole.len() / 2;
    let flipped = [&whole[..middle], &[!whole[middle]], &whole[middle + 1..]].concat();
    let shortened = [&whole[..middle], &whole[middle + 100..]].concat();
    for (bytes, warning, fewest) in [
        (&whole[..middle], "cut short", 500_000),
        (&flipped, "damaged", 2_800_000),
        (&shortened, "damaged", 2_700_000),
    ] {
        fs::write(sandbox.path("taillight.tl"), bytes).unwrap();
        let calls = sandbox.calls();
        assert!(
            (fewest..3_000_000).contains(&calls.count("after")) && !calls.is_complete(),
            "{warning}"
        );
        assert!(
            calls.row("main")["max_ns"].is_null(),
            "nothing is timed across the damage"
        );
        assert_has(&calls.warnings(), &[warning]);
    }
}

#[test]
fn a_program_without_hooks_gets_a_hint_that_names_the_flag() {
    let sandbox = Sandbox::new();
    assert_has(
        &sandbox.ok("taillight record --calls compiled true").err,
        &["-finstrument-functions"],
    );
    assert_has(
        &sandbox.ok("taillight report --view calls").out,
        &["-finstrument-functions"],
    );
}

#[test]
fn a_filter_that_matches_nothing_says_what_there_is() {
    let sandbox = Sandbox::with("nested");
    sandbox.record_all("./nested");
    for (filter, parts) in [
        ("--name brnch", ["brnch", "Near names: branch"]),
        ("--thread worker", ["worker", "Recorded: nested"]),
        ("--pid 0", ["pid 0", "Recorded: "]),
        ("--from 1h", ["past the end", "long"]),
        ("--from 2s --to 1s", ["--from", "later"]),
        ("--view histogram", ["needs --name", "--view calls"]),
    ] {
        assert_has(
            &sandbox.fails(&format!("taillight report {filter}"), 1),
            &parts,
        );
    }
}
