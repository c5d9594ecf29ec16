//! The recorder's hold on one traced process image: a process from `exec` or `fork` to `exec` or exit.
//!
//! The runtime in the process creates a segment of shared memory, which starts with a control block,
//! and lists its modules and sites there.
//!
//! The runtime is Taillight's library inside the target. A site is one place in the target that
//! calls a hook or a probe.

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::sync::{Arc, Mutex};

use rustc_hash::FxHashMap;
use taillight_builder::address_space::LoadedFile;
use taillight_builder::builder::{RecordingBuilder, lock};
use taillight_builder::modules::ModuleFiles;
use taillight_builder::procfs;
use taillight_runtime::abi::{self, BLOCK_BYTES, CONTROL_MAGIC, Control, Memory};

use super::segment::ProcessSegment;
use crate::sys::{self, RemoteMemory};

/// A process's shared memory, code and modules.
pub struct ProcessImage {
    pub segment: ProcessSegment,
    pub pid: u32,
    /// The way to the process's code, or why the kernel refuses it.
    pub remote: io::Result<RemoteMemory>,
    files: Arc<ModuleFiles>,
    /// By index in [`Memory::modules`].
    modules: Mutex<FxHashMap<u16, LoadedFile>>,
}

impl ProcessImage {
    pub fn open(segment: ProcessSegment, files: Arc<ModuleFiles>) -> Self {
        let pid = segment.segment.creator();
        let remote = RemoteMemory::open(pid, segment.segment.id());
        Self::new(segment, remote, files)
    }

    pub fn new(
        segment: ProcessSegment,
        remote: io::Result<RemoteMemory>,
        files: Arc<ModuleFiles>,
    ) -> Self {
        Self {
            pid: segment.segment.creator(),
            segment,
            remote,
            files,
            modules: Mutex::default(),
        }
    }

    pub fn memory(&self) -> Memory<'_> {
        self.segment.memory()
    }

    pub fn control(&self) -> &Control {
        self.memory().control()
    }

    /// Whether the process has detached from its segment, by exit or `exec`.
    pub fn has_ended(&self) -> bool {
        !self.segment.segment.has_other_users()
    }

    /// Whether the process has code that calls hooks or probes. If not, it connected only for its stubs.
    pub fn is_instrumented(&self) -> bool {
        self.control().is_instrumented.load(Relaxed) != 0
    }

    /// Whether a thread has ended. `None` if the process's tids are those of another pid namespace.
    pub fn is_thread_gone(&self, tid: u32) -> Option<bool> {
        let shares_namespace = self.control().pid.load(Relaxed) == self.pid;
        shares_namespace.then(|| sys::is_thread_gone(self.pid, tid))
    }

    /// The command line that the process started with.
    pub fn command(&self) -> Vec<String> {
        let control = self.control();
        let length = control.command_bytes.load(Relaxed) as usize;
        if length == 0 {
            // The process may have no `/proc`.
            return procfs::command(self.pid);
        }
        let bytes = control.command.iter().take(length);
        procfs::split_command(&Vec::from_iter(bytes.map(|byte| byte.load(Relaxed))))
    }

    /// Allocates the first `bytes` of a block, and maps them in the process if its memory can be read.
    pub fn prepare_block(&self, index: u32, bytes: usize) {
        let offset = self.segment.block_offset(index);
        self.segment.segment.populate(offset..offset + bytes);
        if let Ok(remote) = &self.remote {
            let _ = remote.read(
                remote.segment_address + offset as u64,
                &mut [0; BLOCK_BYTES][..bytes],
            );
        }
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

    /// The module at `index` of [`Memory::modules`], if it is published. The first call opens its file.
    pub fn module(&self, index: u16) -> Option<LoadedFile> {
        if let Some(loaded) = lock(&self.modules).get(&index) {
            return Some(loaded.clone());
        }
        let module = self.memory().modules().get(usize::from(index))?;
        if module.published.load(Acquire) == 0 {
            return None;
        }
        let loaded = self.open_module(module);
        Some(lock(&self.modules).entry(index).or_insert(loaded).clone())
    }

    /// Opens the modules that the process has published since the last call, and reads their symbols.
    pub fn open_new_modules(&self) {
        let count = self.control().module_count.load(Acquire) as usize;
        for index in 0..count.min(self.memory().modules().len()) {
            self.module(index as u16);
        }
    }

    fn open_module(&self, module: &abi::Module) -> LoadedFile {
        let path = read_c_string(&module.path);
        // Collecting the components drops `.` and repeated slashes.
        let path: PathBuf = Path::new(OsStr::from_bytes(&path)).components().collect();
        let build_id: Vec<u8> = module
            .build_id
            .iter()
            .take(module.build_id_len.load(Relaxed) as usize)
            .map(|byte| byte.load(Relaxed))
            .collect();
        let file = self.files.open(self.pid, &path, &build_id, None);
        if let Ok(binary) = &file.binary {
            binary.load_symbols();
        }
        LoadedFile {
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
