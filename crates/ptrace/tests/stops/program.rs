//! Builds and runs the programs in `tests/programs`.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::{Child, ChildStdout, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use taillight_ptrace::{Paused, StopError, Stopped};
use tempfile::TempDir;

pub const DYNAMIC: &[&str] = &[];
pub const STATIC: &[&str] = &["-static"];

pub struct Binary(TempDir);

impl Binary {
    pub fn build(name: &str, flags: &[&str]) -> Self {
        let folder = TempDir::new().unwrap();
        let source = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/programs/{name}.c"));
        let status = Command::new(std::env::var("CC").unwrap_or("cc".into()))
            .args(["-O2", "-Wall", "-pthread", "-o"])
            .arg(folder.path().join("program"))
            .arg(source)
            .args(flags)
            .status();
        assert!(status.unwrap().success(), "{name}.c does not compile");
        Self(folder)
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(self.0.path().join("program"));
        command.args(arguments);
        command
    }

    /// Starts the program, and waits until it is ready.
    pub fn start(&self, arguments: &[&str]) -> Program {
        let mut program = Program::spawn(self.command(arguments));
        program.await_ready();
        program
    }
}

/// A running program, which is killed if the test ends first.
pub struct Program {
    child: Child,
    input: UnixStream,
    output: BufReader<ChildStdout>,
    /// The addresses that it printed after "ready".
    pub addresses: Vec<u64>,
}

impl Program {
    pub fn spawn(mut command: Command) -> Self {
        let (input, theirs) = UnixStream::pair().unwrap();
        command.stdin(OwnedFd::from(theirs)).stdout(Stdio::piped());
        let mut child = command.spawn().unwrap();
        let output = BufReader::new(child.stdout.take().unwrap());
        Self {
            child,
            input,
            output,
            addresses: Vec::new(),
        }
    }

    pub fn await_ready(&mut self) {
        let line = self.line();
        let addresses = line
            .strip_prefix("ready")
            .unwrap_or_else(|| panic!("{line}"));
        let parse = |word: &str| u64::from_str_radix(&word[2..], 16).unwrap();
        self.addresses = addresses.split_whitespace().map(parse).collect();
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// The next line of output, which is empty at the end.
    pub fn line(&mut self) -> String {
        let mut line = String::new();
        self.output.read_line(&mut line).unwrap();
        line.trim_end().to_owned()
    }

    pub fn send_input(&self) {
        // A program that has ended says why in its output.
        let _ = (&self.input).write_all(b"\n");
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    pub fn proc_file(&self, name: &str) -> String {
        fs::read_to_string(format!("/proc/{}/{name}", self.pid())).unwrap()
    }

    /// The leader's state, as its letter in `/proc`.
    pub fn state(&self) -> char {
        let stat = self.proc_file("stat");
        stat.rsplit_once(") ").unwrap().1.chars().next().unwrap()
    }

    pub fn await_state(&self, state: char) {
        wait_until(|| self.state() == state);
    }

    pub fn wait(&mut self) -> ExitStatus {
        self.child.wait().unwrap()
    }

    /// Tells the program to finish, and checks that it found nothing wrong.
    pub fn expect_ok(mut self) {
        self.send_input();
        self.await_state('Z');
        assert_eq!(self.line(), "ok", "{}", self.wait());
    }

    /// What `blocked.c` reports.
    pub fn outcome(&mut self) -> Outcome {
        let line = self.line();
        let numbers: Vec<i64> = line
            .split(' ')
            .map(|word| word.parse().expect(&line))
            .collect();
        Outcome {
            result: numbers[0],
            errno: numbers[1] as i32,
            elapsed: Duration::from_micros(numbers[2] as u64),
        }
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

#[derive(Debug)]
pub struct Outcome {
    pub result: i64,
    pub errno: i32,
    pub elapsed: Duration,
}

#[track_caller]
pub fn wait_until(mut condition: impl FnMut() -> bool) {
    let began = Instant::now();
    while !condition() {
        assert!(began.elapsed() < Duration::from_secs(60), "waited in vain");
        std::thread::sleep(Duration::from_millis(1));
    }
}

/// Repeats a stop while the program is busy. None if it has ended.
#[track_caller]
pub fn unless_ended<T>(
    mut stop: impl FnMut() -> Result<Paused<T>, StopError>,
) -> Option<Paused<T>> {
    let mut paused = None;
    wait_until(|| {
        match stop() {
            Ok(done) => paused = Some(done),
            Err(StopError::Ended) => {}
            Err(StopError::Busy(_)) => return false,
            Err(error) => panic!("{error}"),
        }
        true
    });
    paused
}

/// Repeats a stop while the program is busy.
#[track_caller]
pub fn retry<T>(stop: impl FnMut() -> Result<Paused<T>, StopError>) -> Paused<T> {
    unless_ended(stop).expect("the program has ended")
}

pub fn inject_getpid(stopped: &mut Stopped) -> u32 {
    stopped.system_call(libc::SYS_getpid, [0; 6]).unwrap() as u32
}
