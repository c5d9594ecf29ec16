//! The executable mappings of one process. Unwinding and naming use them to turn a run-time address
//! into a file and an address in that file.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use taillight_recording::ModuleId;

use crate::modules::{DELETED_SUFFIX, ModuleFile, ModuleFiles};
use crate::perf_map::PerfMapPaths;
use crate::procfs;

/// The kernel's names for anonymous and shared memory that look like the paths of files.
const NON_FILE_PREFIXES: [&[u8]; 4] = [b"//", b"/memfd:", b"/dev/zero", b"/SYSV"];

/// An `mmap` of code, as `PERF_RECORD_MMAP2` or `/proc/PID/maps` describes one.
pub struct MapRequest<'a> {
    pub pid: u32,
    pub addresses: Range<u64>,
    /// Where the mapping starts in the file.
    pub offset: u64,
    pub path: &'a [u8],
    /// Empty if unknown.
    pub build_id: &'a [u8],
}

/// Where a mapping's code comes from.
pub enum Code {
    /// An executable, a library or the vDSO.
    File {
        file: Arc<ModuleFile>,
        /// A run-time address minus its file address.
        bias: u64,
        /// The file's id in the recording. Set on first use, so that unused files are not defined.
        module: OnceLock<ModuleId>,
    },
    /// Memory that a JIT compiler filled.
    Generated(Arc<PerfMapPaths>),
}

/// One executable mapping.
#[derive(Clone)]
pub struct Mapping {
    pub addresses: Range<u64>,
    pub code: Arc<Code>,
}

/// A file, and where a process has loaded it.
#[derive(Clone)]
pub struct LoadedFile {
    pub file: Arc<ModuleFile>,
    /// A run-time address minus its file address.
    pub bias: u64,
}

/// The executable mappings of a process. No two mappings overlap.
#[derive(Clone, Default)]
pub struct AddressSpace {
    by_start: BTreeMap<u64, Mapping>,
}

impl AddressSpace {
    /// Reads the mappings of a running process. There are none if the process has ended.
    pub fn of_running(pid: u32, files: &ModuleFiles) -> Self {
        let mut space = Self::default();
        let all = taillight_symbols::mappings(procfs::live_tid(pid));
        // Files come first, since they tell which runtime generated the other code.
        let mut executable = Vec::from_iter(all.iter().filter(|mapping| mapping.is_executable));
        executable.sort_by_key(|mapping| !is_file_path(&mapping.path));
        for mapping in executable {
            let request = MapRequest {
                pid,
                addresses: mapping.addresses.clone(),
                offset: mapping.offset,
                path: &mapping.path,
                build_id: &[],
            };
            space.add(request, files, &all);
        }
        space
    }

    /// Adds a mapping, which replaces whatever was mapped at its addresses.
    pub fn map(&mut self, request: MapRequest, files: &ModuleFiles) {
        // Only `copied_text` needs the process's other mappings. Reading them is slow, and a JIT compiler
        // maps code often, so they are read only if this mapping may be a copy of a file's text.
        let replaces_file = matches!(self.find(request.addresses.start), Some(Code::File { .. }));
        let may_be_copy =
            !is_file_path(request.path) || request.path.ends_with(DELETED_SUFFIX.as_bytes());
        let all = match replaces_file && may_be_copy && !files.is_for_import() {
            true => taillight_symbols::mappings(procfs::live_tid(request.pid)),
            false => Vec::new(),
        };
        self.add(request, files, &all);
    }

    /// `all` lists the process's mappings, for [`copied_text`]. It is empty if the code cannot be a copy.
    fn add(
        &mut self,
        request: MapRequest,
        files: &ModuleFiles,
        all: &[taillight_symbols::Mapping],
    ) {
        let code = match open_file(&request, files) {
            Some(code) if code.is_readable() => code,
            unreadable => copied_text(&request, all, files)
                .or(unreadable.filter(|_| is_file_path(request.path)))
                .unwrap_or_else(|| Code::Generated(Arc::new(PerfMapPaths::of(request.pid, self)))),
        };
        self.unmap(&request.addresses);
        self.insert(request.addresses, Arc::new(code));
    }

    fn insert(&mut self, addresses: Range<u64>, code: Arc<Code>) {
        self.by_start
            .insert(addresses.start, Mapping { addresses, code });
    }

    /// Removes `addresses` from the mappings that overlap them, and keeps the parts on either side.
    fn unmap(&mut self, addresses: &Range<u64>) {
        let overlapping: Vec<Mapping> = self
            .by_start
            .range(..addresses.end)
            .rev()
            .map(|(_, mapping)| mapping)
            .take_while(|mapping| mapping.addresses.end > addresses.start)
            .cloned()
            .collect();
        for old in overlapping {
            self.by_start.remove(&old.addresses.start);
            let below = old.addresses.start..addresses.start;
            let above = addresses.end..old.addresses.end;
            for part in [below, above] {
                if !part.is_empty() {
                    self.insert(part, old.code.clone());
                }
            }
        }
    }

