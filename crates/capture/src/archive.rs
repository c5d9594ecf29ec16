//! The recording that is being written, and the ids of its code. All of the recorder's threads share it.

use std::fs::File;
use std::io;
use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard};

use rustc_hash::FxHashMap;
use taillight_recording::{
    Clock, Definition, Function, FunctionId, MAX_FUNCTIONS, Module, ModuleId, Track, Warning, Writer,
};
use taillight_symbols::{FileAddress, Stamp};

use crate::modules::ModuleFile;

const MOST_WARNINGS: usize = 100;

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
}

pub struct Archive {
    /// After a failure nothing more is written, so that the file ends in at most one torn chunk.
    writer: Mutex<io::Result<Writer<File>>>,
    modules: Mutex<FxHashMap<ModuleKey, ModuleId>>,
    functions: Mutex<FxHashMap<(Option<ModuleId>, FunctionKey), FunctionId>>,
    warnings: Mutex<Vec<String>>,
}

impl Archive {
    pub fn new(file: File) -> io::Result<Self> {
        let (modules, functions, warnings) = Default::default();
        Ok(Self { writer: Mutex::new(Ok(Writer::new(file)?)), modules, functions, warnings })
    }

    fn attempt(&self, write: impl FnOnce(&mut Writer<File>) -> io::Result<()>) {
        let mut state = lock(&self.writer);
        if let Ok(writer) = &mut *state
            && let Err(error) = write(writer)
        {
            *state = Err(error);
        }
    }

    pub fn has_failed(&self) -> bool {
        lock(&self.writer).is_err()
    }

    pub fn define(&self, definition: Definition) {
        self.attempt(|writer| writer.define(&definition));
    }

    pub fn write(&self, track: &mut Track, clock: &Clock, open: impl IntoIterator<Item = (FunctionId, u32)>) {
        self.attempt(|writer| writer.write(track, clock, open));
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
        let module = || Module { path: path.to_string(), build_id: hex::encode(&file.build_id), ..Module::default() };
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
    pub fn function(&self, module: Option<ModuleId>, address: FileAddress, name: Option<&str>) -> Option<FunctionId> {
        let function = Function { module, address: address.0, name: name.map(String::from), ..Function::default() };
        self.function_of(FunctionKey::At(address.0), function)
    }

    /// A function that is known by its name alone.
    pub fn named_function(&self, module: ModuleId, name: String, inlined: bool) -> Option<FunctionId> {
        let function = Function { module: Some(module), name: Some(name.clone()), inlined, ..Function::default() };
        self.function_of(FunctionKey::Named(name), function)
    }

    pub fn flush_definitions(&self) {
        self.attempt(Writer::flush_definitions);
    }

    /// Returns the size of the file.
    pub fn finish(&self) -> io::Result<u64> {
        std::mem::replace(&mut *lock(&self.writer), Err(io::ErrorKind::NotConnected.into()))?.finish()
    }
}
