//! Runs one command for `taillight compare`. Its output is shown only if it fails, and it is killed if it hangs.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process_group};
use taillight_present::units::duration;

use crate::console::{INTERRUPTED, shell_exit_code};
use crate::verdict::GATE_FAILED;

const POLL_INTERVAL: Duration = Duration::from_millis(10);
/// How much of the end of a failed command's output is shown.
const KEPT_BYTES: u64 = 2000;
const KEPT_LINES: usize = 10;
/// The exit status that `timeout(1)` uses.
const TIMED_OUT: u8 = 124;
const FAILED: u8 = 1;
const BAD_FLAGS: u8 = 2;

/// Why a command did not run to a successful end.
pub enum Stop {
    /// The user pressed Ctrl-C.
    Interrupted,
    Failed(Failure),
}

/// A command that failed or timed out.
pub struct Failure {
    /// The status for `compare` to exit with.
    pub status: u8,
    /// Follows the command in a message, as in "failed with status 2".
    pub how: String,
    pub last_lines: Vec<String>,
}

/// A failed command's own status, unless `compare` gives that status another meaning.
fn status_to_pass_on(status: u8) -> u8 {
    match status {
        BAD_FLAGS | GATE_FAILED | TIMED_OUT | INTERRUPTED => FAILED,
        _ => status,
    }
}

fn last_lines(mut output: File) -> io::Result<Vec<String>> {
    let mut bytes = Vec::new();
    output.seek(SeekFrom::Start(
        output.metadata()?.len().saturating_sub(KEPT_BYTES),
    ))?;
    output.read_to_end(&mut bytes)?;
    let mut lines: Vec<_> = String::from_utf8_lossy(&bytes)
        .lines()
        .map(String::from)
        .collect();
    Ok(lines.split_off(lines.len().saturating_sub(KEPT_LINES)))
}

/// Runs `command` in a process group of its own. Returns `None` if it succeeded.
pub fn run(
    mut command: Command,
    timeout_ns: u64,
    interrupted: &AtomicBool,
) -> io::Result<Option<Stop>> {
    taillight_capture::restore_ignored_signals(&mut command);
    let output = tempfile::tempfile()?;
    let began = Instant::now();
    let mut child = command
        .stdin(Stdio::null())
        .stdout(output.try_clone()?)
        .stderr(output.try_clone()?)
        .process_group(0)
        .spawn()?;
    let timeout = Duration::from_nanos(timeout_ns);
    // `None` if the command had to be killed.
    let exit = loop {
        if let Some(status) = child.try_wait()? {
            break Some(status);
        }
        if interrupted.load(Relaxed) || began.elapsed() > timeout {
            kill_process_group(Pid::from_child(&child), Signal::KILL)?;
            child.wait()?;
            break None;
        }
        std::thread::sleep(POLL_INTERVAL);
    };
    if exit.is_some_and(|status| status.success()) {
        return Ok(None);
    }
    if interrupted.load(Relaxed) {
        return Ok(Some(Stop::Interrupted));
    }
    let last_lines = last_lines(output)?;
    let failure = match exit.map(shell_exit_code) {
        Some(code) => Failure {
            status: status_to_pass_on(code as u8),
            how: format!("failed with status {code}"),
            last_lines,
        },
        None => Failure {
            status: TIMED_OUT,
            how: format!(
                "was killed, because it had not ended after the --timeout of {}",
                duration(timeout_ns as f64)
            ),
            last_lines,
        },
    };
    Ok(Some(Stop::Failed(failure)))
}
