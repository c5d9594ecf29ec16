//! The recording that is being written.
//!
//! All of the recorder's threads share one [`RecordingBuilder`]. The builder packs tracks into
//! chunks for its [`Sink`], and gives each module and function an id on first use.

use std::fs::File;
use std::io;
use std::path::PathBuf;
use std::sync::Mutex;
use std::time::Duration;

use rustc_hash::FxHashMap;
use taillight_recording::{
    Clock, Definition, FilePatches, FrameId, FrameName, Function, FunctionId, MAX_FUNCTIONS,
    Module, ModuleId, NameKind, OpenCall, Packer, Run, Snapshot, SourceFunction, Track, Warning,
    Writer,
};
use taillight_symbols::{FileAddress, FileVersion};

use crate::modules::ModuleFile;
pub use crate::mutex::lock;
use crate::producer::Producer;
use crate::sink::{Sink, WriteSummary};

const MAX_WARNINGS: usize = 100;
/// The flight recorder saves whole chunks, so a flight recording has small chunks.
const FLIGHT_CHUNK_EVENTS: usize = 16 << 10;
const FLUSH_INTERVAL: Duration = Duration::from_millis(400);
const FLIGHT_FLUSH_INTERVAL: Duration = Duration::from_millis(100);

/// What makes two modules the same module.
#[derive(PartialEq, Eq, Hash)]
enum ModuleKey {
    /// A file that could be opened. The path is left out, because one file can have many paths.
    Opened {
        stamp: FileVersion,
        build_id: Vec<u8>,
    },
    /// A file that could not be opened, or code that is in no file.
    Named { path: PathBuf, build_id: Vec<u8> },
}

/// What makes two functions of one module the same function.
#[derive(PartialEq, Eq, Hash)]
enum FunctionKey {
    Address(u64),
    Name(String),
    Label(NameKind, String),
}

/// The sink, and the packer that compresses chunks for the sink.
struct Destination {
    sink: Box<dyn Sink>,
    packer: Packer,
}

/// Writes one recording, from any number of threads.
///
/// The methods that write return no error. The first error stops all writing, so that the file ends
/// in at most one torn chunk, and [`Self::finish`] returns that error.
pub struct RecordingBuilder {
    destination: Mutex<io::Result<Destination>>,
    /// Whether the sink keeps only the recent past, as the flight recorder and `top` do.
    pub is_flight: bool,
    modules: Mutex<FxHashMap<ModuleKey, ModuleId>>,
    functions: Mutex<FxHashMap<(Option<ModuleId>, FunctionKey), FunctionId>>,
    /// For each patched function, whether it was patched late, and so missed some calls.
    patched_functions: Mutex<FxHashMap<FunctionId, bool>>,
    warnings: Mutex<Vec<String>>,
}

impl RecordingBuilder {
    /// A builder that writes every event to `file`.
    pub fn for_file(file: File, run: &Run) -> io::Result<Self> {
        Self::new(Box::new(Writer::new(file)?), run)
    }

    /// A builder that writes to `sink`, starting with the definition of `run`.
    pub fn new(sink: Box<dyn Sink>, run: &Run) -> io::Result<Self> {
        let packer = Packer::new()?;
        let builder = Self {
            destination: Mutex::new(Ok(Destination { sink, packer })),
            is_flight: run.settings.flight_bytes.is_some(),
            modules: Mutex::default(),
            functions: Mutex::default(),
            patched_functions: Mutex::default(),
            warnings: Mutex::default(),
        };
        builder.define(Definition::Run(Box::new(run.clone())));
        Ok(builder)
    }

    /// Runs `write` unless an earlier write has failed, and keeps its error.
    fn try_write(&self, write: impl FnOnce(&mut Destination) -> io::Result<()>) {
        let mut state = lock(&self.destination);
        if let Ok(destination) = &mut *state
            && let Err(error) = write(destination)
        {
            *state = Err(error);
        }
    }

