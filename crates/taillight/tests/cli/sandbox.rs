//! A folder to compile and record in.

use std::fs::{self, Permissions};
use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use serde_json::Value;

const NOBODY: u32 = 65534;
pub const TRACED: &str = "-O2 -g -finstrument-functions";

/// Goes before a command, to keep it on one of the CPUs that the tests may use.
pub const ONE_CPU: &str = "taskset -c $(taskset -pc $$ | grep -o '[0-9]*$')";

pub fn is_root() -> bool {
    fs::metadata("/proc/self").unwrap().uid() == 0
}

/// Says that a test, or the rest of it, does not run for want of privileges, hardware, a kernel
/// feature or data from outside the checkout. For a missing tool, use [`skip_for_missing_tool`].
pub fn skip(why: &str) {
    let line = format!(
        "SKIPPED {}: {why}\n",
        std::thread::current().name().unwrap()
    );
    // The harness would capture `eprintln!`, and hide it when the test passes.
    std::io::stderr().write_all(line.as_bytes()).unwrap();
}

/// Skips for want of a tool or a build that `scripts/test` provides. With `CI=true` it fails instead.
#[track_caller]
pub fn skip_for_missing_tool(why: &str) {
    let is_ci = std::env::var("CI").is_ok_and(|value| value == "true");
    assert!(!is_ci, "with CI=true this test may not be skipped: {why}");
    skip(why);
}

pub fn checkout(path: &str) -> String {
    format!("{}/../../{path}", env!("CARGO_MANIFEST_DIR"))
}

/// The path of public test data, which lies beside the checkout. Reports a skip if it is missing.
pub fn shared_data(name: &str) -> Option<String> {
    let path = checkout(&format!("../shared/data/{name}"));
    if !Path::new(&path).exists() {
        skip(&format!("there is no ../shared/data/{name}"));
        return None;
    }
    Some(path)
}

/// A copy of the command and the programs, since `nobody` may not be able to read the checkout.
static SHARED: LazyLock<PathBuf> = LazyLock::new(|| {
    let built = Path::new(env!("CARGO_BIN_EXE_taillight"));
    let folder = std::env::temp_dir().join(format!(
        "taillight-tests-{}",
        built.parent().unwrap().metadata().unwrap().ino()
    ));
    let _ = fs::remove_dir_all(&folder);
    fs::create_dir(&folder).unwrap();
    let programs = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/programs");
    // A file that this process had open for writing could not be run while another test forks.
    assert!(
        Command::new("cp")
            .args(["-r", programs, &checkout("examples"), &checkout("include")])
            .args(
                ["a", "so"]
                    .map(|kind| built.with_file_name(format!("deps/libtaillight_sampler.{kind}")))
            )
            .args([built, &folder])
            .status()
            .unwrap()
            .success()
    );
    assert!(
        Command::new("chmod")
            .args(["-R", "a+rX"])
            .arg(&folder)
            .status()
            .unwrap()
            .success()
    );
    folder
});

pub struct Sandbox {
    folder: tempfile::TempDir,
    user: Option<u32>,
}

#[derive(Debug)]
pub struct Ran {
    pub code: Option<i32>,
    pub out: String,
    pub err: String,
}

impl Sandbox {
    pub fn new() -> Self {
        let mut sandbox = Self::privileged();
        sandbox.user = is_root().then_some(NOBODY);
        sandbox
    }

    /// Runs commands as whoever runs the tests.
    pub fn privileged() -> Self {
        let folder = tempfile::tempdir().unwrap();
        fs::set_permissions(folder.path(), Permissions::from_mode(0o777)).unwrap();
        Self { folder, user: None }
    }

    /// A sandbox that holds `NAME.c`, compiled for tracing as `NAME`.
    pub fn with(name: &str) -> Self {
        let sandbox = Self::new();
        sandbox.compile("gcc", name, TRACED);
        sandbox
    }

