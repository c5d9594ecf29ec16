//! Goes through the files that a process has loaded, and gives each the stubs that it should have by now.

use taillight_builder::address_space::LoadedFile;
use taillight_builder::procfs;
use taillight_planner::{ElfFile, FileRefusal};

use super::{LoadKey, Patcher, Tracked};
use crate::preload;
use crate::tracing::connect::attach::AttachTarget;
use crate::tracing::stubs::area::PlacedFile;
use crate::tracing::stubs::context::Pause;
use crate::tracing::stubs::error::{FileError, PatchError};
use crate::tracing::stubs::policy::{FileFacts, Occasion, ProcessFacts, Scope};
use crate::tracing::stubs::process::{NewArea, PatchedProcess};
use crate::tracing::stubs::selection::traceable;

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

impl Patcher {
    pub(super) fn patch_files(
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
        let may_call_hooks = may_call_hooks(tracked, &files, occasion);
        files.retain(|loaded| loaded.file.path.is_absolute() && !loaded.file.is_runtime());
        let scopes = self.choose_scopes(tracked, &files, occasion, may_call_hooks);
        let mut new_areas = Vec::new();
        for (loaded, &scope) in files.iter().zip(&scopes) {
            if tracked.scopes.get(&LoadKey::of(loaded)) < Some(&scope) {
                new_areas.extend(self.new_area(&tracked.process, loaded, scope));
            }
        }

        let is_preloaded = tracked.process.is_preloaded();
        let with_probes = Vec::from_iter(
            files
                .iter()
                .filter(|loaded| !is_preloaded && preload::has_probes(&loaded.file)),
        );
        let has_stubs = tracked.process.areas().next().is_some();
        if !new_areas.is_empty() || (!tracked.is_invited && (has_stubs || !with_probes.is_empty()))
        {
            self.add_areas(tracked, &files, new_areas, pause)?;
        }
        for loaded in with_probes {
            tracked.process.connect_probes(loaded, &self.context)?;
        }
        for (loaded, scope) in files.iter().zip(scopes) {
            let known = tracked.scopes.entry(LoadKey::of(loaded)).or_insert(scope);
            *known = scope.max(*known);
        }
        tracked.postponed = None;
        self.settle(tracked, pause)
    }

    /// Gives the process `wanted`, with what unwinders need besides, and invites it to connect.
    fn add_areas(
        &mut self,
        tracked: &mut Tracked,
        files: &[LoadedFile],
        wanted: Vec<NewArea>,
        pause: Pause,
    ) -> Result<(), PatchError> {
        self.check_program(&tracked.process, files)?;
        tracked.process.check()?;
        let mut areas = self.lookup_areas(&tracked.process, files, &wanted);
        areas.extend(wanted);
        if !tracked.busy_files.is_empty() {
            note_lateness(tracked, &areas);
        }
        self.has_patched = true;
        tracked.process.add_areas(&areas, &self.context, pause)?;
        tracked.is_invited = true;
        Ok(())
    }

    /// One for each of `files`.
    fn choose_scopes(
        &self,
        tracked: &Tracked,
        files: &[LoadedFile],
        occasion: Occasion,
        may_call_hooks: bool,
    ) -> Vec<Scope> {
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
        let loaded = files.iter().find(|loaded| process.is_program(&loaded.file));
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
        for named in &kept {
            if let Err(reason) = traceable(&planned, named.start) {
                self.outcomes
                    .leave_function(&loaded.file, named.start.0, reason);
            }
        }

        let mut functions = selection.functions(&planned, scope, &kept);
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
            let is_candidate = process.is_program(file)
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

/// Marks the functions whose first calls in a busy process were not timed.
fn note_lateness(tracked: &Tracked, new_areas: &[NewArea]) {
    for function in new_areas.iter().flat_map(NewArea::functions) {
        function.note_lateness();
    }
    // The stubs that a child has inherited record nothing until it connects.
    if !tracked.is_invited && !tracked.has_connected() {
        for inherited in tracked.process.areas().flat_map(|area| &area.functions) {
            inherited.function.note_lateness();
        }
    }
}

/// Whether any of the process's files may call hooks that reach a preloaded runtime. Asking each file
/// takes milliseconds.
fn may_call_hooks(tracked: &Tracked, files: &[LoadedFile], occasion: Occasion) -> bool {
    match occasion {
        // The runtime has asked for the patches, and has told of its hooks by then.
        Occasion::NewCode => {
            tracked.process.is_preloaded()
                && AttachTarget::find_any(tracked.process.pid)
                    .is_none_or(|target| target.is_instrumented())
        }
        // The runtime may have yet to start.
        Occasion::Chosen => files.iter().any(|loaded| loaded.file.is_runtime()),
    }
}
