//! The recording that is being written, and the ids of its code. All of the recorder's threads share it.

use std::fs::File;
use std::io;
use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

use rustc_hash::FxHashMap;
use taillight_recording::{
    Clock, Definition, Function, FunctionId, MAX_FUNCTIONS, Module, ModuleId, NameKind, OpenCall,
    Packer, Run, Snapshot, Track, Warning, Writer,
};
use taillight_symbols::{FileAddress, Stamp};

use crate::modules::ModuleFile;
use crate::sink::{Sink, WriteSummary};
use crate::tasks::Producer;

const MOST_WARNINGS: usize = 100;
/// The flight recorder saves whole chunks, so its are small.
const FLIGHT_CHUNK_EVENTS: usize = 16 << 10;

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect("no panic holds the lock")
}

/// One file has many paths.
#[derive(PartialEq, Eq, Hash)]
enum ModuleKey {
    Opened(Stamp, Vec<u8>),
    Named(PathBuf, Vec<u8>),
}

#[derive(PartialEq, Eq, Hash)]
enum FunctionKey {
    At(u64),
    Named(String),
    Label(NameKind, String),
}

struct Store {
    sink: Box<dyn Sink>,
    packer: Packer,
}

pub struct RecordingBuilder {
    /// After a failure nothing more is written, so that the file ends in at most one torn chunk.
    store: Mutex<io::Result<Store>>,
    pub is_flight: bool,
    modules: Mutex<FxHashMap<ModuleKey, ModuleId>>,
    functions: Mutex<FxHashMap<(Option<ModuleId>, FunctionKey), FunctionId>>,
    warnings: Mutex<Vec<String>>,
}

impl RecordingBuilder {
    /// A builder that writes every event to `file`.
    pub fn for_file(file: File, run: &Run) -> io::Result<Self> {
        Self::new(Box::new(Writer::new(file)?), run)
    }

    pub fn new(sink: Box<dyn Sink>, run: &Run) -> io::Result<Self> {
        let store = Store {
            sink,
            packer: Packer::new()?,
        };
        let (modules, functions, warnings) = Default::default();
        let builder = Self {
            is_flight: run.settings.flight_bytes.is_some(),
            store: Mutex::new(Ok(store)),
            modules,
            functions,
            warnings,
        };
        builder.define(Definition::Run(Box::new(run.clone())));
        Ok(builder)
    }

    fn attempt(&self, write: impl FnOnce(&mut Store) -> io::Result<()>) {
        let mut state = lock(&self.store);
        if let Ok(store) = &mut *state
            && let Err(error) = write(store)
        {
            *state = Err(error);
        }
    }

    pub fn has_failed(&self) -> bool {
        lock(&self.store).is_err()
    }

    /// How long events may wait for their chunk to fill. A killed recorder loses no more than this.
    pub fn patience(&self) -> Duration {
        Duration::from_millis(if self.is_flight { 100 } else { 400 })
    }

    pub fn is_due(&self, track: &Track) -> bool {
        track.is_full() || (self.is_flight && track.pending() >= FLIGHT_CHUNK_EVENTS)
    }

    pub fn define(&self, definition: Definition) {
        self.attempt(|store| store.sink.define(definition));
    }

    pub fn write(
        &self,
        track: &mut Track,
        clock: &Clock,
        open: impl IntoIterator<Item = OpenCall>,
    ) {
        self.attempt(|store| match store.packer.pack(track, clock, open)? {
            Some(chunk) => store.sink.append(chunk),
            None => Ok(()),
        });
    }

    /// That side has written all its events up to `time`.
    pub fn reached(&self, side: Producer, time: u64) {
        self.attempt(|store| store.sink.reached(side, time));
    }

    /// Has a flight recording keep a window.
    pub fn save(&self, window: Snapshot) {
        self.attempt(|store| store.sink.save(window));
    }

    /// `incomplete` says that something is missing from the recording. A repeated text is dropped.
    pub fn warn(&self, incomplete: bool, text: String) {
        let mut warnings = lock(&self.warnings);
        if warnings.len() < MOST_WARNINGS && !warnings.contains(&text) {
            warnings.push(text.clone());
            self.define(Definition::Warning(Warning { text, incomplete }));
        }
    }

    pub fn warnings(&self) -> Vec<String> {
        lock(&self.warnings).clone()
    }

    /// The module's id, and whether it is new.
    fn module_of(&self, key: ModuleKey, module: impl FnOnce() -> Module) -> (ModuleId, bool) {
        let mut modules = lock(&self.modules);
        let next = ModuleId(modules.len() as u32);
        let id = *modules.entry(key).or_insert(next);
        if id == next {
            self.define(Definition::Module(Module { id, ..module() }));
        }
        (id, id == next)
    }

    pub fn module(&self, file: &ModuleFile) -> ModuleId {
        let key = match file.stamp {
            Some(stamp) => ModuleKey::Opened(stamp, file.build_id.clone()),
            None => ModuleKey::Named(file.path.clone(), file.build_id.clone()),
        };
        let path = file.path.to_string_lossy();
        let module = || Module {
            path: path.to_string(),
            build_id: hex::encode(&file.build_id),
            ..Module::default()
        };
        let (id, is_new) = self.module_of(key, module);
        if let (true, Err(why)) = (is_new, &file.binary) {
            self.warn(false, format!("{path} gives no names: {why}"));
        }
        id
    }

    /// Code that is in no file, such as `[kernel]`.
    pub fn fileless_module(&self, name: &str, kernel: bool) -> ModuleId {
        self.module_of(ModuleKey::Named(name.into(), Vec::new()), || Module {
            path: name.into(),
            kernel,
            ..Module::default()
        })
        .0
    }

    fn function_of(&self, key: FunctionKey, function: Function) -> Option<FunctionId> {
        let mut functions = lock(&self.functions);
        let key = (function.module, key);
        if let Some(&id) = functions.get(&key) {
            return Some(id);
        }
        let id = Some(FunctionId(functions.len() as u32)).filter(|id| id.0 < MAX_FUNCTIONS)?;
        functions.insert(key, id);
        self.define(Definition::Function(Function { id, ..function }));
        Some(id)
    }

    /// The function that starts at `address`.
    pub fn function(
        &self,
        module: Option<ModuleId>,
        address: FileAddress,
        name: Option<&str>,
    ) -> Option<FunctionId> {
        let function = Function {
            module,
            address: address.0,
            name: name.map(String::from),
            ..Function::default()
        };
        self.function_of(FunctionKey::At(address.0), function)
    }

    /// A function that is known by its name alone.
    pub fn named_function(
        &self,
        module: Option<ModuleId>,
        name: String,
        inlined: bool,
    ) -> Option<FunctionId> {
        let function = Function {
            module,
            name: Some(name.clone()),
            inlined,
            ..Function::default()
        };
        self.function_of(FunctionKey::Named(name), function)
    }

    /// The name of a span, a request or the like.
    pub fn label(&self, kind: NameKind, name: String) -> Option<FunctionId> {
        let function = Function {
            name: Some(name.clone()),
            kind,
            ..Function::default()
        };
        self.function_of(FunctionKey::Label(kind, name), function)
    }

    pub fn finish(&self) -> io::Result<WriteSummary> {
        let finished = Err(io::ErrorKind::NotConnected.into());
        let store = std::mem::replace(&mut *lock(&self.store), finished)?;
        store.sink.finish()
    }
}
