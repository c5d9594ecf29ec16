//! Goes through the files that a process has loaded, and gives each the stubs that it should have by now.

use taillight_builder::address_space::LoadedFile;
use taillight_builder::modules::ModuleFile;
use taillight_builder::procfs;
use taillight_planner::{ElfFile, FileRefusal};

use super::{Coverage, LoadKey, Patcher, TrackedProcess};
use crate::preload;
use crate::tracing::connect::attach::AttachTarget;
use crate::tracing::stubs::area::PlacedFile;
use crate::tracing::stubs::context::Pause;
use crate::tracing::stubs::error::{FileError, PatchError};
use crate::tracing::stubs::policy::{FileFacts, Occasion, ProcessFacts, Scope};
use crate::tracing::stubs::process::{NewArea, PatchedProcess};
use crate::tracing::stubs::selection::{is_timed, traceable};

/// The files that may have the functions through which unwinders look up addresses, besides the program.
const UNWINDER_FILES: [&str; 4] = ["ld-", "libc.", "libc-", "libgcc_s"];
/// The files whose system calls are traced even if none of their functions are.
const SYSTEM_CALL_FILES: [&str; 4] = ["libc.", "libc-", "libpthread", "ld-musl"];
const SYSTEM_FOLDERS: [&str; 6] = [
    "/bin",
    "/sbin",
    "/usr/bin",
    "/usr/sbin",
    "/usr/lib",
    "/usr/libexec",
];

impl Patcher {
    /// Gives each loaded file the stubs that the policy now wants, and patches their functions.
    /// After an error, `tracked.postponed` stays set, so that this can be tried again.
    pub(super) fn patch_files(
        &mut self,
        tracked: &mut TrackedProcess,
        occasion: Occasion,
        pause: Pause,
    ) -> Result<(), PatchError> {
        tracked.postponed = Some(occasion);
        if occasion == Occasion::NewCode {
            tracked.process.repatch_libraries();
        }
        // An earlier recorder's stubs must be out of use before the process records again.
        self.apply_pending(tracked, pause)?;
        let mut files = tracked.process.loaded_files(&self.context);
        let may_call_hooks = may_call_hooks(tracked, &files, occasion);
        files.retain(|loaded| loaded.file.path.is_absolute() && !loaded.file.is_runtime());
        let coverages = self.choose_coverages(tracked, &files, occasion, may_call_hooks);
        let mut new_areas = Vec::new();
        for (loaded, &coverage) in files.iter().zip(&coverages) {
            if tracked.coverages.get(&LoadKey::of(loaded)) != Some(&coverage) {
                new_areas.extend(self.new_area(&tracked.process, loaded, coverage));
            }
        }

        tracked.wants_functions |= new_areas
            .iter()
            .flat_map(NewArea::functions)
            .any(|function| is_timed(&function));

        let is_preloaded = tracked.process.is_preloaded();
        let with_probes = Vec::from_iter(
            files
                .iter()
                .filter(|loaded| !is_preloaded && preload::has_probes(&loaded.file)),
        );
        let has_stubs = tracked.process.areas().next().is_some();
        if !new_areas.is_empty() || (!tracked.is_invited && (has_stubs || !with_probes.is_empty()))
        {
            self.add_areas(tracked, &files, new_areas, occasion, pause)?;
        }
        for loaded in with_probes {
            tracked.process.connect_probes(loaded, &self.context)?;
        }
        tracked
            .coverages
            .extend(files.iter().map(LoadKey::of).zip(coverages));
        tracked.postponed = None;
        self.apply_pending(tracked, pause)
    }

    /// Adds the `wanted` areas to the process, and those that redirect unwinders' look-ups. The process
    /// then connects to the recorder when it first runs a stub.
    fn add_areas(
        &mut self,
        tracked: &mut TrackedProcess,
        files: &[LoadedFile],
        wanted: Vec<NewArea>,
        occasion: Occasion,
        pause: Pause,
    ) -> Result<(), PatchError> {
        self.check_program(&tracked.process, files)?;
        tracked.process.check_patchable()?;
        let mut areas = self.lookup_areas(&tracked.process, files, &wanted);
        areas.extend(wanted);
        if !tracked.busy_files.is_empty() || occasion == Occasion::Lasting {
            mark_late(tracked, &areas);
        }
        self.has_patched = true;
        tracked.process.add_areas(&areas, &self.context, pause)?;
        tracked.is_invited = true;
        Ok(())
    }

