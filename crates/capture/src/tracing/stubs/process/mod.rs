//! One process that is patched: its runtime, its areas, and what each function's code should be.

mod adding;
mod rewriting;

use std::path::Path;

use rustc_hash::{FxHashMap, FxHashSet};
use taillight_builder::address_space::{AddressSpace, LoadedFile};
use taillight_builder::builder::lock;
use taillight_builder::modules::{ModuleFile, stamp_of};
use taillight_builder::procfs;
use taillight_runtime::abi::invitation;
use taillight_symbols::FileVersion;

use super::area::{Area, AssembledArea, PlacedFile};
use super::context::Context;
use super::error::PatchError;
use super::header::Header;
use super::memory::ProcessMemory;
use super::rewrite::Direction;
use super::runtime::{ListedArea, Runtime, tid_in_namespace};
use crate::sys;
pub use adding::NewArea;

/// An area in the process.
struct InstalledArea {
    area: Area,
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

pub struct PatchedProcess {
    pub pid: u32,
    pub memory: ProcessMemory,
    pub runtime: Option<Runtime>,
    /// A function that is patched in a running process from this time on is marked as late, since its
    /// first calls may be missing. This is the end of a `--delay`, or 0 once a stop has had to be retried.
    pub late_from_ns: u64,
    program: Option<FileVersion>,
    areas: Vec<InstalledArea>,
    /// The words that have to point to an injected runtime.
    probe_words: Vec<ProbeWord>,
}

/// A pointer in the process through which a file's `TL_` probes call the runtime. It is null at first.
struct ProbeWord {
    address: u64,
    /// The run-time address of the start of the word's file.
    file_start: u64,
    /// The file's first bytes. While they are at `file_start`, the file is still loaded.
    signature: Vec<u8>,
}

impl PatchedProcess {
    /// Learns what the process has inherited, or was left with. It changes nothing.
    pub fn open(pid: u32, context: &Context) -> Result<Self, PatchError> {
        let memory = ProcessMemory::open(pid).map_err(|error| {
            taillight_ptrace::check_permission(pid).map_or_else(PatchError::from, |()| error.into())
        })?;
        // This is read after the memory is opened. If the process has called `exec` in between, every
        // access to that memory fails, so a privileged program is never written to.
        if memory
            .auxiliary(libc::AT_SECURE)?
            .is_some_and(|is_secure| is_secure != 0)
        {
            return Err(PatchError::Privileged);
        }
        let mut process = Self {
            pid,
            runtime: Runtime::find(&memory, &memory.regions()?),
            program: stamp_of(Path::new(&format!("/proc/{}/exe", memory.tid))),
            memory,
            late_from_ns: u64::MAX,
            areas: Vec::new(),
            probe_words: Vec::new(),
        };
        let listed =
            (process.runtime).map_or(Ok(Vec::new()), |runtime| runtime.areas(&process.memory))?;
        if !listed.is_empty() {
            let files = process.loaded_files(context);
            for listed in listed {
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

    pub fn is_preloaded(&self) -> bool {
        self.runtime.is_some_and(|runtime| !runtime.is_injected)
    }

    /// Whether the dynamic loader has yet to start a preloaded runtime, or to show that there is none.
    pub fn is_starting(&self, context: &Context) -> bool {
        if self.runtime.is_some() {
            return false;
        }
        let files = self.loaded_files(context);
        let has = |prefix| {
            files
                .iter()
                .any(|loaded| loaded.file.has_name_starting(prefix))
        };
        files.iter().any(|loaded| loaded.file.is_runtime())
            || (has("ld-linux") && !has("libc.") && !has("libc-"))
    }

    /// Whether `file` is the process's executable.
    pub fn is_program(&self, file: &ModuleFile) -> bool {
        self.program.is_some() && file.stamp == self.program
    }

    /// Reads which files the process has loaded, and saves its address space for the unwinding of waits.
    pub fn loaded_files(&self, context: &Context) -> Vec<LoadedFile> {
        let space = AddressSpace::of_running(self.memory.tid, &context.files);
        let files = space.loaded_files();
        if !files.is_empty() {
            lock(&context.patched_code).insert(self.pid, space);
        }
        files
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
            || header.function_count > file.planned.count() as u64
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
            is_stale: header.session != context.session.tag,
            pending: FxHashMap::default(),
        })
    }

    /// This recording's areas.
    pub fn areas(&self) -> impl Iterator<Item = &Area> {
        let current = self.areas.iter().filter(|installed| !installed.is_stale);
        current.map(|installed| &installed.area)
    }

    /// Has the next [`Self::apply_pending`] point the file's `TL_` probes to the injected runtime.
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

    /// The probe words that are still null. A word is never set back to null, because a probe tests its
    /// word and then reads it again to call it. Leaving it set is cheap, as a dormant runtime returns at once.
    fn unconnected_probe_words(&self) -> impl Iterator<Item = &ProbeWord> {
        let is_injected = self.runtime.is_some_and(|runtime| runtime.is_injected);
        self.probe_words.iter().filter(move |word| {
            is_injected
                && self.memory.holds(word.address, &[0; 8])
                && self.memory.holds(word.file_start, &word.signature)
        })
    }

    /// Has the next [`Self::apply_pending`] give functions their own bytes back. Each is known by its first site.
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

    /// Has the next [`Self::apply_pending`] patch again any library that was unloaded, and has come back to its place.
    pub fn repatch_libraries(&mut self) {
        for installed in self
            .areas
            .iter_mut()
            .filter(|installed| !installed.is_stale)
        {
            if installed.area.file.planned.file.stamp != self.program {
                let functions = installed.area.functions.iter().enumerate();
                let kept = functions.filter(|(_, it)| !it.function.was_removed());
                installed
                    .pending
                    .extend(kept.map(|(index, _)| (index, Direction::Patch)));
            }
        }
    }

    /// Has the next [`Self::apply_pending`] restore all that an earlier recorder left patched.
    pub fn remove_stale(&mut self) {
        let stale = self.areas.iter_mut().filter(|installed| installed.is_stale);
        stale.for_each(|installed| installed.change_all(Direction::Restore));
    }

    /// Has the next [`Self::apply_pending`] restore every function. A process that has yet to connect to
    /// the recorder then never does.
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
        self.has_pending_functions() || self.has_unconnected_probes()
    }

    fn has_pending_functions(&self) -> bool {
        self.areas
            .iter()
            .any(|installed| !installed.pending.is_empty())
    }

    fn has_unconnected_probes(&self) -> bool {
        self.unconnected_probe_words().next().is_some()
    }

    /// Frees what an injected runtime keeps for threads that have ended.
    pub fn free_ended_threads(&self) {
        let is_gone = |tid| match tid_in_namespace(self.pid) == self.pid {
            true => sys::is_thread_gone(self.pid, tid),
            false => !procfs::threads(self.pid)
                .into_iter()
                .any(|outer| tid_in_namespace(outer) == tid),
        };
        if let Some(runtime) = self.runtime {
            let _ = runtime.free_threads(&self.memory, is_gone);
        }
    }
}

/// Refuses a thread that has a seccomp filter which the recorder has not. A stop might kill it, since
/// that makes a sleeping thread call `restart_syscall`.
fn check_filters(tid: u32) -> Result<(), PatchError> {
    if sys::seccomp_filters_of(tid) > sys::seccomp_filters() {
        return Err(PatchError::Seccomp);
    }
    Ok(())
}
