//! Keeps a launched command's output off the screen and out of the JSON, and the keyboard away from it.
//!
//! Output goes to a file and not to a pipe, so a command that outlives `top` gets no `SIGPIPE`.

use std::fs::{self, File};
use std::io::{self, IsTerminal};
use std::os::fd::AsFd;
use std::path::PathBuf;

use anyhow::{Context, Result};
use taillight_capture::Streams;

use crate::console::say;

/// The command's streams while `top` prints JSON: its standard output goes to standard error.
pub fn beside_json() -> io::Result<Streams> {
    Ok(Streams {
        stdout: Some(io::stderr().as_fd().try_clone_to_owned()?),
        ..Streams::default()
    })
}

/// The file that takes what a command would have written to the terminal.
pub struct Log {
    path: PathBuf,
}

/// The command's streams while `top` has the screen: the command cannot read the terminal, and writes to a
/// log file. If the user has redirected standard error, the command writes there instead, and there is no log.
pub fn beside_screen() -> Result<(Streams, Option<Log>)> {
    let mut streams = beside_json()?;
    streams.has_own_group = true;
    if io::stdin().is_terminal() {
        streams.stdin = Some(File::open("/dev/null")?.into());
    }
    if !io::stderr().is_terminal() {
        return Ok((streams, None));
    }
    let (file, path) = tempfile::Builder::new()
        .prefix("taillight-top-")
        .suffix(".log")
        .tempfile()
        .and_then(|file| Ok(file.keep()?))
        .context("cannot make a file for the command's output")?;
    streams.stdout = Some(file.try_clone()?.into());
    streams.stderr = Some(file.into());
    Ok((streams, Some(Log { path })))
}

impl Log {
    /// Says where the file is. An empty one is deleted, unless the command may yet write to it.
    pub fn announce(self, is_command_running: bool) {
        let is_empty = fs::metadata(&self.path).is_ok_and(|metadata| metadata.len() == 0);
        if is_empty && !is_command_running {
            let _ = fs::remove_file(&self.path);
        } else {
            say(&format!(
                "the command's output is in {}",
                self.path.display()
            ));
        }
    }
}
