//! The recording that is being written, and the ids in it.

use std::fs::File;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};
use taillight_recording::{
    BurstBuffers, Definition, Function, FunctionId, MAX_FUNCTIONS, Module, ModuleId, ProcessId, ThreadId, Track,
    Warning, Writer,
};
use taillight_symbols::FileAddress;

use crate::clock::HookClock;
use crate::modules::{ModuleFile, Stamp};
use crate::sources::Sources;

const MOST_WARNINGS: usize = 100;

/// What went into a recording.
#[derive(Clone, Debug, Default)]
pub struct Totals {
    pub calls: u64,
    pub lost_events: u64,
    pub processes: u32,
    pub threads: u32,
    pub bytes: u64,
    pub warnings: Vec<String>,
}

pub struct Archive {
    /// After a failure nothing more is written, so that the file ends in at most one torn chunk.
    writer: io::Result<Writer<File>>,
    pub clock: HookClock,
    pub totals: Totals,
    pub buffers: Box<BurstBuffers>,
    sources: Sources,
    next_thread: u32,
    modules: FxHashMap<(PathBuf, Vec<u8>, Stamp), ModuleId>,
    functions: FxHashMap<(Option<ModuleId>, u64), FunctionId>,
    warned: FxHashSet<String>,
}

impl Archive {
    pub fn new(file: File) -> io::Result<Self> {
        Ok(Self {
            writer: Ok(Writer::new(file)?),
            clock: HookClock::start(),
            totals: Totals::default(),
            buffers: BurstBuffers::boxed(),
            sources: Sources::start()?,
            next_thread: 0,
            modules: FxHashMap::default(),
            functions: FxHashMap::default(),
            warned: FxHashSet::default(),
        })
    }

    fn attempt(&mut self, write: impl FnOnce(&mut Writer<File>, &HookClock) -> io::Result<()>) {
        if let Ok(writer) = &mut self.writer
            && let Err(error) = write(writer, &self.clock)
        {
            self.writer = Err(error);
        }
    }

    pub fn failure(&self) -> Option<&io::Error> {
        self.writer.as_ref().err()
    }

    pub fn define(&mut self, definition: Definition) {
        self.attempt(|writer, _| writer.define(&definition));
    }

    pub fn write(&mut self, track: &mut Track, open: impl IntoIterator<Item = (FunctionId, u32)>) {
        self.clock.sync();
        self.attempt(|writer, clock| writer.write(track, &clock.map, open));
    }

    /// `incomplete` says that something is missing from the recording. A repeated text is dropped.
    pub fn warn(&mut self, incomplete: bool, text: String) {
        if self.warned.len() < MOST_WARNINGS && self.warned.insert(text.clone()) {
            self.totals.warnings.push(text.clone());
            self.define(Definition::Warning(Warning { text, incomplete }));
        }
    }

    pub fn new_process(&mut self) -> ProcessId {
        self.totals.processes += 1;
        ProcessId(self.totals.processes - 1)
    }

    pub fn new_thread(&mut self) -> ThreadId {
        self.next_thread += 1;
        ThreadId(self.next_thread - 1)
    }

    fn module(&mut self, file: &ModuleFile) -> ModuleId {
        let next = ModuleId(self.modules.len() as u32);
        let id = *self.modules.entry((file.path.clone(), file.build_id.clone(), file.stamp)).or_insert(next);
        if id == next {
            let path = file.path.to_string_lossy().into_owned();
            if let Err(why) = &file.binary {
                self.warn(false, format!("{path} gives no names: {why}"));
            }
            self.define(Definition::Module(Module { id, path, build_id: hex::encode(&file.build_id) }));
        }
        id
    }

    /// The function at `address` of `file`, or with no file at that run-time address.
    pub fn function(
        &mut self,
        file: Option<&Arc<ModuleFile>>,
        address: FileAddress,
        name: Option<&str>,
    ) -> Option<FunctionId> {
        let module = file.map(|file| self.module(file));
        if let Some(&id) = self.functions.get(&(module, address.0)) {
            return Some(id);
        }
        let id = Some(FunctionId(self.functions.len() as u32)).filter(|id| id.0 < MAX_FUNCTIONS)?;
        self.functions.insert((module, address.0), id);
        self.define(Definition::Function(Function { id, module, address: address.0, name: name.map(String::from) }));
        if let Some(file) = file {
            self.sources.ask(id, file, address);
        }
        Some(id)
    }

    pub fn flush_definitions(&mut self) {
        for source in self.sources.answers_so_far() {
            self.define(Definition::Source(source));
        }
        self.attempt(|writer, _| writer.flush_definitions());
    }

    pub fn finish(mut self) -> io::Result<Totals> {
        for source in self.sources.remaining_answers() {
            self.define(Definition::Source(source));
        }
        Ok(Totals { bytes: self.writer?.finish()?, ..self.totals })
    }
}
