//! Finds the source line and the inlined functions of an address, from a binary's DWARF.

use std::sync::Arc;

use gimli::{EndianArcSlice, NativeEndian};
use object::{Object, ObjectSection};

use crate::demangle::demangle;
use crate::elf::{Elf, PreadFile};
use crate::{Binary, FileAddress};

/// A line of a source file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Location {
    pub file: String,
    pub line: u32,
}

/// One of the functions, inlined into one another, that an instruction belongs to.
pub struct Inlined {
    pub name: Option<String>,
    pub location: Option<Location>,
}

/// A binary's debug information. Loading it can take seconds.
pub struct Lines {
    context: addr2line::Context<EndianArcSlice<NativeEndian>>,
}

impl Lines {
    /// Reads the DWARF sections, from the separate debug file if there is one.
    pub fn load(binary: &Binary) -> Option<Self> {
        let section = |id: gimli::SectionId| {
            // Locations of variables are large, and of no use here.
            let wanted = !matches!(
                id,
                gimli::SectionId::DebugLoc | gimli::SectionId::DebugLocLists
            );
            // A cache for each section, so that at most one section is in memory twice.
            let cache = PreadFile::cached(binary.file_with_lines());
            let elf = Elf::parse(&cache)?;
            if elf.build_id()?.is_some_and(|id| id != binary.build_id()) {
                return Ok(EndianArcSlice::new(Arc::from([]), NativeEndian));
            }
            let bytes = match elf.section_by_name(id.name()) {
                Some(section) if wanted => Arc::from(&*section.uncompressed_data()?),
                _ => Arc::from([]),
            };
            Ok::<_, object::Error>(EndianArcSlice::new(bytes, NativeEndian))
        };
        Some(Self {
            context: addr2line::Context::from_dwarf(gimli::Dwarf::load(section).ok()?).ok()?,
        })
    }

    /// The functions at `address`, innermost first. The last is the one that the others were
    /// inlined into.
    pub fn inlined(&self, address: FileAddress) -> Vec<Inlined> {
        let Ok(mut frames) = self.context.find_frames(address.0).skip_all_loads() else {
            return Vec::new();
        };
        let inlined = |frame: addr2line::Frame<_>| Inlined {
            name: frame
                .function
                .and_then(|function| Some(demangle(function.raw_name().ok()?.as_bytes()))),
            location: frame.location.and_then(|location| {
                Some(Location {
                    file: location.file?.to_owned(),
                    line: location.line?,
                })
            }),
        };
        std::iter::from_fn(|| frames.next().ok()?)
            .map(inlined)
            .collect()
    }

    /// The line in the outermost function at `address`. The innermost would mislead at the start of
    /// a function that begins with inlined code.
    pub fn find(&self, address: FileAddress) -> Option<Location> {
        self.inlined(address).pop()?.location
    }
}
