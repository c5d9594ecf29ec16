//! Starts the user's command: as a child for `taillight record`, or by `exec` for `taillight run`.
//!
//! The runtime is Taillight's library inside the target.

use std::ffi::OsString;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitStatus};

use taillight_builder::clock;
use taillight_recording::End;
use taillight_runtime::abi::SessionVariable;

use crate::error::Error;
use crate::tracing::Requests;
use crate::{preload, sys};

/// A command to start as a child of the recorder.
pub struct Launch {
    /// The program and its arguments.
    pub words: Vec<OsString>,
    /// Tells the runtime how to find the recorder. With `None`, the runtime is not preloaded.
    pub session_variable: Option<SessionVariable>,
    /// The limit to put back in the child, if the recorder has raised its own.
    pub descriptor_limit: sys::Rlimit,
    /// For a static program, which has no runtime to make it wait for its patches.
    pub patch_at_start: Option<Requests>,
    pub streams: Streams,
}

/// What a command gets in place of the recorder's own standard streams and process group.
#[derive(Default)]
pub struct Streams {
    pub stdin: Option<OwnedFd>,
    pub stdout: Option<OwnedFd>,
    pub stderr: Option<OwnedFd>,
    /// The terminal's signals then miss the command, so the recorder passes on those that stop it.
    pub has_own_group: bool,
}

impl Streams {
    fn give_to(self, command: &mut Command) {
        if let Some(stdin) = self.stdin {
            command.stdin(stdin);
        }
        if let Some(stdout) = self.stdout {
            command.stdout(stdout);
        }
        if let Some(stderr) = self.stderr {
            command.stderr(stderr);
        }
        if self.has_own_group {
            command.process_group(0);
        }
    }
}

/// A started command that has not been waited for.
pub struct Child {
    pub pid: u32,
    began_ns: u64,
}

/// How a command ended.
pub struct Exit {
    pub status: ExitStatus,
    /// The status and the command's times, as a recording stores them.
    pub end: End,
}

impl Launch {
    pub fn spawn(self) -> Result<Child, Error> {
        let mut command = command_from(&self.words);
        self.streams.give_to(&mut command);
        if let Some(session_variable) = self.session_variable {
            preload::preload_runtime(&mut command, session_variable)?;
        }
        sys::set_descriptor_limit(&mut command, self.descriptor_limit);
        if self.patch_at_start.is_some() {
            taillight_ptrace::trace_exec(&mut command);
        }
        let began_ns = clock::now_ns();
        let pid = command
            .spawn()
            .map_err(|cause| launch_error(&self.words, cause))?
            .id();
        if let Some(requests) = &self.patch_at_start
            && taillight_ptrace::hold_at_start(pid)
        {
            let _ = requests.patch_new_code(pid).recv();
            sys::resume(pid);
        }
        Ok(Child { pid, began_ns })
    }
}

impl Child {
    pub fn wait(self) -> Exit {
        let reaped = sys::reap(self.pid);
        let ended_ns = clock::now_ns();
        Exit {
            status: reaped.status,
            end: End {
                ended_ns,
                exit_code: reaped.status.code(),
                signal: reaped.status.signal().map(signal_name),
                wall_ns: Some(ended_ns - self.began_ns),
                cpu_ns: Some(reaped.cpu_ns),
            },
        }
    }
}

/// Replaces this process with the command, with the runtime preloaded but dormant until a recorder
/// attaches. Returns only on failure. `say` prints a message for the user.
pub fn run_dormant(words: &[OsString], say: &dyn Fn(&str)) -> Error {
    let samples_by_timer = false;
    let is_patched = false;
    if let Some(warning) = preload::why_unrecordable(&words[0], samples_by_timer, is_patched) {
        say(&format!("warning: {warning}"));
    }
    let mut command = command_from(words);
    let no_recorder = SessionVariable::default();
    if let Err(error) = preload::preload_runtime(&mut command, no_recorder) {
        return error;
    }
    launch_error(words, command.exec())
}

/// A command that starts with the signals and descriptors that Taillight itself was started with.
fn command_from(words: &[OsString]) -> Command {
    let mut command = Command::new(&words[0]);
    command.args(&words[1..]);
    sys::restore_ignored_signals(&mut command);
    sys::restore_closed_descriptors(&mut command);
    command
}

fn launch_error(words: &[OsString], cause: io::Error) -> Error {
    Error::Launch {
        command: words[0].to_string_lossy().into(),
        cause,
    }
}

fn signal_name(signal: i32) -> String {
    match signal_hook::low_level::signal_name(signal) {
        Some(name) => name.into(),
        None => format!("signal {signal}"),
    }
}
