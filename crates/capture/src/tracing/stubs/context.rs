//! What patching any process of a recording needs, and how its results reach the rest of the recorder.

use std::sync::mpsc::Sender;
use std::sync::{Arc, Mutex, OnceLock};

use rustc_hash::FxHashSet;
use taillight_builder::added_code::{AddedCode, StubRow};
use taillight_builder::builder::lock;
use taillight_builder::modules::{ModuleFile, ModuleFiles};
use taillight_ptrace::{Paused, StopError, Stopper};

use super::area::{Area, AssembledArea, PlacedFile};
use super::assembly::{Stubs, StubsPlan};
use super::error::FileError;
use super::memory::Region;
use super::runtime::Runtime;
use super::selection::Selection;
use crate::shared::{PatchedCode, Shared};
use crate::tracing::connect::session::SessionAddress;
use crate::{named_functions, preload};

/// Whether a stop interrupts the program.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Pause {
    /// The process was running. The stop is kept short, and is recorded as a [`Stop`].
    Unexpected,
    /// The process is waiting for its patches, and records that time itself.
    Awaited,
}

/// A time in which the recorder held a process's threads.
pub struct Stop {
    pub pid: u32,
    pub began_ns: u64,
    pub ended_ns: u64,
}

pub struct Context {
    pub selection: Arc<Selection>,
    pub files: Arc<ModuleFiles>,
    added_code: Arc<AddedCode>,
    pub patched_code: PatchedCode,
    pub session: SessionAddress,
    /// Whether the hooks of `--keep` functions read hardware counters.
    reads_counters: bool,
    pub stopper: Stopper,
    stops: Sender<Stop>,
    /// Many processes run one program, and their areas have the same rows.
    rows: Mutex<Vec<Arc<Vec<StubRow>>>>,
    runtime_file: OnceLock<Option<Arc<ModuleFile>>>,
}

impl Context {
    pub fn new(
        selection: Arc<Selection>,
        shared: &Shared,
        session: SessionAddress,
        reads_counters: bool,
        stops: Sender<Stop>,
    ) -> Self {
        Self {
            selection,
            files: shared.files.clone(),
            added_code: shared.added_code.clone(),
            patched_code: shared.patched_code.clone(),
            session,
            reads_counters,
            stopper: Stopper::new(),
            stops,
            rows: Mutex::default(),
            runtime_file: OnceLock::new(),
        }
    }

    pub fn assemble(
        &self,
        file: &PlacedFile,
        functions: &[u32],
        address: u64,
    ) -> Result<AssembledArea, FileError> {
        let mut counted = FxHashSet::default();
        if self.reads_counters {
            let kept = self.selection.kept_in(&file.planned.file);
            counted.extend(kept.iter().map(|function| function.start.0));
        }
        let plan = StubsPlan {
            file: &file.planned,
            functions,
            address: address.wrapping_sub(file.bias),
            flags_of: &|function, role| {
                (self.selection).flags(function, role, counted.contains(&function.plan().start))
            },
        };
        // Stubs that were made ahead read no counters.
        let ahead = (self.selection.ahead.take(&plan)).filter(|_| counted.is_empty());
        let stubs = ahead.map_or_else(|| Stubs::assemble(&plan), Ok)?;
        let assembled = AssembledArea::new(stubs, file.bias);
        if file.planned.file.is_c_library() {
            self.stopper
                .add_c_library_stubs(assembled.area.addresses.clone());
        }
        Ok(assembled)
    }

    /// Where a process with these regions has the vDSO's `clock_gettime`.
    pub fn clock_gettime_in(&self, regions: &[Region]) -> Option<u64> {
        let vdso = regions.iter().find(|region| region.name == "[vdso]")?;
        let file = self.files.vdso()?;
        let binary = file.binary.as_ref().ok()?;
        let (start, _) = binary
            .functions()
            .find(|(_, name)| name.ends_with("clock_gettime"))?;
        Some(vdso.addresses.start + binary.offset_of(start)?)
    }

    /// Reports the stop to the drain thread, if it interrupted the program. A failed stop may have held
    /// some threads, and is reported too. Returns the result of the work that was done during the stop.
    pub fn record_stop<T>(
        &self,
        pid: u32,
        stop: Result<Paused<T>, StopError>,
        pause: Pause,
    ) -> Result<T, StopError> {
        let mut holds = self.stopper.take_abandoned(pid);
        holds.extend(stop.iter().map(|paused| paused.began_ns..paused.ended_ns));
        holds.sort_by_key(|hold| hold.end);
        if pause == Pause::Unexpected {
            for hold in holds {
                // Sending fails only once the recording has ended.
                let _ = self.stops.send(Stop {
                    pid,
                    began_ns: hold.start,
                    ended_ns: hold.end,
                });
            }
        }
        stop.map(|paused| paused.value)
    }

    /// Lets samples in the area's stubs be unwound.
    pub fn register_stubs(&self, area: &Area, mut rows: Vec<StubRow>) {
        let mut known = lock(&self.rows);
        let index = known
            .iter()
            .position(|known| **known == rows)
            .unwrap_or_else(|| {
                rows.shrink_to_fit();
                known.push(Arc::new(rows));
                known.len() - 1
            });
        let rows = known[index].clone();
        self.added_code
            .add_stubs(area.stubs.clone(), rows, area.file.bias);
    }

    /// Lets samples in the runtime be unwound and named, if it is injected and so has no file mapping.
    pub fn register_runtime(&self, runtime: Runtime) {
        let open = || named_functions::open(&preload::install_runtime().ok()?, &self.files);
        if runtime.is_injected
            && let Some(file) = self.runtime_file.get_or_init(open)
        {
            self.added_code.add_runtime(runtime.code(), file.clone());
        }
    }
}