    /// Whether a write has failed, so that nothing more is being recorded.
    pub fn has_failed(&self) -> bool {
        lock(&self.destination).is_err()
    }

    /// How often producers should write their tracks, full or not. A recorder that is killed loses
    /// at most this much time.
    pub fn flush_interval(&self) -> Duration {
        if self.is_flight {
            FLIGHT_FLUSH_INTERVAL
        } else {
            FLUSH_INTERVAL
        }
    }

    /// Whether `track` holds a chunk's worth of events, and should be given to [`Self::write`].
    pub fn is_due(&self, track: &Track) -> bool {
        track.is_full() || (self.is_flight && track.pending() >= FLIGHT_CHUNK_EVENTS)
    }

    /// Writes a definition. A later definition with the same id replaces an earlier one.
    pub fn define(&self, definition: Definition) {
        self.try_write(|destination| destination.sink.define(definition));
    }

    /// Writes the pending events of `track` as one chunk. `open` are the calls that are open after
    /// the last event.
    pub fn write(
        &self,
        track: &mut Track,
        clock: &Clock,
        open: impl IntoIterator<Item = OpenCall>,
    ) {
        self.try_write(
            |Destination { sink, packer }| match packer.pack(track, clock, open)? {
                Some(chunk) => sink.append(chunk),
                None => Ok(()),
            },
        );
    }

    /// Tells the sink that `producer` has written all its events up to `time_ns`.
    pub fn reached(&self, producer: Producer, time_ns: u64) {
        self.try_write(|destination| destination.sink.reached(producer, time_ns));
    }

    /// Asks a flight recording to keep the events of `snapshot`.
    pub fn save(&self, snapshot: Snapshot) {
        self.try_write(|destination| destination.sink.save(snapshot));
    }

    /// Adds a warning, unless it repeats an earlier one. `incomplete` says that something is missing
    /// from the recording.
    pub fn warn(&self, incomplete: bool, text: String) {
        let mut warnings = lock(&self.warnings);
        if warnings.len() < MAX_WARNINGS && !warnings.contains(&text) {
            warnings.push(text.clone());
            self.define(Definition::Warning(Warning { text, incomplete }));
        }
    }

    /// Adds a warning that marks the recording as incomplete.
    pub fn warn_incomplete(&self, text: String) {
        self.warn(true, text);
    }

    /// Adds a warning that does not mark the recording as incomplete.
    pub fn advise(&self, text: String) {
        self.warn(false, text);
    }

    /// The text of every warning so far.
    pub fn warnings(&self) -> Vec<String> {
        lock(&self.warnings).clone()
    }

    /// The id of the module with this key. For a new key, `describe` makes the definition.
    fn intern_module(&self, key: ModuleKey, describe: impl FnOnce(ModuleId) -> Module) -> ModuleId {
        let mut modules = lock(&self.modules);
        let next_id = ModuleId(modules.len() as u32);
        *modules.entry(key).or_insert_with(|| {
            self.define(Definition::Module(describe(next_id)));
            next_id
        })
    }

    /// The id of an executable or library. The first use of a file that cannot be read adds a warning.
    pub fn module(&self, file: &ModuleFile) -> ModuleId {
        let build_id = file.build_id.clone();
        let key = match file.stamp {
            Some(stamp) => ModuleKey::Opened { stamp, build_id },
            None => ModuleKey::Named {
                path: file.path.clone(),
                build_id,
            },
        };
        let path = file.path.to_string_lossy();
        let mut is_new = false;
        let id = self.intern_module(key, |id| {
            is_new = true;
            Module {
                id,
                path: path.to_string(),
                build_id: hex::encode(&file.build_id),
                ..Module::default()
            }
        });
        if is_new && let Err(why) = &file.binary {
            self.advise(format!("{path} gives no names: {why}"));
        }
        id
    }

