//! Looks up names and source lines on a thread of its own, since debug information can take seconds to load.

use std::io::{BufReader, Seek, SeekFrom};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::thread::{self, JoinHandle};

use rustc_hash::{FxHashMap, FxHashSet};
use taillight_recording::{Definition, FrameId, FrameName, FunctionId, Source, SourceFunction};
use taillight_symbols::{FileAddress, Lines, Listing, Location, open_regular};

use crate::builder::RecordingBuilder;
use crate::modules::ModuleFile;

/// Modules whose debug information stays loaded.
const LOADED: usize = 16;
pub const KERNEL: &str = "[kernel]";
pub const JIT: &str = "[jit]";

pub enum SymbolRequest {
    Source {
        function: FunctionId,
        file: Arc<ModuleFile>,
        address: FileAddress,
    },
    /// Without `thorough`, no separate debug file is loaded for it.
    InFile {
        frame: FrameId,
        file: Arc<ModuleFile>,
        address: FileAddress,
        thorough: bool,
    },
    InKernel {
        frame: FrameId,
        address: u64,
    },
    /// `map` holds the paths at which the process's `perf-PID.map` may be.
    InJit {
        frame: FrameId,
        map: Arc<[PathBuf; 2]>,
        address: u64,
    },
    Finish,
}

#[derive(Clone)]
pub struct Symbolizer(Sender<SymbolRequest>);

impl Symbolizer {
    pub fn start(builder: Arc<RecordingBuilder>) -> std::io::Result<(Self, JoinHandle<()>)> {
        let (questions, asked) = channel();
        let serve = move || {
            // Names can wait, and a filling ring cannot.
            // This leaves the thread a quarter of a core that it shares with an ordinary one.
            let _ = rustix::process::nice(5);
            let (lines, sourced, kernel, jit, unanswered) = Default::default();
            Desk {
                builder,
                lines,
                sourced,
                kernel,
                jit,
                unanswered,
            }
            .serve(&asked);
        };
        Ok((
            Self(questions),
            thread::Builder::new().name("namer".into()).spawn(serve)?,
        ))
    }

    /// The function at `address` of `file`, or with no file at that run-time address, and its name. Its source comes later.
    pub fn function(
        &self,
        builder: &RecordingBuilder,
        file: Option<&Arc<ModuleFile>>,
        address: FileAddress,
    ) -> Option<(FunctionId, Option<String>)> {
        let name = file.and_then(|file| file.name_at(address));
        let function = builder.function(
            file.map(|file| builder.module(file)),
            address,
            name.as_deref(),
        )?;
        if let Some(file) = file {
            self.ask(SymbolRequest::Source {
                function,
                file: file.clone(),
                address,
            });
        }
        Some((function, name))
    }

    pub fn ask(&self, question: SymbolRequest) {
        // After the end there is nowhere to write an answer.
        let _ = self.0.send(question);
    }
}

struct Desk {
    builder: Arc<RecordingBuilder>,
    /// The most recently used is last.
    lines: Vec<(Arc<ModuleFile>, Option<Lines>)>,
    sourced: FxHashSet<FunctionId>,
    kernel: Option<Listing>,
    /// Each map, and how much of it has been read.
    jit: FxHashMap<Arc<[PathBuf; 2]>, (Listing, u64)>,
    /// Some compilers write their map late.
    unanswered: Vec<(FrameId, Arc<[PathBuf; 2]>, u64)>,
}

impl Desk {
    fn serve(&mut self, asked: &Receiver<SymbolRequest>) {
        for question in asked {
            match question {
                SymbolRequest::Source {
                    function,
                    file,
                    address,
                } => self.source(function, &file, address, true),
                SymbolRequest::InFile {
                    frame,
                    file,
                    address,
                    thorough,
                } => _ = self.in_file(frame, &file, address, thorough),
                SymbolRequest::InKernel { frame, address } => self.in_kernel(frame, address),
                SymbolRequest::InJit {
                    frame,
                    map,
                    address,
                } => self.in_jit(frame, map, address),
                SymbolRequest::Finish => break,
            }
        }
        for (frame, map, address) in std::mem::take(&mut self.unanswered) {
            self.in_jit(frame, map, address);
        }
        if !self.unanswered.is_empty() {
            let why = "some generated code has no name, because no /tmp/perf-PID.map lists it. Runtimes write one on request, as with node --perf-basic-prof";
            self.builder.warn(false, why.into());
        }
    }