    /// A sandbox that holds `NAME.c`, compiled with the header and these flags.
    pub fn with_probes(name: &str, flags: &str) -> Self {
        let sandbox = Self::new();
        sandbox.ok("taillight header > taillight.h");
        sandbox.compile("gcc", name, &format!("-I. {flags}"));
        sandbox
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// A later `-o` in `flags` wins.
    pub fn compile(&self, compiler: &str, name: &str, flags: &str) {
        let extension = if compiler.contains("++") { "cpp" } else { "c" };
        self.ok(&format!(
            "{compiler} -Wall -Wextra -Werror -o {name} $PROGRAMS/{name}.{extension} {flags} -lm"
        ));
    }

    fn command(&self, line: &str) -> Command {
        let mut command = Command::new("bash");
        command
            .args(["-o", "pipefail", "-c", line])
            .current_dir(self.folder.path())
            .stdin(Stdio::null());
        command.env_clear().env(
            "PATH",
            format!("{}:/usr/bin:/bin:/usr/sbin", SHARED.display()),
        );
        command
            .env("HOME", self.folder.path())
            .env("PROGRAMS", SHARED.join("programs"))
            .env("EXAMPLES", SHARED.join("examples"))
            .env("BUILT", &*SHARED)
            .env("LC_ALL", "C.UTF-8")
            .envs(std::env::vars_os().filter(|(name, _)| name == "ASAN_OPTIONS"));
        if let Some(user) = self.user {
            command.uid(user).gid(user);
        }
        command
    }

    /// Runs a line of shell.
    pub fn run(&self, line: &str) -> Ran {
        let output = self.command(line).output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Ran {
            code: output.status.code(),
            out: text(output.stdout),
            err: text(output.stderr),
        }
    }

    pub fn succeeds(&self, line: &str) -> bool {
        self.run(line).code == Some(0)
    }

    #[track_caller]
    pub fn ok(&self, line: &str) -> Ran {
        let ran = self.run(line);
        assert_eq!(ran.code, Some(0), "{line}\n{}{}", ran.out, ran.err);
        ran
    }

    /// Runs a script of `tests/consumers`, with the tools that `scripts/install` put in the checkout.
    #[track_caller]
    pub fn consume(&self, script: &str, arguments: &[&str]) -> String {
        let folder = Path::new(env!("CARGO_MANIFEST_DIR"));
        let runner = if script.ends_with(".js") {
            "node".into()
        } else {
            folder.join("../../target/python/bin/python")
        };
        let mut command = Command::new(runner);
        let output = command
            .arg(folder.join("tests/consumers").join(script))
            .args(arguments)
            .current_dir(self.folder.path())
            .output();
        let output = output.expect("scripts/install has run");
        assert!(
            output.status.success(),
            "{script} {arguments:?}\n{}",
            String::from_utf8_lossy(&output.stderr)
        );
        String::from_utf8(output.stdout).unwrap().trim().into()
    }

    /// The one line that a failing command prints.
    #[track_caller]
    pub fn fails(&self, line: &str, code: i32) -> String {
        let ran = self.run(line);
        assert_eq!(
            (ran.code, ran.err.lines().count()),
            (Some(code), 1),
            "{line}\n{}",
            ran.err
        );
        ran.err
    }

    /// Starts a command, and returns once it has printed `ready`.
    pub fn start(&self, line: &str) -> Running {
        let mut command = self.command(&format!("exec {line}"));
        let mut child = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let mut running = Running {
            out: BufReader::new(child.stdout.take().unwrap()),
            child,
        };
        assert_eq!(running.line(), "ready");
        running
    }

    /// Starts a command that does not print `ready`. `line` must have no single quotes.
    pub fn spawn(&self, line: &str) -> Running {
        self.start(&format!("sh -c 'echo ready; exec {line}'"))
    }

    /// Records every call of a command, with none lost.
    #[track_caller]
    pub fn record_all(&self, command: &str) -> Ran {
        self.ok(&format!(
            "taillight record --calls all --lossless -- {command}"
        ))
    }

    #[track_caller]
    pub fn report(&self, arguments: &str) -> Report {
        self.json(&format!("report {arguments}"))
    }

    #[track_caller]
    pub fn json(&self, arguments: &str) -> Report {
        Report(
            serde_json::from_str(&self.ok(&format!("taillight {arguments} --json")).out).unwrap(),
        )
    }

    /// The number that a line of shell prints.
    #[track_caller]
    pub fn number(&self, line: &str) -> f64 {
        self.ok(line).out.trim().parse().unwrap()
    }

    #[track_caller]
    pub fn calls(&self) -> Report {
        self.report("--view calls")
    }

    /// The calls of each thread, as in `main(a b(c!))`. `!` marks an inferred end, and `?` any other missing one.
    pub fn sequences(&self, filters: &str) -> Vec<String> {
        let mut threads: Vec<(Value, String)> = Vec::new();
        for row in self
            .report(&format!("--view events {filters}"))
            .rows()
            .iter()
            .filter(|row| row["tid"] != 0)
        {
            let text = match row["event"].as_str().unwrap() {
                "enter" => format!(
                    " {}(",
                    row["name"].as_str().unwrap().split('(').next().unwrap()
                ),
                "exit" => ")".into(),
                "exit_inferred" => ")!".into(),
                "exit_unseen" | "unfinished" => ")?".into(),
                "running" | "preempted" | "blocked" | "ended" | "unknown" | "sample"
                | "page_fault" | "woken" | "system_call" | "system_return" | "asleep"
                | "waits_on" => {
                    continue;
                }
                other => format!(" <{other}>"),
            };
            match threads.iter_mut().find(|thread| thread.0 == row["tid"]) {
                Some(thread) => thread.1 += &text,
                None => threads.push((row["tid"].clone(), text)),
            }
        }
        threads
            .iter()
            .map(|thread| {
                thread
                    .1
                    .replace("()", "")
                    .replace("( ", "(")
                    .trim()
                    .to_owned()
            })
            .collect()
    }
}

pub struct Running {
    pub child: Child,
    out: BufReader<ChildStdout>,
}

impl Running {
    pub fn line(&mut self) -> String {
        let mut line = String::new();
        self.out.read_line(&mut line).unwrap();
        line.trim_end().into()
    }

