//! `taillight record`

use std::ffi::OsString;
use std::io::ErrorKind;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, bail};
use taillight_analysis::{NO_CALLS, near};
use taillight_capture::{CommandOutcome, Error, EventError, Options, Totals};
use taillight_present::units::{bytes, counted};
use taillight_recording::{Calls, Patches, Settings};

use crate::console::{say, shell_exit_code, signal_exit_code};
use crate::destination::{self, RecordingPath};
use crate::input::DEFAULT_FILE;
use crate::settings::Flags;

/// The exit statuses of a shell that cannot run a command.
const NOT_EXECUTABLE: u8 = 126;
const NOT_FOUND: u8 = 127;

/// Record a command with all that it starts, or running processes
///
/// Any program is sampled, and its calls are timed: by patching it in memory, or through the hooks of
/// -finstrument-functions.
/// The command's standard streams and exit status pass through.
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  taillight record --keep 'handle_*' -- ./server --port 8000\n  taillight record -F 499 -p 1234 -- sleep 10"
)]
pub struct Record {
    /// Write here. An existing file is kept as FILE.old. Under mpirun or srun it is a folder, with a file for each rank
    #[arg(short, long, value_name = "FILE", default_value = DEFAULT_FILE)]
    output: PathBuf,
    /// Attach to these running processes, for as long as the command runs or until Ctrl-C
    #[arg(short, long, value_name = "PID", value_delimiter = ',')]
    pid: Vec<u32>,
    #[command(flatten)]
    flags: Flags,
    /// A JSON file, in which `compare` passes its flags on.
    #[arg(long, hide = true)]
    settings: Option<PathBuf>,
    /// The program and its arguments
    #[arg(required_unless_present = "pid", trailing_var_arg = true)]
    command: Vec<OsString>,
}

/// Says why a command could not be recorded or run.
pub fn failure(error: Error) -> Result<ExitCode> {
    match error {
        Error::Launch { ref cause, .. } => {
            say(&error.to_string());
            Ok(ExitCode::from(if cause.kind() == ErrorKind::NotFound {
                NOT_FOUND
            } else {
                NOT_EXECUTABLE
            }))
        }
        Error::Event(EventError::Unknown { name, known }) => {
            let near_names = near(&name, known.iter().map(String::as_str));
            if near_names.is_empty() {
                bail!(
                    "no event is named {name}. Some are: cycles, instructions, cache-misses, cpu-clock, page-faults"
                );
            }
            bail!(
                "no event is named {name}. Near names: {}",
                near_names.join(", ")
            )
        }
        error => Err(error.into()),
    }
}

impl Record {
    fn options(self) -> Result<Options> {
        if let Some(path) = &self.settings {
            return Ok(Options {
                command: self.command,
                output: self.output,
                rank: None,
                settings: serde_json::from_slice(&std::fs::read(path)?)?,
            });
        }
        let RecordingPath { path, rank } = destination::of_rank(&self.output)?;
        let default_patches = if self.pid.is_empty() {
            Patches::All
        } else {
            Patches::None
        };
        Ok(Options {
            command: self.command,
            output: path,
            rank,
            settings: Settings {
                pids: self.pid,
                ..self.flags.settings(default_patches)
            },
        })
    }

    pub fn run(self) -> Result<ExitCode> {
        let is_for_compare = self.settings.is_some();
        let options = self.options()?;
        let outcome = match taillight_capture::record(&options, &say) {
            Ok(outcome) => outcome,
            Err(error) => return failure(error),
        };
        if let Some(totals) = &outcome.totals
            && !is_for_compare
        {
            announce(totals, &options);
        }
        let code = match outcome.command {
            Some(CommandOutcome::Ended(status)) => shell_exit_code(status),
            Some(CommandOutcome::StillRunning { pid }) => {
                say(&format!(
                    "the command is still running, untraced, as pid {pid}"
                ));
                outcome.signal.map_or(1, signal_exit_code)
            }
            None => 0,
        };
        Ok(ExitCode::from(if code == 0 && outcome.totals.is_none() {
            1
        } else {
            code as u8
        }))
    }
}

/// Prints the warnings of a finished recording, and what it holds.
fn announce(totals: &Totals, options: &Options) {
    if let Some(rank) = &options.rank {
        // Only rank 0 prints. `taillight report` shows the warnings of every rank.
        let folder = options.output.parent().unwrap_or(&options.output).display();
        if rank.number == 0 {
            say(&format!(
                "each rank wrote its recording to {folder}. Next: taillight report {folder} --view ranks"
            ));
        }
        return;
    }

    for warning in &totals.warnings {
        say(&format!("warning: {warning}"));
    }
    if totals.lost_events > 0 {
        say(&format!(
            "warning: {} dropped because a ring was full. --lossless waits instead",
            counted(totals.lost_events, "event was", "events were")
        ));
    }
    let settings = &options.settings;
    if totals.traced_processes == 0
        && totals.warnings.is_empty()
        && settings.calls != Calls::Off
        && settings.pids.is_empty()
    {
        say(NO_CALLS);
    } else if totals.calls == 0 && totals.traced_processes > 0 && settings.delay_ns > 0 {
        say("no calls were made after the --delay");
    }
    let mut parts = Vec::new();
    if totals.calls > 0 || (totals.traced_processes > 0 && totals.probes == 0) {
        parts.push(counted(totals.calls, "call", "calls"));
    }
    if totals.probes > 0 {
        parts.push(counted(totals.probes, "probe", "probes"));
    }
    parts.push(counted(totals.samples, "sample", "samples"));
    let events = parts.join(" and ");
    let what = match totals.snapshots {
        Some(snapshots) => format!(
            "histograms and {}, out of {events},",
            counted(snapshots as u64, "window", "windows")
        ),
        None => events,
    };
    say(&format!(
        "wrote {what} to {} ({})",
        options.output.display(),
        bytes(totals.bytes)
    ));
}
