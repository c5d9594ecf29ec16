//! The files that traced processes run, opened once however many processes use them.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use rustc_hash::FxHashMap;
use taillight_symbols::{Binary, FileAddress, OpenError, Search};

use crate::arch::{self, Body};

/// Files kept open although no live process uses them.
const SPARE_FILES: usize = 64;

/// An executable or library, wherever it is loaded.
pub struct ModuleFile {
    pub path: PathBuf,
    pub build_id: Vec<u8>,
    /// Tells builds apart where they have no build id.
    pub stamp: Stamp,
    pub binary: Result<Binary, OpenError>,
    bodies: Mutex<FxHashMap<FileAddress, Arc<Body>>>,
}

/// The inode, size and time of change.
pub type Stamp = Option<(u64, u64, i64, i64)>;

impl ModuleFile {
    /// The start and the decoded code of the function that holds `address`.
    pub fn body_at(&self, address: FileAddress) -> Option<(FileAddress, Arc<Body>)> {
        let binary = self.binary.as_ref().ok()?;
        let extent = binary.extent_at(address)?;
        let mut bodies = self.bodies.lock().expect("no panic holds the lock");
        let scan = || Arc::new(arch::scan(&binary.code(&extent).unwrap_or_default(), extent.start));
        Some((extent.start, bodies.entry(extent.start).or_insert_with(scan).clone()))
    }

    pub fn name_at(&self, address: FileAddress) -> Option<String> {
        self.binary.as_ref().ok()?.function_at(address)?.name
    }
}

#[derive(Default)]
pub struct ModuleFiles {
    open: FxHashMap<(PathBuf, Vec<u8>, Stamp), Arc<ModuleFile>>,
}

impl ModuleFiles {
    /// Opens the file that process `pid` loaded from `path`. An empty `build_id` is an unknown one.
    pub fn open(&mut self, pid: u32, path: &Path, build_id: &[u8]) -> Arc<ModuleFile> {
        let process = PathBuf::from(format!("/proc/{pid}"));
        let root = process.join("root");
        let search = Search { root: if root.exists() { &root } else { Path::new("/") }, path };
        let metadata = search.full_path().metadata().ok().filter(|_| build_id.is_empty());
        let stamp = metadata.map(|it| (it.ino(), it.size(), it.mtime(), it.mtime_nsec()));
        let key = (path.to_owned(), build_id.to_owned(), stamp);
        if let Some(file) = self.open.get(&key).filter(|file| file.binary.is_ok()) {
            return file.clone();
        }
        // The executable's link outlasts a rebuild, and the path as the recorder sees it outlasts a chroot.
        let executable = process.join("exe");
        let named = |link: PathBuf| {
            link == path || link.as_os_str().to_string_lossy().strip_suffix(" (deleted)") == path.to_str()
        };
        let first = if executable.read_link().is_ok_and(named) { executable } else { search.full_path() };
        let binary = Binary::open(&first, search, build_id).or_else(|error| match build_id {
            [] => Err(error),
            _ => Binary::open(path, Search { root: Path::new("/"), path }, build_id).map_err(|_| error),
        });
        if self.open.values().filter(|file| Arc::strong_count(file) == 1).count() >= SPARE_FILES {
            self.open.retain(|_, file| Arc::strong_count(file) > 1);
        }
        let build_id = binary.as_ref().map_or(build_id, Binary::build_id).to_owned();
        let file = Arc::new(ModuleFile { path: path.into(), build_id, stamp, binary, bodies: Mutex::default() });
        self.open.insert(key, file.clone());
        file
    }
}
