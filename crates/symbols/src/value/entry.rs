//! DWARF's debugging information entries, as handles that follow references across units and files.
//!
//! The file is not trusted. What is malformed reads as absent, and a budget of references ends any
//! walk through types that refer to each other.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::rc::Rc;

use gimli::{
    AttributeValue, DwAt, DwTag, Dwarf, Reader as _, Unit, UnitHeader, UnitOffset,
    UnitSectionOffset, UnitType,
};

use crate::dwarf::{self, Reader};
use crate::{Binary, debug_file};

/// How many references one lookup may follow.
const MAX_REFERENCES: u32 = 200_000;
/// The longest chain of abstract origins and specifications.
const MAX_ORIGINS: usize = 8;

/// The DWARF of one file.
struct DwarfFile {
    dwarf: Dwarf<Reader>,
    /// Those of `.debug_info` in order, and then those of `.debug_types`.
    headers: Vec<UnitHeader<Reader>>,
    /// The units that have been parsed, by index in `headers`.
    units: RefCell<HashMap<usize, Rc<Unit<Reader>>>>,
}

impl DwarfFile {
    fn new(dwarf: Dwarf<Reader>) -> Self {
        let mut units = dwarf.units();
        let mut type_units = dwarf.type_units();
        let mut headers = Vec::from_iter(std::iter::from_fn(|| units.next().ok()?));
        headers.extend(std::iter::from_fn(|| type_units.next().ok()?));
        Self {
            dwarf,
            headers,
            units: RefCell::default(),
        }
    }

    fn unit(&self, index: usize) -> Option<Rc<Unit<Reader>>> {
        if let Some(unit) = self.units.borrow().get(&index) {
            return Some(unit.clone());
        }
        let unit = Rc::new(self.dwarf.unit(self.headers.get(index)?.clone()).ok()?);
        self.units.borrow_mut().insert(index, unit.clone());
        Some(unit)
    }
}

/// A binary's debug information.
pub struct DebugInfo {
    main: DwarfFile,
    /// The file to which `dwz` moved what several binaries share.
    supplement: Option<DwarfFile>,
    references_left: Cell<u32>,
}

impl DebugInfo {
    pub fn load(binary: &Binary) -> Option<Self> {
        let file = binary.file_with_lines();
        let main = dwarf::load(file, binary.build_id(), |_| true)?;
        let supplement = debug_file::find_supplement(file)
            .and_then(|(file, build_id)| dwarf::load(&file, &build_id, |_| true));
        Some(Self {
            main: DwarfFile::new(main),
            supplement: supplement.map(DwarfFile::new),
            references_left: Cell::new(MAX_REFERENCES),
        })
    }

    /// The root entry of each unit, the supplement's last.
    pub fn units(&self) -> impl Iterator<Item = Entry<'_>> {
        let files = std::iter::once(&self.main).chain(&self.supplement);
        files.flat_map(move |file| {
            (0..file.headers.len()).filter_map(move |index| {
                let unit = file.unit(index)?;
                let offset = UnitOffset(unit.header.header_size());
                Entry::new(self, file, unit, offset)
            })
        })
    }
}

/// One entry.
#[derive(Clone)]
pub struct Entry<'a> {
    pub info: &'a DebugInfo,
    file: &'a DwarfFile,
    pub unit: Rc<Unit<Reader>>,
    offset: UnitOffset,
    pub tag: DwTag,
}

impl PartialEq for Entry<'_> {
    fn eq(&self, other: &Self) -> bool {
        Rc::ptr_eq(&self.unit, &other.unit) && self.offset == other.offset
    }
}

impl<'a> Entry<'a> {
    fn new(
        info: &'a DebugInfo,
        file: &'a DwarfFile,
        unit: Rc<Unit<Reader>>,
        offset: UnitOffset,
    ) -> Option<Self> {
        let tag = unit.entry(offset).ok()?.tag();
        Some(Self {
            info,
            file,
            unit,
            offset,
            tag,
        })
    }

    fn in_same_unit(&self, offset: UnitOffset, tag: DwTag) -> Self {
        Self {
            offset,
            tag,
            ..self.clone()
        }
    }

