//! Looks up the names and source lines of frames and functions, and writes them as definitions.
//!
//! Debug information can take seconds to load, and the threads that drain rings cannot wait. So those
//! threads send a [`SymbolRequest`] to a worker thread, and carry on with ids alone.

use std::collections::BTreeSet;
use std::io::{self, BufReader, Seek, SeekFrom};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use rustc_hash::{FxHashMap, FxHashSet};
use taillight_recording::{
    Definition, FrameId, FrameName, FunctionId, ModuleId, Source, SourceFunction,
};
use taillight_symbols::{FileAddress, Lines, Listing, Location};

use crate::builder::RecordingBuilder;
use crate::clock;
use crate::modules::ModuleFile;
use crate::perf_map::{PerfMapError, PerfMapPaths};

/// The name of the kernel's module, and of a kernel function that has no name.
pub const KERNEL: &str = "[kernel]";
/// The name of the module of generated code, and of a generated function that has no name.
pub const JIT: &str = "[jit]";

/// How many files keep their debug information loaded.
const MAX_LOADED_FILES: usize = 16;
/// Names can wait, and a filling ring cannot. At this nice value the worker gets a quarter of a core
/// that it shares with an ordinary thread.
const WORKER_NICENESS: i32 = 5;
/// How long the worker stays idle after [`Symbolizer::give_way`].
const GIVE_WAY_NS: u64 = 30_000_000;
/// The longest that [`Symbolizer::give_way`] can delay one request.
const MAX_HELD_NS: u64 = 500_000_000;
const HELD_RECHECK: Duration = Duration::from_millis(5);

/// How much work to spend on a frame's source lines and inlined functions.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Detail {
    /// Use only the debug information in the module's own file.
    Quick,
    /// Load a separate debug file if need be.
    Full,
}

/// A job for the worker thread.
pub enum SymbolRequest {
    /// Find the source file and line of the function that starts at `address`.
    Source {
        function: FunctionId,
        file: Arc<ModuleFile>,
        address: FileAddress,
    },
    /// Name a frame in an executable or library.
    InFile {
        frame: FrameId,
        file: Arc<ModuleFile>,
        address: FileAddress,
        detail: Detail,
    },
    /// Name a frame in the kernel, from `/proc/kallsyms`.
    InKernel { frame: FrameId, address: u64 },
    /// Name a frame in generated code, from the process's `perf-PID.map`.
    InJit {
        frame: FrameId,
        perf_map: Arc<PerfMapPaths>,
        address: u64,
    },
    /// End the thread, after all earlier requests.
    Finish,
}

/// A handle through which any thread sends requests to the worker.
#[derive(Clone)]
pub struct Symbolizer {
    requests: Sender<QueuedRequest>,
    idle_until_ns: Arc<AtomicU64>,
}

struct QueuedRequest {
    request: SymbolRequest,
    queued_ns: u64,
}

impl Symbolizer {
    /// Starts the worker thread. To end it, send [`SymbolRequest::Finish`] and join the thread.
    pub fn start(builder: Arc<RecordingBuilder>) -> io::Result<(Self, JoinHandle<()>)> {
        let (sender, receiver) = channel();
        let idle_until_ns = Arc::<AtomicU64>::default();
        let workers_idle_until_ns = idle_until_ns.clone();
        let thread = thread::Builder::new()
            .name("symbolizer".into())
            .spawn(move || {
                let _ = rustix::process::nice(WORKER_NICENESS);
                Worker::new(builder).run(&receiver, &workers_idle_until_ns);
            })?;
        Ok((
            Self {
                requests: sender,
                idle_until_ns,
            },
            thread,
        ))
    }

    /// The id and the name of the function that starts at `address` of `file`. Without a file,
    /// `address` is a run-time address and there is no name.
    ///
    /// The name is read from the symbol table on the calling thread. The worker adds the source line.
    pub fn function(
        &self,
        builder: &RecordingBuilder,
        file: Option<&Arc<ModuleFile>>,
        address: FileAddress,
    ) -> Option<(FunctionId, Option<String>)> {
        let name = file.and_then(|file| file.name_with_folded(address));
        let module = file.map(|file| builder.module(file));
        let function = builder.function(module, address, name.as_deref())?;
        if let Some(file) = file {
            self.ask(SymbolRequest::Source {
                function,
                file: file.clone(),
                address,
            });
        }
        Some((function, name))
    }

