//! Patches the processes of one recording, as their code is loaded or proves busy, and restores them.

use std::sync::Arc;
use std::time::{Duration, Instant};

use rustc_hash::{FxHashMap, FxHashSet};
use taillight_builder::address_space::LoadedFile;
use taillight_builder::builder::RecordingBuilder;
use taillight_builder::modules::ModuleFile;
use taillight_builder::procfs;
use taillight_planner::{ElfFile, FileRefusal};
use taillight_ptrace::StopError;
use taillight_symbols::FileVersion;

use super::area::PlacedFile;
use super::context::{Context, Pause};
use super::error::{FileError, PatchError};
use super::outcomes::Outcomes;
use super::policy::{FileFacts, Occasion, Policy, ProcessFacts};
use super::process::{NewArea, PatchedProcess, is_same_file};
use super::selection::{Scope, reason_to_leave};
use crate::preload;
use crate::tracing::connect::attach::AttachTarget;

/// The time from one stop of a process to the next starts at this, and doubles up to the limit. Hot
/// functions show up one after another at first, and one stop can restore many.
const FIRST_STOP_GAP: Duration = Duration::from_millis(5);
const MAX_STOP_GAP: Duration = Duration::from_millis(640);
/// How long the last stop is tried for, while something keeps the process from being stopped.
const RESTORE_TIMEOUT: Duration = Duration::from_secs(1);
/// The files that may have the functions through which unwinders look up addresses, besides the program.
const UNWINDER_FILES: [&str; 4] = ["ld-", "libc.", "libc-", "libgcc_s"];
const SYSTEM_FOLDERS: [&str; 6] = [
    "/bin",
    "/sbin",
    "/usr/bin",
    "/usr/sbin",
    "/usr/lib",
    "/usr/libexec",
];

/// A process, and what has been decided for it.
struct Tracked {
    process: PatchedProcess,
    /// By the file's bias and version.
    scopes: FxHashMap<(u64, Option<FileVersion>), Scope>,
    busy_files: Vec<Arc<ModuleFile>>,
    /// A look at its files that has to be tried again.
    postponed: Option<Occasion>,
    /// Set once the process cannot be patched any further.
    is_refused: bool,
    is_invited: bool,
    next_stop: Instant,
    stop_gap: Duration,
}

impl Tracked {
    fn is_waiting(&self) -> bool {
        !self.is_refused && (self.postponed.is_some() || self.process.has_pending())
    }

    fn has_connected(&self) -> bool {
        AttachTarget::find_any(self.process.pid).is_some()
    }

    fn delay_next_stop(&mut self) {
        self.next_stop = Instant::now() + self.stop_gap;
        self.stop_gap = MAX_STOP_GAP.min(self.stop_gap * 2);
    }
}

pub struct Patcher {
    context: Context,
    policy: Policy,
    builder: Arc<RecordingBuilder>,
    outcomes: Outcomes,
    processes: FxHashMap<u32, Tracked>,
    /// Whether any process has been given stubs, which its children inherit.
    has_patched: bool,
}

impl Patcher {
    pub fn new(context: Context, policy: Policy, builder: Arc<RecordingBuilder>) -> Self {
        Self {
            context,
            policy,
            outcomes: Outcomes::new(builder.clone()),
            builder,
            processes: FxHashMap::default(),
            has_patched: false,
        }
    }

    /// Runs `work` on a process, and reports its failure.
    fn with_process(
        &mut self,
        pid: u32,
        work: impl FnOnce(&mut Self, &mut Tracked) -> Result<(), PatchError>,
    ) {
        let known = self
            .processes
            .remove(&pid)
            .filter(|tracked| !tracked.process.has_ended());
        let mut tracked = match known.map_or_else(|| self.open(pid), Ok) {
            Ok(tracked) => tracked,
            Err(error) => return self.report(pid, &error, false),
        };
        if !tracked.is_refused {
            match work(self, &mut tracked) {
                Ok(()) => {}
                Err(PatchError::Stop(StopError::Busy(_))) => tracked.delay_next_stop(),
                Err(error) => {
                    tracked.is_refused = true;
                    self.report(pid, &error, tracked.process.areas().next().is_some());
                }
            }
        }
        self.processes.insert(pid, tracked);
    }

