//! Waits in plain binaries, followed to their root causes without root.

use serde_json::Value;

use crate::sandbox::{ONE_CPU, Report, Sandbox, assert_has, checkout};

fn with(compiler: &str, name: &str, sandbox: Sandbox) -> Sandbox {
    sandbox.compile(compiler, name, "-O2 -g -pthread");
    sandbox
}

fn text<'a>(value: &'a Value, field: &str) -> &'a str {
    value[field].as_str().unwrap_or_default()
}

/// Checks that each cause's children add up to it, and returns how many levels there are.
fn levels(causes: &Value) -> usize {
    let depths = causes.as_array().unwrap().iter().map(|cause| {
        let children = cause["causes"].as_array().unwrap();
        let sum: u64 = children
            .iter()
            .map(|child| child["ns"].as_u64().unwrap())
            .sum();
        assert!(children.is_empty() || cause["ns"] == sum, "{cause}");
        1 + levels(&cause["causes"])
    });
    depths.max().unwrap_or(0)
}

/// The end of any chain under `cause` that is in `function`. A busy machine may add longer ones.
fn find<'a>(cause: &'a Value, function: &str) -> Option<&'a Value> {
    let children = cause["causes"].as_array().unwrap();
    let own = (children.is_empty() && text(cause, "where").contains(function)).then_some(cause);
    own.or_else(|| children.iter().find_map(|child| find(child, function)))
}

/// Plants four waits of these kinds, and checks that the long ones lead to their culprits.
fn assert_followed(sandbox: &Sandbox, kinds: &str, object: &str) {
    let planted = sandbox
        .ok(&format!("taillight record ./holdups 4 80 {kinds}"))
        .out;
    let why = sandbox.json("why --name handle --top 44");
    let mut rows = Vec::from_iter(why.rows());
    rows.sort_by_key(|row| row["time_ns"].as_u64());
    // Each planted call follows ten usual ones.
    let planted_rows = rows.iter().skip(10).step_by(11);
    assert_eq!((planted.lines().count(), planted_rows.len()), (4, 4));
    for (line, row) in planted.lines().zip(planted_rows) {
        let [thread, function, _] = line.split(' ').collect::<Vec<_>>()[..] else {
            panic!("{line}")
        };
        let causes = row["causes"].as_array().unwrap();
        let blocked = causes
            .iter()
            .find(|cause| cause["kind"] == "blocked")
            .unwrap_or_else(|| panic!("{kinds}: {row}"));
        assert!(
            text(blocked, "where").starts_with("take")
                && text(blocked, "object").starts_with(object),
            "{kinds}: {blocked}"
        );
        let end = find(blocked, function).unwrap_or_else(|| panic!("{kinds}: no {line} in {row}"));
        assert_eq!(
            (text(end, "thread"), &end["inferred"]),
            (thread, &false.into()),
            "{kinds}: {row}"
        );
        assert!(
            levels(&row["causes"]) > kinds.split(' ').count(),
            "{kinds}: {row}"
        );
    }
}

#[test]
fn every_kind_of_wait_leads_to_the_thread_and_the_code_that_held_it_up() {
    let sandbox = with("gcc", "holdups", Sandbox::new());
    for (kind, object) in [
        ("mutex", "the mutex `links+"),
        ("rwlock", "the read-write lock `links+"),
        ("condition", "the condition variable `links+"),
        ("semaphore", "the "),
        ("futex", "the futex `links+"),
        ("pipe", "a pipe"),
        ("unix", "a Unix socket"),
        ("tcp", "the connection from 127.0.0.1:"),
        ("epoll", "an epoll set"),
    ] {
        assert_followed(&sandbox, kind, object);
    }
}

#[test]
fn a_chain_is_followed_past_the_threads_that_only_waited_too() {
    for sandbox in [Sandbox::new(), Sandbox::privileged()] {
        let sandbox = with("gcc", "holdups", sandbox);
        assert_followed(&sandbox, "mutex pipe", "the mutex");
        assert_followed(&sandbox, "condition rwlock tcp", "the condition variable");
    }
}