    /// As [`Self::function`], for a function that a patch times. `is_late` says that it missed some calls.
    pub fn patched_function(
        &self,
        builder: &RecordingBuilder,
        file: &Arc<ModuleFile>,
        address: FileAddress,
        is_late: bool,
    ) -> Option<(FunctionId, Option<String>)> {
        let (function, name) = self.function(builder, Some(file), address)?;
        builder.patched_function(builder.module(file), address, name.as_deref(), is_late)?;
        Some((function, name))
    }

    /// Keeps the worker from starting anything for a moment, because the caller needs a CPU more.
    pub fn give_way(&self) {
        self.idle_until_ns
            .store(clock::now_ns() + GIVE_WAY_NS, Relaxed);
    }

    /// Queues a request, and returns at once.
    pub fn ask(&self, request: SymbolRequest) {
        if let SymbolRequest::Finish = request {
            self.idle_until_ns.store(0, Relaxed);
        }
        let queued_ns = clock::now_ns();
        // Sending fails only after `Finish`, when the recording takes no more definitions.
        let _ = self.requests.send(QueuedRequest { request, queued_ns });
    }
}

/// A file's loaded debug information.
struct LoadedFile {
    file: Arc<ModuleFile>,
    /// `None` if no line table was found for the file.
    lines: Option<Lines>,
}

/// The part of a `perf-PID.map` that has been read. A JIT compiler keeps appending to the file.
#[derive(Default)]
struct PerfMap {
    listing: Listing,
    bytes_read: u64,
}

/// A frame in generated code.
struct JitFrame {
    frame: FrameId,
    perf_map: Arc<PerfMapPaths>,
    address: u64,
}

/// The state of the worker thread.
struct Worker {
    builder: Arc<RecordingBuilder>,
    /// The most recently used file is last.
    loaded: Vec<LoadedFile>,
    functions_with_source: FxHashSet<FunctionId>,
    /// The modules that have been checked for a missing debug file.
    checked_files: FxHashSet<ModuleId>,
    /// `/proc/kallsyms`, read on first use.
    kernel_symbols: Option<Listing>,
    perf_maps: FxHashMap<Arc<PerfMapPaths>, PerfMap>,
    /// These frames are looked up again at the end, because some JIT compilers write their map late.
    unnamed_jit_frames: Vec<JitFrame>,
}

impl Worker {
    fn new(builder: Arc<RecordingBuilder>) -> Self {
        Self {
            builder,
            loaded: Vec::new(),
            functions_with_source: FxHashSet::default(),
            checked_files: FxHashSet::default(),
            kernel_symbols: None,
            perf_maps: FxHashMap::default(),
            unnamed_jit_frames: Vec::new(),
        }
    }

    fn run(&mut self, requests: &Receiver<QueuedRequest>, idle_until_ns: &AtomicU64) {
        for QueuedRequest { request, queued_ns } in requests {
            while clock::now_ns() < idle_until_ns.load(Relaxed).min(queued_ns + MAX_HELD_NS) {
                thread::sleep(HELD_RECHECK);
            }
            match request {
                SymbolRequest::Source {
                    function,
                    file,
                    address,
                } => self.define_source(function, &file, address, Detail::Full),
                SymbolRequest::InFile {
                    frame,
                    file,
                    address,
                    detail,
                } => self.name_file_frame(frame, &file, address, detail),
                SymbolRequest::InKernel { frame, address } => {
                    self.name_kernel_frame(frame, address);
                }
                SymbolRequest::InJit {
                    frame,
                    perf_map,
                    address,
                } => self.name_jit_frame(JitFrame {
                    frame,
                    perf_map,
                    address,
                }),
                SymbolRequest::Finish => break,
            }
        }
        for frame in std::mem::take(&mut self.unnamed_jit_frames) {
            self.name_jit_frame(frame);
        }
        let unnamed = self.unnamed_jit_frames.iter();
        for switch in BTreeSet::from_iter(unnamed.map(|frame| frame.perf_map.switch)) {
            self.builder.advise(match switch {
                Some(switch) => format!("some generated code has no name. {switch}"),
                None => "some code is in no file, and no /tmp/perf-PID.map names it".into(),
            });
        }
    }

    /// The line table of `file`, loaded if `detail` allows that.
    fn lines(&mut self, file: &Arc<ModuleFile>, detail: Detail) -> Option<&Lines> {
        let binary = file.binary.as_ref().ok()?;
        if detail == Detail::Quick && !binary.has_own_lines() {
            return None;
        }
        let is_wanted = |loaded: &LoadedFile| Arc::ptr_eq(&loaded.file, file);
        let loaded = match self.loaded.iter().position(is_wanted) {
            Some(index) => self.loaded.remove(index),
            None => LoadedFile {
                file: file.clone(),
                lines: Lines::load(binary),
            },
        };
        if self.loaded.len() == MAX_LOADED_FILES {
            self.loaded.remove(0);
        }
        self.loaded.push(loaded);
        self.loaded.last()?.lines.as_ref()
    }