    fn open(&self, pid: u32) -> Result<Tracked, PatchError> {
        if AttachTarget::find_any(pid)
            .is_some_and(|target| target.has_other_recorder(self.context.session_tag()))
        {
            return Err(PatchError::OtherRecorder);
        }
        let mut process = PatchedProcess::open(pid, &self.context)?;
        process.remove_stale();
        process.free_ended_threads();
        Ok(Tracked {
            process,
            scopes: FxHashMap::default(),
            busy_files: Vec::new(),
            postponed: None,
            is_refused: false,
            is_invited: false,
            next_stop: Instant::now(),
            stop_gap: FIRST_STOP_GAP,
        })
    }

    fn report(&mut self, pid: u32, error: &PatchError, has_stubs: bool) {
        let Ok(program) = std::fs::read_link(format!("/proc/{pid}/exe")).or_else(|_| {
            let command = procfs::command(pid);
            command.first().map(Into::into).ok_or(())
        }) else {
            return;
        };
        let name = program.display();
        match error {
            PatchError::Stop(StopError::Ended) => {}
            _ if has_stubs => self.builder.advise(format!(
                "the patches in {name} stay as they are, even in its hottest functions, because {error}"
            )),
            // The report says so. Nothing is amiss, and the user can do nothing about it.
            PatchError::File(_) => self.outcomes.leave_file(program, error.to_string()),
            _ => {
                self.builder.advise(format!("{name} is not patched, because {error}"));
                self.outcomes.leave_file(program, error.to_string());
            }
        }
    }

    /// Patches what the process should have patched by now. Returns whether it has stubs.
    pub fn patch(&mut self, pid: u32, occasion: Occasion, pause: Pause) -> bool {
        let mut has_stubs = false;
        self.with_process(pid, |this, tracked| {
            this.patch_files(tracked, occasion, pause)?;
            has_stubs = tracked.is_invited;
            Ok(())
        });
        has_stubs
    }

    /// Patches a file that samples have shown to be busy, and the program with it.
    pub fn patch_busy(&mut self, pid: u32, file: Arc<ModuleFile>) {
        self.with_process(pid, |this, tracked| {
            tracked.busy_files.push(file);
            this.patch_files(tracked, Occasion::Chosen, Pause::Felt)
        });
    }

    /// Gives hot functions their own bytes back at the next stop. Each is known by its first site.
    pub fn remove(&mut self, pid: u32, sites: &FxHashSet<u32>) {
        self.with_process(pid, |_, tracked| {
            tracked.process.remove(sites);
            Ok(())
        });
    }

    /// When [`Self::do_due`] next has work.
    pub fn next_due(&self) -> Option<Instant> {
        let waiting = self
            .processes
            .values()
            .filter(|tracked| tracked.is_waiting());
        waiting.map(|tracked| tracked.next_stop).min()
    }

    /// Makes the stops that have waited for their turn.
    pub fn do_due(&mut self) {
        let now = Instant::now();
        let is_due = |tracked: &Tracked| tracked.is_waiting() && tracked.next_stop <= now;
        let due = self.processes.values().filter(|tracked| is_due(tracked));
        for pid in Vec::from_iter(due.map(|tracked| tracked.process.pid)) {
            self.with_process(pid, |this, tracked| {
                match tracked.postponed {
                    Some(occasion) => this.patch_files(tracked, occasion, Pause::Felt)?,
                    None => this.settle(tracked, Pause::Felt)?,
                }
                tracked.delay_next_stop();
                Ok(())
            });
        }
    }

    /// Lets go of the processes and threads that have ended.
    pub fn tidy(&mut self) {
        self.processes
            .retain(|_, tracked| !tracked.process.has_ended());
        for tracked in self.processes.values() {
            tracked.process.free_ended_threads();
        }
    }

    /// Gives every function its own bytes back. `recorded` are the live processes, which may have
    /// inherited patches.
    pub fn restore_all(&mut self, recorded: &[u32]) {
        if !self.has_patched {
            return;
        }
        let pids = FxHashSet::from_iter(self.processes.keys().chain(recorded).copied());
        for pid in pids {
            let known = self
                .processes
                .remove(&pid)
                .filter(|tracked| !tracked.process.has_ended());
            let Ok(Tracked { mut process, .. }) = known.map_or_else(|| self.open(pid), Ok) else {
                continue;
            };
            process.remove_all();
            let began = Instant::now();
            let result = loop {
                match process.settle(&self.context, Pause::Felt) {
                    Err(PatchError::Stop(StopError::Busy(_)))
                        if began.elapsed() < RESTORE_TIMEOUT =>
                    {
                        std::thread::sleep(FIRST_STOP_GAP);
                    }
                    result => break result,
                }
            };
            match result {
                Ok(_) | Err(PatchError::Stop(StopError::Ended)) => {}
                Err(error) => self.builder.advise(format!(
                    "process {pid} keeps its stubs, which are switched off and cost a few ns a call, because {error}"
                )),
            }
        }
        self.context.stopper.finish();
    }

