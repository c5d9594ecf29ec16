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
use taillight_recording::{CallGraph, Calls, Settings, Trigger};

use crate::console::say;
use crate::input::DEFAULT_FILE;
use crate::values;

/// The flight recorder's memory, where only a trigger is given.
const FLIGHT_BYTES: u64 = 64 << 20;

#[derive(Clone, Copy, clap::ValueEnum)]
enum Mode {
    /// Mute the hottest short functions, to stay within --budget
    Auto,
    /// Record every call
    All,
    /// Record no calls, but those that --keep or --trigger names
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
    /// Time this function of an unmodified program through uprobes, as FUNCTION or FUNCTION@FILE.
    /// It needs root, and costs microseconds a call. May be repeated
    #[arg(long, value_name = "FUNCTION", help_heading = "Calls")]
    probe: Vec<String>,
    /// Keep only this much of the recent past, such as 64M, and save it on a trigger, SIGUSR1 or a crash
    #[arg(long, value_name = "SIZE", value_parser = flight_size, help_heading = "Flight recorder")]
    flight: Option<u64>,
    /// Save the time around each call, span or request that takes longer, as in 'NAME>2ms'. May be repeated
    #[arg(long, value_name = "NAME>T", value_parser = trigger, help_heading = "Flight recorder")]
    trigger: Vec<Trigger>,
    /// Samples a second of CPU time, or max. 0 takes none
    #[arg(short = 'F', long = "freq", value_name = "HZ", default_value = "999", value_parser = frequency, help_heading = "Samples")]
    frequency: u64,
    /// Sample once every N events instead
    #[arg(short, long, value_name = "N", value_parser = values::positive, conflicts_with = "frequency", help_heading = "Samples")]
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

fn flight_size(text: &str) -> Result<u64, String> {
    Some(values::size(text)?)
        .filter(|bytes| (1 << 20..=1 << 40).contains(bytes))
        .ok_or_else(|| "write a size from 1M to 1024G".into())
}

fn trigger(text: &str) -> Result<Trigger, String> {
    // A C++ name may hold the sign too.
    let parts = text.rsplit_once('>').filter(|parts| !parts.0.trim().is_empty());
    let (name, limit) = parts.ok_or("write 'NAME>2ms', in quotes, or the shell takes > for a redirection")?;
    Ok(Trigger { name: name.trim().into(), over_ns: values::duration(limit.trim_start_matches('='))? })
}

/// Says why a command could not be recorded or run.
pub fn failure(error: Error) -> Result<ExitCode> {
    match error {
        // As a shell would exit.
        Error::Launch { ref cause, .. } => {
            say(&error.to_string());
            Ok(ExitCode::from(if cause.kind() == ErrorKind::NotFound { 127 } else { 126 }))
        }
        Error::Event(EventError::Unknown { name, known }) => match near(&name, known.iter().map(String::as_str)) {
            near if near.is_empty() => {
                bail!("no event is named {name}. Some are: cycles, instructions, cache-misses, cpu-clock, page-faults")
            }
            near => bail!("no event is named {name}. Near names: {}", near.join(", ")),
        },
        error => Err(error.into()),
    }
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
            probes: self.probe,
            flight_bytes: self.flight.or((!self.trigger.is_empty()).then_some(FLIGHT_BYTES)),
            triggers: self.trigger,
        };
        let options = Options { command, output, settings };
        let outcome = match taillight_capture::record(&options, &say) {
            Ok(outcome) => outcome,
            Err(error) => return failure(error),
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
    let parts = [
        (totals.calls > 0 || (totals.traced_processes > 0 && totals.probes == 0))
            .then(|| counted(totals.calls, "call", "calls") + " and "),
        (totals.probes > 0).then(|| counted(totals.probes, "probe", "probes") + " and "),
        Some(counted(totals.samples, "sample", "samples")),
    ];
    let all = parts.into_iter().flatten().collect::<String>();
    let what = totals.windows.map_or(all.clone(), |windows| {
        format!("histograms and {}, out of {all},", counted(windows as u64, "window", "windows"))
    });
    say(&format!("wrote {what} to {} ({})", options.output.display(), bytes(totals.bytes)));
}