    /// The code at `address`.
    #[inline]
    pub fn find(&self, address: u64) -> Option<&Code> {
        Some(&self.mapping_at(address)?.code)
    }

    #[inline]
    pub fn mapping_at(&self, address: u64) -> Option<&Mapping> {
        let (_, mapping) = self.by_start.range(..=address).next_back()?;
        (address < mapping.addresses.end).then_some(mapping)
    }

    /// Each file with its bias, once, in order of address.
    pub fn loaded_files(&self) -> Vec<LoadedFile> {
        let mut loaded = Vec::new();
        for mapping in self.by_start.values() {
            if let Code::File { file, bias, .. } = &*mapping.code {
                loaded.push(LoadedFile {
                    file: file.clone(),
                    bias: *bias,
                });
            }
        }
        loaded.dedup_by(|a, b| a.bias == b.bias && Arc::ptr_eq(&a.file, &b.file));
        loaded
    }

    /// The file of each mapping that has one, in order of address.
    pub fn files(&self) -> impl Iterator<Item = &Arc<ModuleFile>> {
        self.by_start
            .values()
            .filter_map(|mapping| match &*mapping.code {
                Code::File { file, .. } => Some(file),
                Code::Generated(_) => None,
            })
    }
}

/// The files whose code a running process has mapped.
pub fn files_of(pid: u32, files: &ModuleFiles) -> Vec<Arc<ModuleFile>> {
    AddressSpace::of_running(pid, files)
        .files()
        .cloned()
        .collect()
}

impl Code {
    fn is_readable(&self) -> bool {
        matches!(self, Self::File { file, .. } if file.binary.is_ok())
    }
}

/// The file whose text `request` holds a copy of, if any.
///
/// A loader may copy a file's text to other memory, such as huge pages, and map the copy at the text's
/// own addresses. The file's other segments then still lie beside the copy, and identify the file.
fn copied_text(
    request: &MapRequest,
    all: &[taillight_symbols::Mapping],
    files: &ModuleFiles,
) -> Option<Code> {
    const PAGE_BYTES: u64 = 4096;
    let Range { start, end } = request.addresses;
    let other_files = all
        .iter()
        .filter(|mapping| is_file_path(&mapping.path) && mapping.path != request.path);
    let below = other_files
        .clone()
        .rfind(|mapping| mapping.addresses.end <= start);
    let above = other_files
        .clone()
        .find(|mapping| mapping.addresses.start >= end);
    below.into_iter().chain(above).find_map(|neighbour| {
        // The segments of one file touch.
        if neighbour.addresses.end != start && neighbour.addresses.start != end {
            return None;
        }
        let neighbour_request = MapRequest {
            addresses: neighbour.addresses.clone(),
            offset: neighbour.offset,
            path: &neighbour.path,
            build_id: &[],
            ..*request
        };
        let code = open_file(&neighbour_request, files)?;
        let Code::File { file, bias, .. } = &code else {
            return None;
        };
        let start_in_file = start.wrapping_sub(*bias);
        let is_text = file
            .binary
            .as_ref()
            .ok()?
            .code_mappings(PAGE_BYTES)
            .any(|(_, text)| text.contains(&start_in_file));
        is_text.then_some(code)
    })
}

/// The code of the file that `request` maps. `None` for anonymous or shared memory.
fn open_file(request: &MapRequest, files: &ModuleFiles) -> Option<Code> {
    let file = if request.path == b"[vdso]" {
        files.vdso()?
    } else if is_file_path(request.path) || request.path.starts_with(b"/memfd:") {
        let path = Path::new(OsStr::from_bytes(request.path));
        files.open(
            request.pid,
            path,
            request.build_id,
            Some(&request.addresses),
        )
    } else {
        return None;
    };
    let bias = match &file.binary {
        Ok(binary) => binary.bias(&request.addresses, request.offset),
        Err(_) => None,
    };
    Some(Code::File {
        // Without program headers, file offsets stand in for file addresses.
        bias: bias.unwrap_or(request.addresses.start.wrapping_sub(request.offset)),
        file,
        module: OnceLock::new(),
    })
}

fn is_file_path(path: &[u8]) -> bool {
    path.starts_with(b"/")
        && !NON_FILE_PREFIXES
            .iter()
            .any(|prefix| path.starts_with(prefix))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mapping_in_the_middle_of_another_leaves_both_ends() {
        let mut space = AddressSpace::default();
        for addresses in [0x1000..0x4000, 0x2000..0x3000] {
            let request = MapRequest {
                pid: 0,
                addresses,
                offset: 0,
                path: b"//anon",
                build_id: &[],
            };
            space.map(request, &ModuleFiles::default());
        }
        let extent = |address| Some(space.mapping_at(address)?.addresses.clone());
        assert_eq!(extent(0x1fff), Some(0x1000..0x2000));
        assert_eq!(extent(0x2000), Some(0x2000..0x3000));
        assert_eq!(extent(0x3000), Some(0x3000..0x4000));
        assert_eq!(extent(0x4000), None);
    }
}