    fn settle(&mut self, tracked: &mut Tracked, pause: Pause) -> Result<(), PatchError> {
        for foreign in tracked.process.settle(&self.context, pause)? {
            let reason = "its code differs from the file's, as under a breakpoint or a uprobe";
            (self.outcomes).leave_function(
                &foreign.file.planned.file,
                foreign.start,
                reason.into(),
            );
        }
        Ok(())
    }

    fn patch_files(
        &mut self,
        tracked: &mut Tracked,
        occasion: Occasion,
        pause: Pause,
    ) -> Result<(), PatchError> {
        tracked.postponed = Some(occasion);
        if occasion == Occasion::NewCode {
            tracked.process.repatch_libraries();
        }
        // An earlier recorder's stubs must be out of use before the process records again.
        self.settle(tracked, pause)?;
        let mut files = tracked.process.loaded_files(&self.context);
        files.retain(|loaded| loaded.file.path.is_absolute() && !loaded.file.is_runtime());
        let scopes = self.choose_scopes(tracked, &files, occasion);
        let mut new_areas = Vec::new();
        for (loaded, &scope) in files.iter().zip(&scopes) {
            if tracked.scopes.get(&(loaded.bias, loaded.file.stamp)) < Some(&scope) {
                new_areas.extend(self.new_area(&tracked.process, loaded, scope));
            }
        }

        let is_preloaded = tracked
            .process
            .runtime
            .is_some_and(|runtime| !runtime.is_injected);
        let with_probes = Vec::from_iter(
            files
                .iter()
                .filter(|loaded| !is_preloaded && preload::has_probes(&loaded.file)),
        );
        let has_stubs = tracked.process.areas().next().is_some();
        if !new_areas.is_empty() || (!tracked.is_invited && (has_stubs || !with_probes.is_empty()))
        {
            self.check_program(&tracked.process, &files)?;
            tracked.process.check()?;
            let mut lookups = self.lookup_areas(&tracked.process, &files, &new_areas);
            lookups.append(&mut new_areas);
            let earlier_areas = tracked.process.areas().count();
            if !tracked.busy_files.is_empty() {
                let inherited = tracked
                    .process
                    .areas()
                    .filter(|_| !tracked.is_invited && !tracked.has_connected());
                let inherited = inherited
                    .flat_map(|area| &area.functions)
                    .map(|it| it.function.clone());
                let new = lookups.iter().flat_map(NewArea::functions);
                inherited
                    .chain(new)
                    .for_each(|function| function.note_lateness());
            }
            self.has_patched = true;
            tracked.process.add_areas(&lookups, &self.context, pause)?;
            tracked.is_invited = true;
            for area in tracked.process.areas().skip(earlier_areas) {
                self.outcomes.add_area(area);
            }
        }
        for loaded in with_probes {
            tracked.process.connect_probes(loaded, &self.context)?;
        }
        for (loaded, scope) in files.iter().zip(scopes) {
            let known = tracked
                .scopes
                .entry((loaded.bias, loaded.file.stamp))
                .or_insert(scope);
            *known = scope.max(*known);
        }
        tracked.postponed = None;
        self.settle(tracked, pause)
    }

