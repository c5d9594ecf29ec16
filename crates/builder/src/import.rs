//! A recording that is made from another tool's records, with the recorder's own naming and unwinding.

use std::fs::File;
use std::io::{self, Seek};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread::JoinHandle;

use rustc_hash::FxHashMap;
use taillight_perf::record::Sample;
use taillight_recording::{
    Clock, Definition, End, Event, EventSource, FunctionId, NameKind, Rank, Run, Sampler, StackId,
    ThreadId, Ticks, Track,
};
use taillight_symbols::{Binary, FileAddress};

use crate::address_space::AddressSpace;
use crate::builder::RecordingBuilder;
use crate::modules::ModuleFiles;
use crate::stacks::{StackInterner, UnwindContext};
use crate::symbolizer::{SymbolRequest, Symbolizer};
use crate::tasks::{ProcessEntry, Producer, TaskRegistry};

struct Image {
    member: Arc<ProcessEntry>,
    space: AddressSpace,
    /// Each live thread's id, name and track of samples, by its tid.
    threads: FxHashMap<u32, (ThreadId, Vec<u8>, Track)>,
}

pub struct ImportWriter {
    /// Its times are filled in at the end.
    pub run: Run,
    file: File,
    builder: Arc<RecordingBuilder>,
    symbolizer: Symbolizer,
    naming: JoinHandle<()>,
    registry: Arc<TaskRegistry>,
    files: ModuleFiles,
    stacks: StackInterner,
    images: FxHashMap<u32, Image>,
    span: Option<(u64, u64)>,
}

impl ImportWriter {
    /// It is written to a temporary file. A program that has moved is looked for in `folders`.
    pub fn new(imported_from: &str, folders: Vec<PathBuf>) -> io::Result<Self> {
        let writer = concat!("taillight ", env!("CARGO_PKG_VERSION")).into();
        let (file, run) = (
            tempfile::tempfile()?,
            Run {
                writer,
                imported_from: Some(imported_from.into()),
                ..Run::default()
            },
        );
        let builder = Arc::new(RecordingBuilder::for_file(file.try_clone()?, &run)?);
        let (symbolizer, naming) = Symbolizer::start(builder.clone())?;
        Ok(Self {
            run,
            file,
            stacks: StackInterner::new(builder.clone(), symbolizer.clone()),
            registry: TaskRegistry::new(builder.clone()),
            builder,
            symbolizer,
            naming,
            files: ModuleFiles::of_the_past(folders),
            images: FxHashMap::default(),
            span: None,
        })
    }

    pub fn warn(&self, incomplete: bool, text: String) {
        self.builder.warn(incomplete, text);
    }

    pub fn define_sampler(&self, sampler: Sampler) {
        self.builder.define(Definition::Sampler(sampler));
    }

    /// Has the run reach this time.
    pub fn cover(&mut self, time: u64) {
        self.span = Some(
            self.span
                .map_or((time, time), |(from, to)| (from.min(time), to.max(time))),
        );
    }

    fn image(&mut self, pid: u32, time: u64) -> &mut Image {
        let member = || {
            self.registry
                .process(Producer::Sampler, pid, Vec::new(), time)
        };
        self.images.entry(pid).or_insert_with(|| Image {
            member: member(),
            space: AddressSpace::default(),
            threads: FxHashMap::default(),
        })
    }

    fn seat(&mut self, pid: u32, tid: u32, time: u64) -> &mut (ThreadId, Vec<u8>, Track) {
        let Image {
            member, threads, ..
        } = self.image(pid, time);
        threads.entry(tid).or_insert_with(|| {
            let id = member.thread(Producer::Sampler, tid, time);
            (id, Vec::new(), Track::of_samples(id))
        })
    }

    pub fn rename(&mut self, pid: u32, tid: u32, name: &[u8], time: u64) {
        self.seat(pid, tid, time).1 = name.into();
        self.images[&pid]
            .member
            .rename(Producer::Sampler, tid, name);
    }

    /// A track for the thread's calls, to be given to [`Self::write`].
    pub fn calls_of(&mut self, pid: u32, tid: u32, time: u64) -> Track {
        Track::of_calls(self.seat(pid, tid, time).0)
    }

    pub fn note_calls(&mut self, pid: u32) {
        self.image(pid, 0).member.note_calls();
    }

    pub fn write(&self, track: &mut Track, open: impl IntoIterator<Item = FunctionId>) {
        self.builder.write(
            track,
            &Clock::NANOSECONDS,
            open.into_iter()
                .map(|function| taillight_recording::OpenCall { function, stack: 0 }),
        );
    }

    /// Adds to the thread's track of samples.
    pub fn push(&mut self, pid: u32, tid: u32, time: u64, event: Event) {
        self.cover(time);
        let track = &mut self.seat(pid, tid, time).2;
        track.push(Ticks(time), event);
        if track.is_full() {
            self.rest_thread(pid, tid);
        }
    }

