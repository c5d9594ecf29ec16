//! Attaching to running processes.

use crate::sandbox::{Sandbox, TRACED, assert_has, is_root, skip, wait_until};

#[test]
fn every_thread_of_each_process_is_sampled_and_detaching_leaves_them_as_they_were() {
    let sandbox = Sandbox::new();
    sandbox.compile("gcc", "storm", "-O2");
    let mut storms = [(); 2].map(|()| sandbox.start("./storm"));
    let [first, second] = storms.each_ref().map(|storm| storm.child.id());
    let look =
        format!("cd /proc/{first}; cat maps; ls fd task; grep -E '^(Sig[BIC]|Tracer|Cpus)' status");
    let before = sandbox.ok(&look).out;
    sandbox.ok(&format!(
        "taillight record -p {first},{second} -- sleep 0.5"
    ));
    assert_eq!(sandbox.ok(&look).out, before);

    let threads = sandbox.report("--view threads");
    let mut seen: Vec<_> = threads
        .rows()
        .iter()
        .map(|row| {
            (
                row["pid"].as_u64().unwrap() as u32,
                row["thread"].as_str().unwrap(),
            )
        })
        .collect();
    seen.sort_by_key(|it| (it.0 == second, it.1));
    assert_eq!(
        seen,
        [
            (first, "poller"),
            (first, "storm"),
            (second, "poller"),
            (second, "storm")
        ]
    );
    assert!(threads.rows()[3]["blocked_ns"].as_u64() > Some(400_000_000));

    // Names outlast the file.
    sandbox.ok(&format!(
        "rm storm; taillight record -p {second} --duration 300ms"
    ));
    assert!(
        sandbox
            .report("--view samples")
            .figure("poll_device", "total")
            > 0.0
    );
    for storm in &mut storms {
        storm.release();
        assert_eq!((storm.line().as_str(), storm.code()), ("done", Some(0)));
    }
}

#[test]
fn what_an_attached_process_starts_is_followed_and_its_end_ends_the_recording() {
    let sandbox = Sandbox::new();
    sandbox.compile("gcc", "frames", "-O2");
    let mut program = sandbox.start("./frames others wait");
    let mut recorder = sandbox.spawn(&format!("taillight record -p {}", program.child.id()));
    wait_until(|| sandbox.path("taillight.tl").exists());
    program.release();
    assert_eq!(recorder.code(), Some(0));
    let samples = sandbox.report("--view samples");
    assert!(
        ["in_thread", "in_child"]
            .iter()
            .all(|name| samples.figure(name, "total_share") > 0.3)
    );
}

#[test]
fn descendants_that_already_run_are_sampled_and_traced_too() {
    let sandbox = Sandbox::with_probes("service", TRACED);
    // Like a server's master process, each shell only waits for its child.
    let mut master = sandbox.start("taillight run -- sh -c 'sh -c \"./service; true\"; true'");
    let pid = master.child.id();
    sandbox.ok(&format!("taillight record -p {pid} -- sleep 0.5"));
    let threads = sandbox.report("--view threads");
    let mut names: Vec<_> = (threads.rows().iter())
        .map(|row| row["thread"].as_str().unwrap())
        .collect();
    names.sort_unstable();
    assert_eq!(names, ["service", "sh", "sh"]);
    assert!(sandbox.report("--view requests").count("get") > 0);
    master.release();
    assert_eq!(master.code(), Some(0));
}

#[test]
fn a_recorder_that_attaches_to_its_own_parent_leaves_itself_out() {
    let sandbox = Sandbox::new();
    sandbox.ok("taillight record -p $$ -- sleep 0.2; true");
    let threads = sandbox.report("--view threads");
    assert!(
        matches!(threads.rows(), [row] if row["thread"] == "bash"),
        "{}",
        threads.0
    );
}

#[test]
fn a_missing_or_forbidden_pid_gives_the_cause_and_the_remedy() {
    let sandbox = Sandbox::new();
    assert_has(
        &sandbox.fails("taillight record -p 4194304", 1),
        &["no such process", "pgrep"],
    );
    if !is_root() {
        return skip("only root can start another user's process");
    }
    let other = Sandbox::privileged().start("sh -c 'echo ready; exec cat'");
    assert_has(
        &sandbox.fails(&format!("taillight record -p {}", other.child.id()), 1),
        &["belongs to user 0", "sudo"],
    );
    assert!(!sandbox.path("taillight.tl").exists());
}
