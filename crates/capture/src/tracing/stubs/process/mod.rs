//! One process that is patched: its runtime, its areas, and what each function's code should be.

use std::ops::Range;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};
use taillight_builder::address_space::{AddressSpace, LoadedFile};
use taillight_builder::procfs;
use taillight_ptrace::Stopped;
use taillight_runtime::abi::invitation;

use super::area::{self, Area, AreaFunction, AssembledArea, Header, PlacedFile};
use super::catalog::StubFunction;
use super::code::{self, Direction, Rewrite};
use super::context::{Context, Pause};
use super::error::PatchError;
use super::memory::{ProcessMemory, Region};
use super::runtime::{self, ListedArea, Runtime};
use super::{free_space, hook_code};
use crate::sys;

/// The most pages that one stop rewrites, which keeps it to about a millisecond.
const PAGES_PER_STOP: usize = 384;
/// Another thread may map the chosen addresses first.
const PLACEMENT_ATTEMPTS: usize = 4;

/// Functions to patch in one file.
pub struct NewArea {
    pub file: PlacedFile,
    /// Sorted indices in the file's plan.
    pub functions: Vec<u32>,
}

impl NewArea {
    pub fn functions(&self) -> impl Iterator<Item = StubFunction> {
        (self.functions.iter()).filter_map(|&index| self.file.planned.function(index as usize))
    }
}

/// An area in the process.
pub struct InstalledArea {
    pub area: Area,
    /// Whether its stubs have the site numbers of an earlier recording.
    is_stale: bool,
    /// What is yet to be done to each function, by its place in the area.
    pending: FxHashMap<usize, Direction>,
}

impl InstalledArea {
    fn change_all(&mut self, direction: Direction) {
        self.pending = (0..self.area.functions.len())
            .map(|index| (index, direction))
            .collect();
    }
}

/// Some of one area's pending functions.
struct Batch {
    area: usize,
    direction: Direction,
    functions: Vec<usize>,
}

/// A function whose code something else has changed.
pub struct ForeignFunction {
    pub file: PlacedFile,
    pub start: u64,
}

pub struct PatchedProcess {
    pub pid: u32,
    pub memory: ProcessMemory,
    pub runtime: Option<Runtime>,
    areas: Vec<InstalledArea>,
    /// The words of header probes that lead to an injected runtime.
    probe_words: Vec<ProbeWord>,
}

struct ProbeWord {
    address: u64,
    /// Where the word's file starts, and what it starts with.
    file_start: u64,
    signature: Vec<u8>,
}

impl PatchedProcess {
    /// Learns what the process has inherited, or was left with. It changes nothing.
    pub fn open(pid: u32, context: &Context) -> Result<Self, PatchError> {
        let memory = ProcessMemory::open(pid).map_err(|error| {
            taillight_ptrace::check_permission(pid).map_or_else(PatchError::from, |()| error.into())
        })?;
        // Asked after opening, so that the answer is for this image or else the memory is void.
        if memory
            .auxiliary(libc::AT_SECURE)?
            .is_some_and(|is_secure| is_secure != 0)
        {
            return Err(PatchError::Privileged);
        }
        let mut process = Self {
            pid,
            runtime: Runtime::find(&memory, &memory.regions()?),
            memory,
            areas: Vec::new(),
            probe_words: Vec::new(),
        };
        if let Some(runtime) = process.runtime {
            let files = process.loaded_files(context);
            for listed in runtime.areas(&process.memory)? {
                let known = process.recognise(&listed, &files, context);
                process.areas.extend(known);
            }
        }
        Ok(process)
    }

    /// Whether the process has exited, or called `exec`.
    pub fn has_ended(&self) -> bool {
        self.memory.has_ended()
    }

    /// What identifies the process's executable, for [`is_same_file`].
    pub fn program(&self) -> Option<std::fs::Metadata> {
        std::fs::metadata(format!("/proc/{}/exe", self.memory.tid)).ok()
    }