    /// The id of the kernel or of a kernel module.
    pub(crate) fn kernel_module(&self, name: &str) -> ModuleId {
        self.intern_module(fileless_key(name), |id| Module {
            id,
            path: name.into(),
            kernel: true,
            ..Module::default()
        })
    }

    /// The id of user code that is in no file, such as `[jit]`.
    pub(crate) fn fileless_module(&self, name: &str) -> ModuleId {
        self.intern_module(fileless_key(name), |id| Module {
            id,
            path: name.into(),
            ..Module::default()
        })
    }

    /// The id of the function with this key, or `None` once all ids are taken.
    fn intern_function(&self, key: FunctionKey, function: Function) -> Option<FunctionId> {
        let mut functions = lock(&self.functions);
        let key = (function.module, key);
        if let Some(&id) = functions.get(&key) {
            return Some(id);
        }
        let id = FunctionId(functions.len() as u32);
        if id.0 >= MAX_FUNCTIONS {
            return None;
        }
        functions.insert(key, id);
        self.define(Definition::Function(Function { id, ..function }));
        Some(id)
    }

    /// The id of the function that starts at `address`, or `None` once all ids are taken.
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
        self.intern_function(FunctionKey::Address(address.0), function)
    }

    /// As [`Self::function`], for a function that a patch times.
    pub(crate) fn patched_function(
        &self,
        module: ModuleId,
        address: FileAddress,
        name: Option<&str>,
        late: bool,
    ) -> Option<FunctionId> {
        // A sample may have defined the function already, so the mark is a definition of its own.
        let id = self.function(Some(module), address, name)?;
        if lock(&self.patched_functions).insert(id, late) != Some(late) {
            self.define(Definition::Function(Function {
                id,
                module: Some(module),
                address: address.0,
                name: name.map(String::from),
                patched: true,
                late,
                ..Function::default()
            }));
        }
        Some(id)
    }

    /// Says what was patched in one file. A later call for the same path replaces this one.
    pub fn file_patches(&self, mut file: FilePatches) {
        file.fit_in_chunk();
        self.define(Definition::Patches(file));
    }

    /// The id of a function whose address is not recorded: a kernel function, or generated code.
    pub(crate) fn named_function(&self, module: ModuleId, name: String) -> Option<FunctionId> {
        let function = Function {
            module: Some(module),
            name: Some(name.clone()),
            ..Function::default()
        };
        self.intern_function(FunctionKey::Name(name), function)
    }

    /// The id of a function that the compiler inlined, which has no address of its own.
    pub(crate) fn inlined_function(&self, module: ModuleId, name: String) -> Option<FunctionId> {
        let function = Function {
            module: Some(module),
            name: Some(name.clone()),
            inlined: true,
            ..Function::default()
        };
        self.intern_function(FunctionKey::Name(name), function)
    }

    /// Names a frame that has one function and no source line.
    pub(crate) fn name_frame(&self, frame: FrameId, function: FunctionId) {
        self.define(Definition::FrameName(FrameName {
            frame,
            functions: vec![SourceFunction {
                function,
                source: None,
            }],
            system_call: None,
        }));
    }

    /// The id of a name that belongs to no module, such as a span's or a request's. Labels share
    /// their ids with functions.
    pub fn label(&self, kind: NameKind, name: String) -> Option<FunctionId> {
        let function = Function {
            name: Some(name.clone()),
            kind,
            ..Function::default()
        };
        self.intern_function(FunctionKey::Label(kind, name), function)
    }

    /// Closes the recording. Later writes are dropped.
    pub fn finish(&self) -> io::Result<WriteSummary> {
        let closed = Err(io::ErrorKind::NotConnected.into());
        let destination = std::mem::replace(&mut *lock(&self.destination), closed)?;
        destination.sink.finish()
    }
}

fn fileless_key(name: &str) -> ModuleKey {
    ModuleKey::Named {
        path: name.into(),
        build_id: Vec::new(),
    }
}
