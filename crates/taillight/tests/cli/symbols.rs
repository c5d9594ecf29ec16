//! What has broken other tracers in naming functions.

use crate::sandbox::{
    Sandbox, TRACED, assert_has, checkout, skip, skip_for_missing_tool, wait_until,
};

const NAMES: [&str; 5] = ["branch", "grows", "inlined", "leaf", "main"];

fn compile_plugin(sandbox: &Sandbox, name: &str, file: &str) {
    sandbox.compile(
        "gcc",
        "plugin",
        &format!("{TRACED} -shared -fPIC -DNAME={name} -o {file}"),
    );
}

#[test]
fn two_processes_of_one_binary_give_one_row_with_its_source_line() {
    let sandbox = Sandbox::with("nested");
    sandbox.record_all("sh -c './nested; ./nested'");
    let calls = sandbox.calls();
    assert_eq!((calls.names(), calls.count("leaf")), (NAMES.into(), 6));
    assert!(
        calls.row("leaf")["source"]
            .as_str()
            .unwrap()
            .ends_with("/nested.c:5")
    );
}

#[test]
fn another_library_at_the_same_address_gets_its_own_names() {
    let sandbox = Sandbox::new();
    sandbox.ok("mkdir drivers");
    compile_plugin(&sandbox, "first", "drivers/a.so");
    compile_plugin(&sandbox, "other", "drivers/b.so");
    // The libraries are found through $ORIGIN, which a wrapper of dlopen would break.
    sandbox.compile(
        "gcc",
        "plugins",
        &format!("{TRACED} -Wl,-rpath,'$ORIGIN/drivers'"),
    );
    let places = sandbox
        .record_all(&format!("./plugins 3 {} a.so", "a.so b.so ".repeat(100)))
        .out;
    let places = Vec::from_iter(places.lines());
    assert_eq!(
        places, [places[0]; 201],
        "the loader must reuse the address"
    );
    let calls = sandbox.calls();
    assert_eq!([calls.count("first"), calls.count("other")], [303, 300]);
    assert_eq!(
        calls
            .rows()
            .iter()
            .filter(|row| row["name"] == "on_load")
            .count(),
        2
    );

    // Libraries come and go while their code is being patched.
    sandbox.ok(&format!(
        "taillight record ./plugins 300000 {}",
        "a.so b.so ".repeat(200)
    ));
    assert!(
        sandbox.calls().row("first")["muted"] == true
            && sandbox.calls().row("other")["muted"] == true
    );
}

#[test]
fn names_outlive_the_binary() {
    let sandbox = Sandbox::with("nested");
    sandbox.record_all("sh -c './nested; rm nested'");
    assert_eq!(sandbox.calls().names(), NAMES);
}

#[test]
fn a_file_that_is_rebuilt_during_the_run_never_lends_its_names() {
    let sandbox = Sandbox::new();
    let build = |name: &str| {
        sandbox.ok("rm -f late libplugin.so");
        compile_plugin(&sandbox, name, "libplugin.so");
        sandbox.compile(
            "gcc",
            "late",
            &format!("{TRACED} -Din_program={name}_program -L. -lplugin -Wl,-rpath,$PWD"),
        );
    };
    build("first");
    // With no constructor, the library's first call comes after the rebuild.
    sandbox.compile(
        "gcc",
        "plugin",
        &format!("{TRACED} -shared -fPIC -DNAME=first -Dconstructor=used -o libplugin.so"),
    );
    // The sampler would open the library as soon as it is mapped.
    sandbox.compile("gcc", "deny", "");
    let mut recorder = sandbox.start("./deny perf taillight record -F 0 ./late");
    build("other");
    recorder.release();
    assert_eq!(recorder.code(), Some(0));
    assert_eq!(sandbox.calls().names(), ["first", "first_program", "run"]);

    // A recorder that attaches after the rebuild has only the new library to go by.
    let mut program = sandbox.start("taillight run ./late");
    build("third");
    let pid = program.child.id();
    let mut recorder = sandbox.start(&format!(
        "./deny perf taillight record -p {pid} -- sh -c 'echo ready; exec cat'"
    ));
    program.release();
    assert_eq!(program.code(), Some(0));
    recorder.release();
    assert_eq!(recorder.code(), Some(0));
    let calls = sandbox.calls();
    let names = calls.names();
    assert!(
        matches!(names[..], [a, b, "other_program"] if [a, b].iter().all(|it| it.starts_with("libplugin.so+0x"))),
        "{names:?}"
    );
    assert_has(&calls.warnings(), &["libplugin.so", "another build id"]);
}