    /// The thread or process `child` starts with what `parent` has. Each is a pid and a tid.
    pub fn fork(&mut self, parent: (u32, u32), child: (u32, u32), time: u64) {
        let Some(image) = self.images.get(&parent.0) else {
            return;
        };
        let name = image
            .threads
            .get(&parent.1)
            .map(|seat| seat.1.clone())
            .unwrap_or_default();
        if parent.0 != child.0 {
            let space = image.space.clone();
            self.end_process(child.0);
            self.image(child.0, time).space = space;
        }
        self.rename(child.0, child.1, &name, time);
    }

    pub fn end_process(&mut self, pid: u32) {
        for (_, (.., mut track)) in self
            .images
            .remove(&pid)
            .into_iter()
            .flat_map(|image| image.threads)
        {
            self.write(&mut track, []);
        }
    }

    /// Samples may still follow, as they do while the kernel tears a process down.
    pub fn rest_thread(&mut self, pid: u32, tid: u32) {
        if let Some(seat) = self
            .images
            .get_mut(&pid)
            .and_then(|image| image.threads.get_mut(&tid))
        {
            self.builder.write(&mut seat.2, &Clock::NANOSECONDS, []);
        }
    }

    pub fn map(
        &mut self,
        pid: u32,
        addresses: Range<u64>,
        offset: u64,
        path: &[u8],
        build_id: &[u8],
    ) {
        self.image(pid, 0);
        let space = &mut self.images.get_mut(&pid).expect("it was just added").space;
        space.map(pid, addresses, offset, path, build_id, &self.files);
    }

    /// As [`Self::map`], with no offset or build id. Only its size can then show that the file is another build.
    pub fn map_code(&mut self, pid: u32, addresses: Range<u64>, path: &Path) {
        let (file, length) = (
            self.files.open(0, path, &[], None),
            addresses.end - addresses.start,
        );
        let fitting = |binary: &Binary| {
            [4, 16, 64]
                .into_iter()
                .flat_map(|kb| binary.code_mappings(kb << 10))
                .find(|it| it.1.end.wrapping_sub(it.1.start) == length)
                .map(|it| it.0)
        };
        let (offset, suffix) = file
            .binary
            .as_ref()
            .map_or(Some(0), fitting)
            .map_or((0, " (of another size here)"), |offset| (offset, ""));
        self.map(
            pid,
            addresses,
            offset,
            &[path.as_os_str().as_encoded_bytes(), suffix.as_bytes()].concat(),
            &[],
        );
    }

    pub fn set_rank(&mut self, pid: u32, rank: Rank) {
        self.image(pid, 0).member.set_rank(rank);
    }

    /// An instruction, and then return addresses.
    pub fn stack_of_addresses(&mut self, pid: u32, chain: &[u64], is_cut: bool) -> StackId {
        self.image(pid, 0);
        let chain = if chain.is_empty() { &[0] } else { chain };
        self.stacks.intern_addresses(
            chain,
            is_cut,
            UnwindContext {
                pid,
                space: &self.images[&pid].space,
                thorough: true,
            },
        )
    }

    pub fn stack_of(&mut self, pid: u32, sample: &Sample, time: u64) -> StackId {
        self.image(pid, time);
        self.stacks
            .intern(
                sample,
                UnwindContext {
                    pid,
                    space: &self.images[&pid].space,
                    thorough: true,
                },
            )
            .0
    }

    /// Innermost first. There must be one.
    pub fn stack_of_functions(
        &mut self,
        functions: impl IntoIterator<Item = FunctionId>,
    ) -> StackId {
        self.stacks.intern_functions(functions)
    }

    /// `module` is a path and a build id. With one, the address is as in that file's program headers.
    pub fn function(&self, module: Option<(&Path, &[u8])>, address: u64) -> Option<FunctionId> {
        let file = module.map(|(path, build_id)| self.files.open(0, path, build_id, None));
        self.symbolizer
            .function(&self.builder, file.as_ref(), FileAddress(address))
            .map(|it| it.0)
    }

    pub fn label(&self, kind: NameKind, name: String) -> Option<FunctionId> {
        self.builder.label(kind, name)
    }

    pub fn finish(mut self) -> io::Result<EventSource> {
        self.images
            .keys()
            .copied()
            .collect::<Vec<_>>()
            .into_iter()
            .for_each(|pid| self.end_process(pid));
        let (began_ns, ended_ns) = self.span.unwrap_or_default();
        self.builder.define(Definition::Run(Box::new(Run {
            began_ns,
            ..self.run.clone()
        })));
        self.builder.define(Definition::End(End {
            ended_ns,
            ..End::default()
        }));
        self.symbolizer.ask(SymbolRequest::Finish);
        self.naming.join().expect("the namer does not panic");
        self.builder.finish()?;
        self.file.rewind()?;
        EventSource::new(self.file).map_err(io::Error::other)
    }
}
