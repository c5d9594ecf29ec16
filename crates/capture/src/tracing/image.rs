//! A traced process image: its control block, and the modules that it has published there.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::sync::{Arc, Mutex, MutexGuard};

use rustc_hash::FxHashMap;
use taillight_runtime::abi::{CONTROL_MAGIC, Control};
use taillight_symbols::Binary;

use crate::sys::Segment;
use taillight_builder::builder::{RecordingBuilder, lock};
use taillight_builder::modules::{ModuleFile, ModuleFiles};

#[derive(Clone)]
pub struct Loaded {
    pub file: Arc<ModuleFile>,
    pub bias: u64,
}

pub struct Image {
    pub segment: Segment,
    pub pid: u32,
    modules: Mutex<FxHashMap<u16, Loaded>>,
}

impl Image {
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

    /// Whether the control block still starts as it did. If not, nothing else in it means anything.
    pub fn is_intact(&self) -> bool {
        self.control().header.magic.load(Relaxed) == CONTROL_MAGIC
    }

    pub fn warn_of_scribbling(&self, builder: &RecordingBuilder) {
        builder.warn(
            true,
            format!(
                "process {} overwrote Taillight's memory, so its figures may be wrong",
                self.pid
            ),
        );
    }

    fn modules(&self) -> MutexGuard<'_, FxHashMap<u16, Loaded>> {
        lock(&self.modules)
    }

    pub fn module(&self, index: u16) -> Option<Loaded> {
        self.modules().get(&index).cloned()
    }

    /// Opens the modules that were published since the last call.
    pub fn open_modules(&self, files: &ModuleFiles) {
        let control = self.control();
        let listed = (0..)
            .zip(&control.modules)
            .take(control.module_count.load(Acquire) as usize);
        for (index, module) in listed
            .filter(|(index, it)| it.published.load(Acquire) != 0 && self.module(*index).is_none())
        {
            let path: Vec<u8> = module
                .path
                .iter()
                .map(|byte| byte.load(Relaxed))
                .take_while(|&byte| byte != 0)
                .collect();
            let build_id = module
                .build_id
                .iter()
                .take(module.build_id_len.load(Relaxed) as usize);
            let build_id: Vec<u8> = build_id.map(|byte| byte.load(Relaxed)).collect();
            let path: std::path::PathBuf =
                Path::new(OsStr::from_bytes(&path)).components().collect();
            let file = files.open(self.pid, &path, &build_id, None);
            file.binary.iter().for_each(Binary::load_symbols);
            self.modules().insert(
                index,
                Loaded {
                    file,
                    bias: module.bias.load(Relaxed),
                },
            );
        }
    }
}
