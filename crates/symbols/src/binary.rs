//! One ELF executable or library: its segments, build id, functions and code. The file is held
//! open, so it stays readable after its path is deleted or replaced.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;
use std::sync::OnceLock;

use object::read::elf::ProgramHeader;
use object::{Object, ObjectSection, ObjectSymbol, ReadRef, elf};

use crate::elf::{Elf, PreadFile};
use crate::table::{RawName, Table};
use crate::variables::{self, Variable};
use crate::{FileAddress, Search, debug_file};

/// The most bytes of code that are read for one function.
const LARGEST_FUNCTION: u64 = 16 << 20;
/// Bytes that the symbols in `.gnu_debugdata` may unpack to.
const LARGEST_MINI_DEBUG_INFO: usize = 256 << 20;

/// Why [`Binary::open`] failed.
#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error(transparent)]
    Io(#[from] std::io::Error),
    #[error("it is not a 64-bit ELF file ({0})")]
    NotElf(#[from] object::Error),
    #[error("it has another build id than the code that ran, so it was rebuilt or replaced")]
    OtherBuild,
}

/// The function that holds some address.
pub struct Function {
    pub extent: Range<FileAddress>,
    /// Demangled. A stripped file has extents but no names.
    pub name: Option<String>,
}

/// Identifies one version of a file: its inode, its size, and its modification time in seconds and
/// nanoseconds.
pub type FileVersion = (u64, u64, i64, i64);

/// The part of a `PT_LOAD` segment that is in the file.
struct Segment {
    addresses: Range<u64>,
    offset: u64,
    executable: bool,
}

/// An open ELF file, with its separate debug file if it has one. Symbols are read on first use.
pub struct Binary {
    file: File,
    debug_file: Option<File>,
    build_id: Vec<u8>,
    segments: Vec<Segment>,
    /// Where the last segment ends in memory.
    end: FileAddress,
    entry: FileAddress,
    table: OnceLock<Table>,
}

impl Binary {
    /// Opens the file at `path`. `search` gives the path by which the file's process knows it, for
    /// finding a debug file.
    ///
    /// The file's build id must start with `build_id`, which may be empty.
    pub fn open(path: &Path, search: Search, build_id: &[u8]) -> Result<Self, OpenError> {
        let file = debug_file::open_regular(path)?;
        let cache = PreadFile::cached(&file);
        let elf = Elf::parse(&cache)?;
        let own_id = elf.build_id()?.unwrap_or_default().to_vec();
        if !own_id.starts_with(build_id) {
            return Err(OpenError::OtherBuild);
        }
        let endian = elf.endian();
        let loaded = elf
            .elf_program_headers()
            .iter()
            .filter(|header| header.p_type(endian) == elf::PT_LOAD);
        let ends = loaded.clone().map(|header| {
            header
                .p_vaddr(endian)
                .saturating_add(header.p_memsz(endian))
        });
        let end = FileAddress(ends.max().unwrap_or(0));
        let segments = loaded
            .map(|header| Segment {
                addresses: header.p_vaddr(endian)
                    ..header
                        .p_vaddr(endian)
                        .saturating_add(header.p_filesz(endian)),
                offset: header.p_offset(endian),
                executable: header.p_flags(endian) & elf::PF_X != 0,
            })
            .collect();

        let has_lines = elf.section_by_name(".debug_line").is_some();
        let debug_file = if has_lines {
            None
        } else {
            debug_file::find(&elf, search)
        };
        let entry = FileAddress(elf.entry());
        drop(cache);
        Ok(Self {
            file,
            debug_file,
            build_id: own_id,
            segments,
            end,
            entry,
            table: OnceLock::new(),
        })
    }

    /// Reads the symbols now, so that no later lookup has to.
    pub fn load_symbols(&self) {
        self.table();
    }

    /// The variable that holds `address`, if the file or its debug file names one.
    pub fn variable_at(&self, address: FileAddress) -> Option<Variable> {
        if !(self.segments.first()?.addresses.start..self.end.0).contains(&address.0) {
            return None;
        }
        self.with_elf(|elf| variables::find(elf, address.0))
            .or_else(|| {
                let cache = PreadFile::cached(self.debug_file.as_ref()?);
                variables::find(&Elf::parse(&cache).ok()?, address.0)
            })
    }

    fn table(&self) -> &Table {
        self.table.get_or_init(|| {
            let mut table = Table::default();
            self.with_elf(|elf| {
                table.add_symbols(elf);
                let debug_file = self.debug_file.as_ref().map(PreadFile::cached);
                if let Some(Ok(debug)) = debug_file.as_ref().map(Elf::parse) {
                    table.add_symbols(&debug);
                } else if let Some(Ok(mini)) = mini_debug_info(elf).as_deref().map(Elf::parse) {
                    table.add_symbols(&mini);
                }
                if elf.symbol_table().is_none() {
                    table.add_go_functions(elf);
                }
                table.add_unwind_ranges(elf)
            });
            table.sort();
            table
        })
    }

    /// Parses the file and calls `read`. `None` if another build has overwritten the file since it
    /// was opened.
    pub(crate) fn with_elf<T>(
        &self,
        read: impl for<'a> FnOnce(&Elf<'a, &'a object::ReadCache<PreadFile>>) -> Option<T>,
    ) -> Option<T> {
        let cache = PreadFile::cached(&self.file);
        let elf = Elf::parse(&cache).ok()?;
        if elf.build_id().ok()?.unwrap_or_default() != self.build_id {
            return None;
        }
        read(&elf)
    }

    pub fn stamp(&self) -> Option<FileVersion> {
        let metadata = self.file.metadata().ok()?;
        Some((
            metadata.ino(),
            metadata.size(),
            metadata.mtime(),
            metadata.mtime_nsec(),
        ))
    }

    pub fn entry_point(&self) -> FileAddress {
        self.entry
    }

    /// Whether no separate debug file is in use, as with a program under development.
    pub fn has_own_lines(&self) -> bool {
        self.debug_file.is_none()
    }

    /// Whether the binary imports the function `name`, or is a static program that contains it.
    pub fn uses(&self, name: &str) -> bool {
        let uses = self.with_elf(|elf| {
            let imports = elf
                .dynamic_symbols()
                .any(|symbol| symbol.is_undefined() && symbol.name() == Ok(name));
            Some(imports || (is_static(elf) && elf.symbol_by_name(name).is_some()))
        });
        uses == Some(true)
    }

    /// What the loader added to the file's addresses, given that it mapped the file from `offset`
    /// at the addresses `mapped`.
    pub fn bias(&self, mapped: &Range<u64>, offset: u64) -> Option<u64> {
        let end = offset.saturating_add(mapped.end - mapped.start);
        let overlaps = |segment: &&Segment| {
            segment.offset < end
                && offset
                    < segment
                        .offset
                        .saturating_add(segment.addresses.end - segment.addresses.start)
        };
        // Segments may share a page of the file.
        let segment = self
            .segments
            .iter()
            .filter(overlaps)
            .min_by_key(|segment| !segment.executable)?;
        Some(
            mapped
                .start
                .wrapping_sub(offset)
                .wrapping_add(segment.offset)
                .wrapping_sub(segment.addresses.start),
        )
    }

    /// The file offset and addresses of each executable mapping that the loader would make, for
    /// this page size.
    pub fn code_mappings(&self, page: u64) -> impl Iterator<Item = (u64, Range<u64>)> {
        let down = move |number: u64| number / page * page;
        self.segments
            .iter()
            .filter(|segment| segment.executable)
            .map(move |segment| {
                (
                    down(segment.offset),
                    down(segment.addresses.start)
                        ..down(segment.addresses.end.saturating_add(page - 1)),
                )
            })
    }

    /// Whether the binary runs without the dynamic loader.
    pub fn is_static(&self) -> bool {
        self.with_elf(|elf| Some(is_static(elf))) == Some(true)
    }

    pub fn build_id(&self) -> &[u8] {
        &self.build_id
    }

    pub fn function_at(&self, address: FileAddress) -> Option<Function> {
        let (extent, name) = self.table().find(address.0)?;
        Some(Function {
            extent: FileAddress(extent.start)..FileAddress(extent.end),
            name: name.map(RawName::demangle),
        })
    }

    /// The names of the functions that the linker has folded into `name`, which starts at `start`.
    pub fn folded_into(&self, start: FileAddress, name: &str) -> Vec<String> {
        let others = self.table().others_at(start.0).map(RawName::demangle);
        let mut others = Vec::from_iter(
            others.filter(|other| !are_aliases(name, other) && !other.starts_with('_')),
        );
        others.sort_unstable();
        others.dedup();
        others
    }

    /// The name in `.gnu_debuglink`, if the binary is stripped and that file was not found.
    pub fn missing_debug_file(&self) -> Option<String> {
        self.with_elf(|elf| {
            let is_missing = self.debug_file.is_none() && elf.symbol_table().is_none();
            let (name, _) = elf.gnu_debuglink().ok()?.filter(|_| is_missing)?;
            Some(String::from_utf8_lossy(name).into())
        })
    }

    /// As [`Self::function_at`], without the cost of demangling.
    pub fn extent_at(&self, address: FileAddress) -> Option<Range<FileAddress>> {
        self.table()
            .find(address.0)
            .map(|(extent, _)| FileAddress(extent.start)..FileAddress(extent.end))
    }

    /// The start and the demangled name of each function that has a name.
    pub fn functions(&self) -> impl Iterator<Item = (FileAddress, String)> {
        let all = self.table().functions();
        all.filter_map(|(start, name)| Some((FileAddress(start), name?.demangle())))
    }

    /// The start of each function that only unwind information shows.
    pub fn unnamed_functions(&self) -> impl Iterator<Item = FileAddress> {
        let all = self.table().functions();
        all.filter_map(|(start, name)| name.is_none().then_some(FileAddress(start)))
    }

    pub fn has_section(&self, name: &str) -> bool {
        self.with_elf(|elf| elf.section_by_name(name).map(drop))
            .is_some()
    }

    /// The file offset of the byte that is loaded at `address`.
    pub fn offset_of(&self, address: FileAddress) -> Option<u64> {
        let segment = self
            .segments
            .iter()
            .find(|segment| segment.addresses.contains(&address.0))?;
        segment
            .offset
            .checked_add(address.0 - segment.addresses.start)
    }

    pub fn file(&self) -> &File {
        &self.file
    }

    /// The bytes that are loaded at `extent`.
    pub fn code(&self, extent: &Range<FileAddress>) -> Option<Vec<u8>> {
        let FileAddress(start) = extent.start;
        let FileAddress(end) = extent.end;
        let segment = self
            .segments
            .iter()
            .find(|segment| segment.addresses.contains(&start))?;
        let length = end.min(segment.addresses.end).checked_sub(start)?;
        let mut code = vec![0; length.min(LARGEST_FUNCTION) as usize];
        self.file
            .read_exact_at(&mut code, self.offset_of(extent.start)?)
            .ok()?;
        Some(code)
    }

    pub(crate) fn file_with_lines(&self) -> &File {
        self.debug_file.as_ref().unwrap_or(&self.file)
    }
}

fn is_static<'a, R: ReadRef<'a>>(elf: &Elf<'a, R>) -> bool {
    // The dynamic loader has no interpreter either, but it exports symbols.
    elf.elf_program_headers()
        .iter()
        .all(|header| header.p_type(elf.endian()) != elf::PT_INTERP)
        && !elf.dynamic_symbols().any(|symbol| symbol.is_definition())
}

/// Unpacks `.gnu_debugdata`: a small ELF file of symbols, which some distributions leave in
/// stripped binaries.
fn mini_debug_info<'a, R: ReadRef<'a>>(elf: &Elf<'a, R>) -> Option<Vec<u8>> {
    let mut packed = elf.section_by_name(".gnu_debugdata")?.data().ok()?;
    // Untouched zeroes take no memory.
    let mut unpacked = std::io::Cursor::new(vec![0; LARGEST_MINI_DEBUG_INFO].into_boxed_slice());
    lzma_rs::xz_decompress(&mut packed, &mut unpacked).ok()?;
    Some(unpacked.get_ref()[..unpacked.position() as usize].to_vec())
}

/// Whether two names of one address are taken to be of one function, as are `malloc` and `__libc_malloc`,
/// `open` and `open64`, or `parse` and `parse.localalias`.
fn are_aliases(first: &str, second: &str) -> bool {
    let [first, second] = [first, second].map(|name| {
        let stem = name
            .split('@')
            .next()
            .unwrap_or(name)
            .trim_end_matches(".localalias");
        stem.trim_matches('_').trim_end_matches("64").to_lowercase()
    });
    let has_prefixed = |long: &str, short: &str| {
        long.strip_suffix(short)
            .is_some_and(|prefix| prefix.len() < 2 || prefix.ends_with(['_', ':']))
    };
    has_prefixed(&first, &second) || has_prefixed(&second, &first)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_that_only_holds_another_is_no_alias() {
        assert!(are_aliases("malloc", "__libc_malloc") && are_aliases("__libc_open64", "open"));
        assert!(are_aliases("parse.localalias", "parse") && are_aliases("free", "cfree"));
        assert!(!are_aliases("get", "get_size") && !are_aliases("code", "decode"));
    }
}