#[test]
fn a_target_in_another_mount_namespace_is_named_through_its_own_root() {
    let sandbox = Sandbox::with("plugins");
    if !sandbox.succeeds("command -v unshare") {
        return skip_for_missing_tool("util-linux's unshare is not installed");
    }
    if !sandbox.succeeds("unshare -Urm true") {
        return skip("this user may not make namespaces");
    }
    compile_plugin(&sandbox, "first", "a.so");
    sandbox.ok("mkdir private");
    sandbox.record_all(
        "unshare -Urm sh -c 'mount -t tmpfs none private && mv a.so plugins private && private/plugins 1 private/a.so'",
    );
    assert_eq!(sandbox.calls().names(), ["first", "main", "on_load", "run"]);
}

#[test]
fn every_linker_gives_the_same_names_pie_or_not() {
    let sandbox = Sandbox::new();
    for linker in ["bfd", "gold", "lld", "mold"] {
        for placement in ["-pie -fPIE", "-no-pie -fno-PIE"] {
            sandbox.compile(
                "gcc",
                "nested",
                &format!("{TRACED} -fuse-ld={linker} {placement}"),
            );
            sandbox.record_all("./nested");
            assert_eq!(sandbox.calls().names(), NAMES, "{linker} {placement}");
        }
    }
}

#[test]
fn split_and_compressed_debug_information_gives_the_same_names() {
    let split =
        "objcopy --only-keep-debug --compress-debug-sections nested nested.debug && strip nested";
    let mini = "objcopy -S -K leaf -K main -K branch -K grows -K inlined nested.debug mini && xz mini && objcopy --add-section .gnu_debugdata=mini.xz nested";
    let link = "objcopy --add-gnu-debuglink nested.debug nested";
    for (flags, then, has_lines) in [
        ("", link, true),
        ("-Wl,--build-id=none", link, true),
        (
            "",
            &format!("{link} && mkdir .debug && mv nested.debug .debug"),
            true,
        ),
        ("", mini, false),
    ] {
        let sandbox = Sandbox::new();
        sandbox.compile("gcc", "nested", &format!("{TRACED} {flags}"));
        sandbox.ok(&format!("{split} && {then}"));
        sandbox.record_all("./nested");
        let calls = sandbox.calls();
        assert_eq!(
            (calls.names(), calls.row("leaf")["source"].is_string()),
            (NAMES.into(), has_lines),
            "{then}"
        );
    }
}

#[test]
fn a_stripped_program_is_named_by_offset_until_its_build_id_folder_is_given() {
    let sandbox = Sandbox::with("nested");
    let leaf = sandbox
        .ok("printf nested+%#x 0x$(nm nested | awk '$3 == \"leaf\" {print $1}')")
        .out;
    let id = sandbox
        .ok("readelf -n nested | awk '/Build ID/ {print $3}'")
        .out;
    let (folder, rest) = (format!("right/.build-id/{}", &id[..2]), id[2..].trim());
    sandbox.ok(&format!(
        "mkdir -p {folder} wrong && objcopy --only-keep-debug nested {folder}/{rest}.debug && strip nested"
    ));
    sandbox.compile("gcc", "nested", "-O0 -g -o wrong/nested");
    sandbox.record_all("./nested");
    assert_eq!(sandbox.calls().count(&leaf), 3);
    assert_eq!(
        sandbox.report("--view calls --debug-dir right").names(),
        NAMES
    );
    let refused = sandbox.report("--view calls --debug-dir wrong");
    assert_eq!(refused.count(&leaf), 3);
    assert_has(&refused.warnings(), &["/nested", id.trim()]);
}

#[test]
fn code_that_is_no_plain_mapping_of_a_file_keeps_its_names() {
    let sandbox = Sandbox::new();
    sandbox.compile("gcc", "moved", "-O2 -pthread");
    for how in ["copy", "exit", "memfd"] {
        let running = sandbox.start(&format!("./moved {how}"));
        let pid = running.child.id();
        if how == "exit" {
            wait_until(|| sandbox.succeeds(&format!("grep -q zombie /proc/{pid}/status")));
        }
        sandbox.ok(&format!(
            "taillight record -o attached.tl -p {pid} --duration 0.3s"
        ));
        drop(running);
        sandbox.ok(&format!(
            "taillight record -o launched.tl --calls off ./moved {how}"
        ));
        for file in ["attached.tl", "launched.tl"] {
            let samples = sandbox.report(&format!("{file} --view samples"));
            let named =
                samples.figure("work", "self") / samples.0["trust"]["samples"].as_f64().unwrap();
            assert!(named > 0.9, "{how}, {file}: {named}");
        }
    }
}