    /// The coverage that each of `files` should have. A file's coverage never shrinks.
    fn choose_coverages(
        &self,
        tracked: &TrackedProcess,
        files: &[LoadedFile],
        occasion: Occasion,
        may_call_hooks: bool,
    ) -> Vec<Coverage> {
        let pid = tracked.process.pid;
        let facts = Vec::from_iter(files.iter().map(|LoadedFile { file, .. }| {
            FileFacts {
                name: file
                    .path
                    .file_name()
                    .and_then(|name| name.to_str())
                    .unwrap_or_default(),
                is_program: tracked.process.is_program(file),
                is_c_library: file.is_c_library(),
                is_installed: SYSTEM_FOLDERS
                    .iter()
                    .any(|folder| file.path.starts_with(folder)),
                calls_hooks: may_call_hooks && file.calls_hooks(),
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
        // The user has not asked for system calls, so a process that would be refused is skipped silently.
        let may_be_patched = || {
            tracked.process.check_patchable().is_ok()
                && self.check_program(&tracked.process, files).is_ok()
        };
        let wants_system_calls = tracked.has_system_calls()
            || (self.policy.wants_system_calls(&process) && may_be_patched());
        let is_dynamic = facts.iter().any(|file| file.is_c_library);
        let coverage_of = |(loaded, facts): (&LoadedFile, &FileFacts)| {
            let known = tracked.coverages.get(&LoadKey::of(loaded));
            let scope = self.policy.scope(&process, facts);
            let scope = known.map_or(scope, |known| known.scope.max(scope));
            let file = &loaded.file;
            // `pthread_cancel` unwinds a thread from within a system call, and so through the call's stub.
            let can_unwind = || is_dynamic || self.has_lookups(file);
            let makes_calls = has_name_among(file, &SYSTEM_CALL_FILES);
            Coverage {
                scope,
                system_calls: wants_system_calls
                    && (makes_calls || (scope == Scope::Whole && can_unwind())),
            }
        };
        files.iter().zip(&facts).map(coverage_of).collect()
    }

    /// Whether the file defines a function through which an unwinder looks up addresses.
    fn has_lookups(&self, file: &ModuleFile) -> bool {
        let code = self.context.selection.catalog.code(file);
        code.is_ok_and(|code| !code.lookups.is_empty())
    }

    /// Refuses a program that would break on finding a thread in a stub, as a Go program would. Its
    /// libraries must then stay unpatched too.
    fn check_program(
        &self,
        process: &PatchedProcess,
        files: &[LoadedFile],
    ) -> Result<(), FileError> {
        let loaded = files.iter().find(|loaded| process.is_program(&loaded.file));
        let code = loaded.and_then(|loaded| self.context.selection.catalog.code(&loaded.file).ok());
        match code.and_then(|code| ElfFile::parse(&code.bytes).err()) {
            Some(refusal @ (FileRefusal::Go | FileRefusal::ReadsCode(_))) => Err(refusal.into()),
            _ => Ok(()),
        }
    }

    /// The functions and system calls of `coverage` that the process has no stubs for yet.
    fn new_area(
        &mut self,
        process: &PatchedProcess,
        loaded: &LoadedFile,
        coverage: Coverage,
    ) -> Option<NewArea> {
        let scope = coverage.scope;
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
        if !is_wanted && !coverage.system_calls {
            return None;
        }
        let planned = match selection.catalog.plan(&loaded.file) {
            Ok(planned) => planned,
            Err(_) if !is_wanted => return None,
            Err(error) => {
                self.outcomes
                    .leave_file(loaded.file.path.clone(), error.to_string());
                return None;
            }
        };
        if is_wanted
            && scope > Scope::Lookups
            && let Ok(binary) = &loaded.file.binary
        {
            // The drain thread needs the names as soon as the stubs run, and cannot wait for them.
            binary.load_symbols();
        }
        if scope == Scope::Whole {
            self.outcomes.add_refusals(&planned);
        }
        for named in &kept {
            if let Err(reason) = traceable(&planned, named.start) {
                self.outcomes
                    .leave_function(&loaded.file, named.start.0, reason);
            }
        }

        let mut functions = selection.functions(&planned, scope, &kept);
        if coverage.system_calls {
            functions.extend(planned.system_calls());
        }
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
        let mut areas = Vec::new();
        // A preloaded runtime stands in for the C library's function.
        for loaded in files
            .iter()
            .filter(|it| !(process.is_preloaded() && it.file.is_c_library()))
        {
            let file = &loaded.file;
            let is_candidate = process.is_program(file) || has_name_among(file, &UNWINDER_FILES);
            if is_candidate
                && !others.iter().any(|other| other.file.bias == loaded.bias)
                && self.has_lookups(file)
            {
                let coverage = Coverage {
                    scope: Scope::Lookups,
                    system_calls: false,
                };
                areas.extend(self.new_area(process, loaded, coverage));
            }
        }
        areas
    }
}

/// Whether the file's name starts with one of `prefixes`.
fn has_name_among(file: &ModuleFile, prefixes: &[&str]) -> bool {
    prefixes.iter().any(|prefix| file.has_name_starting(prefix))
}

/// Marks the functions whose first calls in a busy process were not timed.
fn mark_late(tracked: &TrackedProcess, new_areas: &[NewArea]) {
    for function in new_areas.iter().flat_map(NewArea::functions) {
        function.mark_late();
    }
    // The stubs that a child has inherited record nothing until it connects.
    if !tracked.is_invited && !tracked.has_connected() {
        for inherited in tracked.process.areas().flat_map(|area| &area.functions) {
            inherited.function.mark_late();
        }
    }
}

/// Whether any of the process's files may call hooks that reach a preloaded runtime. Asking each file
/// takes milliseconds.
fn may_call_hooks(tracked: &TrackedProcess, files: &[LoadedFile], occasion: Occasion) -> bool {
    match occasion {
        // A preloaded runtime notes whether it has seen hooks before it asks for patches.
        Occasion::NewCode => {
            tracked.process.is_preloaded()
                && AttachTarget::find_any(tracked.process.pid)
                    .is_none_or(|target| target.is_instrumented())
        }
        // The runtime may have yet to start.
        Occasion::Chosen | Occasion::Lasting => files.iter().any(|loaded| loaded.file.is_runtime()),
    }
}
