//! The shared memory of one traced process image: a process from `exec` or `fork` to `exec` or exit.
//!
//! The runtime in the process creates a control block, and lists its modules and sites there.
//!
//! The runtime is Taillight's library inside the target. A site is one place in the target that
//! calls a hook or a probe.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::sync::{Arc, Mutex};

use rustc_hash::FxHashMap;
use taillight_builder::builder::{RecordingBuilder, lock};
use taillight_builder::modules::{ModuleFile, ModuleFiles};
use taillight_runtime::abi::{self, CONTROL_MAGIC, Control};

use crate::sys::Segment;

/// An executable or library, and where the process has it mapped.
#[derive(Clone)]
pub struct LoadedModule {
    pub file: Arc<ModuleFile>,
    /// A run-time address minus the address in the file.
    pub bias: u64,
}

/// A process's control block and modules. The acceptor thread opens the modules, and the drain
/// thread looks them up.
pub struct ProcessImage {
    /// Holds the [`Control`].
    pub segment: Segment,
    pub pid: u32,
    /// By index in [`Control::modules`].
    modules: Mutex<FxHashMap<u16, LoadedModule>>,
}

impl ProcessImage {
    /// Returns `None` if the segment is too small for a control block.
    pub fn new(segment: Segment) -> Option<Self> {
        segment.view::<Control>()?;
        Some(Self {
            pid: segment.creator(),
            segment,
            modules: Mutex::default(),
        })
    }

    pub fn control(&self) -> &Control {
        self.segment.view().expect("`new` checked the size")
    }

    /// Whether the control block still has its magic number. If not, the process has overwritten
    /// the block, and no field can be trusted.
    pub fn is_intact(&self) -> bool {
        self.control().header.magic.load(Relaxed) == CONTROL_MAGIC
    }

    /// Warns that the process has overwritten its control block or a ring.
    pub fn warn_of_corruption(&self, builder: &RecordingBuilder) {
        let pid = self.pid;
        builder.warn_incomplete(format!(
            "process {pid} overwrote Taillight's memory, so its figures may be wrong"
        ));
    }

    /// The module at `index` of [`Control::modules`], once it has been opened.
    pub fn module(&self, index: u16) -> Option<LoadedModule> {
        lock(&self.modules).get(&index).cloned()
    }

    /// Opens the modules that the process has published since the last call, and reads their symbols.
    pub fn open_new_modules(&self, files: &ModuleFiles) {
        let control = self.control();
        let count = control.module_count.load(Acquire) as usize;
        for (index, module) in (0..).zip(&control.modules).take(count) {
            if module.published.load(Acquire) != 0 && self.module(index).is_none() {
                let loaded = self.open_module(module, files);
                lock(&self.modules).insert(index, loaded);
            }
        }
    }

    fn open_module(&self, module: &abi::Module, files: &ModuleFiles) -> LoadedModule {
        let path = read_c_string(&module.path);
        // Collecting the components drops `.` and repeated slashes.
        let path: PathBuf = Path::new(OsStr::from_bytes(&path)).components().collect();
        let build_id: Vec<u8> = module
            .build_id
            .iter()
            .take(module.build_id_len.load(Relaxed) as usize)
            .map(|byte| byte.load(Relaxed))
            .collect();
        let file = files.open(self.pid, &path, &build_id, None);
        if let Ok(binary) = &file.binary {
            binary.load_symbols();
        }
        LoadedModule {
            file,
            bias: module.bias.load(Relaxed),
        }
    }
}

/// Copies a text out of shared memory, up to its first zero byte or the end of its field.
pub fn read_c_string(field: &[AtomicU8]) -> Vec<u8> {
    field
        .iter()
        .map(|byte| byte.load(Relaxed))
        .take_while(|&byte| byte != 0)
        .collect()
}
