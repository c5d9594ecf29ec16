//! `taillight run`

use std::ffi::OsString;
use std::process::ExitCode;

use anyhow::Result;

use super::record::failure;
use crate::console::say;

/// Start a command with the runtime dormant, so that `record -p` can get its calls and probes
///
/// The command takes this process's place, and keeps its pid.
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  taillight run -- ./server &\n  taillight record -p $! --duration 10s"
)]
pub struct Run {
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

impl Run {
    pub fn run(self) -> Result<ExitCode> {
        failure(taillight_capture::run_dormant(&self.command, &say))
    }
}