    pub fn loaded_files(&self, context: &Context) -> Vec<LoadedFile> {
        AddressSpace::of_running(self.memory.tid, &context.files).loaded_files()
    }

    /// Assembles a listed area again, to learn its patches.
    fn recognise(
        &self,
        listed: &ListedArea,
        files: &[LoadedFile],
        context: &Context,
    ) -> Option<InstalledArea> {
        let address = listed.addresses.start;
        let header = Header::parse(&self.memory.read_words(address, Header::WORDS).ok()?)?;
        let loaded = files.iter().find(|loaded| loaded.bias == header.bias)?;
        let file = PlacedFile {
            planned: context.selection.catalog.plan(&loaded.file).ok()?,
            bias: header.bias,
        };
        if header.checksum != u64::from(file.planned.code.checksum)
            || header.function_count > file.planned.plan.functions.len() as u64
        {
            return None;
        }
        let list_bytes = header.function_count as usize * size_of::<u32>();
        let list = self
            .memory
            .read(address + Header::BYTES as u64, list_bytes)
            .ok()?;
        let functions = Vec::from_iter(
            list.as_chunks()
                .0
                .iter()
                .map(|index| u32::from_ne_bytes(*index)),
        );
        let AssembledArea { area, .. } = context.assemble(&file, &functions, address).ok()?;
        (area.addresses == listed.addresses).then(|| InstalledArea {
            area,
            is_stale: header.session != context.session_tag(),
            pending: FxHashMap::default(),
        })
    }

    /// This recording's areas.
    pub fn areas(&self) -> impl Iterator<Item = &Area> {
        let current = self.areas.iter().filter(|installed| !installed.is_stale);
        current.map(|installed| &installed.area)
    }

    /// Refuses a process whose hooks could not reach the recorder, or that a stop might kill. A stop
    /// makes a sleeping thread call `restart_syscall`.
    pub fn check(&self) -> Result<(), PatchError> {
        if sys::seccomp_filters_of(self.memory.tid) > sys::seccomp_filters() {
            return Err(PatchError::Seccomp);
        }
        let namespace = |process: &str| std::fs::read_link(format!("/proc/{process}/ns/ipc")).ok();
        match namespace(&self.memory.tid.to_string()) {
            Some(other) if Some(&other) != namespace("self").as_ref() => {
                Err(PatchError::OtherNamespace)
            }
            _ => Ok(()),
        }
    }

    /// Puts the stubs of `wanted` in place, with the runtime, and has the process connect at its first stub.
    /// Their functions are then pending.
    pub fn add_areas(
        &mut self,
        wanted: &[NewArea],
        context: &Context,
        pause: Pause,
    ) -> Result<(), PatchError> {
        let mut attempts = 1..PLACEMENT_ATTEMPTS;
        let mut remaining = Vec::from_iter(wanted);
        loop {
            match self.try_add_areas(&mut remaining, context, pause) {
                Err(PatchError::Mapping(error))
                    if error.raw_os_error() == Some(libc::EEXIST) && attempts.next().is_some() => {}
                result => return result,
            }
        }
    }