    fn lines(&mut self, file: &Arc<ModuleFile>, thorough: bool) -> Option<&Lines> {
        let binary = file
            .binary
            .as_ref()
            .ok()
            .filter(|binary| thorough || binary.has_own_lines())?;
        let entry = match self
            .lines
            .iter()
            .position(|entry| Arc::ptr_eq(&entry.0, file))
        {
            Some(index) => self.lines.remove(index),
            None => (file.clone(), Lines::load(binary)),
        };
        if self.lines.len() == LOADED {
            self.lines.remove(0);
        }
        self.lines.push(entry);
        self.lines.last()?.1.as_ref()
    }

    fn source(
        &mut self,
        function: FunctionId,
        file: &Arc<ModuleFile>,
        address: FileAddress,
        thorough: bool,
    ) {
        if !self.sourced.contains(&function)
            && let Some(Location { file, line }) = self
                .lines(file, thorough)
                .and_then(|lines| lines.find(address))
        {
            self.sourced.insert(function);
            self.builder.define(Definition::Source(Source {
                function,
                file,
                line,
            }));
        }
    }

    fn in_file(
        &mut self,
        frame: FrameId,
        file: &Arc<ModuleFile>,
        address: FileAddress,
        thorough: bool,
    ) -> Option<()> {
        let module = self.builder.module(file);
        let host = file.binary.as_ref().ok()?.function_at(address);
        let (start, name) = host.map_or((address, None), |host| (host.extent.start, host.name));
        let host = self
            .builder
            .function(Some(module), start, name.as_deref())?;
        self.source(host, file, start, thorough);
        let mut inlined = self
            .lines(file, thorough)
            .map(|lines| lines.inlined(address))
            .unwrap_or_default();
        let source =
            |location: Option<Location>| location.map(|it| format!("{}:{}", it.file, it.line));
        let outermost = SourceFunction {
            function: host,
            source: source(inlined.pop().and_then(|it| it.location)),
        };
        let inner = inlined.into_iter().filter_map(|it| {
            Some(SourceFunction {
                function: self.builder.named_function(Some(module), it.name?, true)?,
                source: source(it.location),
            })
        });
        let functions = inner.chain([outermost]).collect();
        self.builder.define(Definition::FrameName(FrameName {
            frame,
            functions,
            system_call: file.system_call_before(address),
        }));
        Some(())
    }

    fn in_kernel(&mut self, frame: FrameId, address: u64) {
        let listing = self.kernel.get_or_insert_with(|| {
            Listing::of_kernel(&std::fs::read("/proc/kallsyms").unwrap_or_default())
        });
        if listing.is_empty() {
            let why = "kernel functions have no names, because /proc/kallsyms hides their addresses. `sysctl kernel.kptr_restrict=0` shows them";
            self.builder.warn(false, why.into());
        }
        let (name, module) = listing
            .find(address)
            .map_or((KERNEL.into(), None), |it| (it.name, it.module));
        self.name(frame, module.as_deref().unwrap_or(KERNEL), true, name);
    }

    fn in_jit(&mut self, frame: FrameId, map: Arc<[PathBuf; 2]>, address: u64) {
        let (listing, read) = self.jit.entry(map.clone()).or_default();
        if let Some(mut file) = map.iter().find_map(|path| open_regular(path).ok())
            && file.seek(SeekFrom::Start(*read)).is_ok()
        {
            *read += listing.add_perf_map(BufReader::new(file));
        }
        let name = listing.find(address).map(|it| it.name);
        self.unanswered
            .extend(name.is_none().then_some((frame, map, address)));
        self.name(frame, JIT, false, name.unwrap_or(JIT.into()));
    }

    fn name(&self, frame: FrameId, module: &str, kernel: bool, name: String) {
        if let Some(function) = self.builder.named_function(
            Some(self.builder.fileless_module(module, kernel)),
            name,
            false,
        ) {
            self.builder.define(Definition::FrameName(FrameName {
                frame,
                functions: vec![SourceFunction {
                    function,
                    source: None,
                }],
                system_call: None,
            }));
        }
    }
}
