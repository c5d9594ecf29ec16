//! One executable or library, held open so that it outlives its path.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;
use std::sync::OnceLock;

use object::read::elf::ProgramHeader;
use object::{Object, ObjectSection, ObjectSymbol, ReadRef, elf};

use crate::demangle::demangle;
use crate::elf::{Elf, Shared};
use crate::table::Table;
use crate::{FileAddress, Search, debug_file};

/// Bytes of code that are read for one function.
const LARGEST_FUNCTION: u64 = 16 << 20;
/// Bytes that the symbols in `.gnu_debugdata` may unpack to.
const LARGEST_MINI_DEBUG_INFO: usize = 256 << 20;

#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error(transparent)]
    Io(#[from] std::io::Error),
    #[error("it is not a 64-bit ELF file ({0})")]
    NotElf(#[from] object::Error),
    #[error("it has another build id than the code that ran, so it was rebuilt or replaced")]
    OtherBuild,
}

pub struct Function {
    pub extent: Range<FileAddress>,
    /// Demangled. A stripped file has extents but no names.
    pub name: Option<String>,
}

/// Tells files apart: the inode, size and time of change.
pub type Stamp = (u64, u64, i64, i64);

struct Segment {
    addresses: Range<u64>,
    offset: u64,
    executable: bool,
}

pub struct Binary {
    file: File,
    debug_file: Option<File>,
    build_id: Vec<u8>,
    segments: Vec<Segment>,
    entry: FileAddress,
    table: OnceLock<Table>,
}

impl Binary {
    /// Opens the file at `path`, which is known to its process as `search` says.
    ///
    /// Unless `build_id` is empty, the file must have that one.
    pub fn open(path: &Path, search: Search, build_id: &[u8]) -> Result<Self, OpenError> {
        let file = debug_file::open_regular(path)?;
        let cache = Shared::cached(&file);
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
            entry,
            table: OnceLock::new(),
        })
    }

    /// Reads the symbols now, so that no later question has to.
    pub fn load_symbols(&self) {
        self.table();
    }

    fn table(&self) -> &Table {
        self.table.get_or_init(|| {
            let mut table = Table::default();
            self.with_elf(|elf| {
                table.add_symbols(elf);
                if let Some(Ok(debug)) = self
                    .debug_file
                    .as_ref()
                    .map(Shared::cached)
                    .as_ref()
                    .map(Elf::parse)
                {
                    table.add_symbols(&debug);
                } else if let Some(Ok(mini)) = mini_debug_info(elf).as_deref().map(Elf::parse) {
                    table.add_symbols(&mini);
                }
                table.add_unwind_ranges(elf)
            });
            table.sort();
            table
        })
    }

    /// Reads the file, unless it was overwritten by another build since it was opened.
    pub(crate) fn with_elf<T>(
        &self,
        read: impl for<'a> FnOnce(&Elf<'a, &'a object::ReadCache<Shared>>) -> Option<T>,
    ) -> Option<T> {
        let cache = Shared::cached(&self.file);
        let elf = Elf::parse(&cache).ok()?;
        read(Some(&elf).filter(|elf| {
            elf.build_id()
                .is_ok_and(|id| id.unwrap_or_default() == self.build_id)
        })?)
    }

    pub fn stamp(&self) -> Option<Stamp> {
        self.file
            .metadata()
            .ok()
            .map(|it| (it.ino(), it.size(), it.mtime(), it.mtime_nsec()))
    }

    pub fn entry_point(&self) -> FileAddress {
        self.entry
    }

    /// Whether its debug information is in the file itself, as in a program that is being worked on.
    pub fn has_own_lines(&self) -> bool {
        self.debug_file.is_none()
    }

    /// Whether it imports the function `name`, or is a static program that holds it.
    pub fn uses(&self, name: &str) -> bool {
        let uses = self.with_elf(|elf| {
            let imports = elf
                .dynamic_symbols()
                .any(|symbol| symbol.is_undefined() && symbol.name() == Ok(name));
            Some(imports || (is_static(elf) && elf.symbol_by_name(name).is_some()))
        });
        uses == Some(true)
    }

    /// What the loader added to the file's addresses, if it mapped code from `offset` at `mapped`.
    pub fn bias(&self, mapped: &Range<u64>, offset: u64) -> Option<u64> {
        let end = offset.saturating_add(mapped.end - mapped.start);
        let overlaps = |it: &&Segment| {
            it.offset < end
                && offset
                    < it.offset
                        .saturating_add(it.addresses.end - it.addresses.start)
        };
        // Segments may share a page of the file.
        let segment = self
            .segments
            .iter()
            .filter(overlaps)
            .min_by_key(|it| !it.executable)?;
        Some(
            mapped
                .start
                .wrapping_sub(offset)
                .wrapping_add(segment.offset)
                .wrapping_sub(segment.addresses.start),
        )
    }

    /// The file offset and addresses of each mapping that the loader would make of its code, with pages of this size.
    pub fn code_mappings(&self, page: u64) -> impl Iterator<Item = (u64, Range<u64>)> {
        let down = move |number: u64| number / page * page;
        self.segments
            .iter()
            .filter(|it| it.executable)
            .map(move |it| {
                (
                    down(it.offset),
                    down(it.addresses.start)..down(it.addresses.end.saturating_add(page - 1)),
                )
            })
    }

    /// Whether the dynamic loader plays no part in running it.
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
            name: name.map(demangle),
        })
    }

    pub fn extent_at(&self, address: FileAddress) -> Option<Range<FileAddress>> {
        self.table()
            .find(address.0)
            .map(|(extent, _)| FileAddress(extent.start)..FileAddress(extent.end))
    }

    /// Each function that has a name.
    pub fn functions(&self) -> impl Iterator<Item = (FileAddress, String)> {
        self.table()
            .named()
            .map(|(start, name)| (FileAddress(start), demangle(name)))
    }

    pub fn has_section(&self, name: &str) -> bool {
        self.with_elf(|elf| elf.section_by_name(name).map(drop))
            .is_some()
    }

    /// Where in the file the byte is that is loaded at `address`.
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
        let (start, end) = (extent.start.0, extent.end.0);
        let segment = self
            .segments
            .iter()
            .find(|segment| segment.addresses.contains(&start))?;
        let mut code = vec![
            0;
            (end.min(segment.addresses.end).checked_sub(start)?).min(LARGEST_FUNCTION)
                as usize
        ];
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
    // The loader itself has no interpreter, but has a name as a library.
    elf.elf_program_headers()
        .iter()
        .all(|header| header.p_type(elf.endian()) != elf::PT_INTERP)
        && elf.exports().is_ok_and(|exports| exports.is_empty())
}

fn mini_debug_info<'a, R: ReadRef<'a>>(elf: &Elf<'a, R>) -> Option<Vec<u8>> {
    let mut packed = elf.section_by_name(".gnu_debugdata")?.data().ok()?;
    // Untouched zeroes take no memory.
    let mut unpacked = std::io::Cursor::new(vec![0; LARGEST_MINI_DEBUG_INFO].into_boxed_slice());
    lzma_rs::xz_decompress(&mut packed, &mut unpacked).ok()?;
    Some(unpacked.get_ref()[..unpacked.position() as usize].to_vec())
}
