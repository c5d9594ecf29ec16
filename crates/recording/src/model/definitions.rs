//! Definitions: the lines of JSON that say what the ids in events stand for.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::flight::{Histogram, Snapshot};
use super::ids::{FrameId, FunctionId, ModuleId, ProcessId, SamplerId, ThreadId};
use super::names::{Function, Module, Source};
use super::patching::FilePatches;
use super::run::{End, Rank, Run, Warning};
use super::sampling::{Frame, FrameName, Sampler, Stack};
use super::stack_table::StackTable;
use super::tasks::{OutsideThread, Process, Thread};

/// One definition. A later definition with the same id replaces an earlier one.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Definition {
    Run(Box<Run>),
    Process(Process),
    Thread(Thread),
    OutsideThread(OutsideThread),
    Module(Module),
    Function(Function),
    Source(Source),
    Patches(FilePatches),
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
    /// Reads one line of JSON.
    pub(crate) fn parse(line: &[u8]) -> serde_json::Result<Self> {
        // serde buffers a tagged enum's fields. The kinds that come by the thousand go straight to
        // their own types, which is several times faster.
        let kind = line
            .strip_prefix(br#"{"kind":""#)
            .and_then(|rest| rest.split(|&byte| byte == b'"').next());
        match kind {
            Some(b"stack") => serde_json::from_slice(line).map(Self::Stack),
            Some(b"frame") => serde_json::from_slice(line).map(Self::Frame),
            Some(b"place") => serde_json::from_slice(line).map(Self::FrameName),
            Some(b"function") => serde_json::from_slice(line).map(Self::Function),
            _ => serde_json::from_slice(line),
        }
    }
}

/// All of a recording's definitions.
#[derive(Clone, Debug, Default)]
pub struct Definitions {
    pub run: Run,
    pub processes: BTreeMap<ProcessId, Process>,
    pub threads: BTreeMap<ThreadId, Thread>,
    pub outside_threads: BTreeMap<ThreadId, OutsideThread>,
    pub modules: BTreeMap<ModuleId, Module>,
    pub functions: BTreeMap<FunctionId, Function>,
    pub sources: BTreeMap<FunctionId, Source>,
    /// By path.
    pub patches: BTreeMap<String, FilePatches>,
    pub samplers: BTreeMap<SamplerId, Sampler>,
    pub frames: BTreeMap<FrameId, Frame>,
    pub frame_names: BTreeMap<FrameId, FrameName>,
    pub stacks: Arc<StackTable>,
    pub snapshots: Vec<Snapshot>,
    pub histograms: BTreeMap<FunctionId, Histogram>,
    pub warnings: Vec<Warning>,
    pub end: Option<End>,
}

impl Definitions {
    /// The MPI rank that the process belongs to.
    pub fn rank_of(&self, process: ProcessId) -> Option<&Rank> {
        self.processes
            .get(&process)
            .and_then(|process| process.rank.as_ref())
            .or(self.run.rank.as_ref())
    }

    /// All the definitions, each after the definitions that it refers to.
    pub fn into_list(self) -> impl Iterator<Item = Definition> {
        std::iter::once(Definition::Run(Box::new(self.run)))
            .chain(self.processes.into_values().map(Definition::Process))
            .chain(self.threads.into_values().map(Definition::Thread))
            .chain(
                self.outside_threads
                    .into_values()
                    .map(Definition::OutsideThread),
            )
            .chain(self.modules.into_values().map(Definition::Module))
            .chain(self.functions.into_values().map(Definition::Function))
            .chain(self.sources.into_values().map(Definition::Source))
            .chain(self.patches.into_values().map(Definition::Patches))
            .chain(self.samplers.into_values().map(Definition::Sampler))
            .chain(self.frames.into_values().map(Definition::Frame))
            .chain(self.frame_names.into_values().map(Definition::FrameName))
            .chain(
                Arc::unwrap_or_clone(self.stacks)
                    .into_stacks()
                    .map(Definition::Stack),
            )
            .chain(self.snapshots.into_iter().map(Definition::Snapshot))
            .chain(self.histograms.into_values().map(Definition::Histogram))
            .chain(self.warnings.into_iter().map(Definition::Warning))
            .chain(self.end.map(Definition::End))
    }

    pub fn add(&mut self, definition: Definition) {
        match definition {
            Definition::Run(run) => self.run = *run,
            Definition::Process(process) => _ = self.processes.insert(process.id, process),
            Definition::Thread(thread) => self.threads.entry(thread.id).or_default().update(thread),
            Definition::OutsideThread(thread) => _ = self.outside_threads.insert(thread.id, thread),
            Definition::Module(module) => _ = self.modules.insert(module.id, module),
            Definition::Function(function) => _ = self.functions.insert(function.id, function),
            Definition::Source(source) => _ = self.sources.insert(source.function, source),
            Definition::Patches(file) => _ = self.patches.insert(file.path.clone(), file),
            Definition::Sampler(sampler) => _ = self.samplers.insert(sampler.id, sampler),
            Definition::Frame(frame) => _ = self.frames.insert(frame.id, frame),
            Definition::FrameName(name) => _ = self.frame_names.insert(name.frame, name),
            Definition::Stack(stack) => Arc::make_mut(&mut self.stacks).insert(stack),
            Definition::Snapshot(snapshot) => self.snapshots.push(snapshot),
            Definition::Histogram(histogram) => {
                _ = self.histograms.insert(histogram.name, histogram)
            }
            Definition::Warning(warning) => self.warnings.push(warning),
            Definition::End(end) => self.end = Some(end),
            Definition::Unknown => {}
        }
    }
}