    /// Removes from `wanted` the areas that it adds.
    fn try_add_areas(
        &mut self,
        wanted: &mut Vec<&NewArea>,
        context: &Context,
        pause: Pause,
    ) -> Result<(), PatchError> {
        let mut regions = self.memory.regions()?;
        let clock_gettime = context
            .clock_gettime_in(&regions)
            .ok_or(PatchError::NoVdso)?;
        let mut assembled = Vec::new();
        let mut unmapped = Vec::new();
        for new in wanted.iter() {
            let reused = self
                .stale_area_like(new)
                .map(|index| self.areas[index].area.addresses.start);
            let address = reused.map_or_else(|| place(new, &regions), Ok)?;
            let area = context.assemble(&new.file, &new.functions, address)?;
            if reused.is_none() {
                reserve(&mut regions, area.area.addresses.clone());
                unmapped.push(area.area.addresses.clone());
            }
            assembled.push(area);
        }
        let runtime = self.map(&unmapped, context, pause)?;
        runtime.prepare(&self.memory, context.session, clock_gettime)?;
        runtime.set_values(&self.memory, &context.selection.value_reads())?;
        runtime.invite(&self.memory, invitation::JOIN)?;
        context.show_runtime(runtime);

        for (new, mut assembled) in wanted.drain(..).zip(assembled) {
            let address = assembled.area.addresses.start;
            self.memory.write(
                address,
                assembled.bytes(runtime.entry_points(), context.session_tag()),
            )?;
            let AssembledArea { area, rows, .. } = assembled;
            match self.stale_area_like(new) {
                Some(index) => _ = self.areas.remove(index),
                None => {
                    let listed = ListedArea {
                        addresses: area.addresses.clone(),
                        unwind_index: area.unwind_index,
                    };
                    runtime.list_area(&self.memory, &listed)?;
                }
            }
            context.show_stubs(&area, rows);
            let mut installed = InstalledArea {
                area,
                is_stale: false,
                pending: FxHashMap::default(),
            };
            installed.change_all(Direction::Patch);
            self.areas.push(installed);
        }
        Ok(())
    }

    /// An earlier recording's area for the same functions. Only the numbers of its sites differ.
    fn stale_area_like(&self, new: &NewArea) -> Option<usize> {
        self.areas.iter().position(|installed| {
            let area = &installed.area;
            installed.is_stale && area.file.is_same_as(&new.file) && area.listed == new.functions
        })
    }

    /// Maps `ranges` for stubs, and the runtime if the process has none.
    fn map(
        &mut self,
        ranges: &[Range<u64>],
        context: &Context,
        pause: Pause,
    ) -> Result<Runtime, PatchError> {
        if let (Some(runtime), []) = (self.runtime, ranges) {
            return Ok(runtime);
        }
        let work = |stopped: &mut Stopped| {
            let has_new_filter = |tid| sys::seccomp_filters_of(tid) > sys::seccomp_filters();
            if stopped.threads().any(|thread| has_new_filter(thread.tid)) {
                return Err(PatchError::Seccomp);
            }
            self.memory.check_alive()?;
            for range in ranges {
                runtime::map(
                    stopped,
                    range.clone(),
                    libc::PROT_EXEC,
                    libc::MAP_FIXED_NOREPLACE,
                )?;
            }
            self.runtime
                .map_or_else(|| Runtime::inject(&self.memory, stopped), Ok)
        };
        let paused = context.stopper.stop_one(self.pid, work)?;
        let runtime = context.record_stop(self.pid, paused, pause)?;
        Ok(*self.runtime.insert(runtime))
    }

    /// Has the header probes of a file call an injected runtime.
    pub fn connect_probes(
        &mut self,
        loaded: &LoadedFile,
        context: &Context,
    ) -> Result<(), PatchError> {
        let code = context.selection.catalog.code(&loaded.file)?;
        for word in &code.probe_words {
            let address = word.wrapping_add(loaded.bias);
            if !self
                .probe_words
                .iter()
                .any(|known| known.address == address)
            {
                self.probe_words.push(ProbeWord {
                    address,
                    file_start: code.extent.start.wrapping_add(loaded.bias),
                    signature: code.signature().into(),
                });
            }
        }
        Ok(())
    }

    /// The words that have yet to lead to the runtime. One that does stays so: a probe reads its word
    /// twice, and a dormant runtime returns at once.
    fn unconnected_probe_words(&self) -> impl Iterator<Item = &ProbeWord> {
        let is_injected = self.runtime.is_some_and(|runtime| runtime.is_injected);
        self.probe_words.iter().filter(move |word| {
            is_injected
                && self.memory.holds(word.address, &[0; 8])
                && self.memory.holds(word.file_start, &word.signature)
        })
    }

