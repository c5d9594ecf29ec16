//! `taillight top`, in a real terminal and as JSON.

use std::collections::BTreeSet;
use std::fs;
use std::time::{Duration, Instant};

use expect_test::expect_file;
use serde_json::Value;

use crate::promises::add_paths;
use crate::sandbox::{Running, Sandbox, assert_has, skip_for_missing_tool, wait_until};

const TMUX: &str = "tmux -u -S tmux.socket -f /dev/null";
const PATIENCE: Duration = Duration::from_secs(60);

/// A tmux server of its own, whose one window runs a command and then notes the terminal's modes.
struct Terminal<'a> {
    sandbox: &'a Sandbox,
}

impl<'a> Terminal<'a> {
    fn run(sandbox: &'a Sandbox, command: &str) -> Option<Self> {
        if !sandbox.succeeds("command -v tmux") {
            skip_for_missing_tool("there is no tmux");
            return None;
        }
        let script = format!(
            "echo earlier output; stty -g >before\n{command}\nstatus=$?; stty -g >after; echo \"status $status.\"; read"
        );
        fs::write(sandbox.path("script"), script).unwrap();
        sandbox.ok(&format!(
            "SHELL=/bin/sh {TMUX} new-session -d -x 120 -y 40 'bash script'"
        ));
        Some(Self { sandbox })
    }

    fn tmux(&self, arguments: &str) -> String {
        self.sandbox.ok(&format!("{TMUX} {arguments}")).out
    }

    fn press(&self, keys: &str) {
        self.tmux(&format!("send-keys {keys}"));
    }

    #[track_caller]
    fn wait_until(&self, holds: impl Fn(&str) -> bool) -> String {
        let deadline = Instant::now() + PATIENCE;
        loop {
            let screen = self.tmux("capture-pane -p");
            if holds(&screen) {
                return screen;
            }
            assert!(Instant::now() < deadline, "the screen is:\n{screen}");
            std::thread::sleep(Duration::from_millis(50));
        }
    }

    #[track_caller]
    fn wait_for(&self, parts: &[&str]) -> String {
        self.wait_until(|screen| parts.iter().all(|part| screen.contains(part)))
    }

    /// Waits for the command to end with `status`. Returns the screen and what has scrolled off it.
    #[track_caller]
    fn assert_restored(&self, status: i32) -> String {
        self.wait_for(&[&format!("status {status}.")]);
        let modes = self.tmux("display-message -p '#{alternate_on} #{cursor_flag}'");
        assert_eq!(modes.trim(), "0 1");
        self.sandbox.ok("cmp before after");
        let text = self.tmux("capture-pane -p -J -S -");
        assert_has(&text, &["earlier output"]);
        text
    }
}

impl Drop for Terminal<'_> {
    fn drop(&mut self) {
        self.sandbox.run(&format!("{TMUX} kill-server"));
    }
}

fn with_watched() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.compile("gcc", "watched", "-O2 -g -pthread");
    sandbox
}

fn code_of(program: &mut Running) -> String {
    program.tell("c");
    program.line()
}

fn attach<'a>(sandbox: &'a Sandbox, program: &Running) -> Option<Terminal<'a>> {
    Terminal::run(sandbox, &format!("taillight top -p {}", program.child.id()))
}

#[test]
fn a_stall_is_shown_opened_and_saved_and_quitting_leaves_the_target_unpatched() {
    let sandbox = with_watched();
    let mut program = sandbox.start("./watched");
    let Some(terminal) = attach(&sandbox, &program) else {
        return;
    };
    terminal.wait_for(&["busy periods", "compute", "Cost: ", "--calls auto"]);
    assert_eq!(code_of(&mut program), "patched");

    // Each page keeps what it was opened on, and the order of rows may change before the next try.
    let open_until = |keys: &str, parts: &[&str]| {
        terminal.press(keys);
        wait_until(|| {
            terminal.wait_for(&["Enter open"]);
            terminal.press("Enter");
            let page = terminal.wait_until(|screen| !screen.contains("Enter open"));
            terminal.press("Left");
            parts.iter().all(|part| page.contains(part))
        });
    };
    program.tell("s");
    terminal.wait_for(&["blocked in sync_disk"]);
    open_until("Tab", &["not the usual", "blocked in sync_disk"]);
    terminal.press("s");
    terminal.wait_for(&["saved the last"]);
    open_until("Tab", &["called from"]);

    terminal.press("q");
    terminal.assert_restored(0);
    assert_eq!(code_of(&mut program), "original");
    let saved = sandbox.json("why");
    assert!(saved.is_complete(), "{}", saved.warnings());
    assert_has(&saved.0["rows"].to_string(), &["sync_disk"]);
}

