//! Builds a recording from another tool's records, such as a `perf.data` file or an LTTng trace.
//!
//! An importer parses its format and calls an [`ImportWriter`], which unwinds and names stacks with
//! the same code as the live recorder. Processes and threads are added when they are first mentioned.

use std::fs::File;
use std::io::{self, Seek};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread::JoinHandle;

use taillight_perf::record::Sample;
use taillight_recording::{
    Clock, Definition, End, Event, EventSource, FunctionId, NameKind, OpenCall, Rank, Run, Sampler,
    StackId, Ticks, TimeRange, Track,
};
use taillight_symbols::{Binary, FileAddress};

use crate::address_space::MapRequest;
use crate::builder::RecordingBuilder;
use crate::modules::ModuleFiles;
use crate::run::WRITER;
use crate::stacks::{StackInterner, UnwindContext};
use crate::symbolizer::{Detail, SymbolRequest, Symbolizer};
use crate::task_table::{LiveProcess, PidTid, TaskTable};
use crate::tasks::TaskRegistry;

/// The page sizes that the machine which made the records may have had.
const PAGE_SIZES: [u64; 3] = [4 << 10, 16 << 10, 64 << 10];
/// The start time of a process that is first mentioned by a record without a time.
const UNKNOWN_TIME: u64 = 0;
/// Stands for a process that no longer runs, where a file is opened on behalf of a process.
const NO_PID: u32 = 0;

/// Writes an imported recording to a temporary file. All times are in nanoseconds.
pub struct ImportWriter {
    /// The run's definition, which the importer may change. [`Self::finish`] sets its start time.
    pub run: Run,
    file: File,
    builder: Arc<RecordingBuilder>,
    symbolizer: Symbolizer,
    symbolizer_thread: JoinHandle<()>,
    stacks: StackInterner,
    tasks: TaskTable<PidTid, ()>,
    /// From the earliest to the latest time that was given to [`Self::extend_time_range`].
    time_range: Option<TimeRange>,
}

impl ImportWriter {
    /// `imported_from` names the format. A program that is not at its recorded path is looked for
    /// in `folders`.
    pub fn new(imported_from: &str, folders: Vec<PathBuf>) -> io::Result<Self> {
        let file = tempfile::tempfile()?;
        let run = Run {
            writer: WRITER.into(),
            imported_from: Some(imported_from.into()),
            ..Run::default()
        };
        let builder = Arc::new(RecordingBuilder::for_file(file.try_clone()?, &run)?);
        let (symbolizer, symbolizer_thread) = Symbolizer::start(builder.clone())?;
        let registry = TaskRegistry::new(builder.clone());
        let files = Arc::new(ModuleFiles::for_import(folders));
        Ok(Self {
            run,
            file,
            stacks: StackInterner::new(builder.clone(), symbolizer.clone()),
            tasks: TaskTable::new(builder.clone(), registry, files),
            builder,
            symbolizer,
            symbolizer_thread,
            time_range: None,
        })
    }

    /// Adds a warning. `incomplete` says that something is missing from the recording.
    pub fn warn(&self, incomplete: bool, text: String) {
        self.builder.warn(incomplete, text);
    }

    pub fn define_sampler(&self, sampler: Sampler) {
        self.builder.define(Definition::Sampler(sampler));
    }

    /// Extends the run's time range to include `time`.
    pub fn extend_time_range(&mut self, time: u64) {
        let range = self.time_range.get_or_insert(TimeRange {
            from: time,
            to: time,
        });
        range.from = range.from.min(time);
        range.to = range.to.max(time);
    }

    /// Sets a thread's name.
    pub fn rename(&mut self, pid: u32, tid: u32, name: &[u8], time: u64) {
        let task = PidTid { pid, tid };
        self.tasks.thread_or_add(task, time);
        self.tasks.rename(task, name, time);
    }

    /// Records a `fork` or `clone`. `parent` and `child` are each a pid and a tid.
    pub fn fork(&mut self, parent: (u32, u32), child: (u32, u32), time: u64) {
        let task = |(pid, tid)| PidTid { pid, tid };
        self.tasks.fork(task(parent), task(child), time);
    }

    /// Records that a thread called `exec`, and is now named `name`.
    pub fn exec(&mut self, pid: u32, tid: u32, name: &[u8], time: u64) {
        self.tasks.exec(PidTid { pid, tid }, name, Vec::new(), time);
    }

    /// Writes a process's pending samples. A later mention of `pid` starts a new process.
    pub fn end_process(&mut self, pid: u32) {
        self.tasks.remove_process(pid);
    }

    /// Writes a thread's pending samples. The thread keeps its id, because more samples can follow
    /// its exit while the kernel tears the process down.
    pub fn flush_thread(&mut self, pid: u32, tid: u32) {
        if let Some(thread) = self.tasks.thread_mut(PidTid { pid, tid }) {
            self.builder
                .write(&mut thread.track, &Clock::NANOSECONDS, []);
        }
    }

    pub fn set_rank(&mut self, pid: u32, rank: Rank) {
        let process = self.tasks.process_or_add(pid, UNKNOWN_TIME);
        process.entry.set_rank(rank);
    }

    /// Marks a process as one whose function calls are recorded.
    pub fn mark_has_calls(&mut self, pid: u32) {
        let process = self.tasks.process_or_add(pid, UNKNOWN_TIME);
        process.entry.mark_has_calls();
    }