    fn define_source(
        &mut self,
        function: FunctionId,
        file: &Arc<ModuleFile>,
        start: FileAddress,
        detail: Detail,
    ) {
        if self.checked_files.insert(self.builder.module(file))
            && let Some(warning) = file.missing_debug_file()
        {
            self.builder.advise(warning);
        }
        if !self.functions_with_source.contains(&function)
            && let Some(lines) = self.lines(file, detail)
            && let Some(location) = lines.find(start)
        {
            self.functions_with_source.insert(function);
            self.builder.define(Definition::Source(Source {
                function,
                file: location.file,
                line: location.line,
            }));
        }
    }

    /// Names a frame after the functions inlined at `address`, and the function that contains them.
    fn name_file_frame(
        &mut self,
        frame: FrameId,
        file: &Arc<ModuleFile>,
        address: FileAddress,
        detail: Detail,
    ) {
        let module = self.builder.module(file);
        let Ok(binary) = &file.binary else {
            return;
        };
        let (start, name) = match binary.function_at(address) {
            Some(symbol) => (symbol.extent.start, file.name_with_folded(address)),
            None => (address, None),
        };
        let Some(container) = self.builder.function(Some(module), start, name.as_deref()) else {
            return;
        };
        self.define_source(container, file, start, detail);

        // Innermost first. The last level is the containing function itself.
        let mut levels = match self.lines(file, detail) {
            Some(lines) => lines.inlined(address),
            None => Vec::new(),
        };
        let container_location = levels.pop().and_then(|level| level.location);
        let mut functions = Vec::new();
        for level in levels {
            if let Some(name) = level.name
                && let Some(function) = self.builder.inlined_function(module, name)
            {
                functions.push(source_function(function, level.location));
            }
        }
        functions.push(source_function(container, container_location));
        self.builder.define(Definition::FrameName(FrameName {
            frame,
            functions,
            system_call: file.system_call_before(address),
        }));
    }

    fn name_kernel_frame(&mut self, frame: FrameId, address: u64) {
        let symbols = self.kernel_symbols.get_or_insert_with(|| {
            Listing::of_kernel(&std::fs::read("/proc/kallsyms").unwrap_or_default())
        });
        if symbols.is_empty() {
            let why = "kernel functions have no names, because /proc/kallsyms hides their addresses. `sysctl kernel.kptr_restrict=0` shows them";
            self.builder.advise(why.into());
        }
        let (name, module_name) = match symbols.find(address) {
            Some(symbol) => (symbol.name, symbol.module),
            None => (KERNEL.into(), None),
        };
        let module_name = module_name.as_deref().unwrap_or(KERNEL);
        self.define_frame_name(frame, self.builder.kernel_module(module_name), name);
    }

    fn name_jit_frame(&mut self, jit_frame: JitFrame) {
        let paths = &jit_frame.perf_map;
        let map = self.perf_maps.entry(paths.clone()).or_default();
        match paths.open() {
            Ok(mut file) => {
                if file.seek(SeekFrom::Start(map.bytes_read)).is_ok() {
                    map.bytes_read += map.listing.add_perf_map(BufReader::new(file));
                }
            }
            Err(PerfMapError::OtherOwner { path, owner }) => self.builder.advise(format!(
                "{} gives no names, because it belongs to user {owner}, who did not run that process",
                path.display()
            )),
            Err(PerfMapError::Missing) => {}
        }
        let frame = jit_frame.frame;
        let name = match map.listing.find(jit_frame.address) {
            Some(symbol) => symbol.name,
            None => {
                self.unnamed_jit_frames.push(jit_frame);
                JIT.into()
            }
        };
        self.define_frame_name(frame, self.builder.fileless_module(JIT), name);
    }

    /// Names a frame that has one function and no source line.
    fn define_frame_name(&self, frame: FrameId, module: ModuleId, name: String) {
        if let Some(function) = self.builder.named_function(module, name) {
            self.builder.name_frame(frame, function);
        }
    }
}

fn source_function(function: FunctionId, location: Option<Location>) -> SourceFunction {
    SourceFunction {
        function,
        source: location.map(|Location { file, line }| format!("{file}:{line}")),
    }
}
