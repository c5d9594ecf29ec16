//! The executables and libraries that recorded processes run.
//!
//! [`ModuleFiles`] finds and opens each file once, however many processes map it. A [`ModuleFile`]
//! answers questions about one file's code: names, unwind rules and decoded instructions.

use std::fs::File;
use std::io::Write;
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock};

use rustc_hash::FxHashMap;
use taillight_recording::{RUNTIME_FILE_PREFIX, folded_name};
use taillight_symbols::unwind::{Rule, Table};
use taillight_symbols::{Binary, FileAddress, FileVersion, OpenError, Search};

use crate::arch::{self, Body};
use crate::mutex::lock;
use crate::procfs;

/// How many files may stay open although no live process uses them.
const MAX_UNUSED_FILES: usize = 64;
/// What the kernel adds to the path of a file that was removed or replaced.
pub(crate) const DELETED_SUFFIX: &str = " (deleted)";
/// How many of a process's descriptors are searched for a file.
const MAX_DESCRIPTORS: usize = 256;
const MAX_FOLDED_NAMES: usize = 2;
const SYSTEM_FOLDERS: [&str; 6] = [
    "/usr/bin",
    "/usr/sbin",
    "/usr/lib",
    "/usr/lib64",
    "/lib",
    "/lib64",
];
const VDSO: &str = "[vdso]";
const ENTRY_HOOK: &str = "__cyg_profile_func_enter";
const C_LIBRARY_PREFIXES: [&str; 6] = ["libc.", "libc-", "libpthread", "libdl", "ld-", VDSO];

/// An executable or library, independent of where a process has loaded it.
pub struct ModuleFile {
    /// The path as the process saw it.
    pub path: PathBuf,
    /// Empty if unknown.
    pub build_id: Vec<u8>,
    /// The inode, size and modification time of the opened file.
    pub stamp: Option<FileVersion>,
    /// The parsed file, or why it cannot be used.
    pub binary: Result<Binary, OpenError>,
    /// The functions that have been decoded, by their start.
    bodies: Mutex<FxHashMap<FileAddress, Arc<Body>>>,
    unwind_table: OnceLock<Option<Table>>,
    calls_hooks: OnceLock<bool>,
}

impl ModuleFile {
    fn new(path: &Path, build_id: &[u8], binary: Result<Binary, OpenError>) -> Arc<Self> {
        let undeleted = path
            .to_str()
            .and_then(|path| path.strip_suffix(DELETED_SUFFIX));
        Arc::new(Self {
            path: undeleted.map_or(path, Path::new).into(),
            build_id: binary.as_ref().map_or(build_id, Binary::build_id).into(),
            stamp: binary.as_ref().ok().and_then(Binary::stamp),
            binary,
            bodies: Mutex::default(),
            unwind_table: OnceLock::new(),
            calls_hooks: OnceLock::new(),
        })
    }

    /// Whether the last component of the path starts with `prefix`.
    pub fn has_name_starting(&self, prefix: &str) -> bool {
        // This runs for each frame of a sample, and `Path::file_name` would parse the whole path.
        let path = self.path.as_os_str().as_encoded_bytes();
        let name = path.rsplit(|&byte| byte == b'/').next();
        name.is_some_and(|name| name.starts_with(prefix.as_bytes()))
    }

    /// Whether this is Taillight's library inside the target.
    pub fn is_runtime(&self) -> bool {
        self.has_name_starting(RUNTIME_FILE_PREFIX)
    }

    /// Whether this is a part of the C library, the dynamic loader or the vDSO.
    pub fn is_c_library(&self) -> bool {
        C_LIBRARY_PREFIXES
            .iter()
            .any(|prefix| self.has_name_starting(prefix))
    }

    /// Whether any of it was compiled with `-finstrument-functions`.
    pub fn calls_hooks(&self) -> bool {
        let look = || {
            self.binary
                .as_ref()
                .is_ok_and(|binary| binary.uses(ENTRY_HOOK))
        };
        *self.calls_hooks.get_or_init(look)
    }

    /// The start and the decoded code of the function that holds `address`.
    pub fn body_at(&self, address: FileAddress) -> Option<(FileAddress, Arc<Body>)> {
        let binary = self.binary.as_ref().ok()?;
        let extent = binary.extent_at(address)?;
        let mut bodies = lock(&self.bodies);
        let body = bodies.entry(extent.start).or_insert_with(|| {
            let code = binary.code(&extent).unwrap_or_default();
            Arc::new(arch::scan(&code, extent.start))
        });
        Some((extent.start, body.clone()))
    }

    /// The name of the function that holds `address`.
    pub fn name_at(&self, address: FileAddress) -> Option<String> {
        self.binary.as_ref().ok()?.function_at(address)?.name
    }

