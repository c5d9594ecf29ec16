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
                let stored = section.compressed_data()?;
                match has_possible_size(&stored) {
                    true => Arc::from(&*stored.decompress()?),
                    false => Arc::from([]),
                }
            }
            _ => Arc::from([]),
        };
        Ok::<_, object::Error>(Reader::new(bytes, NativeEndian))
    };
    gimli::Dwarf::load(section).ok()
}

/// Whether the section could unpack to the size that it states. Unpacking fills that much memory first.
fn has_possible_size(section: &object::CompressedData) -> bool {
    /// Deflate can do no better, and debug information comes nowhere near this with zstd.
    const BEST_RATIO: u64 = 1032;
    section.uncompressed_size <= section.data.len() as u64 * BEST_RATIO
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_small_section_cannot_claim_a_gigabyte() {
        let of_size = |uncompressed_size| object::CompressedData {
            format: object::CompressionFormat::Zlib,
            data: &[0; 1000],
            uncompressed_size,
        };
        assert!(has_possible_size(&of_size(1_000_000)));
        assert!(!has_possible_size(&of_size(1 << 30)));
    }
}
