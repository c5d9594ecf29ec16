//! One executable or library, held open so that it outlives its path.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;

use object::read::elf::ProgramHeader;
use object::{Object, ObjectSection, ReadRef, elf};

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

struct Segment {
    addresses: Range<u64>,
    offset: u64,
}

pub struct Binary {
    file: File,
    debug_file: Option<File>,
    build_id: Vec<u8>,
    segments: Vec<Segment>,
    table: Table,
}

impl Binary {
    /// Opens the file at `path`, which is known to its process as `search` says.
    ///
    /// Unless `build_id` is empty, the file must have that one.
    pub fn open(path: &Path, search: Search, build_id: &[u8]) -> Result<Self, OpenError> {
        let file = debug_file::open(path)?;
        let cache = Shared::cached(&file);
        let elf = Elf::parse(&cache)?;
        let own_id = elf.build_id()?.unwrap_or_default().to_vec();
        if !own_id.starts_with(build_id) {
            return Err(OpenError::OtherBuild);
        }
        let endian = elf.endian();
        let loaded = elf.elf_program_headers().iter().filter(|header| header.p_type(endian) == elf::PT_LOAD);
        let segments = loaded
            .map(|header| Segment {
                addresses: header.p_vaddr(endian)..header.p_vaddr(endian).saturating_add(header.p_filesz(endian)),
                offset: header.p_offset(endian),
            })
            .collect();

        let has_lines = elf.section_by_name(".debug_line").is_some();
        let debug_file = if has_lines { None } else { debug_file::find(&elf, search) };
        let mut table = Table::default();
        table.add_symbols(&elf);
        if let Some(Ok(debug)) = debug_file.as_ref().map(Shared::cached).as_ref().map(Elf::parse) {
            table.add_symbols(&debug);
        } else if let Some(Ok(mini)) = mini_debug_info(&elf).as_deref().map(Elf::parse) {
            table.add_symbols(&mini);
        }
        table.add_unwind_ranges(&elf);
        table.sort();
        drop(cache);
        Ok(Self { file, debug_file, build_id: own_id, segments, table })
    }

    /// Whether the dynamic loader plays no part in running the program at `path`.
    pub fn is_static(path: &Path) -> bool {
        let Ok(file) = debug_file::open(path) else { return false };
        Elf::parse(&Shared::cached(&file)).is_ok_and(|elf| {
            // The loader itself has no interpreter, but has a name as a library.
            elf.elf_program_headers().iter().all(|header| header.p_type(elf.endian()) != elf::PT_INTERP)
                && elf.exports().is_ok_and(|exports| exports.is_empty())
        })
    }

    pub fn build_id(&self) -> &[u8] {
        &self.build_id
    }

    pub fn function_at(&self, address: FileAddress) -> Option<Function> {
        let (extent, name) = self.table.find(address.0)?;
        Some(Function { extent: FileAddress(extent.start)..FileAddress(extent.end), name: name.map(demangle) })
    }

    pub fn extent_at(&self, address: FileAddress) -> Option<Range<FileAddress>> {
        self.table.find(address.0).map(|(extent, _)| FileAddress(extent.start)..FileAddress(extent.end))
    }

    /// The bytes that are loaded at `extent`.
    pub fn code(&self, extent: &Range<FileAddress>) -> Option<Vec<u8>> {
        let (start, end) = (extent.start.0, extent.end.0);
        let segment = self.segments.iter().find(|segment| segment.addresses.contains(&start))?;
        let mut code = vec![0; (end.min(segment.addresses.end).checked_sub(start)?).min(LARGEST_FUNCTION) as usize];
        self.file.read_exact_at(&mut code, segment.offset.checked_add(start - segment.addresses.start)?).ok()?;
        Some(code)
    }

    pub(crate) fn file_with_lines(&self) -> &File {
        self.debug_file.as_ref().unwrap_or(&self.file)
    }
}

fn mini_debug_info<'a, R: ReadRef<'a>>(elf: &Elf<'a, R>) -> Option<Vec<u8>> {
    let mut packed = elf.section_by_name(".gnu_debugdata")?.data().ok()?;
    // Untouched zeroes take no memory.
    let mut unpacked = std::io::Cursor::new(vec![0; LARGEST_MINI_DEBUG_INFO].into_boxed_slice());
    lzma_rs::xz_decompress(&mut packed, &mut unpacked).ok()?;
    Some(unpacked.get_ref()[..unpacked.position() as usize].to_vec())
}