    /// Has the next [`Self::settle`] give functions their own bytes back. Each is known by its first site.
    pub fn remove(&mut self, sites: &FxHashSet<u32>) {
        for installed in self
            .areas
            .iter_mut()
            .filter(|installed| !installed.is_stale)
        {
            let functions = installed.area.functions.iter().enumerate();
            let removed = functions.filter(|(_, it)| sites.contains(&it.function.sites().start));
            installed
                .pending
                .extend(removed.map(|(index, _)| (index, Direction::Restore)));
        }
    }

    /// Has the next [`Self::settle`] patch again any library that was unloaded, and has come back to its place.
    pub fn repatch_libraries(&mut self) {
        let program = self.program();
        for installed in self
            .areas
            .iter_mut()
            .filter(|installed| !installed.is_stale)
        {
            if !is_same_file(&installed.area.file.planned.file, program.as_ref()) {
                let functions = installed.area.functions.iter().enumerate();
                let kept = functions.filter(|(_, it)| !it.function.was_removed());
                installed
                    .pending
                    .extend(kept.map(|(index, _)| (index, Direction::Patch)));
            }
        }
    }

    /// Has the next [`Self::settle`] restore all that an earlier recorder left patched.
    pub fn remove_stale(&mut self) {
        let stale = self.areas.iter_mut().filter(|installed| installed.is_stale);
        stale.for_each(|installed| installed.change_all(Direction::Restore));
    }

    /// The same for every function. A process that has yet to connect then never does.
    pub fn remove_all(&mut self) {
        self.probe_words.clear();
        if let Some(runtime) = self.runtime {
            let _ = runtime.invite(&self.memory, invitation::NONE);
        }
        // The unwinder's look-ups are patched first, so they are restored last.
        self.areas.reverse();
        (self.areas.iter_mut()).for_each(|installed| installed.change_all(Direction::Restore));
    }

    pub fn has_pending(&self) -> bool {
        self.areas
            .iter()
            .any(|installed| !installed.pending.is_empty())
            || self.unconnected_probe_words().next().is_some()
    }

    /// Makes the pending changes, in as few stops as keep each short.
    pub fn settle(
        &mut self,
        context: &Context,
        pause: Pause,
    ) -> Result<Vec<ForeignFunction>, PatchError> {
        let mut foreign = Vec::new();
        loop {
            let limit = if pause == Pause::Awaited {
                usize::MAX
            } else {
                PAGES_PER_STOP
            };
            let batches = self.next_batches(limit);
            foreign.extend(self.rewrite(&batches, context, pause)?);
            if batches.is_empty() {
                return Ok(foreign);
            }
            for batch in batches {
                let pending = &mut self.areas[batch.area].pending;
                batch
                    .functions
                    .iter()
                    .for_each(|index| _ = pending.remove(index));
            }
            // The program catches up between two stops.
            if self
                .areas
                .iter()
                .any(|installed| !installed.pending.is_empty())
            {
                std::thread::sleep(std::time::Duration::from_millis(2));
            }
        }
    }

    fn next_batches(&self, page_limit: usize) -> Vec<Batch> {
        let mut pages = FxHashSet::default();
        let mut batches = Vec::new();
        for (area, installed) in self.areas.iter().enumerate() {
            for direction in [Direction::Restore, Direction::Patch] {
                let mut functions = Vec::new();
                for (index, function) in installed.area.functions.iter().enumerate() {
                    if pages.len() < page_limit && installed.pending.get(&index) == Some(&direction)
                    {
                        pages.extend(code::pages_of(&installed.area.file, function));
                        functions.push(index);
                    }
                }
                if !functions.is_empty() {
                    batches.push(Batch {
                        area,
                        direction,
                        functions,
                    });
                }
            }
        }
        batches
    }

