//! Taillight changes nothing that the command inherits, and destroys none of the user's files.

use crate::sandbox::{Sandbox, is_root, skip};

const AS_NOBODY: &str = "setpriv --reuid=65534 --regid=65534 --clear-groups";

/// A command that prints its signal dispositions, signal mask and limits into the file `out`.
const SHOW_STATE: &str =
    "grep -hE '^(SigIgn|SigBlk|Max )' /proc/self/status /proc/self/limits >out";

#[test]
fn the_command_inherits_the_signals_and_limits_that_it_would_alone() {
    let sandbox = Sandbox::new();
    let setups = [
        "env",
        "env --ignore-signal=PIPE",
        "env --ignore-signal=CHLD,XFSZ,USR1,INT,QUIT,RTMAX --block-signal=USR2,URG",
        "ulimit -Sn 77; env",
    ];
    for setup in setups {
        let state = |wrapper: &str| {
            sandbox
                .ok(&format!("{setup} {wrapper} {SHOW_STATE}; cat out"))
                .out
        };
        let alone = state("");
        assert!(alone.contains("SigIgn") && alone.contains("Max open files"));
        for wrapper in [
            "taillight run --",
            "taillight record --",
            "taillight record --flight 1M --",
        ] {
            assert_eq!(state(wrapper), alone, "{setup} {wrapper}");
        }
    }
}

#[test]
fn the_command_inherits_the_descriptors_that_it_would_alone() {
    let sandbox = Sandbox::new();
    for redirections in ["", "0<&-", "0<&- 2>&- 7</dev/null"] {
        let descriptors = |wrapper: &str| {
            sandbox
                .ok(&format!("{wrapper} ls /proc/self/fd {redirections}"))
                .out
        };
        for wrapper in ["taillight run --", "taillight record --"] {
            assert_eq!(
                descriptors(wrapper),
                descriptors(""),
                "{wrapper} {redirections}"
            );
        }
    }
}

#[test]
fn exit_statuses_survive_an_ignored_sigchld() {
    let sandbox = Sandbox::new();
    let taillight = "env --ignore-signal=CHLD taillight";
    assert_eq!(
        sandbox
            .run(&format!("{taillight} record -- sh -c 'exit 7'"))
            .code,
        Some(7)
    );
    assert_eq!(sandbox.report("").0["run"]["exit_code"], 7);
    sandbox.ok(&format!("{taillight} compare -r 2 true true"));
}

#[test]
fn sigquit_finishes_the_recording_like_ctrl_c() {
    let sandbox = Sandbox::new();
    // The recorder renames its file once it handles signals. The command then quits, as on Ctrl-\.
    let command = "until [ -e taillight.tl ]; do sleep 0.01; done; kill -QUIT $PPID; exit 5";
    let ran = sandbox.run(&format!(
        "env --default-signal=QUIT taillight record -- sh -c '{command}'"
    ));
    assert_eq!(ran.code, Some(5), "{}", ran.err);
    assert!(sandbox.report("--view threads").is_complete());
}

#[test]
fn root_writes_through_no_link_that_another_user_planted() {
    if !is_root() {
        return skip("only root can make another user's link");
    }
    let sandbox = Sandbox::privileged();
    sandbox.ok(
        "taillight record -o input.tl true && mkdir -m 700 private && echo precious >private/file",
    );
    sandbox.ok(&format!(
        "{AS_NOBODY} sh -c 'ln -s private/file file; ln -s private folder; ln -s private/new missing; mkdir tables; ln -s ../private/file tables/events.parquet'"
    ));
    for command in [
        "record -o file true",
        "record -o missing true",
        "record -o folder/file true",
        "view input.tl -o file",
        "export input.tl --format tl -o folder/new",
        "export input.tl --format parquet -o folder",
        "export input.tl --format parquet -o tables",
        "compare -r 2 -o folder/new true true",
        "demo --dir folder",
    ] {
        let ran = sandbox.run(&format!("taillight {command}"));
        assert_eq!(ran.code, Some(1), "{command}");
        assert!(
            ran.err.contains("belongs to user 65534"),
            "{command}: {}",
            ran.err
        );
        assert_eq!(
            sandbox.ok("ls -A private; cat private/file").out,
            "file\nprecious\n",
            "{command}"
        );
    }

    // Under sudo, a user's link to the user's own folder still works.
    sandbox.ok(&format!("{AS_NOBODY} sh -c 'mkdir own; ln -s own link'"));
    sandbox.ok("taillight record -o link/new.tl true && test -s own/new.tl");
}

