//! What is known of a run as a whole: its command, its machine, its settings and its end.

use serde::{Deserialize, Serialize};

use super::flight::Trigger;
use super::time_range::TimeRange;

/// What was recorded, where and when.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Run {
    /// The program and version that wrote the file.
    pub writer: String,
    /// The kind of file that the recording was imported from.
    pub imported_from: Option<String>,
    pub command: Vec<String>,
    pub host: String,
    pub kernel: String,
    /// Two recordings share a timeline only if this is the same in both.
    pub boot_id: String,
    pub began_ns: u64,
    /// The wall-clock time at `began_ns`, since 1970.
    pub began_unix_ns: u64,
    pub rank: Option<Rank>,
    /// What `taillight load` sent its requests to.
    pub target: Option<String>,
    pub settings: Settings,
}

impl Run {
    /// The time range that `--delay` and `--duration` leave.
    pub fn recorded_range(&self) -> TimeRange {
        let from = self.began_ns.saturating_add(self.settings.delay_ns);
        TimeRange {
            from,
            to: from.saturating_add(self.settings.duration_ns.unwrap_or(u64::MAX)),
        }
    }
}

/// One rank of a parallel job.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Rank {
    pub number: u32,
    /// How many ranks the job has.
    pub of: Option<u32>,
    /// What the launcher calls the job.
    pub job: String,
    /// Only in a process of a merged recording.
    pub host: Option<String>,
    /// Whether the rank's times are of another clock, and were moved to start with the recording.
    pub shifted: bool,
}

/// How the recording was made.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Settings {
    pub calls: Calls,
    pub patches: Patches,
    /// The share of a thread's time that hooks may take.
    pub budget: f64,
    /// Globs of the functions that are never muted.
    pub keep: Vec<String>,
    /// Globs of the functions that are never recorded.
    pub skip: Vec<String>,
    /// Whether a thread waits for room in a full ring, in place of dropping events.
    pub lossless: bool,
    pub delay_ns: u64,
    pub duration_ns: Option<u64>,
    /// The events to sample, as typed. With none, the machine's default.
    pub events: Vec<String>,
    /// Samples a second, unless there is a `period`. Zero means no samples.
    pub frequency: u64,
    pub period: Option<u64>,
    pub call_graph: CallGraph,
    pub counters: Vec<String>,
    /// The running processes that were attached to.
    pub pids: Vec<u32>,
    /// Functions to time through uprobes, as typed.
    pub probes: Vec<String>,
    /// The arguments and return values to record, each as typed: `FUNCTION:WHAT`.
    pub values: Vec<String>,
    /// For a flight recording, how much of the recent past was held in memory.
    pub flight_bytes: Option<u64>,
    pub triggers: Vec<Trigger>,
    /// If set, these functions are never recorded, and no other is muted.
    pub muted: Option<Vec<String>>,
    /// Whether the command was only timed, with no tracing or sampling.
    pub bare: bool,
}

/// Which function calls are traced.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Calls {
    #[default]
    Auto,
    All,
    Off,
}

/// Which functions without compiler hooks are patched.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Patches {
    #[default]
    None,
    /// Only those that a flag names.
    Named,
    All,
    /// As `All`, from the start of each program and not once it is busy. Repeated runs are then alike.
    Early,
}

/// How the stacks of samples are found.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CallGraph {
    #[default]
    Dwarf,
    /// As `Dwarf`, from a copy of this many bytes of stack.
    DwarfSized(u32),
    Fp,
}

/// Something that the user should know before trusting the recording.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Warning {
    pub text: String,
    /// Whether the warning means that something is missing from the recording.
    pub incomplete: bool,
}

/// How the run ended. A recording that was cut short has none.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct End {
    pub ended_ns: u64,
    pub exit_code: Option<i32>,
    /// The name of the signal that killed the command.
    pub signal: Option<String>,
    /// The command's own wall time.
    #[serde(default)]
    pub wall_ns: Option<u64>,
    /// The CPU time of the command, and of the children that it waited for.
    #[serde(default)]
    pub cpu_ns: Option<u64>,
}
