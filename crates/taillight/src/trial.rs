//! Runs one command of a comparison, with its output kept aside, and ends it if it hangs.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process_group};
use taillight_present::units::duration;

const RECHECK: Duration = Duration::from_millis(10);
const KEPT_BYTES: u64 = 2000;
const KEPT_LINES: usize = 10;
/// As `timeout` has it.
const TIMED_OUT: u8 = 124;

pub enum Stop {
    Interrupted,
    Failed {
        status: u8,
        how: String,
        last_lines: Vec<String>,
    },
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

pub fn run(
    mut command: Command,
    timeout_ns: u64,
    interrupted: &AtomicBool,
) -> io::Result<Result<(), Stop>> {
    let (output, began) = (tempfile::tempfile()?, Instant::now());
    let mut child = command
        .stdin(Stdio::null())
        .stdout(output.try_clone()?)
        .stderr(output.try_clone()?)
        .process_group(0)
        .spawn()?;
    let (status, how) = loop {
        match child.try_wait()? {
            Some(status) if status.success() => return Ok(Ok(())),
            Some(status) => {
                let code = status
                    .code()
                    .or(status.signal().map(|signal| 128 + signal))
                    .unwrap_or(1);
                break (code as u8, format!("failed with status {code}"));
            }
            None if interrupted.load(Relaxed)
                || began.elapsed() > Duration::from_nanos(timeout_ns) =>
            {
                kill_process_group(Pid::from_child(&child), Signal::KILL)?;
                child.wait()?;
                break (
                    TIMED_OUT,
                    format!(
                        "was killed, because it had not ended after the --timeout of {}",
                        duration(timeout_ns as f64)
                    ),
                );
            }
            None => std::thread::sleep(RECHECK),
        }
    };
    Ok(Err(if interrupted.load(Relaxed) {
        Stop::Interrupted
    } else {
        Stop::Failed {
            status,
            how,
            last_lines: last_lines(output)?,
        }
    }))
}
