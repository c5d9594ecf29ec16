//! Files that the real perf and the real LTTng wrote, and folded stacks.

use std::fs;

use crate::sandbox::{Report, Sandbox, assert_has, checkout};

const PERF: &str = "perf record -q --no-buildid-cache -e cpu-clock:u -F 2000";
const BLOCKING: &str = "--blocking-timeout=inf";

fn samples(report: &Report) -> f64 {
    report.0["trust"]["samples"].as_f64().unwrap()
}

fn with_split() -> Sandbox {
    let sandbox = Sandbox::privileged();
    sandbox.compile(
        "gcc",
        "split",
        "-O2 -fno-omit-frame-pointer -mno-omit-leaf-frame-pointer",
    );
    sandbox
}

#[test]
fn perf_data_of_each_kind_has_the_samples_that_perf_reports() {
    let sandbox = with_split();
    for flags in [
        "",
        "-g",
        "--call-graph dwarf",
        "--call-graph dwarf -z",
        "-g -o - >",
        "--call-graph dwarf -z -o - >",
        "-e page-faults:u --switch-events -d",
    ] {
        let (flags, output) = flags
            .split_once("-o")
            .map_or((flags, "-o ".into()), |(flags, rest)| {
                (flags, format!("-o {rest}"))
            });
        sandbox.ok(&format!(
            "{PERF} {flags} {output}perf.data sh -c './split 0.1 3; ./split 0.1 3'"
        ));
        let (ours, theirs) = (
            sandbox.report("perf.data --view samples"),
            sandbox
                .ok("perf report -i perf.data --stdio -n --no-children -g none --sort sym")
                .out,
        );
        let counts = theirs
            .split("page-faults")
            .next()
            .unwrap()
            .lines()
            .filter(|line| !line.starts_with('#'))
            .filter_map(|line| {
                let words: Vec<_> = line.split_whitespace().collect();
                Some((*words.last()?, words.get(1)?.parse::<f64>().ok()?))
            });
        assert_eq!(
            samples(&ours),
            counts.clone().map(|it| it.1).sum::<f64>(),
            "{flags}"
        );
        assert!(
            counts
                .clone()
                .any(|it| it == ("heavy", ours.figure("heavy", "self")))
                && ours.is_complete(),
            "{flags}"
        );
        if flags.contains("-g") {
            assert!(
                ours.figure("main", "total")
                    >= ours.figure("heavy", "self") + ours.figure("light", "self"),
                "{flags}"
            );
        }
    }
    let piped = sandbox
        .ok(&format!(
            "{PERF} -g -o - ./split 0.1 | taillight report - --view tree"
        ))
        .out;
    assert_has(&piped, &["main", "heavy"]);
}

#[test]
fn a_cut_perf_data_file_gives_what_is_whole_and_a_rebuilt_program_gives_no_names() {
    let sandbox = with_split();
    sandbox.ok(&format!(
        "{PERF} --call-graph dwarf -o perf.data ./split 0.3 && head -c $(($(stat -c %s perf.data) / 2)) perf.data >cut"
    ));
    let (whole, cut) = (
        sandbox.report("perf.data --view samples"),
        sandbox.report("cut --view samples"),
    );
    assert!((0.3..0.7).contains(&(samples(&cut) / samples(&whole))) && !cut.is_complete());
    assert_has(&cut.warnings(), &["cut short"]);
    sandbox.compile("gcc", "split", "-O1");
    assert_has(
        &sandbox.report("perf.data --view samples").warnings(),
        &["split gives no names", "another build id"],
    );
}

#[test]
fn unsupported_variants_and_sizes_past_the_limits_are_refused_by_name() {
    let sandbox = with_split();
    sandbox.ok(&format!(
        "{PERF} -o perf.data ./split 0.05 && gzip -k perf.data && mkdir ctf2 deep && printf '\\x1e{{}}' >ctf2/metadata"
    ));
    let bytes = fs::read(sandbox.path("perf.data")).unwrap();
    fs::write(sandbox.path("swapped"), [b"2ELIFREP", &bytes[8..]].concat()).unwrap();
    fs::write(
        sandbox.path("huge"),
        [&bytes[..32], &(1_u64 << 60).to_le_bytes(), &bytes[40..]].concat(),
    )
    .unwrap();
    fs::write(sandbox.path("deep/metadata"), "struct { ".repeat(100_000)).unwrap();
    fs::write(sandbox.path("tall"), "a;".repeat(5000) + "b 1\n").unwrap();
    fs::write(sandbox.path("returns"), "a;b 1\ra;c 2\r").unwrap();
    fs::write(sandbox.path("mixed"), "a;b 1\n\na;c\n").unwrap();
    for (file, cause) in [
        ("swapped", "big-endian"),
        ("huge", "damaged"),
        ("perf.data.gz", "gzip"),
        ("ctf2", "fragment 1: it has no type"),
        ("deep", "limit of 32"),
        ("tall", "limit of 4096"),
        ("mixed", "line 3"),
        ("returns", "carriage return"),
    ] {
        assert_has(
            &sandbox.fails(&format!("taillight report {file}"), 1),
            &[file, cause],
        );
    }
}

