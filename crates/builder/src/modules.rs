//! The files that recorded processes run, opened once however many processes use them.

use std::io::Write;
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock};

use rustc_hash::FxHashMap;
use taillight_symbols::unwind::{Rule, Table};
use taillight_symbols::{Binary, FileAddress, OpenError, Search, Stamp};

use crate::arch::{self, Body};
use crate::builder::lock;

/// Files kept open although no live process uses them.
const SPARE_FILES: usize = 64;
/// What the kernel adds to the path of a file that was removed or replaced.
const DELETED: &str = " (deleted)";

/// An executable or library, wherever it is loaded.
pub struct ModuleFile {
    pub path: PathBuf,
    pub build_id: Vec<u8>,
    pub stamp: Option<Stamp>,
    pub binary: Result<Binary, OpenError>,
    bodies: Mutex<FxHashMap<FileAddress, Arc<Body>>>,
    unwinding: OnceLock<Option<Table>>,
}

impl ModuleFile {
    fn new(path: &Path, build_id: &[u8], binary: Result<Binary, OpenError>) -> Arc<Self> {
        Arc::new(Self {
            path: path
                .to_str()
                .and_then(|path| path.strip_suffix(DELETED))
                .map_or(path, Path::new)
                .into(),
            build_id: binary.as_ref().map_or(build_id, Binary::build_id).into(),
            stamp: binary.as_ref().ok().and_then(Binary::stamp),
            binary,
            bodies: Mutex::default(),
            unwinding: OnceLock::new(),
        })
    }

    pub fn has_name_starting(&self, prefix: &str) -> bool {
        self.path
            .file_name()
            .is_some_and(|name| name.as_encoded_bytes().starts_with(prefix.as_bytes()))
    }

    /// The start and the decoded code of the function that holds `address`.
    pub fn body_at(&self, address: FileAddress) -> Option<(FileAddress, Arc<Body>)> {
        let binary = self.binary.as_ref().ok()?;
        let extent = binary.extent_at(address)?;
        let scan = || {
            Arc::new(arch::scan(
                &binary.code(&extent).unwrap_or_default(),
                extent.start,
            ))
        };
        Some((
            extent.start,
            lock(&self.bodies)
                .entry(extent.start)
                .or_insert_with(scan)
                .clone(),
        ))
    }

    pub fn name_at(&self, address: FileAddress) -> Option<String> {
        self.binary.as_ref().ok()?.function_at(address)?.name
    }

    pub fn unwind_rule(&self, address: FileAddress) -> Option<Rule> {
        self.unwinding
            .get_or_init(|| Table::load(self.binary.as_ref().ok()?))
            .as_ref()?
            .rule(address)
    }

    /// The system call that returns to `address`, if one does. Empty if its number is not a constant.
    pub fn system_call_before(&self, address: FileAddress) -> Option<String> {
        let start = FileAddress(address.0.checked_sub(arch::SYSTEM_CALL.len() as u64)?);
        if self.binary.as_ref().ok()?.code(&(start..address))? != arch::SYSTEM_CALL {
            return None;
        }
        let body = self.body_at(start).map(|it| it.1);
        let number = body.map_or(Some(None), |body| {
            body.system_calls
                .iter()
                .find(|call| call.0 == address)
                .map(|call| call.1)
        })?;
        Some(
            number
                .and_then(|number| syscalls::Sysno::new(number as usize))
                .map_or("", |call| call.name())
                .into(),
        )
    }

    /// Whether `address` is in the C library's caller of `main` or of a thread's function.
    ///
    /// Those have no names in a stripped library, but they alone end their thread by the `exit` call.
    pub fn starts_threads_at(&self, address: FileAddress) -> bool {
        let ends_thread = |body: Arc<Body>| {
            body.system_calls
                .iter()
                .any(|call| call.1 == Some(libc::SYS_exit as u32))
        };
        self.has_name_starting("libc")
            && self
                .body_at(address)
                .is_some_and(|(_, body)| ends_thread(body))
    }
}

type Key = (PathBuf, Vec<u8>, Option<Stamp>);

#[derive(Default)]
pub struct ModuleFiles {
    open: Mutex<FxHashMap<Key, Arc<ModuleFile>>>,
    vdso: OnceLock<Option<Arc<ModuleFile>>>,
    /// For processes that are long gone: where else their files may be.
    folders: Option<Vec<PathBuf>>,
}

