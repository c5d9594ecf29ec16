//! `taillight record`

use std::ffi::OsString;
use std::io::ErrorKind;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use taillight_analysis::NO_CALLS;
use taillight_capture::{Error, Options, Totals};
use taillight_present::units::{bytes, counted};
use taillight_recording::{Calls, Settings};

use crate::console::say;
use crate::input::DEFAULT_FILE;
use crate::values;

#[derive(Clone, Copy, clap::ValueEnum)]
enum Mode {
    /// Mute the hottest short functions, to stay within --budget
    Auto,
    /// Record every call
    All,
    /// Record no calls, and preload nothing
    Off,
}

/// Run a command and record it, with all the processes that it starts
///
/// Calls are traced in code that was compiled with -finstrument-functions. The command's standard
/// streams and exit status pass through.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  taillight record --keep 'handle_*' -- ./server --port 8000")]
pub struct Record {
    /// Write here. An existing file is kept as FILE.old
    #[arg(short, long, value_name = "FILE", default_value = DEFAULT_FILE)]
    output: PathBuf,
    /// Start recording after this long, such as 2s
    #[arg(long, value_name = "T", value_parser = values::duration)]
    delay: Option<u64>,
    /// Stop recording after this long, and let the command run on
    #[arg(long, value_name = "T", value_parser = values::duration)]
    duration: Option<u64>,
    /// Which calls to record
    #[arg(long, value_enum, default_value = "auto", help_heading = "Calls")]
    calls: Mode,
    /// The share of a thread's time that hooks may take
    #[arg(long, value_name = "PERCENT", default_value = "5%", value_parser = values::percentage, help_heading = "Calls")]
    budget: f64,
    /// Never mute these functions. May be repeated
    #[arg(long, value_name = "GLOB", help_heading = "Calls")]
    keep: Vec<String>,
    /// Never record these functions, unless --keep names them too. May be repeated
    #[arg(long, value_name = "GLOB", help_heading = "Calls")]
    skip: Vec<String>,
    /// Have a thread wait when its ring is full, instead of dropping events
    #[arg(long, help_heading = "Calls")]
    lossless: bool,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

impl Record {
    pub fn run(self) -> Result<ExitCode> {
        let calls = match self.calls {
            Mode::Auto => Calls::Auto,
            Mode::All => Calls::All,
            Mode::Off => Calls::Off,
        };
        let Self { budget, keep, skip, lossless, command, output, .. } = self;
        let settings = Settings {
            calls,
            budget,
            keep,
            skip,
            lossless,
            delay_ns: self.delay.unwrap_or(0),
            duration_ns: self.duration,
        };
        let options = Options { command, output, settings };
        let outcome = match taillight_capture::record(&options, &say) {
            Ok(outcome) => outcome,
            // As a shell would exit.
            Err(ref error @ Error::Launch { ref cause, .. }) => {
                say(&error.to_string());
                return Ok(ExitCode::from(if cause.kind() == ErrorKind::NotFound { 127 } else { 126 }));
            }
            Err(error) => return Err(error.into()),
        };
        if let Some(totals) = &outcome.totals {
            announce(totals, &options);
        }
        if outcome.status.is_none() {
            say(&format!("the command is still running, untraced, as pid {}", outcome.pid));
        }
        let signal = outcome.status.map_or(outcome.signal, |status| status.signal());
        let code = outcome.status.and_then(|status| status.code()).or(signal.map(|signal| 128 + signal)).unwrap_or(1);
        Ok(ExitCode::from(if code == 0 && outcome.totals.is_none() { 1 } else { code as u8 }))
    }
}

fn announce(totals: &Totals, options: &Options) {
    for warning in &totals.warnings {
        say(&format!("warning: {warning}"));
    }
    if totals.lost_events > 0 {
        say(&format!(
            "warning: {} dropped because a ring was full. --lossless waits instead",
            counted(totals.lost_events, "event was", "events were")
        ));
    }
    if totals.processes == 0 && totals.warnings.is_empty() && options.settings.calls != Calls::Off {
        say(NO_CALLS);
    } else if totals.calls == 0 && totals.processes > 0 && options.settings.delay_ns > 0 {
        say("no calls were made after the --delay");
    }
    say(&format!(
        "wrote {} to {} ({})",
        counted(totals.calls, "call", "calls"),
        options.output.display(),
        bytes(totals.bytes)
    ));
}