    pub fn tell(&mut self, line: &str) {
        writeln!(self.child.stdin.as_ref().unwrap(), "{line}").unwrap();
    }

    /// Lets a program that waits for the test go on.
    pub fn release(&mut self) {
        self.child.stdin = None;
    }

    pub fn signal(&self, name: &str) {
        assert!(
            Command::new("bash")
                .args(["-c", &format!("kill -{name} {}", self.child.id())])
                .status()
                .unwrap()
                .success()
        );
    }

    /// Waits for the command, and leaves its standard input open.
    pub fn code(&mut self) -> Option<i32> {
        let stdin = self.child.stdin.take();
        let code = self.child.wait().unwrap().code();
        self.child.stdin = stdin;
        code
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

#[track_caller]
pub fn wait_until(mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !holds() {
        assert!(Instant::now() < deadline, "it never came to hold");
        std::thread::sleep(Duration::from_millis(20));
    }
}

pub struct Report(pub Value);

impl Report {
    pub fn rows(&self) -> &[Value] {
        self.0["rows"].as_array().unwrap()
    }

    pub fn names(&self) -> Vec<&str> {
        let mut names: Vec<_> = self
            .rows()
            .iter()
            .map(|row| row["name"].as_str().unwrap())
            .collect();
        names.sort_unstable();
        names
    }

    /// The one row with this name.
    #[track_caller]
    pub fn row(&self, name: &str) -> &Value {
        let rows: Vec<_> = self
            .rows()
            .iter()
            .filter(|row| row["name"] == name)
            .collect();
        assert_eq!(rows.len(), 1, "rows named {name} among {:?}", self.names());
        rows[0]
    }

    #[track_caller]
    pub fn figure(&self, name: &str, field: &str) -> f64 {
        self.row(name)[field].as_f64().unwrap()
    }

    #[track_caller]
    pub fn count(&self, name: &str) -> u64 {
        self.row(name)["count"].as_u64().unwrap()
    }

    pub fn is_complete(&self) -> bool {
        self.0["trust"]["complete"].as_bool().unwrap()
    }

    pub fn warnings(&self) -> String {
        self.0["trust"]["warnings"].to_string()
    }
}

#[track_caller]
pub fn assert_has(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "no {part:?} in:\n{text}");
    }
}

pub fn fields(row: &Value) -> String {
    row.as_object()
        .unwrap()
        .keys()
        .map(String::as_str)
        .collect::<Vec<_>>()
        .join(" ")
}