impl ModuleFiles {
    pub fn of_the_past(folders: Vec<PathBuf>) -> Self {
        Self {
            folders: Some(folders),
            ..Self::default()
        }
    }

    /// Opens the file that process `pid` loaded from `path`. An empty `build_id` is an unknown one.
    pub fn open(
        &self,
        pid: u32,
        path: &Path,
        build_id: &[u8],
        mapped: Option<&Range<u64>>,
    ) -> Arc<ModuleFile> {
        let process = PathBuf::from(format!(
            "/proc/{}",
            if self.folders.is_some() { 0 } else { pid }
        ));
        let root = process.join("root");
        let search = Search {
            root: if root.exists() { &root } else { Path::new("/") },
            path,
        };
        // These links outlast a rebuild. Only root may follow the second.
        let links = [
            Some(process.join("exe")),
            mapped.map(|it| process.join(format!("map_files/{:x}-{:x}", it.start, it.end))),
        ];
        let leads_there = |link: &PathBuf| {
            link.read_link().is_ok_and(|to| {
                to == path
                    || to.as_os_str().to_string_lossy().strip_suffix(DELETED) == path.to_str()
            }) && link.exists()
        };
        let first = links
            .into_iter()
            .flatten()
            .find(leads_there)
            .unwrap_or_else(|| search.full_path());
        let stamp = first
            .metadata()
            .ok()
            .map(|it| (it.ino(), it.size(), it.mtime(), it.mtime_nsec()));
        let key = (
            path.to_owned(),
            build_id.to_owned(),
            stamp.filter(|_| build_id.is_empty()),
        );
        let mut open = lock(&self.open);
        let is_same = |file: &&Arc<ModuleFile>| {
            stamp.is_some() && file.stamp == stamp && file.build_id.starts_with(build_id)
        };
        if let Some(file) = open
            .get(&key)
            .filter(|file| file.binary.is_ok() || self.folders.is_some())
            .or_else(|| open.values().find(is_same))
        {
            return file.clone();
        }
        // The path as the recorder sees it outlasts a chroot.
        let binary = Binary::open(&first, search, build_id).or_else(|error| match build_id {
            [] => Err(error),
            _ => Binary::open(
                path,
                Search {
                    root: Path::new("/"),
                    path,
                },
                build_id,
            )
            .map_err(|_| error),
        });
        let binary = binary.or_else(|error| {
            let (id, name) = (hex::encode(build_id), path.file_name().unwrap_or_default());
            // The second is where perf keeps its copies.
            let places = |folder: &PathBuf| {
                [
                    folder.join(name),
                    folder.join(format!(
                        ".build-id/{}/{}/elf",
                        &id[..id.len().min(2)],
                        &id[id.len().min(2)..]
                    )),
                ]
            };
            let mut places = self.folders.iter().flatten().flat_map(places);
            places
                .find_map(|path| {
                    Binary::open(
                        &path,
                        Search {
                            root: Path::new("/"),
                            path: &path,
                        },
                        build_id,
                    )
                    .ok()
                })
                .ok_or(error)
        });
        if open
            .values()
            .filter(|file| Arc::strong_count(file) == 1)
            .count()
            >= SPARE_FILES
        {
            open.retain(|_, file| Arc::strong_count(file) > 1);
        }
        let file = ModuleFile::new(path, build_id, binary);
        open.insert(key, file.clone());
        file
    }

    /// The kernel maps the same one into this process.
    pub fn vdso(&self) -> Option<Arc<ModuleFile>> {
        let open = || {
            let own = taillight_symbols::code_of(std::process::id())
                .into_iter()
                .find(|mapping| mapping.path == b"[vdso]")?
                .addresses;
            let mut bytes = vec![0; (own.end - own.start) as usize];
            std::fs::File::open("/proc/self/mem")
                .ok()?
                .read_exact_at(&mut bytes, own.start)
                .ok()?;
            let mut copy = tempfile::NamedTempFile::new().ok()?;
            copy.write_all(&bytes).ok()?;
            let path = Path::new("[vdso]");
            Some(ModuleFile::new(
                path,
                &[],
                Binary::open(
                    copy.path(),
                    Search {
                        root: Path::new("/"),
                        path,
                    },
                    &[],
                ),
            ))
        };
        self.vdso.get_or_init(open).clone()
    }
}
