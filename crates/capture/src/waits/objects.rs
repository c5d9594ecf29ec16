//! What has been learnt of one process's descriptors and futexes.

use std::time::{Duration, Instant};

use rustc_hash::{FxHashMap, FxHashSet};
use taillight_builder::address_space::AddressSpace;
use taillight_builder::builder::lock;
use taillight_builder::modules::ModuleFiles;
use taillight_recording::{Channel, FunctionId};
use taillight_symbols::Mapping;

use super::describer::DescribedCall;
use super::descriptors::Descriptor;
use super::futexes;
use crate::shared::PatchedCode;

/// Past this many futexes, all are forgotten.
const MAX_FUTEXES: usize = 1 << 16;
/// The least time from one reading of the process's mappings to the next.
const MAPPINGS_INTERVAL: Duration = Duration::from_millis(100);

pub(super) struct KnownDescriptor {
    pub descriptor: Descriptor,
    pub name: Option<FunctionId>,
    /// The descriptor's count of closes.
    pub closes: u8,
    /// How many more calls may use this before it is looked up again.
    pub uses_left: u32,
}

pub(super) struct KnownFutex {
    pub channel: Channel,
    /// Whether it has been waited on with a value that no lock has.
    pub is_condition: bool,
    /// `None` until the futex's variable has been looked up, and `Some(None)` if it has no name.
    pub name: Option<Option<FunctionId>>,
}

#[derive(Default)]
pub struct ProcessObjects {
    pub(super) pid: u32,
    pub(super) descriptors: FxHashMap<u32, KnownDescriptor>,
    /// The descriptors that `openat` has returned. One that is closed again before it can be looked up
    /// is taken for a file.
    pub(super) opened_files: FxHashSet<u32>,
    futexes: FxHashMap<u64, KnownFutex>,
    mappings: Vec<Mapping>,
    mappings_read: Option<Instant>,
    pub(super) code: AddressSpace,
    code_read: Option<Instant>,
}

impl ProcessObjects {
    pub fn new(pid: u32) -> Self {
        Self {
            pid,
            ..Self::default()
        }
    }

    /// Learns from what a call has returned.
    pub fn note_return(&mut self, call: &DescribedCall, result: i32) {
        match (i64::from(call.number), u32::try_from(result)) {
            (libc::SYS_openat, Ok(descriptor)) => _ = self.opened_files.insert(descriptor),
            (libc::SYS_accept | libc::SYS_accept4, Ok(descriptor)) => {
                _ = self.opened_files.remove(&descriptor)
            }
            _ => {}
        }
    }

    pub(super) fn knows_futex(&self, address: u64) -> bool {
        self.futexes.contains_key(&address)
    }

    pub(super) fn futex(&mut self, address: u64, is_private: bool) -> &mut KnownFutex {
        if !self.futexes.contains_key(&address) {
            if self.futexes.len() >= MAX_FUTEXES {
                self.futexes.clear();
            }
            let pid = self.pid;
            let mapping = if is_private {
                None
            } else {
                self.mapping_at(address)
            };
            let futex = KnownFutex {
                channel: futexes::channel_of(pid, address, mapping),
                is_condition: false,
                name: None,
            };
            self.futexes.insert(address, futex);
        }
        self.futexes.get_mut(&address).expect("it was just added")
    }

    fn mapping_at(&mut self, address: u64) -> Option<&Mapping> {
        let holds = |mapping: &&Mapping| mapping.addresses.contains(&address);
        if self.mappings.iter().find(holds).is_none() && begin_read_if_due(&mut self.mappings_read)
        {
            self.mappings = taillight_symbols::mappings(self.pid);
        }
        self.mappings.iter().find(holds)
    }

    /// Reads [`Self::code`] again, unless that was just done or the process has ended. Returns whether it did.
    pub(super) fn reread_code(&mut self, files: &ModuleFiles) -> bool {
        if !begin_read_if_due(&mut self.code_read) {
            return false;
        }
        let space = AddressSpace::of_running(self.pid, files);
        let is_alive = space.files().next().is_some();
        if is_alive {
            self.code = space;
        }
        is_alive
    }

    /// Fills in [`Self::code`] at the first call. If the process has ended, the patcher's copy is used.
    pub(super) fn read_code_once(&mut self, files: &ModuleFiles, patched: &PatchedCode) {
        if self.code_read.is_none() && !self.reread_code(files) {
            self.code = lock(patched).get(&self.pid).cloned().unwrap_or_default();
        }
    }
}

/// Whether [`MAPPINGS_INTERVAL`] has passed since `last_read`. If so, sets `last_read` to the present.
fn begin_read_if_due(last_read: &mut Option<Instant>) -> bool {
    let is_due = last_read.is_none_or(|read| read.elapsed() >= MAPPINGS_INTERVAL);
    if is_due {
        *last_read = Some(Instant::now());
    }
    is_due
}