#[test]
fn functions_that_the_linker_folded_share_a_row_with_all_their_names() {
    let sandbox = Sandbox::new();
    let folding = "-O2 -ffunction-sections -fuse-ld=lld -Wl,--icf=all";
    for hooks in ["", "-finstrument-functions"] {
        sandbox.compile("clang", "twins", &format!("{folding} {hooks}"));
        sandbox.record_all("./twins");
        for name in ["encode", "decode"] {
            let calls = sandbox.report(&format!("--view calls --name {name}"));
            assert_eq!(
                (calls.rows().len(), &calls.rows()[0]["count"]),
                (1, &101.into())
            );
            let samples = sandbox.report(&format!("--view samples --name {name}"));
            assert_has(samples.names()[0], &["encode", " [also ", "decode"]);
        }
    }
}

#[test]
fn a_missing_debug_file_is_named() {
    let sandbox = Sandbox::new();
    sandbox.compile("gcc", "twins", "-O2 -g");
    sandbox.ok("objcopy --only-keep-debug twins kept.dbg && strip twins && objcopy --add-gnu-debuglink=kept.dbg twins");
    sandbox.ok("taillight record ./twins");
    assert!(!sandbox.report("").warnings().contains("stripped"));
    sandbox.ok("mkdir away && mv kept.dbg away/twins.debug && taillight record ./twins");
    assert_has(
        &sandbox.report("").warnings(),
        &["kept.dbg is missing", "--debug-dir"],
    );
    assert_eq!(
        sandbox.report("--debug-dir away").0["busy"][0]["name"],
        "decode"
    );
}

#[test]
fn go_has_names_and_whole_stacks_stripped_or_not() {
    let sandbox = Sandbox::new();
    for flags in ["", "-ldflags='-s -w'", "-ldflags='-s -w' -buildmode=pie"] {
        sandbox.ok(&format!(
            "go build {flags} -o app $PROGRAMS/fibonacci.go && taillight record ./app"
        ));
        let samples = sandbox.report("--view samples");
        assert!(
            samples.figure("main.fibonacci", "self_share") > 0.7,
            "{flags}"
        );
        assert!(
            samples.0["trust"]["complete_stacks"].as_f64() > Some(0.9),
            "{flags}"
        );
        assert!(!samples.warnings().contains("unwind"));
    }
}

/// Where a program is, for one that may not be on the sandbox's `PATH`.
fn path_of(program: &str) -> String {
    which::which(program).unwrap().display().to_string()
}

#[test]
fn node_is_told_the_switch_that_names_its_code() {
    let sandbox = Sandbox::new();
    let node = path_of("node");
    let script = "function spin() { let sum = 0; for (let i = 0; i < 1e9; i++) sum ^= i; return sum } spin()";
    sandbox.ok(&format!("taillight record -- {node} -e '{script}'"));
    assert_has(
        &sandbox.report("").warnings(),
        &["Node names it with --perf-basic-prof"],
    );
    sandbox.ok(&format!(
        "taillight record -- {node} --perf-basic-prof -e '{script}'"
    ));
    assert_has(
        sandbox.report("").0["busy"][0]["name"].as_str().unwrap(),
        &["spin"],
    );
}

#[test]
fn java_is_told_the_switch_that_names_its_code() {
    let sandbox = Sandbox::new();
    sandbox.ok("javac -d . $PROGRAMS/Spin.java && taillight record -- java Spin");
    let switches = "-XX:+UnlockDiagnosticVMOptions -XX:+DumpPerfMapAtExit";
    assert_has(&sandbox.report("").warnings(), &[switches]);
    sandbox.ok(&format!("taillight record -- java {switches} Spin"));
    assert_eq!(
        sandbox.report("--view samples").rows()[0]["name"],
        "long Spin.spin(long)"
    );
}

#[test]
fn python_is_told_the_switch_that_names_its_functions() {
    let sandbox = Sandbox::privileged();
    let root = checkout("target/newer-python");
    let python = format!(
        "{root}/usr/lib64/ld-linux-x86-64.so.2 --library-path {root}/usr/lib/x86_64-linux-gnu {root}/usr/bin/python3.13"
    );
    let record = format!(
        "taillight record -- {python} -c 'def spin():\n  for _ in range(20_000_000): pass\nspin()'"
    );
    let summary = sandbox.ok(&format!("{record} && taillight report")).out;
    assert_has(&summary, &["PYTHONPERFSUPPORT=1"]);
    sandbox.ok(&format!("PYTHONPERFSUPPORT=1 {record}"));
    let samples = sandbox.report("--view samples --name 'py::spin*'");
    assert!(
        samples.rows()[0]["total_share"].as_f64() > Some(0.5),
        "{}",
        samples.0
    );
}
