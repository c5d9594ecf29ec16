//! The flags that say how to record.

use taillight_recording::{CallGraph, Calls, Patches, Settings, Trigger};

use crate::values;

/// The flight recorder's memory, if `--trigger` is given without `--flight`.
const DEFAULT_FLIGHT_BYTES: u64 = 64 << 20;

#[derive(Clone, Copy, clap::ValueEnum)]
enum Mode {
    /// Patch code that has no hooks, and mute the hottest short functions to stay within --budget
    Auto,
    /// Record every call
    All,
    /// As auto, but only through the compiler's hooks. No function is patched
    Compiled,
    /// Record no calls, but those that --keep or --trigger names
    Off,
}

#[derive(Clone, clap::Args)]
pub struct Flags {
    /// Start recording after this long, such as 2s
    #[arg(long, value_name = "T", value_parser = values::duration)]
    delay: Option<u64>,
    /// Stop recording after this long, and let the command run on
    #[arg(long, value_name = "T", value_parser = values::duration)]
    duration: Option<u64>,
    /// Which calls to record [default: auto, but compiled for compare and with --pid. top adds system calls to compiled]
    #[arg(long, value_enum, help_heading = "Calls")]
    calls: Option<Mode>,
    /// The share of a thread's time that hooks may take
    #[arg(long, value_name = "PERCENT", default_value = "5%", value_parser = values::percentage, help_heading = "Calls")]
    budget: f64,
    /// Time these functions, in any library, and never mute them. May be repeated
    #[arg(long, value_name = "GLOB", help_heading = "Calls")]
    keep: Vec<String>,
    /// Never record these functions, unless --keep names them too. May be repeated
    #[arg(long, value_name = "GLOB", help_heading = "Calls")]
    skip: Vec<String>,
    /// Have a thread wait when its ring is full, instead of dropping events
    #[arg(long, help_heading = "Calls")]
    lossless: bool,
    /// Time this function, as FUNCTION or FUNCTION@FILE, and fail if it cannot be. May be repeated
    #[arg(long, value_name = "FUNCTION", help_heading = "Calls")]
    probe: Vec<String>,
    /// Record a value with each call of a function. WHAT is ret, arg1 to arg6, or a parameter's name
    /// or path such as req->len. Add /s for a C string. May be repeated
    #[arg(long, value_name = "FUNCTION:WHAT", help_heading = "Calls")]
    value: Vec<String>,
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
}

fn frequency(text: &str) -> Result<u64, String> {
    if text == "max" {
        Ok(u32::MAX.into())
    } else {
        values::number(text)
    }
}

fn flight_size(text: &str) -> Result<u64, String> {
    let bytes = values::size(text)?;
    if !(1 << 20..=1 << 40).contains(&bytes) {
        return Err("write a size from 1M to 1024G".into());
    }
    Ok(bytes)
}

fn trigger(text: &str) -> Result<Trigger, String> {
    // Split at the last `>`, since a C++ name may contain one too.
    let (name, limit) = text
        .rsplit_once('>')
        .filter(|(name, _)| !name.trim().is_empty())
        .ok_or("write 'NAME>2ms', in quotes, or the shell takes > for a redirection")?;
    Ok(Trigger {
        name: name.trim().into(),
        over_ns: values::duration(limit.trim_start_matches('='))?,
    })
}

fn call_graph(text: &str) -> Result<CallGraph, String> {
    if let Some(bytes) = text.strip_prefix("dwarf,") {
        return match values::number(bytes)? {
            bytes @ 1..=65528 => Ok(CallGraph::DwarfSized(bytes.next_multiple_of(8) as u32)),
            _ => Err("the kernel copies from 8 to 65528 bytes of stack".into()),
        };
    }
    match text {
        "fp" => Ok(CallGraph::Fp),
        "dwarf" => Ok(CallGraph::Dwarf),
        _ => Err("write dwarf, dwarf,BYTES or fp".into()),
    }
}

impl Flags {
    /// `default_patches` is what the command patches without `--calls`. A flag that names functions raises
    /// it to at least [`Patches::Named`].
    pub fn settings(self, default_patches: Patches) -> Settings {
        let names_functions = [&self.keep, &self.probe, &self.value]
            .iter()
            .any(|names| !names.is_empty());
        Settings {
            calls: match self.calls {
                None | Some(Mode::Auto | Mode::Compiled) => Calls::Auto,
                Some(Mode::All) => Calls::All,
                Some(Mode::Off) => Calls::Off,
            },
            patches: match self.calls {
                Some(Mode::Auto | Mode::All) => Patches::All,
                Some(Mode::Compiled) => Patches::None,
                None if default_patches == Patches::All || !names_functions => default_patches,
                Some(Mode::Off) if !names_functions && self.trigger.is_empty() => Patches::None,
                None | Some(Mode::Off) => Patches::Named,
            },
            values: self.value,
            budget: self.budget,
            keep: self.keep,
            skip: self.skip,
            lossless: self.lossless,
            delay_ns: self.delay.unwrap_or(0),
            duration_ns: self.duration,
            events: self.event,
            frequency: self.frequency,
            period: self.count,
            call_graph: self.call_graph,
            counters: self.counters,
            probes: self.probe,
            flight_bytes: match self.flight {
                None if !self.trigger.is_empty() => Some(DEFAULT_FLIGHT_BYTES),
                given => given,
            },
            triggers: self.trigger,
            ..Settings::default()
        }
    }
}
