//! Decides which functions of a file to patch, and what their sites read.

mod advice;
mod ahead;
mod probed;

use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};
use taillight_analysis::Patterns;
use taillight_analysis::mpi::{self, MpiCall};
use taillight_builder::modules::{ModuleFile, ModuleFiles};
use taillight_recording::{Calls, Patches, Settings};
use taillight_runtime::abi::{ValueRead, stub_flag};
use taillight_symbols::{FileAddress, FileVersion};

use super::assembly::lookup_kind;
use super::catalog::{Catalog, PlannedFile, SiteRole, StubFunction};
use super::named_value::{NamedValue, split_value};
use super::policy::Scope;
use crate::error::Error;
use crate::launchers::is_launcher;
use crate::named_functions::{self, Copies, NamedFunction, UprobedFunction};
use crate::options::Options;

use advice::Advice;
use ahead::StubsAhead;

/// What the flags select. It never changes.
pub struct Selection {
    pub catalog: Catalog,
    pub ahead: StubsAhead,
    keep: Patterns,
    /// The patterns of `keep` that name one function. Only those reach into the C library.
    exact_keep: Patterns,
    has_keep: bool,
    /// Whether the blocking calls of an MPI library are patched as those of `--keep` are.
    times_mpi: bool,
    skip: Patterns,
    /// The functions that `compare` mutes in all its runs.
    muted: Vec<String>,
    has_skip: bool,
    /// The first site of each function that `--probe` or `--value` names, and of its tail callees.
    probed: FxHashSet<u32>,
    probed_files: FxHashMap<Option<FileVersion>, Arc<PlannedFile>>,
    pub values: Vec<NamedValue>,
    pub uprobed: Vec<UprobedFunction>,
    pub advice: Advice,
}

/// What can time a named function here.
pub struct ProbeSupport {
    /// Why no process will be patched, if that is known.
    pub obstacle: Option<String>,
    pub has_uprobes: bool,
}

impl Selection {
    /// Finds the functions and values that flags name, and plans their files.
    pub fn new(
        options: &Options,
        files: &ModuleFiles,
        support: &ProbeSupport,
    ) -> Result<Self, Error> {
        let settings = &options.settings;
        let triggers = settings.triggers.iter().map(|trigger| &trigger.name);
        let keep = Vec::from_iter(settings.keep.iter().chain(triggers));
        let muted = settings.muted.clone().unwrap_or_default();
        let mut selection = Self {
            catalog: Catalog::default(),
            ahead: StubsAhead::default(),
            keep: Patterns::new(&keep),
            exact_keep: Patterns::new(keep.iter().filter(|glob| !glob.contains(['*', '?']))),
            has_keep: !keep.is_empty(),
            times_mpi: options.rank.is_some() && settings.patches == Patches::All,
            skip: Patterns::new(&settings.skip),
            has_skip: !settings.skip.is_empty() || !muted.is_empty(),
            muted,
            probed: FxHashSet::default(),
            probed_files: FxHashMap::default(),
            values: Vec::new(),
            uprobed: Vec::new(),
            advice: Advice::default(),
        };
        if settings.probes.is_empty() && settings.values.is_empty() {
            return Ok(selection);
        }
        let target_files = named_functions::target_files(options, files);
        let resolve = |argument: &str, copies| {
            named_functions::resolve(argument, copies, &target_files, files)
        };
        for argument in &settings.values {
            let refuse =
                |reason| Error::Refused(format!("cannot record the value {argument}: {reason}"));
            let (function, what) = split_value(argument).map_err(refuse)?;
            if settings.patches == Patches::None {
                return Err(refuse(
                    "that takes a patch, which --calls compiled forbids".into(),
                ));
            }
            if let Some(obstacle) = &support.obstacle {
                return Err(refuse(format!("that takes a patch, and {obstacle}")));
            }
            for function in resolve(function, Copies::Refused).map_err(refuse)? {
                selection.add_value(&function, what).map_err(refuse)?;
            }
        }
        for argument in &settings.probes {
            let refuse = |reason| Error::Refused(format!("cannot probe {argument}: {reason}"));
            let functions = resolve(argument, Copies::Accepted).map_err(refuse)?;
            let is_glob = argument.contains(['*', '?']);
            selection.add_probe(functions, is_glob, settings.patches, support);
        }
        Ok(selection)
    }

    /// A selection of nothing.
    pub fn empty() -> Self {
        let options = Options::default();
        let support = ProbeSupport {
            obstacle: None,
            has_uprobes: false,
        };
        Self::new(&options, &ModuleFiles::default(), &support).expect("it names no function")
    }

    /// Whether processes have to wait for their patches whenever they load code.
    pub fn wants_all_code(&self, settings: &Settings) -> bool {
        settings.calls == Calls::All
            || settings.patches == Patches::Early
            || self.has_keep
            || !self.probed.is_empty()
    }

    /// Whether `program` may have anything patched before it has proved busy.
    pub fn may_patch_at_start(&self, program: &ModuleFile) -> bool {
        !is_launcher(&program.path) || self.has_keep || self.has_probed_in(program)
    }

    /// Why no function of `file` can be patched, if that is so.
    pub fn refusal_of(&self, file: &Arc<ModuleFile>) -> Option<String> {
        self.catalog.plan(file).err().map(|error| error.to_string())
    }

    /// Whether `--probe` or `--value` names the function, which is then never muted.
    pub fn is_probed(&self, function: &StubFunction) -> bool {
        self.probed.contains(&function.sites().start)
    }

