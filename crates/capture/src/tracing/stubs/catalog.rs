//! The files that one recording has planned, and the numbers of their stubs' sites.
//!
//! A site has one number in every process. So a record can be read with no knowledge of its process,
//! which may be a forked child that has ended by then.

use std::ops::Range;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, OnceLock};

use rustc_hash::FxHashMap;
use taillight_builder::builder::lock;
use taillight_builder::modules::ModuleFile;
use taillight_planner::{ElfFile, FileRefusal, FunctionPlan, Plan};
use taillight_runtime::abi::{CallKind, FIRST_FUNCTION_SITE, STUB_SITES};
use taillight_symbols::{FileAddress, FileVersion};

use super::code_file::CodeFile;
use super::error::FileError;
use super::plan_cache::{PlanCache, PlanKey};

/// What a stub's site reports.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SiteRole {
    Entry,
    Return,
    /// A tail call of code that is not patched with the function.
    Jump,
    /// A tail call of the patched function that starts at `target`.
    TailCall {
        target: u64,
    },
}

/// A function's sites start with these. Those of its direct tail calls follow.
const FIXED_ROLES: [SiteRole; 3] = [SiteRole::Entry, SiteRole::Return, SiteRole::Jump];

/// A file with its plan.
pub struct PlannedFile {
    pub file: Arc<ModuleFile>,
    pub code: Arc<CodeFile>,
    pub plan: Plan,
    /// The first site of each function, and then the end of the last one's.
    first_sites: Vec<u32>,
    /// One for each function, and for each system call.
    histories: Vec<History>,
}

/// What has happened to a function in any process.
#[derive(Default)]
struct History {
    /// The function was patched only after it may have run, so its first calls may be missing.
    was_late: AtomicBool,
    was_removed: AtomicBool,
}

impl PlannedFile {
    /// The function that starts at `start`, if it can be patched.
    pub fn function_at(self: &Arc<Self>, start: u64) -> Option<StubFunction> {
        let functions = &self.plan.functions;
        let index = functions
            .binary_search_by_key(&start, |function| function.start)
            .ok()?;
        self.function(index)
    }

    /// How many functions and system calls can be patched. The system calls are numbered last.
    pub fn count(&self) -> usize {
        self.histories.len()
    }

    pub fn system_calls(&self) -> Range<u32> {
        self.plan.functions.len() as u32..self.count() as u32
    }

    pub fn plan_of(&self, index: usize) -> &FunctionPlan {
        let functions = &self.plan.functions;
        functions
            .get(index)
            .unwrap_or_else(|| &self.plan.system_calls[index - functions.len()])
    }

    pub fn function(self: &Arc<Self>, index: usize) -> Option<StubFunction> {
        (index < self.count()).then(|| StubFunction {
            planned: self.clone(),
            index,
        })
    }

    pub fn functions(self: &Arc<Self>) -> impl Iterator<Item = StubFunction> {
        (0..self.plan.functions.len()).filter_map(|index| self.function(index))
    }

    /// The file's own bytes.
    pub fn original(&self, address: u64, length: usize) -> Option<&[u8]> {
        let binary = self.file.binary.as_ref().ok()?;
        let offset = binary.offset_of(FileAddress(address))? as usize;
        self.code.bytes.get(offset..)?.get(..length)
    }

    /// Why [`Self::function_at`] has no function at `start`.
    pub fn refusal_at(&self, start: u64) -> String {
        let mut refused = self.plan.refused.iter();
        match refused.find(|function| function.start == start) {
            Some(function) => function.reason.to_string(),
            None => "the unwind information shows no function that starts there".into(),
        }
    }
}

/// A function that can be patched, or a system call.
#[derive(Clone)]
pub struct StubFunction {
    pub planned: Arc<PlannedFile>,
    /// In the plan's functions, and then its system calls.
    pub index: usize,
}

impl StubFunction {
    pub fn plan(&self) -> &FunctionPlan {
        self.planned.plan_of(self.index)
    }

    pub fn is_system_call(&self) -> bool {
        self.index >= self.planned.plan.functions.len()
    }

    /// The numbers of the function's sites. The first is the entry's site, and also serves as the
    /// function's id. A system call has no sites.
    pub fn sites(&self) -> Range<u32> {
        if self.is_system_call() {
            return 0..0;
        }
        self.planned.first_sites[self.index]..self.planned.first_sites[self.index + 1]
    }

    fn roles(&self) -> impl Iterator<Item = SiteRole> {
        let targets = self.plan().tail_targets.iter();
        (FIXED_ROLES.into_iter()).chain(targets.map(|&target| SiteRole::TailCall { target }))
    }

    /// Panics if the function has no such tail call.
    pub fn site(&self, role: SiteRole) -> u32 {
        let position = self.roles().position(|listed| listed == role);
        self.sites().start + position.expect("the plan lists each tail call") as u32
    }