/// The entries, exits and other events that were read, and how many were lost.
fn events(sandbox: &Sandbox, trace: &str) -> (f64, f64) {
    let read = sandbox.number(&format!(
        "taillight report {trace} --view events --csv | cut -d, -f6 | grep -cxE 'enter|exit|exit_only|tracepoint'"
    ));
    (
        read,
        sandbox.report(trace).0["trust"]["lost_events"]
            .as_f64()
            .unwrap(),
    )
}

#[test]
fn an_lttng_trace_has_the_events_that_babeltrace_reads_and_the_calls_that_record_sees() {
    let sandbox = Sandbox::new();
    sandbox.compile("gcc", "images", "-O1 -finstrument-functions -DSIDE=48 -w");
    sandbox.record_all("sh -c './images; ./images'");
    let counts = |report: &Report| {
        report
            .names()
            .iter()
            .map(|name| (name.to_string(), report.count(name)))
            .collect::<Vec<_>>()
    };
    for library in ["cyg-profile", "cyg-profile-fast"] {
        sandbox.ok(&format!(
            "$PROGRAMS/lttng {library} {library} {BLOCKING} sh -c './images; ./images'"
        ));
        assert_eq!(
            events(&sandbox, library),
            (
                sandbox.number(&format!("babeltrace2 {library} | wc -l")),
                0.0
            )
        );
        let calls = sandbox.report(&format!("{library} --view calls"));
        assert_eq!(counts(&calls), counts(&sandbox.calls()));
        assert_has(&calls.warnings(), &["LTTng took about"]);
    }
    assert_has(
        &sandbox
            .ok("taillight report cyg-profile --view events --name '*bin_info'")
            .out,
        &["lttng_ust_statedump:bin_info: baddr = 0x", "/images\""],
    );
    sandbox.ok("for file in $(find cyg-profile -name 'calls_*' -size +64k); do truncate -s 50000 $file; done");
    let cut = sandbox.report("cyg-profile --view calls");
    assert!(cut.count("main") > 0 && !cut.is_complete());
    assert_has(&cut.warnings(), &["cut short"]);
}

#[test]
fn a_trace_in_ctf_2_has_the_events_that_babeltrace_reads() {
    let sandbox = Sandbox::new();
    let mut copy = std::process::Command::new("cp");
    copy.args(["-r", &checkout("target/newer-lttng")])
        .arg(sandbox.path("root"));
    assert!(copy.status().unwrap().success(), "scripts/install has run");
    sandbox.compile("gcc", "images", "-O1 -finstrument-functions -DSIDE=128 -w");
    let newer = "$PROGRAMS/newer-lttng $PWD/root";
    let dropping = "'--subbuf-size=64k --num-subbuf=2 --read-timer=5000'";
    for (trace, flags) in [("whole", BLOCKING), ("lossy", dropping)] {
        sandbox.ok(&format!(
            "{newer} $PROGRAMS/lttng {trace} '' {flags} traced ./images"
        ));
        sandbox.ok(&format!("grep -rq '\"type\": \"preamble\"' {trace}"));
        let read = sandbox.number(&format!("{newer} babeltrace2 {trace} 2>discarded | wc -l"));
        let lost = sandbox.number("{ grep -oP 'discarded \\K\\d+' discarded || echo 0; } | awk '{ sum += $1 } END { print sum }'");
        assert_eq!(events(&sandbox, trace), (read, lost));
        assert_eq!(lost > 0.0, trace == "lossy");
    }
    let fields = sandbox
        .ok("taillight report whole --view events --name '*bin_info'")
        .out;
    assert_has(&fields, &["baddr = 0x", "libc.so.6\", is_pic = 1"]);
}