    /// As [`Self::is_probed`], for the function at `start`. If that function also calls compiled hooks,
    /// their records are skipped, so that no call is recorded twice.
    pub fn is_probed_at(&self, file: &ModuleFile, start: FileAddress) -> bool {
        let planned = self.probed_files.get(&file.stamp);
        (planned.and_then(|planned| planned.function_at(start.0)))
            .is_some_and(|function| self.is_probed(&function))
    }

    /// The functions of `file` that `--keep` or a trigger names.
    pub fn kept_in(&self, file: &Arc<ModuleFile>) -> Vec<NamedFunction> {
        let mut kept = Vec::new();
        if mpi::LIBRARY_PREFIXES
            .iter()
            .any(|prefix| file.has_name_starting(prefix))
            && self.times_mpi
        {
            kept.extend(
                named_functions::functions_in(file)
                    .filter(|it| MpiCall::of(&it.name).is_some() && !self.skip.matches(&it.name)),
            );
        }
        if !self.has_keep {
            return kept;
        }
        let patterns = if file.is_c_library() {
            &self.exact_keep
        } else {
            &self.keep
        };
        kept.extend(named_functions::matching(file, patterns));
        kept
    }

    pub fn has_probed_in(&self, file: &ModuleFile) -> bool {
        self.probed_files.contains_key(&file.stamp)
    }

    /// The sorted indices of the functions to patch: those of `scope`, and `kept`.
    pub fn functions(
        &self,
        planned: &Arc<PlannedFile>,
        scope: Scope,
        kept: &[NamedFunction],
    ) -> Vec<u32> {
        let kept = with_tail_callees(
            kept.iter()
                .filter_map(|named| planned.function_at(named.start.0)),
        );
        let kept = FxHashSet::from_iter(kept.iter().map(|function| function.plan().start));
        let mut skipped = FxHashSet::default();
        if scope == Scope::Whole {
            skipped.extend(
                self.skipped_in(&planned.file)
                    .iter()
                    .map(|named| named.start.0),
            );
        }
        let is_wanted = |function: &StubFunction| {
            let start = function.plan().start;
            let is_traced = (scope == Scope::Whole && !skipped.contains(&start))
                || kept.contains(&start)
                || (scope >= Scope::Probed && self.is_probed(function));
            lookup_kind(function).is_some() || (is_traced && why_never_traced(function).is_none())
        };
        planned
            .functions()
            .filter(is_wanted)
            .map(|function| function.index as u32)
            .collect()
    }

    /// Whether `pattern`, of `--skip`, has kept a function from being patched.
    pub fn has_skipped(&self, pattern: &str) -> bool {
        !self.skip.unmatched().any(|unmatched| unmatched == pattern)
    }

    fn skipped_in(&self, file: &Arc<ModuleFile>) -> Vec<NamedFunction> {
        if !self.has_skip {
            return Vec::new();
        }
        let mut skipped = named_functions::matching(file, &self.skip);
        if !self.muted.is_empty() {
            skipped.extend(
                named_functions::functions_in(file).filter(|it| self.muted.contains(&it.name)),
            );
        }
        skipped
    }

    /// The [`stub_flag`]s of a site. `is_counted` says that its function's hooks read counters.
    pub fn flags(&self, function: &StubFunction, role: SiteRole, is_counted: bool) -> u32 {
        let has_values = self
            .values
            .iter()
            .any(|value| value.site() == function.site(role));
        let flags = (u32::from(has_values) * stub_flag::VALUES)
            | (u32::from(is_counted) * stub_flag::COUNTERS);
        match role {
            _ if flags == 0 => 0,
            SiteRole::Entry => flags,
            _ => flags | stub_flag::READS_FIRST,
        }
    }

    /// How the runtime is to read each value.
    pub fn value_reads(&self) -> Vec<ValueRead> {
        (0..)
            .zip(&self.values)
            .map(|(id, value)| value.read(id))
            .collect()
    }
}

/// `functions`, and those that their tail calls lead to.
fn with_tail_callees(functions: impl IntoIterator<Item = StubFunction>) -> Vec<StubFunction> {
    let mut unvisited = Vec::from_iter(functions);
    let mut seen = FxHashSet::default();
    let mut all = Vec::new();
    while let Some(function) = unvisited.pop() {
        if seen.insert(function.index) {
            let targets = function.plan().tail_targets.iter();
            unvisited.extend(targets.filter_map(|&target| function.planned.function_at(target)));
            all.push(function);
        }
    }
    all
}

/// The function that starts at `start`, or why it cannot be traced.
pub fn traceable(planned: &Arc<PlannedFile>, start: FileAddress) -> Result<StubFunction, String> {
    let function = (planned.function_at(start.0)).ok_or_else(|| planned.refusal_at(start.0))?;
    why_never_traced(&function).map_or(Ok(function), |reason| Err(reason.into()))
}

/// Whether the function's stub times its calls. The stubs of system calls and of an unwinder's look-up
/// functions do not.
pub fn is_timed(function: &StubFunction) -> bool {
    !function.is_system_call() && why_never_traced(function).is_none()
}

/// Why a function that has a plan is never traced.
pub fn why_never_traced(function: &StubFunction) -> Option<&'static str> {
    if lookup_kind(function).is_some() {
        return Some("unwinders find the stubs through it");
    }
    let callees = &function.planned.code.runtime_callees;
    callees
        .contains(&function.plan().start)
        .then_some("Taillight's own hook calls it")
}