/// The row of `--view waits` whose place starts with `name`, and that has the most time.
fn wait_in<'a>(waits: &'a Report, name: &str) -> &'a Value {
    let mut rows = waits.rows().iter();
    rows.find(|row| text(row, "name").starts_with(name))
        .unwrap_or_else(|| panic!("no {name} in {}", waits.0))
}

fn assert_held_up(sandbox: &Sandbox, place: &str, object: &str, thread: &str, function: &str) {
    let waits = sandbox.report("--view waits");
    let row = wait_in(&waits, place);
    assert_eq!((text(row, "object"), &row["idle"]), (object, &false.into()));
    let is_culprit =
        |by: &Value| text(by, "thread").starts_with(thread) && text(by, "where").contains(function);
    assert!(
        row["by"].as_array().unwrap().iter().any(is_culprit),
        "{row}"
    );
    let idle = waits
        .rows()
        .iter()
        .find(|row| row["object"] == "the condition variable `has_work`")
        .unwrap();
    assert_eq!(
        (text(idle, "name"), &idle["idle"]),
        ("worker()", &true.into())
    );
}

#[test]
fn a_pool_with_no_probes_is_explained_by_its_busy_periods() {
    let sandbox = with("g++", "convoy", Sandbox::new());
    sandbox.ok("taillight record ./convoy lock 2500");
    assert_held_up(
        &sandbox,
        "lookup()",
        "the mutex `table_mutex`",
        "rehasher",
        "rehash_table",
    );
    let why = sandbox.json("why --thread worker --top 1000");
    assert_eq!(
        (&why.0["subject"]["of"], &why.0["subject"]["name"]),
        (&"busy_periods".into(), &"worker()".into())
    );
    assert!(why.0["subject"]["count"].as_u64() > Some(500));
    let is_culprit = |row: &Value| {
        row["root"]["thread"] == "rehasher" && text(&row["root"], "where").contains("rehash_table")
    };
    assert!(why.rows().iter().any(is_culprit), "{}", why.rows()[0]);
    assert_has(
        &sandbox.ok("taillight why --top 1000").out,
        &[
            "Between waits for work in",
            "Root cause: ",
            "rehasher (",
            "--thread chooses",
        ],
    );

    let folded = sandbox
        .ok("taillight export --format folded --wall -o -")
        .out;
    let has_stack = |function: &str, leaf: &str| {
        folded
            .lines()
            .any(|line| line.contains(function) && line.contains(leaf))
    };
    assert!(
        has_stack(";lookup();", ";[blocked] ")
            && has_stack(";worker();", ";[idle] ")
            && has_stack(";rehash_table()", "")
    );
    let tree = sandbox.report("--view tree --wall --thread rehasher");
    let top_level = tree
        .rows()
        .iter()
        .filter(|row| row["path"].as_array().unwrap().len() == 1);
    let wall_ns: f64 = top_level.map(|row| row["total_ns"].as_f64().unwrap()).sum();
    let thread = &sandbox.report("--view threads --thread rehasher").0["rows"][0];
    let life_ns: f64 = ["cpu_ns", "preempted_ns", "blocked_ns"]
        .iter()
        .map(|field| thread[field].as_f64().unwrap())
        .sum();
    assert!(
        (wall_ns / life_ns - 1.0).abs() < 0.001,
        "{wall_ns} of {life_ns}"
    );

    sandbox.ok("taillight view --no-open");
    sandbox.consume("page.js", &["taillight.html", "chain"]);
}

#[test]
fn a_full_pipe_leads_to_its_reader_in_another_process_after_an_attach() {
    let sandbox = with("g++", "convoy", Sandbox::new());
    sandbox.ok("./convoy pipe 5000 & sleep 0.2; taillight record --calls auto -p $!");
    assert_held_up(&sandbox, "write_log()", "a pipe", "logger", "rotate_log");
}