    /// A new track for a thread's calls. The importer fills the track, and gives it to [`Self::write`].
    pub fn new_call_track(&mut self, pid: u32, tid: u32, time: u64) -> Track {
        Track::of_calls(self.tasks.thread_or_add(PidTid { pid, tid }, time).id)
    }

    /// Writes the pending events of `track`. `open` are the functions that are open after the last event.
    pub fn write(&self, track: &mut Track, open: impl IntoIterator<Item = FunctionId>) {
        let open = open
            .into_iter()
            .map(|function| OpenCall { function, stack: 0 });
        self.builder.write(track, &Clock::NANOSECONDS, open);
    }

    /// Adds an event to a thread's track of samples.
    pub fn push(&mut self, pid: u32, tid: u32, time: u64, event: Event) {
        self.extend_time_range(time);
        let track = &mut self.tasks.thread_or_add(PidTid { pid, tid }, time).track;
        track.push(Ticks(time), event);
        if track.is_full() {
            self.builder.write(track, &Clock::NANOSECONDS, []);
        }
    }

    /// Records that a process mapped code from `offset` of the file at `path`.
    pub fn map(
        &mut self,
        pid: u32,
        addresses: Range<u64>,
        offset: u64,
        path: &[u8],
        build_id: &[u8],
    ) {
        self.tasks.process_or_add(pid, UNKNOWN_TIME);
        self.tasks.map(MapRequest {
            pid,
            addresses,
            offset,
            path,
            build_id,
        });
    }

    /// As [`Self::map`], for a format that stores neither the offset nor the build id.
    ///
    /// The offset is taken from the file's code segment that has the mapping's length. If no segment
    /// has that length then the file is another build, and the path gets a suffix so that no names
    /// are read from the file.
    pub fn map_code(&mut self, pid: u32, addresses: Range<u64>, path: &Path) {
        let file = self.tasks.files().open(NO_PID, path, &[], None);
        let mut path = path.as_os_str().as_encoded_bytes().to_vec();
        let mut offset = 0;
        if let Ok(binary) = &file.binary {
            match offset_of_code(binary, addresses.end - addresses.start) {
                Some(found) => offset = found,
                None => path.extend_from_slice(b" (of another size here)"),
            }
        }
        self.map(pid, addresses, offset, &path, &[]);
    }

    /// The id of a stack that the other tool has unwound. `chain` is an instruction pointer, and then
    /// return addresses. `is_cut` says that the outermost frames are missing.
    pub fn stack_of_addresses(&mut self, pid: u32, chain: &[u64], is_cut: bool) -> StackId {
        // A stack needs a frame. Address 0 is unmapped, and so gives the unknown frame.
        let chain = if chain.is_empty() { &[0] } else { chain };
        let context = unwind_context(pid, self.tasks.process_or_add(pid, UNKNOWN_TIME));
        self.stacks.intern_addresses(chain, is_cut, context)
    }

    /// Unwinds a perf sample, and returns the id of its stack.
    pub fn stack_of(&mut self, pid: u32, sample: &Sample, time: u64) -> StackId {
        let context = unwind_context(pid, self.tasks.process_or_add(pid, time));
        self.stacks.intern(sample, context).id
    }

    /// The id of the stack of `functions`, innermost first. Panics if there are no functions.
    pub fn stack_of_functions(
        &mut self,
        functions: impl IntoIterator<Item = FunctionId>,
    ) -> StackId {
        self.stacks.intern_functions(functions)
    }

    /// The id of the function at `address`. `module` is a file's path and build id. With a module,
    /// `address` is a file address, and otherwise a run-time address.
    pub fn function(&self, module: Option<(&Path, &[u8])>, address: u64) -> Option<FunctionId> {
        let files = self.tasks.files();
        let file = module.map(|(path, build_id)| files.open(NO_PID, path, build_id, None));
        let (function, _name) =
            self.symbolizer
                .function(&self.builder, file.as_ref(), FileAddress(address))?;
        Some(function)
    }

    /// The id of a name that belongs to no module.
    pub fn label(&self, kind: NameKind, name: String) -> Option<FunctionId> {
        self.builder.label(kind, name)
    }

    /// Completes the recording, and opens it for reading.
    pub fn finish(mut self) -> io::Result<EventSource> {
        let pids: Vec<u32> = self.tasks.pids().collect();
        for pid in pids {
            self.tasks.remove_process(pid);
        }
        let time_range = self.time_range.unwrap_or(TimeRange { from: 0, to: 0 });
        self.run.began_ns = time_range.from;
        self.builder.define(Definition::Run(Box::new(self.run)));
        self.builder.define(Definition::End(End {
            ended_ns: time_range.to,
            ..End::default()
        }));
        self.symbolizer.ask(SymbolRequest::Finish);
        self.symbolizer_thread
            .join()
            .expect("the symbolizer does not panic");
        self.builder.finish()?;
        self.file.rewind()?;
        EventSource::new(self.file).map_err(io::Error::other)
    }
}

fn unwind_context(pid: u32, process: &LiveProcess) -> UnwindContext<'_> {
    UnwindContext {
        pid,
        space: &process.space,
        added: None,
        detail: Detail::Full,
    }
}

/// The file offset of the code segment of `binary` whose mapping is `length` bytes long.
fn offset_of_code(binary: &Binary, length: u64) -> Option<u64> {
    for page_size in PAGE_SIZES {
        for (offset, addresses) in binary.code_mappings(page_size) {
            if addresses.end.wrapping_sub(addresses.start) == length {
                return Some(offset);
            }
        }
    }
    None
}