    /// As [`Self::name_at`], and then the other functions that the linker has folded into that one.
    pub fn name_with_folded(&self, address: FileAddress) -> Option<String> {
        let binary = self.binary.as_ref().ok()?;
        let function = binary.function_at(address)?;
        let name = function.name?;
        let mut others = binary.folded_into(function.extent.start, &name);
        // A system library has many deliberate aliases, which are not folded functions.
        if others.is_empty() || self.is_system_file() {
            return Some(name);
        }
        if others.len() > MAX_FOLDED_NAMES {
            let more = format!("{} more", others.len() - MAX_FOLDED_NAMES);
            others.splice(MAX_FOLDED_NAMES.., [more]);
        }
        Some(folded_name(&name, &others))
    }

    /// Whether the file is part of the operating system, and so was not built by the user.
    fn is_system_file(&self) -> bool {
        self.is_c_library()
            || SYSTEM_FOLDERS
                .iter()
                .any(|folder| self.path.starts_with(folder))
    }

    /// Why some of its functions have no names, if the user may have expected them to.
    pub fn missing_debug_file(&self) -> Option<String> {
        if self.is_system_file() {
            return None;
        }
        let name = self.binary.as_ref().ok()?.missing_debug_file()?;
        Some(format!(
            "{} is stripped, and its debug file {name} is missing or of another build. `report --debug-dir DIR` looks for it in DIR",
            self.path.display()
        ))
    }

    /// The function's name, or else `file+0xaddress`.
    pub fn name_or_address(&self, address: FileAddress) -> String {
        self.name_at(address).unwrap_or_else(|| {
            let file_name = self.path.file_name().unwrap_or_default();
            format!("{}+{:#x}", file_name.display(), address.0)
        })
    }

    /// How to find the caller of a frame at `address`. The first call loads the unwind table.
    pub fn unwind_rule(&self, address: FileAddress) -> Option<Rule> {
        self.unwind_table
            .get_or_init(|| Table::load(self.binary.as_ref().ok()?))
            .as_ref()?
            .rule(address)
    }

    /// The name of the system call that returns to `address`, or `None` if the preceding instruction
    /// is no system call. The name is empty if the call's number is not a known constant.
    pub fn system_call_before(&self, address: FileAddress) -> Option<String> {
        let start = FileAddress(address.0.checked_sub(arch::SYSTEM_CALL.len() as u64)?);
        if self.binary.as_ref().ok()?.code(&(start..address))? != arch::SYSTEM_CALL {
            return None;
        }
        let Some((_, body)) = self.body_at(start) else {
            return Some(String::new());
        };
        // The bytes may be the end of another instruction, which only decoding shows.
        let mut calls = body.system_calls.iter();
        let call = calls.find(|call| call.return_address == address)?;
        let known = call
            .number
            .and_then(|number| syscalls::Sysno::new(number as usize));
        Some(known.map_or("", |known| known.name()).into())
    }

    /// Whether `address` is in a function at which the stack of a goroutine or of Go's scheduler ends.
    pub fn is_go_stack_end(&self, address: FileAddress) -> bool {
        const NAMES: [&str; 6] = [
            "goexit",
            "mstart",
            "mstart0",
            "mcall",
            "morestack",
            "rt0_go",
        ];
        let name = self.name_at(address).unwrap_or_default();
        let name = name.strip_suffix(".abi0").unwrap_or(&name);
        name.strip_prefix("runtime.")
            .is_some_and(|name| NAMES.contains(&name))
    }

    /// Whether `address` is in the C library's caller of `main` or of a thread's start routine.
    ///
    /// A stripped library has no names for those two callers, but only they make the `exit` system call.
    pub fn is_thread_start(&self, address: FileAddress) -> bool {
        if !self.has_name_starting("libc") {
            return false;
        }
        let Some((_, body)) = self.body_at(address) else {
            return false;
        };
        body.system_calls
            .iter()
            .any(|call| call.number == Some(libc::SYS_exit as u32))
    }
}

#[derive(PartialEq, Eq, Hash)]
struct CacheKey {
    path: PathBuf,
    build_id: Vec<u8>,
    /// Tells builds apart where the build id is unknown, and is `None` otherwise.
    stamp: Option<FileVersion>,
}

/// The cache of open [`ModuleFile`]s. The default value serves running processes.
#[derive(Default)]
pub struct ModuleFiles {
    cache: Mutex<FxHashMap<CacheKey, Arc<ModuleFile>>>,
    vdso: OnceLock<Option<Arc<ModuleFile>>>,
    /// For an import, where else to look for files. `None` for a live recording.
    import_folders: Option<Vec<PathBuf>>,
}

impl ModuleFiles {
    /// A cache for processes that no longer run. A file that is not at its recorded path is looked
    /// for in `folders`.
    pub fn for_import(folders: Vec<PathBuf>) -> Self {
        Self {
            import_folders: Some(folders),
            ..Self::default()
        }
    }

