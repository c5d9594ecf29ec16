//! Tells the recording what was patched in each file, and why the rest was left alone.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use taillight_builder::builder::RecordingBuilder;
use taillight_builder::modules::ModuleFile;
use taillight_recording::{FilePatches, UnpatchedFunction};
use taillight_symbols::FileAddress;

use super::area::Area;
use super::catalog::PlannedFile;
use super::selection::is_timed;

/// What became of one file's functions, over all processes. Each function is keyed by its start address.
#[derive(Default)]
struct FileOutcome {
    patched: BTreeSet<u64>,
    left_alone: BTreeMap<u64, String>,
}

pub struct Outcomes {
    builder: Arc<RecordingBuilder>,
    files: FxHashMap<PathBuf, FileOutcome>,
}

impl Outcomes {
    pub fn new(builder: Arc<RecordingBuilder>) -> Self {
        Self {
            builder,
            files: FxHashMap::default(),
        }
    }

    /// Notes the functions of a new area.
    pub fn add_area(&mut self, area: &Area) {
        let traced = area.functions.iter().filter(|it| is_timed(&it.function));
        if traced.clone().next().is_none() && area.failed.is_empty() {
            return;
        }
        self.change(&area.file.planned.file, |outcome| {
            outcome
                .patched
                .extend(traced.map(|it| it.function.plan().start));
            let failed = area.failed.iter();
            outcome
                .left_alone
                .extend(failed.map(|it| (it.start, it.reason.to_string())));
        });
    }

    /// Notes the functions that have no plan, in a file that is patched whole.
    pub fn add_refusals(&mut self, planned: &PlannedFile) {
        let refused = planned.plan.refused.iter();
        self.change(&planned.file, |outcome| {
            outcome
                .left_alone
                .extend(refused.map(|it| (it.start, it.reason.to_string())));
        });
    }

    pub fn leave_function(&mut self, file: &ModuleFile, start: u64, reason: String) {
        self.change(file, |outcome| {
            outcome.patched.remove(&start);
            outcome.left_alone.insert(start, reason);
        });
    }

    /// Says why a file is left to samples, unless another process has it patched.
    pub fn leave_file(&self, path: PathBuf, reason: String) {
        if self
            .files
            .get(&path)
            .is_none_or(|outcome| outcome.patched.is_empty())
        {
            self.builder.file_patches(FilePatches {
                path: path.to_string_lossy().into(),
                refusal: Some(reason),
                ..FilePatches::default()
            });
        }
    }

    /// Applies `change` to the file's outcome. If either count has changed, writes the outcome to the
    /// recording again.
    fn change(&mut self, file: &ModuleFile, change: impl FnOnce(&mut FileOutcome)) {
        let outcome = self.files.entry(file.path.clone()).or_default();
        let sizes = |outcome: &FileOutcome| [outcome.patched.len(), outcome.left_alone.len()];
        let earlier = sizes(outcome);
        change(outcome);
        if sizes(outcome) == earlier {
            return;
        }
        let unpatched = outcome
            .left_alone
            .iter()
            .map(|(&start, reason)| UnpatchedFunction {
                name: file.name_or_address(FileAddress(start)),
                reason: reason.clone(),
            });
        self.builder.file_patches(FilePatches {
            path: file.path.to_string_lossy().into(),
            patched: outcome.patched.len() as u64,
            unpatched: unpatched.collect(),
            ..FilePatches::default()
        });
    }
}