#[test]
fn the_screen_follows_the_terminals_size_and_ctrl_c_restores_the_terminal() {
    let sandbox = with_watched();
    let mut program = sandbox.start("./watched");
    let Some(terminal) = attach(&sandbox, &program) else {
        return;
    };
    terminal.wait_for(&["p99.9", "Threads"]);
    terminal.tmux("resize-window -x 60 -y 16");
    terminal.wait_until(|screen| {
        let has_keys = screen
            .lines()
            .nth(15)
            .is_some_and(|it| it.contains("q quit"));
        has_keys
            && screen.contains("p99")
            && !screen.contains("p99.9")
            && screen.contains("Threads")
    });
    terminal.tmux("resize-window -x 3 -y 2");
    terminal.wait_until(|screen| screen == "The\n↑↓\n");
    terminal.press("Down Down Tab Enter PageDown Left");
    terminal.tmux("resize-window -x 150 -y 50");
    terminal.wait_until(|screen| {
        let has_keys = screen
            .lines()
            .nth(49)
            .is_some_and(|it| it.contains("q quit"));
        has_keys && screen.contains("p99.9")
    });
    terminal.press("C-c");
    terminal.assert_restored(130);
    assert_eq!(code_of(&mut program), "original");
}

#[test]
fn control_characters_stay_text_and_the_targets_end_restores_the_terminal() {
    let sandbox = with_watched();
    let mut program = sandbox.start(r"./watched $'\e]2;x\a\e[2J\n\u202e'");
    let Some(terminal) = attach(&sandbox, &program) else {
        return;
    };
    let escaped = r"\u{1b}]2;x\u{7}\u{1b}[2J\n\u{202e} (pid";
    terminal.wait_for(&[escaped]);
    program.release();
    assert_eq!(program.code(), Some(0));
    let text = terminal.assert_restored(0);
    assert_has(&text, &[escaped, "the program has ended"]);
    assert_ne!(terminal.tmux("display-message -p '#{pane_title}'"), "x\n");
}

#[test]
fn a_commands_output_goes_to_a_file_and_its_status_passes_through() {
    let sandbox = with_watched();
    let command = "WATCHED_NOISE=1 TMPDIR=$PWD taillight top -- ./watched";
    let Some(terminal) = Terminal::run(&sandbox, command) else {
        return;
    };
    let screen = terminal.wait_for(&["busy periods", "compute"]);
    assert!(!screen.contains("noise"), "{screen}");
    sandbox.ok("touch stop");
    assert_has(
        &terminal.assert_restored(7),
        &["the command's output is in"],
    );
    assert_has(
        &sandbox.ok("cat taillight-top-*.log").out,
        &["ready", "noise"],
    );
}

#[test]
fn quitting_ends_a_command_and_what_it_started() {
    let sandbox = with_watched();
    let command =
        "WATCHED_NOISE=1 TMPDIR=$PWD taillight top -- sh -c './watched & echo $! >pid; wait'";
    let Some(terminal) = Terminal::run(&sandbox, command) else {
        return;
    };
    terminal.wait_for(&["compute"]);
    terminal.press("q");
    terminal.assert_restored(0);
    let alive = "grep -q '^State:.[RSD]' /proc/$(cat pid)/status";
    wait_until(|| !sandbox.succeeds(alive));
}

/// Starts `top` with its output on a pipe.
fn start_json(sandbox: &Sandbox, arguments: &str) -> Running {
    sandbox.spawn(&format!("taillight top {arguments} 2>errors"))
}