    /// Opens the file that process `pid` loaded from `path`, at the addresses `mapped` if those are
    /// known. An empty `build_id` matches any build.
    pub fn open(
        &self,
        pid: u32,
        path: &Path,
        build_id: &[u8],
        mapped: Option<&Range<u64>>,
    ) -> Arc<ModuleFile> {
        let is_import = self.import_folders.is_some();
        // An imported pid may belong to another process by now. `/proc/0` never exists.
        let proc_folder = PathBuf::from(format!(
            "/proc/{}",
            if is_import { 0 } else { procfs::live_tid(pid) }
        ));
        let root = proc_folder.join("root");
        let search = Search {
            root: if root.exists() { &root } else { Path::new("/") },
            path,
        };
        let location = proc_link(&proc_folder, path, mapped).unwrap_or_else(|| search.full_path());
        let stamp = stamp_of(&location);
        let key = CacheKey {
            path: path.to_owned(),
            build_id: build_id.to_owned(),
            stamp: if build_id.is_empty() { stamp } else { None },
        };

        let mut cache = lock(&self.cache);
        // A live recording tries again after a failure, since this process may still reach the file.
        if let Some(file) = cache.get(&key)
            && (file.binary.is_ok() || is_import)
        {
            return file.clone();
        }
        // The same file may be open under another path.
        if stamp.is_some()
            && let Some(file) = cache
                .values()
                .find(|file| file.stamp == stamp && file.build_id.starts_with(build_id))
        {
            return file.clone();
        }

        let binary = Binary::open(&location, search, build_id)
            .or_else(|error| self.open_elsewhere(path, build_id).ok_or(error));
        let is_unused = |file: &Arc<ModuleFile>| Arc::strong_count(file) == 1;
        if cache.values().filter(|file| is_unused(file)).count() >= MAX_UNUSED_FILES {
            cache.retain(|_, file| !is_unused(file));
        }
        let file = ModuleFile::new(path, build_id, binary);
        cache.insert(key, file.clone());
        file
    }

    /// Looks for a file that could not be opened where its process had it.
    fn open_elsewhere(&self, path: &Path, build_id: &[u8]) -> Option<Binary> {
        let open = |path: &Path| Binary::open(path, search_from_root(path), build_id).ok();
        // The process may have called `chroot` since. Only a build id can confirm the match.
        if !build_id.is_empty()
            && let Some(binary) = open(path)
        {
            return Some(binary);
        }
        let file_name = path.file_name().unwrap_or_default();
        let hex_id = hex::encode(build_id);
        let (id_head, id_tail) = hex_id.split_at(hex_id.len().min(2));
        let in_perf_cache = format!(".build-id/{id_head}/{id_tail}/elf");
        self.import_folders.iter().flatten().find_map(|folder| {
            open(&folder.join(file_name)).or_else(|| open(&folder.join(&in_perf_cache)))
        })
    }

    /// Whether the processes no longer run, so that `/proc` says nothing of them.
    pub(crate) fn is_for_import(&self) -> bool {
        self.import_folders.is_some()
    }

    /// The vDSO. Every process has the same one, so the recorder reads its own.
    pub fn vdso(&self) -> Option<Arc<ModuleFile>> {
        self.vdso.get_or_init(open_own_vdso).clone()
    }
}

/// A link in `/proc/PID` to the file that the process loaded from `path`. Such a link still leads to
/// the loaded file after `path` has been rebuilt.
fn proc_link(proc_folder: &Path, path: &Path, mapped: Option<&Range<u64>>) -> Option<PathBuf> {
    let mut links = vec![proc_folder.join("exe")];
    if let Some(Range { start, end }) = mapped {
        // Only root may follow this link.
        links.push(proc_folder.join(format!("map_files/{start:x}-{end:x}")));
    }
    // A file that has no path any more may still be open.
    if path.to_string_lossy().ends_with(DELETED_SUFFIX) {
        let descriptors = proc_folder.join("fd").read_dir().into_iter().flatten();
        links.extend(
            descriptors
                .flatten()
                .take(MAX_DESCRIPTORS)
                .map(|entry| entry.path()),
        );
    }
    links.into_iter().find(|link| {
        let Ok(target) = link.read_link() else {
            return false;
        };
        let is_same_path = target == path
            || target.to_string_lossy().strip_suffix(DELETED_SUFFIX) == path.to_str();
        is_same_path && link.exists()
    })
}

/// The version of the file at `path`.
pub fn stamp_of(path: &Path) -> Option<FileVersion> {
    let file = path.metadata().ok()?;
    Some((file.ino(), file.size(), file.mtime(), file.mtime_nsec()))
}

/// A search for debug files in the recorder's own file system.
fn search_from_root(path: &Path) -> Search<'_> {
    Search {
        root: Path::new("/"),
        path,
    }
}

fn open_own_vdso() -> Option<Arc<ModuleFile>> {
    let addresses = taillight_symbols::executable_mappings(std::process::id())
        .into_iter()
        .find(|mapping| mapping.path == VDSO.as_bytes())?
        .addresses;
    let mut bytes = vec![0; (addresses.end - addresses.start) as usize];
    let memory = File::open("/proc/self/mem").ok()?;
    memory.read_exact_at(&mut bytes, addresses.start).ok()?;
    // A `Binary` reads from a file.
    let mut copy = tempfile::NamedTempFile::new().ok()?;
    copy.write_all(&bytes).ok()?;
    let path = Path::new(VDSO);
    let binary = Binary::open(copy.path(), search_from_root(path), &[]);
    Some(ModuleFile::new(path, &[], binary))
}