    pub fn dwarf(&self) -> &'a Dwarf<Reader> {
        &self.file.dwarf
    }

    /// An attribute of this very entry.
    pub fn own(&self, name: DwAt) -> Option<AttributeValue<Reader>> {
        self.unit.entry(self.offset).ok()?.attr_value(name).ok()?
    }

    /// This entry, and then each that it is a concrete instance or a definition of.
    pub fn with_origins(&self) -> impl Iterator<Item = Self> + use<'a> {
        let origin = |entry: &Self| {
            let origin = entry.own(gimli::DW_AT_abstract_origin);
            entry.follow(origin.or_else(|| entry.own(gimli::DW_AT_specification))?)
        };
        std::iter::successors(Some(self.clone()), origin).take(MAX_ORIGINS)
    }

    /// An attribute, which may be an origin's, with the entry that has it.
    fn inherited(&self, name: DwAt) -> Option<(Self, AttributeValue<Reader>)> {
        self.with_origins()
            .find_map(|entry| entry.own(name).map(|value| (entry, value)))
    }

    pub fn attribute(&self, name: DwAt) -> Option<AttributeValue<Reader>> {
        Some(self.inherited(name)?.1)
    }

    pub fn is(&self, flag: DwAt) -> bool {
        self.attribute(flag) == Some(AttributeValue::Flag(true))
    }

    pub fn number(&self, name: DwAt) -> Option<u64> {
        self.attribute(name)?.udata_value()
    }

    pub fn reference(&self, name: DwAt) -> Option<Self> {
        let (owner, value) = self.inherited(name)?;
        owner.follow(value)
    }

    pub fn name(&self) -> Option<String> {
        let text = match self.inherited(gimli::DW_AT_name)? {
            (_, AttributeValue::DebugStrRefSup(offset)) => {
                self.info.supplement.as_ref()?.dwarf.string(offset)
            }
            (owner, value) => owner.dwarf().attr_string(&owner.unit, value),
        };
        Some(text.ok()?.to_string_lossy().ok()?.into_owned())
    }

    fn follow(&self, reference: AttributeValue<Reader>) -> Option<Self> {
        let left = &self.info.references_left;
        left.set(left.get().checked_sub(1)?);
        let (file, offset) = match reference {
            AttributeValue::UnitRef(offset) => {
                return Self::new(self.info, self.file, self.unit.clone(), offset);
            }
            AttributeValue::DebugTypesRef(signature) => return self.type_with(signature),
            AttributeValue::DebugInfoRef(offset) => (self.file, offset),
            AttributeValue::DebugInfoRefSup(offset) => (self.info.supplement.as_ref()?, offset),
            _ => return None,
        };
        let units_up_to = file.headers.partition_point(|header| {
            matches!(header.offset(), UnitSectionOffset::DebugInfoOffset(start) if start <= offset)
        });
        let unit = file.unit(units_up_to.checked_sub(1)?)?;
        let offset = offset.to_unit_offset(&unit.header)?;
        Self::new(self.info, file, unit, offset)
    }

    /// A type in a unit of its own, as `-fdebug-types-section` makes.
    fn type_with(&self, signature: gimli::DebugTypeSignature) -> Option<Self> {
        for (index, header) in self.file.headers.iter().enumerate() {
            if let UnitType::Type {
                type_signature,
                type_offset,
            } = header.type_()
                && type_signature == signature
            {
                return Self::new(self.info, self.file, self.file.unit(index)?, type_offset);
            }
        }
        None
    }

    /// The entries under this one, in order, each with its depth. A child has the depth 1.
    fn below(&self) -> impl Iterator<Item = (isize, UnitOffset, DwTag)> {
        let mut cursor = self.unit.entries_at_offset(self.offset).ok();
        if let Some(cursor) = &mut cursor {
            let _ = cursor.next_dfs();
        }
        let mut depth = 0;
        std::iter::from_fn(move || {
            let (step, entry) = cursor.as_mut()?.next_dfs().ok()??;
            depth += step;
            (depth > 0).then(|| (depth, entry.offset(), entry.tag()))
        })
        .fuse()
    }

    pub fn children(&self) -> impl Iterator<Item = Self> {
        self.below()
            .filter(|&(depth, ..)| depth == 1)
            .map(|(_, offset, tag)| self.in_same_unit(offset, tag))
    }

    /// The entries at any depth under this one that have one of `tags`.
    pub fn descendants(&self, tags: &[DwTag]) -> impl Iterator<Item = Self> {
        self.below()
            .filter(|(_, _, tag)| tags.contains(tag))
            .map(|(_, offset, tag)| self.in_same_unit(offset, tag))
    }

    /// The addresses of the entry's code.
    pub fn ranges(&self) -> Vec<gimli::Range> {
        let read = || {
            let entry = self.unit.entry(self.offset).ok()?;
            let mut ranges = self.dwarf().die_ranges(&self.unit, &entry).ok()?;
            Some(std::iter::from_fn(|| ranges.next().ok()?).collect())
        };
        read().unwrap_or_default()
    }
}
