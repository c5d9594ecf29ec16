//! `taillight record`

use std::ffi::OsString;
use std::io::ErrorKind;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, bail};
use taillight_analysis::{NO_CALLS, near};
use taillight_capture::{CommandOutcome, Error, EventError, Options, Totals};
use taillight_present::units::{bytes, counted};
use taillight_recording::{Calls, Settings};

use crate::console::say;
use crate::input::DEFAULT_FILE;
use crate::settings::Flags;

/// Record a command with all that it starts, or running processes
///
/// Any program is sampled. Calls are traced in code that was compiled with -finstrument-functions.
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
    /// How `compare` passes its flags on.
    #[arg(long, hide = true)]
    settings: Option<String>,
    /// The program and its arguments
    #[arg(required_unless_present = "pid", trailing_var_arg = true)]
    command: Vec<OsString>,
}

/// Says why a command could not be recorded or run.
pub fn failure(error: Error) -> Result<ExitCode> {
    match error {
        // As a shell would exit.
        Error::Launch { ref cause, .. } => {
            say(&error.to_string());
            Ok(ExitCode::from(if cause.kind() == ErrorKind::NotFound {
                127
            } else {
                126
            }))
        }
        Error::Event(EventError::Unknown { name, known }) => {
            match near(&name, known.iter().map(String::as_str)) {
                near if near.is_empty() => {
                    bail!(
                        "no event is named {name}. Some are: cycles, instructions, cache-misses, cpu-clock, page-faults"
                    )
                }
                near => bail!("no event is named {name}. Near names: {}", near.join(", ")),
            }
        }
        error => Err(error.into()),
    }
}

impl Record {
    pub fn run(self) -> Result<ExitCode> {
        let passed = self
            .settings
            .as_deref()
            .map(serde_json::from_str)
            .transpose()?;
        let settings = passed.unwrap_or_else(|| Settings {
            pids: self.pid,
            ..self.flags.settings()
        });
        let (output, rank) = if self.settings.is_some() {
            (self.output, None)
        } else {
            crate::destination::of_rank(&self.output)?
        };
        let options = Options {
            command: self.command,
            output,
            rank,
            settings,
        };
        let outcome = match taillight_capture::record(&options, &say) {
            Ok(outcome) => outcome,
            Err(error) => return failure(error),
        };
        if let Some(totals) = outcome.totals.as_ref().filter(|_| self.settings.is_none()) {
            announce(totals, &options);
        }
        let code = match outcome.command {
            Some(CommandOutcome::Ended(status)) => status
                .code()
                .or(status.signal().map(|signal| 128 + signal))
                .unwrap_or(1),
            Some(CommandOutcome::StillRunning { pid }) => {
                say(&format!(
                    "the command is still running, untraced, as pid {pid}"
                ));
                outcome.signal.map_or(1, |signal| 128 + signal)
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

fn announce(totals: &Totals, options: &Options) {
    if let Some(rank) = &options.rank {
        // One rank speaks for all, and the report has each one's warnings.
        let folder = options.output.parent().unwrap_or(&options.output).display();
        return if rank.number == 0 {
            say(&format!(
                "each rank wrote its recording to {folder}. Next: taillight report {folder} --view ranks"
            ))
        };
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
    let parts = [
        (totals.calls > 0 || (totals.traced_processes > 0 && totals.probes == 0))
            .then(|| counted(totals.calls, "call", "calls") + " and "),
        (totals.probes > 0).then(|| counted(totals.probes, "probe", "probes") + " and "),
        Some(counted(totals.samples, "sample", "samples")),
    ];
    let all = parts.into_iter().flatten().collect::<String>();
    let what = totals.snapshots.map_or(all.clone(), |windows| {
        format!(
            "histograms and {}, out of {all},",
            counted(windows as u64, "window", "windows")
        )
    });
    say(&format!(
        "wrote {what} to {} ({})",
        options.output.display(),
        bytes(totals.bytes)
    ));
}