    /// One for each of `files`.
    fn choose_scopes(
        &self,
        tracked: &Tracked,
        files: &[LoadedFile],
        occasion: Occasion,
    ) -> Vec<Scope> {
        let pid = tracked.process.pid;
        let program = tracked.process.program();
        let is_preloaded = tracked
            .process
            .runtime
            .is_some_and(|runtime| !runtime.is_injected);
        let facts = Vec::from_iter(files.iter().map(|LoadedFile { file, .. }| {
            FileFacts {
                name: file
                    .path
                    .file_name()
                    .and_then(|name| name.to_str())
                    .unwrap_or_default(),
                is_program: is_same_file(file, program.as_ref()),
                is_c_library: file.is_c_library(),
                is_installed: SYSTEM_FOLDERS
                    .iter()
                    .any(|folder| file.path.starts_with(folder)),
                calls_hooks: is_preloaded && file.calls_hooks(),
                is_busy: tracked
                    .busy_files
                    .iter()
                    .any(|busy| busy.stamp == file.stamp),
            }
        }));
        let process = ProcessFacts {
            occasion,
            is_command: procfs::status_number(pid, "PPid") == Some(std::process::id()),
            program: facts
                .iter()
                .copied()
                .find(|file| file.is_program)
                .unwrap_or_default(),
        };
        facts
            .iter()
            .map(|file| self.policy.scope(&process, file))
            .collect()
    }

    /// Refuses a program that needs to know every address that a thread can be at, in any library too.
    fn check_program(
        &self,
        process: &PatchedProcess,
        files: &[LoadedFile],
    ) -> Result<(), FileError> {
        let program = process.program();
        let loaded = files
            .iter()
            .find(|loaded| is_same_file(&loaded.file, program.as_ref()));
        let code = loaded.and_then(|loaded| self.context.selection.catalog.code(&loaded.file).ok());
        match code.and_then(|code| ElfFile::parse(&code.bytes).err()) {
            Some(refusal @ (FileRefusal::Go | FileRefusal::ReadsCode(_))) => Err(refusal.into()),
            _ => Ok(()),
        }
    }

    /// The functions of `scope` that the process has no stubs for yet.
    fn new_area(
        &mut self,
        process: &PatchedProcess,
        loaded: &LoadedFile,
        scope: Scope,
    ) -> Option<NewArea> {
        let selection = self.context.selection.clone();
        let kept = if scope >= Scope::Kept {
            selection.kept_in(&loaded.file)
        } else {
            Vec::new()
        };
        let is_wanted = match scope {
            Scope::Lookups | Scope::Whole => true,
            Scope::Probed | Scope::Kept => {
                !kept.is_empty() || selection.has_probed_in(&loaded.file)
            }
        };
        if !is_wanted {
            return None;
        }
        let planned = match selection.catalog.plan(&loaded.file) {
            Ok(planned) => planned,
            Err(error) => {
                self.outcomes
                    .leave_file(loaded.file.path.clone(), error.to_string());
                return None;
            }
        };
        if scope > Scope::Lookups {
            // The drain thread needs the names as soon as the stubs run, and cannot wait for them.
            loaded
                .file
                .binary
                .iter()
                .for_each(taillight_symbols::Binary::load_symbols);
        }
        if scope == Scope::Whole {
            self.outcomes.add_refusals(&planned);
        }
        for named in kept {
            let reason = match planned.function_at(named.start.0) {
                Some(function) => reason_to_leave(&function).map(String::from),
                None => Some(planned.refusal_at(named.start.0)),
            };
            if let Some(reason) = reason {
                self.outcomes
                    .leave_function(&loaded.file, named.start.0, reason);
            }
        }

        let mut functions = selection.functions(&planned, scope);
        let file = PlacedFile {
            planned,
            bias: loaded.bias,
        };
        for area in process.areas().filter(|area| area.file.is_same_as(&file)) {
            functions.retain(|index| area.listed.binary_search(index).is_err());
        }
        (!functions.is_empty()).then_some(NewArea { file, functions })
    }

    /// The areas that let unwinders pass through stubs, for the files that get no other area now.
    fn lookup_areas(
        &mut self,
        process: &PatchedProcess,
        files: &[LoadedFile],
        others: &[NewArea],
    ) -> Vec<NewArea> {
        let program = process.program();
        let mut areas = Vec::new();
        for loaded in files {
            let file = &loaded.file;
            let is_candidate = is_same_file(file, program.as_ref())
                || UNWINDER_FILES
                    .iter()
                    .any(|prefix| file.has_name_starting(prefix));
            if is_candidate
                && !others.iter().any(|other| other.file.bias == loaded.bias)
                && (self.context.selection.catalog.code(file))
                    .is_ok_and(|code| !code.lookups.is_empty())
            {
                areas.extend(self.new_area(process, loaded, Scope::Lookups));
            }
        }
        areas
    }
}
