//! `taillight record`

use std::ffi::OsString;
use std::io::ErrorKind;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, bail};
use taillight_analysis::{NO_CALLS, near};
use taillight_capture::{Error, EventError, Options, Totals};
use taillight_present::units::{bytes, counted};
use taillight_recording::{CallGraph, Calls, Settings};

use crate::console::say;
use crate::input::DEFAULT_FILE;
use crate::values;

#[derive(Clone, Copy, clap::ValueEnum)]
enum Mode {
    /// Mute the hottest short functions, to stay within --budget
    Auto,
    /// Record every call
    All,
    /// Record no calls
    Off,
}

/// Record a command with all that it starts, or running processes
///
/// Any program is sampled. Calls are traced in code that was compiled with -finstrument-functions.
/// The command's standard streams and exit status pass through.
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  taillight record --keep 'handle_*' -- ./server --port 8000\n  taillight record -F 499 -p 1234 -- sleep 10"
)]
pub struct Record {
    /// Write here. An existing file is kept as FILE.old
    #[arg(short, long, value_name = "FILE", default_value = DEFAULT_FILE)]
    output: PathBuf,
    /// Attach to these running processes, for as long as the command runs or until Ctrl-C
    #[arg(short, long, value_name = "PID", value_delimiter = ',')]
    pid: Vec<u32>,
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
    /// Samples a second of CPU time, or max. 0 takes none
    #[arg(short = 'F', long = "freq", value_name = "HZ", default_value = "999", value_parser = frequency, help_heading = "Samples")]
    frequency: u64,
    /// Sample once every N events instead
    #[arg(short, long, value_name = "N", value_parser = period, conflicts_with = "frequency", help_heading = "Samples")]
    count: Option<u64>,
    /// Events to sample, as perf names them, or cpu-timer [default: cycles, or else cpu-clock]
    #[arg(short, long, help_heading = "Samples")]
    event: Vec<String>,
    /// Record stacks, as is done anyway
    #[arg(short = 'g', help_heading = "Samples")]
    stacks: bool,
    /// How to find stacks: dwarf, dwarf,BYTES or fp
    #[arg(long, value_name = "HOW", default_value = "dwarf", value_parser = call_graph, help_heading = "Samples")]
    call_graph: CallGraph,
    /// Events to count over time and by function, such as cycles,instructions
    #[arg(long, value_name = "A,B", help_heading = "Samples")]
    counters: Vec<String>,
    /// The program and its arguments
    #[arg(required_unless_present = "pid", trailing_var_arg = true)]
    command: Vec<OsString>,
}

fn frequency(text: &str) -> Result<u64, String> {
    if text == "max" { Ok(u32::MAX.into()) } else { values::number(text) }
}

fn period(text: &str) -> Result<u64, String> {
    Some(values::number(text)?)
        .filter(|period| (1..1 << 63).contains(period))
        .ok_or_else(|| "write a number from 1 up".into())
}

fn call_graph(text: &str) -> Result<CallGraph, String> {
    match text.split_once(',').map_or((text, None), |(how, bytes)| (how, Some(bytes))) {
        ("fp", None) => Ok(CallGraph::Fp),
        ("dwarf", None) => Ok(CallGraph::Dwarf),
        ("dwarf", Some(bytes)) => match values::number(bytes)? {
            bytes @ 1..=65528 => Ok(CallGraph::DwarfSized(bytes.next_multiple_of(8) as u32)),
            _ => Err("the kernel copies from 8 to 65528 bytes of stack".into()),
        },
        _ => Err("write dwarf, dwarf,BYTES or fp".into()),
    }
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
            events: self.event,
            frequency: self.frequency,
            period: self.count,
            call_graph: self.call_graph,
            counters: self.counters,
            pids: self.pid,
        };
        let options = Options { command, output, settings };
        let outcome = match taillight_capture::record(&options, &say) {
            Ok(outcome) => outcome,
            // As a shell would exit.
            Err(ref error @ Error::Launch { ref cause, .. }) => {
                say(&error.to_string());
                return Ok(ExitCode::from(if cause.kind() == ErrorKind::NotFound { 127 } else { 126 }));
            }
            Err(Error::Event(EventError::Unknown { name, known })) => {
                match near(&name, known.iter().map(String::as_str)) {
                    near if near.is_empty() => bail!(
                        "no event is named {name}. Some are: cycles, instructions, cache-misses, cpu-clock, page-faults"
                    ),
                    near => bail!("no event is named {name}. Near names: {}", near.join(", ")),
                }
            }
            Err(error) => return Err(error.into()),
        };
        if let Some(totals) = &outcome.totals {
            announce(totals, &options);
        }
        let code = match outcome.command {
            Some((_, Some(status))) => status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1),
            Some((pid, None)) => {
                say(&format!("the command is still running, untraced, as pid {pid}"));
                outcome.signal.map_or(1, |signal| 128 + signal)
            }
            None => 0,
        };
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
    let calls = (totals.traced_processes > 0).then(|| counted(totals.calls, "call", "calls") + " and ");
    say(&format!(
        "wrote {}{} to {} ({})",
        calls.unwrap_or_default(),
        counted(totals.samples, "sample", "samples"),
        options.output.display(),
        bytes(totals.bytes)
    ));
}