/// Reads objects until one is wanted. Each must begin where the last one ended.
fn object_where(top: &mut Running, is_wanted: impl Fn(&Value) -> bool) -> Value {
    let deadline = Instant::now() + PATIENCE;
    let mut last_ns = None;
    loop {
        let object: Value = serde_json::from_str(&top.line()).unwrap();
        if let Some(last_ns) = last_ns.replace(object["to_ns"].as_u64().unwrap()) {
            assert_eq!(object["from_ns"], last_ns);
        }
        if is_wanted(&object) {
            return object;
        }
        assert!(Instant::now() < deadline, "{object}");
    }
}

fn outlier_in<'a>(object: &'a Value, function: &str) -> Option<&'a Value> {
    let mut outliers = object["outliers"].as_array().unwrap().iter();
    outliers
        .find(|row| row["partial"] == false && row["root"]["where"].to_string().contains(function))
}

#[test]
fn with_no_terminal_each_second_is_an_object_that_keeps_its_fields() {
    let sandbox = with_watched();
    let mut program = sandbox.start("./watched");
    let mut top = start_json(&sandbox, &format!("-p {}", program.child.id()));
    object_where(&mut top, |it| it["latencies"][0]["of"] == "busy_periods");
    program.tell("s");
    let object = object_where(&mut top, |it| outlier_in(it, "sync_disk").is_some());
    let stall = outlier_in(&object, "sync_disk").unwrap();
    assert!(stall["duration_ns"].as_u64().unwrap() >= 700_000_000);
    assert_eq!(stall["thread"], "worker");
    assert!(object["cost"]["memory_bytes"].as_u64().unwrap() > 0);
    top.signal("TERM");
    while !top.line().is_empty() {}
    assert_eq!(top.code(), Some(143));
    assert_eq!(code_of(&mut program), "original");
    assert!(!sandbox.path("taillight.tl").exists());

    // What lies deeper than the lists' own fields depends on the run, and `why` and `report` promise it.
    let mut top = start_json(&sandbox, &format!("-p {}", program.child.id()));
    let lists = ["latencies", "outliers", "functions", "waits", "threads"];
    object_where(&mut top, |it| it["latencies"][0].is_object());
    program.tell("s");
    let full = object_where(&mut top, |it| {
        lists.iter().all(|list| it[list][0].is_object())
    });
    let mut paths = BTreeSet::new();
    add_paths(&full, String::new(), &mut paths);
    let shallow = paths.iter().map(|path| {
        let fields = Vec::from_iter(path.split('.').skip(1).take(2));
        fields.join(".").trim_end_matches("[]").to_owned() + "\n"
    });
    let listing = String::from_iter(BTreeSet::from_iter(shallow));
    expect_file!["../snapshots/top.txt"].assert_eq(&listing);
}

#[test]
fn a_slow_request_is_explained_and_a_trigger_saves_it() {
    let sandbox = Sandbox::with_probes("service", "-O2 -g");
    let mut top = start_json(&sandbox, "--json --trigger get\\>250ms -- ./service");
    object_where(&mut top, |it| it["latencies"][0]["name"] == "get");
    top.tell("s");
    let object = object_where(&mut top, |it| outlier_in(it, "sync_disk").is_some());
    assert!(object["latencies"][0]["max_ns"].as_u64().unwrap() >= 300_000_000);
    top.release();
    while !top.line().is_empty() {}
    assert_eq!(top.code(), Some(0));
    assert_has(
        &sandbox.ok("cat errors").out,
        &["ready", "wrote histograms"],
    );
    assert_has(&sandbox.json("why").0["rows"].to_string(), &["sync_disk"]);
}

#[test]
fn a_target_that_is_missing_or_a_file_that_cannot_be_saved_is_named() {
    let sandbox = with_watched();
    let missing = sandbox.fails("taillight top -- ./missing", 127);
    assert_has(&missing, &["cannot run ./missing"]);
    assert_has(&sandbox.fails("taillight top -p 4194304", 1), &["4194304"]);

    let program = sandbox.start("./watched");
    let mut top = start_json(&sandbox, &format!("-o no/x.tl -p {}", program.child.id()));
    object_where(&mut top, |_| true);
    top.signal("USR1");
    let has_failed = || {
        sandbox
            .ok("cat errors")
            .out
            .contains("cannot write no/x.tl")
    };
    object_where(&mut top, |_| has_failed());
    object_where(&mut top, |_| true);
}