#[test]
fn diff_compares_the_time_blocked_at_each_place() {
    let sandbox = with("g++", "convoy", Sandbox::new());
    sandbox.ok("taillight record -o before.tl ./convoy lock 1500 && taillight record -o after.tl ./convoy pipe 1500");
    let diff = sandbox.json("diff before.tl after.tl");
    let row = diff
        .rows()
        .iter()
        .find(|row| row["of"] == "wait" && row["name"] == "write_log()")
        .unwrap();
    assert!(
        row["metric"] == "blocked_ns" && row["after"].as_f64() > row["before"].as_f64(),
        "{row}"
    );
}

#[test]
fn a_deadlock_leads_and_names_both_threads_and_locks() {
    let sandbox = with("gcc", "stuck", Sandbox::new());
    sandbox.ok("taillight record ./stuck deadlock");
    let why = sandbox.json("why");
    assert_eq!(
        (&why.0["subject"]["of"], why.rows().len()),
        (&"deadlocks".into(), 2)
    );
    assert!(why.rows().iter().all(|row| levels(&row["causes"]) == 2
        && text(&row["causes"][0]["causes"][0], "detail").ends_with("a deadlock")));
    assert_has(
        &sandbox.ok("taillight why").out,
        &[
            "transfer",
            "on the mutex `ledger`",
            "audit",
            "on the mutex `accounts`",
            "a deadlock, held by teller",
        ],
    );
}

#[test]
fn an_excerpt_keeps_the_waits_that_began_before_it() {
    let sandbox = with("gcc", "stuck", Sandbox::new());
    sandbox.ok("taillight record ./stuck deadlock");
    let late_ns = sandbox.json("why").rows()[0]["time_ns"].as_u64().unwrap() + 200_000_000;
    sandbox.ok(&format!(
        "taillight export --format tl --from {late_ns}ns -o late.tl"
    ));
    let waits = sandbox.ok("taillight report late.tl --view waits").out;
    assert_has(&waits, &["take_both, on the mutex `ledger`"]);
}

#[test]
fn a_lock_whose_holder_has_ended_says_so() {
    let sandbox = with("gcc", "stuck", Sandbox::new());
    sandbox.ok("taillight record ./stuck exited");
    let why = sandbox.json("why");
    let row = &why.rows()[0];
    assert_eq!(
        [&row["thread"], &row["root"]["thread"], &row["root"]["kind"]],
        ["clerk", "leaver", "unexplained"]
    );
    assert_has(
        &sandbox.ok("taillight why").out,
        &["the mutex `ledger`", "the thread had ended"],
    );
}

#[test]
fn threads_that_wake_each_other_give_a_short_chain_and_exact_counts() {
    let sandbox = with("gcc", "stuck", Sandbox::new());
    sandbox.ok("taillight record --calls all --lossless ./stuck exchange 30000");
    let why = sandbox.json("why --name exchange");
    assert!(levels(&why.rows()[0]["causes"]) <= 5, "{}", why.0);
    let syscalls = sandbox.report("--view syscalls");
    // Naming the second thread takes one more.
    assert_eq!(syscalls.count("write"), 60_001);
    assert!(syscalls.figure("write", "p50_ns") > 0.0 && !syscalls.warnings().contains("skipped"));
}

#[test]
fn calls_past_the_budget_are_skipped_and_causes_still_add_up() {
    let sandbox = with("gcc", "stuck", Sandbox::new());
    sandbox.ok("taillight record --budget 0.01% --keep exchange ./stuck exchange 30000");
    let syscalls = sandbox.report("--view syscalls");
    assert!(
        (8000..60_000).contains(&syscalls.count("write")),
        "{}",
        syscalls.0
    );
    assert_has(&syscalls.warnings(), &["skipped", "lower bounds"]);
    let why = sandbox.json("why --name exchange");
    assert!(levels(&why.rows()[0]["causes"]) > 0);
}

#[test]
fn a_wait_that_leaves_the_recording_ends_there_and_says_so() {
    let sandbox = with("gcc", "stuck", Sandbox::new());
    sandbox.ok("(sleep 2; echo) | taillight record --keep ask_outside ./stuck outside");
    let why = sandbox.json("why --name ask_outside");
    let cause = &why.rows()[0]["causes"][0];
    assert_eq!(
        (
            text(cause, "object"),
            &cause["by"],
            levels(&cause["causes"])
        ),
        ("a pipe", &Value::Null, 0)
    );
    assert_has(text(cause, "detail"), &["in read", "outside the recording"]);
}