#[test]
fn compare_moves_and_deletes_only_the_files_that_it_wrote() {
    let sandbox = Sandbox::new();
    sandbox.ok("taillight compare -r 3 -o runs true true true");
    sandbox.ok("echo mine | tee runs/notes.txt runs/1/7.tl runs/3/000001.tl.bak");
    sandbox.ok("taillight compare -r 2 -o runs true true && echo mine >runs.old/notes.txt");
    sandbox.ok("taillight compare -r 2 -o runs true true");
    let recordings = |folder: &str| {
        ["1/000001.tl", "1/000002.tl", "2/000001.tl", "2/000002.tl"]
            .map(|name| format!("{folder}/{name}"))
    };
    let others = [
        "runs/notes.txt",
        "runs/1/7.tl",
        "runs/3/000001.tl.bak",
        "runs.old/notes.txt",
        "runs/commands.txt",
        "runs.old/commands.txt",
    ];
    let mut expected = [
        &recordings("runs")[..],
        &recordings("runs.old"),
        &others.map(String::from),
    ]
    .concat();
    expected.sort();
    let found = sandbox.ok("find runs runs.old -type f | sort").out;
    assert_eq!(found.lines().collect::<Vec<_>>(), expected);

    sandbox.ok("mkdir project && echo 'make all' >project/commands.txt");
    assert!(
        sandbox
            .fails("taillight compare -r 2 -o project true true", 1)
            .contains("holds other files")
    );
}

#[test]
fn a_perf_map_that_another_user_wrote_gives_no_names() {
    if !is_root() {
        return skip("only root can make another user's file");
    }
    let sandbox = Sandbox::privileged();
    let names_and_warnings = |owner: u32| {
        let write_map = format!(
            "echo 0 7fffffffffff from_the_map >/tmp/perf-$$.map; chown {owner} /tmp/perf-$$.map"
        );
        sandbox.ok(&format!("taillight record -- sh -c '{write_map}; echo $$ >pid; exec ./generated'; rm /tmp/perf-$(cat pid).map"));
        let report = sandbox.report("--view samples");
        (
            report
                .rows()
                .iter()
                .any(|row| row["name"] == "from_the_map"),
            report.warnings(),
        )
    };
    sandbox.compile("gcc", "generated", "-O2");
    let (is_named, warnings) = names_and_warnings(0);
    assert!(is_named, "{warnings}");
    let (is_named, warnings) = names_and_warnings(65534);
    assert!(
        !is_named && warnings.contains("belongs to user 65534"),
        "{warnings}"
    );
}

#[test]
fn recorders_that_run_out_of_locked_memory_still_run_and_sample_their_commands() {
    if !is_root() {
        return skip("only root can act as a user that has locked no memory");
    }
    let sandbox = Sandbox::privileged();
    sandbox.compile("gcc", "split", "-O2");
    let as_user = "ulimit -l 0; setpriv --reuid=61234 --regid=61234 --clear-groups";
    let nested: String = (1..=12)
        .map(|number| format!("taillight record -o {number}.tl --calls off -- "))
        .collect();
    let ran = sandbox.ok(&format!("{as_user} {nested} ./split 0.2"));
    assert!(ran.err.contains("no locked memory is left"), "{}", ran.err);
    assert!(sandbox.report("12.tl --view samples").0["trust"]["samples"].as_u64() > Some(0));

    // Ranks leave each other a share, so that all get perf events.
    let rank = "OMPI_COMM_WORLD_SIZE=4 taillight record -o job --calls off -- ";
    let nested: String = (0..4)
        .map(|number| format!("env OMPI_COMM_WORLD_RANK={number} {rank}"))
        .collect();
    sandbox.ok(&format!(
        "{as_user} {nested} ./split 0.1; rm -r /tmp/.taillight-61234"
    ));
    assert!(
        !sandbox
            .report("job/rank-3.tl")
            .warnings()
            .contains("locked memory")
    );
    assert_eq!(
        sandbox.report("job/rank-3.tl").0["sampling"]["event"],
        sandbox.report("1.tl").0["sampling"]["event"]
    );
}

#[test]
fn attaching_with_too_few_descriptors_leaves_out_the_optional_events() {
    let sandbox = Sandbox::new();
    sandbox.compile("gcc", "crowd", "-O2 -pthread");
    let crowd = sandbox.start("./crowd");
    // Enough for 3 events on each of 200 threads and each CPU, and not for 4.
    let limit = "$((700 * $(getconf _NPROCESSORS_ONLN) + 300))";
    let ran = sandbox.ok(&format!(
        "ulimit -n {limit}; taillight record -p {} --duration 0.3s",
        crowd.child.id()
    ));
    assert!(ran.err.contains("ulimit -Hn"), "{}", ran.err);
    assert!(
        sandbox
            .report("--view samples")
            .rows()
            .iter()
            .any(|row| row["name"] == "compute")
    );
}