    /// Stops the process once, unless its code is as wanted already.
    fn rewrite(
        &self,
        batches: &[Batch],
        context: &Context,
        pause: Pause,
    ) -> Result<Vec<ForeignFunction>, PatchError> {
        let functions_of = |batch: &Batch| -> Vec<&AreaFunction> {
            let all = &self.areas[batch.area].area.functions;
            batch.functions.iter().map(|&index| &all[index]).collect()
        };
        let functions = Vec::from_iter(batches.iter().map(functions_of));
        let mut rewrites =
            Vec::from_iter(batches.iter().zip(&functions).map(|(batch, functions)| {
                Rewrite::new(
                    &self.areas[batch.area].area.file,
                    functions,
                    batch.direction,
                )
            }));
        rewrites.retain(|rewrite| rewrite.is_due(&self.memory));
        self.memory.check_alive()?;
        if rewrites.is_empty() && self.unconnected_probe_words().next().is_none() {
            return Ok(Vec::new());
        }
        if sys::seccomp_filters_of(self.memory.tid) > sys::seccomp_filters() {
            return Err(PatchError::Seccomp);
        }
        let program = self.program();
        for rewrite in rewrites.iter().filter(|_| pause == Pause::Felt) {
            if is_same_file(&rewrite.file().planned.file, program.as_ref()) {
                rewrite.copy_pages(&self.memory)?;
            }
        }

        let patches = batches
            .iter()
            .any(|batch| batch.direction == Direction::Patch);
        let work = |stopped: &mut Stopped| {
            self.memory.check_alive()?;
            if patches && stopped.threads().any(|thread| thread.thread_pointer == 0) {
                return Err(PatchError::UnknownThreads);
            }
            let probe = self.runtime.and_then(Runtime::injected_probe);
            for word in self.unconnected_probe_words() {
                self.memory.write_words(word.address, probe.as_slice())?;
            }
            let mut foreign = Vec::new();
            for rewrite in &rewrites {
                let functions = rewrite.apply(&self.memory, stopped)?;
                foreign.extend(functions.iter().map(|function| ForeignFunction {
                    file: rewrite.file().clone(),
                    start: function.function.plan().start,
                }));
            }
            Ok(foreign)
        };
        context.record_stop(self.pid, context.stopper.stop_all(self.pid, work)?, pause)
    }

    /// Frees what an injected runtime keeps for threads that have ended.
    pub fn free_ended_threads(&self) {
        let own_id = |tid| procfs::status_number(tid, "NSpid").unwrap_or(tid);
        let is_gone = |tid| match own_id(self.pid) == self.pid {
            true => sys::is_thread_gone(self.pid, tid),
            false => !procfs::threads(self.pid)
                .into_iter()
                .any(|outer| own_id(outer) == tid),
        };
        if let Some(runtime) = self.runtime {
            let _ = runtime.free_threads(&self.memory, is_gone);
        }
    }
}

/// Whether `file` is the one that `metadata` describes.
pub fn is_same_file(
    file: &Arc<taillight_builder::modules::ModuleFile>,
    metadata: Option<&std::fs::Metadata>,
) -> bool {
    use std::os::unix::fs::MetadataExt;
    metadata
        .is_some_and(|it| file.stamp == Some((it.ino(), it.size(), it.mtime(), it.mtime_nsec())))
}

fn place(new: &NewArea, regions: &[Region]) -> Result<u64, PatchError> {
    let bytes = area::most_bytes(&new.file.planned, &new.functions);
    free_space::choose(regions, &new.file.addresses(), bytes, hook_code::REACH)
        .ok_or(PatchError::NoSpace)
}

fn reserve(regions: &mut Vec<Region>, addresses: Range<u64>) {
    let index = regions.partition_point(|region| region.addresses.start < addresses.start);
    let region = Region {
        addresses,
        is_executable: true,
        name: String::new(),
    };
    regions.insert(index, region);
}