#[test]
fn a_perf_file_with_several_events_names_them_all() {
    let sandbox = Sandbox::new();
    sandbox.compile("gcc", "split", "-O2");
    sandbox.ok("perf record -q -N -e page-faults,cpu-clock -o perf.data ./split 0.1");
    for view in ["summary", "samples"] {
        let warnings = sandbox
            .report(&format!("perf.data --view {view}"))
            .warnings();
        assert_has(
            &warnings,
            &["only the samples of page-faults", "another: cpu-clock"],
        );
    }
    let chosen = sandbox.report("perf.data --view samples --event cpu-clock");
    assert!(!chosen.warnings().contains("only the samples"));
}

#[test]
fn folded_stacks_are_read_as_flamegraphs_own_tools_write_them() {
    let sandbox = Sandbox::new();
    let report = |text: &str, view: &str| {
        fs::write(sandbox.path("stacks"), text).unwrap();
        sandbox.report(&format!("stacks --view {view}"))
    };
    let seconds = report("main;a 0.4\nmain;a 0.35\nmain;b 2.5e-1\n", "samples");
    assert_eq!(
        [
            seconds.figure("a", "self_share"),
            seconds.figure("a", "self")
        ],
        [0.75, 75.0]
    );
    assert_has(&seconds.warnings(), &["multiplied by 100"]);

    let differential = report("main;a 5 30\nmain;b 7 10\nmain;c 3 0\n", "samples");
    assert_eq!(differential.figure("a", "self_share"), 0.75);
    assert_has(&differential.warnings(), &["two counts"]);
    let numbered = report("main;Thread 1 30\nmain;b 10\n", "samples");
    assert_eq!(numbered.figure("Thread 1", "self"), 30.0);

    let annotated =
        "java;run_[j];get_[i] 20\njava;run_[j];get_[j] 20\njava;run_[j];write;write_[k] 60\n";
    assert_eq!(
        report(annotated, "samples").names(),
        ["get", "java", "run", "write", "write_[k]"]
    );
    assert_eq!(report(annotated, "summary").0["busy"][0]["name"], "run");
}

#[test]
fn events_that_lttng_discarded_are_counted_and_are_gaps() {
    let sandbox = Sandbox::new();
    sandbox.compile("gcc", "images", "-O1 -finstrument-functions -DSIDE=128 -w");
    sandbox.ok("$PROGRAMS/lttng trace cyg-profile '--subbuf-size=64k --num-subbuf=2 --read-timer=5000' ./images");
    let read = sandbox.number("babeltrace2 trace 2>discarded | wc -l");
    let lost = sandbox
        .number("grep -oP 'discarded \\K\\d+' discarded | awk '{ sum += $1 } END { print sum }'");
    assert_eq!(events(&sandbox, "trace"), (read, lost));
    let calls = sandbox.report("trace --view calls");
    assert!(lost > 0.0 && calls.row("main")["max_ns"].is_null() && !calls.is_complete());
}

#[test]
fn lttng_contexts_are_read_in_any_order_and_counters_among_them() {
    let sandbox = Sandbox::with("nested");
    let contexts = "-t procname -t pthread_id -t perf:thread:page-fault -t vtid -t ip -t vpid";
    sandbox.ok(&format!(
        "CONTEXTS='{contexts}' $PROGRAMS/lttng trace cyg-profile {BLOCKING} ./nested"
    ));
    assert_eq!(
        sandbox
            .report("trace --view calls --thread nested")
            .count("leaf"),
        3
    );
    let counters = sandbox.report("trace --view counters --name leaf").0;
    assert_eq!(
        (
            &counters["calls"][0]["event"],
            &counters["calls"][0]["count"]
        ),
        (&"page-fault".into(), &3.into())
    );
}

#[test]
fn folded_stacks_read_the_same_however_they_were_saved() {
    let sandbox = Sandbox::new();
    let clean = "main;operator new(unsigned long) 3\nmain;work 5\nmain;work 2\n";
    let wide = [0xff, 0xfe]
        .into_iter()
        .chain(clean.encode_utf16().flat_map(u16::to_le_bytes))
        .collect();
    let texts = [
        clean.into(),
        clean.replace('\n', "\r\n"),
        format!("\u{feff}\n\n{}", clean.replace('\n', " \n\n")),
        clean.trim().replace(" 5", "\t5"),
    ];
    for bytes in texts.map(String::into_bytes).into_iter().chain([wide]) {
        fs::write(sandbox.path("stacks"), bytes).unwrap();
        let report = sandbox.report("stacks --view samples");
        assert_eq!(
            [
                ("main", "total"),
                ("work", "self"),
                ("operator new(unsigned long)", "self")
            ]
            .map(|it| report.figure(it.0, it.1)),
            [10.0, 7.0, 3.0]
        );
    }
}
