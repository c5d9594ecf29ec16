//! Reads the DWARF sections of an ELF file into memory.

use std::fs::File;
use std::sync::Arc;

use gimli::{EndianArcSlice, NativeEndian, SectionId};
use object::{Object, ObjectSection};

use crate::elf::{Elf, PreadFile};

pub type Reader = EndianArcSlice<NativeEndian>;

/// Sections that are not `wanted` are empty. So are all, if the file has another build id.
pub fn load(
    file: &File,
    build_id: &[u8],
    wanted: impl Fn(SectionId) -> bool,
) -> Option<gimli::Dwarf<Reader>> {
    let section = |id: SectionId| {
        // A cache for each section, so that at most one section is in memory twice.
        let cache = PreadFile::cached(file);
        let elf = Elf::parse(&cache)?;
        let is_same_build = elf.build_id()?.is_none_or(|id| id == build_id);
        let bytes = match elf.section_by_name(id.name()) {
            Some(section) if is_same_build && wanted(id) => {
                Arc::from(&*section.uncompressed_data()?)
            }
            _ => Arc::from([]),
        };
        Ok::<_, object::Error>(Reader::new(bytes, NativeEndian))
    };
    gimli::Dwarf::load(section).ok()
}
