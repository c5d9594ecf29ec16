//! Finds the source line and the inlined functions of an address, from a binary's DWARF.

use gimli::SectionId;

use crate::demangle::demangle;
use crate::dwarf::{self, Reader};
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
    context: addr2line::Context<Reader>,
}

impl Lines {
    /// Reads the DWARF sections, from the separate debug file if there is one.
    pub fn load(binary: &Binary) -> Option<Self> {
        // Locations of variables are large, and of no use here.
        let wanted = |id| !matches!(id, SectionId::DebugLoc | SectionId::DebugLocLists);
        let dwarf = dwarf::load(binary.file_with_lines(), binary.build_id(), wanted)?;
        Some(Self {
            context: addr2line::Context::from_dwarf(dwarf).ok()?,
        })
    }

    /// The functions at `address`, innermost first. The last is the one that the others were
    /// inlined into.
    pub fn inlined(&self, address: FileAddress) -> Vec<Inlined> {
        let Ok(mut frames) = self.context.find_frames(address.0).skip_all_loads() else {
            return Vec::new();
        };
        let inlined = |frame: addr2line::Frame<_>| {
            let location = frame.location.and_then(|location| {
                Some(Location {
                    file: location.file?.to_owned(),
                    line: location.line?,
                })
            });
            let name = frame
                .function
                .and_then(|function| Some(demangle(function.raw_name().ok()?.as_bytes())));
            Inlined {
                name: name.map(|name| with_file_if_closure(name, location.as_ref())),
                location,
            }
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

/// With only line tables, rustc calls an inlined closure `{closure#0}`, whichever function it is in.
fn with_file_if_closure(name: String, location: Option<&Location>) -> String {
    match location.filter(|_| name.starts_with('{')) {
        Some(Location { file, .. }) => {
            format!("{}::{name}", file.rsplit('/').next().unwrap_or(file))
        }
        None => name,
    }
}
