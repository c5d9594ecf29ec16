//! What events refer to, and what is known of the run as a whole.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{
    Frame, FrameId, FrameName, FunctionId, Histogram, ModuleId, ProcessId, Sampler, SamplerId,
    Snapshot, Stack, StackId, ThreadId, TimeRange, Trigger,
};

/// A later definition with the same id replaces an earlier one.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Definition {
    Run(Box<Run>),
    Process(Process),
    Thread(Thread),
    Module(Module),
    Function(Function),
    Source(Source),
    Sampler(Sampler),
    Frame(Frame),
    #[serde(rename = "place")]
    FrameName(FrameName),
    Stack(Stack),
    #[serde(rename = "saved")]
    Snapshot(Snapshot),
    Histogram(Histogram),
    Warning(Warning),
    End(End),
    /// Written by a later release.
    #[serde(other)]
    Unknown,
}

impl Definition {
    /// Reads one line. The kinds that come by the thousand go straight to their types, which is several times faster.
    pub(crate) fn parse(line: &[u8]) -> serde_json::Result<Self> {
        match line
            .strip_prefix(br#"{"kind":""#)
            .and_then(|rest| rest.split(|&byte| byte == b'"').next())
        {
            Some(b"stack") => serde_json::from_slice(line).map(Self::Stack),
            Some(b"frame") => serde_json::from_slice(line).map(Self::Frame),
            Some(b"place") => serde_json::from_slice(line).map(Self::FrameName),
            Some(b"function") => serde_json::from_slice(line).map(Self::Function),
            _ => serde_json::from_slice(line),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Run {
    /// The program and version that wrote the file.
    pub writer: String,
    /// The kind of file that it was converted from.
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

/// One rank of a parallel job.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Rank {
    pub number: u32,
    /// How many the job has.
    pub of: Option<u32>,
    /// What the launcher calls the job.
    pub job: String,
    /// Only in a process of a merged recording.
    pub host: Option<String>,
    /// Whether its times were moved to start with the recording, because they are on another clock.
    pub shifted: bool,
}

/// How the recording was made.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Settings {
    pub calls: Calls,
    /// The share of a thread's time that hooks may take.
    pub budget: f64,
    pub keep: Vec<String>,
    pub skip: Vec<String>,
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
    /// For a flight recording, how much of the recent past was held in memory.
    pub flight_bytes: Option<u64>,
    pub triggers: Vec<Trigger>,
    /// If set, these functions are never recorded, and no other is muted.
    pub muted: Option<Vec<String>>,
    /// Whether the command was only timed.
    pub bare: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Calls {
    #[default]
    Auto,
    All,
    Off,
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

impl Run {
    /// The time that `--delay` and `--duration` leave.
    pub fn recorded_range(&self) -> TimeRange {
        let from = self.began_ns.saturating_add(self.settings.delay_ns);
        TimeRange {
            from,
            to: from.saturating_add(self.settings.duration_ns.unwrap_or(u64::MAX)),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Process {
    pub id: ProcessId,
    pub pid: u32,
    pub command: Vec<String>,
    pub began_ns: u64,
    pub ended_ns: Option<u64>,
    /// Whether it ended without running its exit handlers: by a signal, `_exit` or `exec`.
    pub cut_short: bool,
    /// Whether any of its function calls were recorded.
    #[serde(default)]
    pub has_calls: bool,
    /// In a recording that holds several ranks.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rank: Option<Rank>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Thread {
    pub id: ThreadId,
    pub process: ProcessId,
    pub tid: u32,
    pub name: String,
    /// Not one of the program's threads: Taillight's own, or the track of what it did to the process.
    pub control: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Module {
    pub id: ModuleId,
    pub path: String,
    /// In hexadecimal, or empty.
    pub build_id: String,
    /// Whether it is the kernel, or one of its modules.
    #[serde(default)]
    pub kernel: bool,
}

impl Module {
    pub fn file_name(&self) -> &str {
        self.path.rsplit('/').next().unwrap_or_default()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Function {
    pub id: FunctionId,
    pub module: Option<ModuleId>,
    /// As in the module's program headers. With no module, as at run time.
    pub address: u64,
    /// Demangled.
    pub name: Option<String>,
    /// Whether it is known only as code inside other functions. It then has no address.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub inlined: bool,
    #[serde(default, skip_serializing_if = "NameKind::is_code", rename = "of")]
    pub kind: NameKind,
}

/// What a [`Function`] names. All that events call by name share its ids.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum NameKind {
    #[default]
    Function,
    Span,
    /// A function that uprobes time.
    #[serde(rename = "probed")]
    Uprobed,
    Request,
    Stage,
    Counter,
    Trigger,
    Waker,
    /// Another tracer's event, and the text of its fields.
    Tracepoint,
    Fields,
    /// Written by a later release.
    #[serde(other)]
    Unknown,
}

impl NameKind {
    pub fn is_code(&self) -> bool {
        *self == Self::Function
    }
}

/// Where a function is written. It is apart from [`Function`] because it takes longer to find.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Source {
    pub function: FunctionId,
    pub file: String,
    pub line: u32,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Warning {
    pub text: String,
    /// Whether it means that something is missing from the recording.
    pub incomplete: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct End {
    pub ended_ns: u64,
    pub exit_code: Option<i32>,
    /// The name of the signal that killed the command.
    pub signal: Option<String>,
    /// The command's own wall time, and the CPU time of it and of the children that it waited for.
    #[serde(default)]
    pub wall_ns: Option<u64>,
    #[serde(default)]
    pub cpu_ns: Option<u64>,
}

/// All of a recording's definitions.
#[derive(Clone, Debug, Default)]
pub struct Definitions {
    pub run: Run,
    pub processes: BTreeMap<ProcessId, Process>,
    pub threads: BTreeMap<ThreadId, Thread>,
    pub modules: BTreeMap<ModuleId, Module>,
    pub functions: BTreeMap<FunctionId, Function>,
    pub sources: BTreeMap<FunctionId, Source>,
    pub samplers: BTreeMap<SamplerId, Sampler>,
    pub frames: BTreeMap<FrameId, Frame>,
    pub frame_names: BTreeMap<FrameId, FrameName>,
    pub stacks: BTreeMap<StackId, Stack>,
    pub snapshots: Vec<Snapshot>,
    pub histograms: BTreeMap<FunctionId, Histogram>,
    pub warnings: Vec<Warning>,
    pub end: Option<End>,
}

impl Definitions {
    pub fn rank_of(&self, process: ProcessId) -> Option<&Rank> {
        self.processes
            .get(&process)
            .and_then(|it| it.rank.as_ref())
            .or(self.run.rank.as_ref())
    }

    /// Each comes after those that it refers to.
    pub fn into_list(self) -> impl Iterator<Item = Definition> {
        std::iter::once(Definition::Run(Box::new(self.run)))
            .chain(self.processes.into_values().map(Definition::Process))
            .chain(self.threads.into_values().map(Definition::Thread))
            .chain(self.modules.into_values().map(Definition::Module))
            .chain(self.functions.into_values().map(Definition::Function))
            .chain(self.sources.into_values().map(Definition::Source))
            .chain(self.samplers.into_values().map(Definition::Sampler))
            .chain(self.frames.into_values().map(Definition::Frame))
            .chain(self.frame_names.into_values().map(Definition::FrameName))
            .chain(self.stacks.into_values().map(Definition::Stack))
            .chain(self.snapshots.into_iter().map(Definition::Snapshot))
            .chain(self.histograms.into_values().map(Definition::Histogram))
            .chain(self.warnings.into_iter().map(Definition::Warning))
            .chain(self.end.map(Definition::End))
    }

    pub fn add(&mut self, definition: Definition) {
        match definition {
            Definition::Run(run) => self.run = *run,
            Definition::Process(process) => drop(self.processes.insert(process.id, process)),
            Definition::Thread(thread) => drop(self.threads.insert(thread.id, thread)),
            Definition::Module(module) => drop(self.modules.insert(module.id, module)),
            Definition::Function(function) => drop(self.functions.insert(function.id, function)),
            Definition::Source(source) => drop(self.sources.insert(source.function, source)),
            Definition::Sampler(sampler) => drop(self.samplers.insert(sampler.id, sampler)),
            Definition::Frame(frame) => _ = self.frames.insert(frame.id, frame),
            Definition::FrameName(place) => drop(self.frame_names.insert(place.frame, place)),
            // A stack comes after its caller, so no chain of them is a loop.
            Definition::Stack(stack) if stack.caller >= Some(stack.id) => {}
            Definition::Stack(stack) => _ = self.stacks.insert(stack.id, stack),
            Definition::Snapshot(saved) => self.snapshots.push(saved),
            Definition::Histogram(histogram) => {
                drop(self.histograms.insert(histogram.name, histogram))
            }
            Definition::Warning(warning) => self.warnings.push(warning),
            Definition::End(end) => self.end = Some(end),
            Definition::Unknown => {}
        }
    }
}