#[test]
fn a_descriptor_is_named_for_what_it_was_at_the_time() {
    let sandbox = with("gcc", "stuck", Sandbox::new());
    sandbox.ok("taillight record ./stuck reuse");
    let events = sandbox.report("--view events");
    let objects = events
        .rows()
        .iter()
        .filter(|row| row["event"] == "waits_on");
    let mut objects =
        Vec::from_iter(objects.map(|row| text(row, "name").rsplit('/').next().unwrap()));
    objects.dedup();
    assert_eq!(objects, ["journal", "a pipe"]);
}

#[test]
fn a_thread_is_cancelled_in_a_traced_call_and_a_coroutines_stack_is_not_overrun() {
    let sandbox = Sandbox::new();
    for flags in ["", "-fexceptions", "-fexceptions -static"] {
        sandbox.compile("gcc", "stuck", &format!("-O2 -g -pthread {flags}"));
        sandbox.ok("taillight record ./stuck cancel && taillight record ./stuck coroutine");
        assert_eq!(
            wait_in(&sandbox.report("--view waits"), "nap")["count"],
            3,
            "{flags}"
        );
    }
}

#[test]
fn a_descendant_that_only_waits_is_traced_once_it_has_lasted() {
    let sandbox = with("gcc", "holdups", Sandbox::new());
    sandbox.ok("taillight record -- sh -c './holdups 40 50 pipe; true'");
    assert!(sandbox.report("--view syscalls").count("read") > 0);
}

#[test]
fn a_loop_is_idle_where_it_begins_and_ends_even_if_that_is_deeper_than_its_work() {
    let sandbox = with("gcc", "stuck", Sandbox::new());
    sandbox.ok("taillight record ./stuck proxy");
    let waits = sandbox.report("--view waits");
    assert_eq!(
        [
            &wait_in(&waits, "next_job")["idle"],
            &wait_in(&waits, "proxy")["idle"]
        ],
        [true, false]
    );
}

/// A sandbox that holds `NAME.rs`, compiled as `NAME`.
fn with_rust_program(name: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    let source = checkout(&format!("crates/taillight/tests/programs/{name}.rs"));
    let built = std::process::Command::new("rustc")
        .args(["-O", "-g", "--edition=2024", "-Dwarnings", "-o"])
        .arg(sandbox.path(name))
        .arg(source)
        .status();
    assert!(built.unwrap().success());
    sandbox
}

#[test]
fn workers_that_never_get_the_receivers_mutex_are_idle_too() {
    let sandbox = with_rust_program("one_receiver");
    // A woken batch thread does not preempt, so the worker that woke it takes the mutex again.
    sandbox.ok(&format!(
        "taillight record -- chrt --batch 0 {ONE_CPU} ./one_receiver"
    ));
    let row = sandbox.json("why").rows()[0].clone();
    let cause = text(&row["causes"][0], "where");
    assert!(cause.contains("slow_job"), "{row}");
}

#[test]
fn rust_workers_that_share_a_receiver_are_idle_on_its_mutex_and_a_cut_period_still_leads() {
    let sandbox = with_rust_program("receivers");
    sandbox.ok("taillight record ./receivers");
    let first = |flags: &str| {
        let row = sandbox.json(&format!("why {flags}")).rows()[0].clone();
        assert!(
            text(&row["root"], "where").contains("reload_table")
                && text(&row["causes"][0], "where").starts_with("receivers::main"),
            "{flags}: {row}"
        );
        row
    };
    let whole = first("");
    assert_eq!(whole["partial"], false);
    let middle_ns = whole["time_ns"].as_u64().unwrap() + 150_000_000;
    for flag in ["--from", "--to"] {
        assert_eq!(first(&format!("{flag} {middle_ns}ns"))["partial"], true);
    }
}