    /// `site` must be one of [`Self::sites`].
    pub fn role(&self, site: u32) -> SiteRole {
        let role = self.roles().nth((site - self.sites().start) as usize);
        role.expect("the site is the function's")
    }

    pub fn was_late(&self) -> bool {
        self.planned.histories[self.index].was_late.load(Relaxed)
    }

    pub fn mark_late(&self) {
        self.planned.histories[self.index]
            .was_late
            .store(true, Relaxed);
    }

    pub fn was_removed(&self) -> bool {
        self.planned.histories[self.index].was_removed.load(Relaxed)
    }

    pub fn note_removal(&self) {
        self.planned.histories[self.index]
            .was_removed
            .store(true, Relaxed);
    }
}

/// What has been worked out for one file.
#[derive(Default)]
struct Entry {
    code: OnceLock<Result<Arc<CodeFile>, FileError>>,
    planned: OnceLock<Result<Arc<PlannedFile>, FileError>>,
}

/// Reads and plans each file once.
#[derive(Default)]
pub struct Catalog {
    entries: Mutex<FxHashMap<Option<FileVersion>, Arc<Entry>>>,
    /// In order of their sites.
    planned: Mutex<Vec<Arc<PlannedFile>>>,
    cache: OnceLock<Option<PlanCache>>,
}

impl Catalog {
    fn entry(&self, file: &ModuleFile) -> Arc<Entry> {
        lock(&self.entries).entry(file.stamp).or_default().clone()
    }

    pub fn code(&self, file: &ModuleFile) -> Result<Arc<CodeFile>, FileError> {
        let unreadable = |cause: &dyn ToString| FileError::Unreadable(cause.to_string());
        let binary = file.binary.as_ref().map_err(|error| unreadable(error))?;
        let read = || {
            Ok(Arc::new(
                CodeFile::read(binary).map_err(|error| unreadable(&error))?,
            ))
        };
        self.entry(file).code.get_or_init(read).clone()
    }

    /// The first call for a large file that is not in the cache takes seconds.
    pub fn plan(&self, file: &Arc<ModuleFile>) -> Result<Arc<PlannedFile>, FileError> {
        let code = self.code(file)?;
        let plan = || self.number_sites(file, self.load_or_make_plan(file, &code)?, code);
        self.entry(file).planned.get_or_init(plan).clone()
    }

    fn load_or_make_plan(&self, file: &ModuleFile, code: &CodeFile) -> Result<Plan, FileRefusal> {
        let cache = self.cache.get_or_init(PlanCache::of_user).as_ref();
        let key = PlanKey {
            build_id: &file.build_id,
            checksum: code.checksum,
        };
        if let Some(plan) = cache.and_then(|cache| cache.load(&key)) {
            return Ok(plan);
        }
        let elf = ElfFile::parse(&code.bytes)?;
        if elf.arch() != super::hook_code::ARCH {
            return Err(FileRefusal::Unsupported);
        }
        let plan = taillight_planner::plan_with_system_calls(&elf, &|number| {
            CallKind::of(number).is_some()
        })?;
        if let Some(cache) = cache {
            // If storing fails, the next recording only has to plan again.
            let _ = cache.store(&key, &plan);
        }
        Ok(plan)
    }

    /// Gives the plan's functions the next free numbers of sites, and adds the file to the catalog.
    fn number_sites(
        &self,
        file: &Arc<ModuleFile>,
        plan: Plan,
        code: Arc<CodeFile>,
    ) -> Result<Arc<PlannedFile>, FileError> {
        let mut all = lock(&self.planned);
        let last_end = all.last().and_then(|last| last.first_sites.last());
        let mut end = last_end.copied().unwrap_or(FIRST_FUNCTION_SITE);
        let mut first_sites = vec![end];
        for function in &plan.functions {
            end += (FIXED_ROLES.len() + function.tail_targets.len()) as u32;
            if end as usize > STUB_SITES {
                return Err(FileError::TooManySites);
            }
            first_sites.push(end);
        }
        let planned = Arc::new(PlannedFile {
            file: file.clone(),
            code,
            histories: (plan.functions.iter().chain(&plan.system_calls))
                .map(|_| History::default())
                .collect(),
            plan,
            first_sites,
        });
        all.push(planned.clone());
        Ok(planned)
    }

    /// The function that `site` belongs to.
    pub fn function_of(&self, site: u32) -> Option<StubFunction> {
        let all = lock(&self.planned);
        let planned =
            all[..all.partition_point(|planned| planned.first_sites[0] <= site)].last()?;
        let index = planned.first_sites.partition_point(|&first| first <= site) - 1;
        planned
            .function(index)
            .filter(|function| !function.is_system_call())
    }
}
