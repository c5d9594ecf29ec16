//! A binary's functions, sorted by address. They come from its symbol tables and, where it is
//! stripped, from the ranges in `.eh_frame`.

use std::ops::Range;

use gimli::UnwindSection;
use object::read::elf::{SectionHeader, Sym, SymbolTable};
use object::{Object, ObjectSection, ReadRef, elf};

use crate::demangle::demangle;
use crate::elf::Elf;
use crate::go;

/// Where an entry comes from, the most preferred first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Origin {
    GlobalSymbol,
    LocalSymbol,
    UnwindRange,
}

/// Of several entries for one address, the one with the lowest preference wins.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Preference {
    origin: Origin,
    leading_underscores: u8,
    name_length: u16,
}

/// One function, or one label.
#[derive(Clone, Copy)]
struct Entry {
    start: u64,
    size: u32,
    /// Where the name starts in `names`, if there is one.
    name: Option<u32>,
    /// Whether the symbol is an indirect function's, whose address is that of its resolver.
    is_indirect: bool,
    /// Whether it is a weak C symbol. One that shares an address is an alias, not a folded function.
    is_weak: bool,
    preference: Preference,
}

impl Entry {
    /// An entry that comes from no ELF symbol, so that only its origin ranks it.
    fn without_symbol(start: u64, size: u64, name: Option<u32>, origin: Origin) -> Self {
        Self {
            start,
            size: size.try_into().unwrap_or(u32::MAX),
            name,
            is_indirect: false,
            is_weak: false,
            preference: Preference {
                origin,
                leading_underscores: 0,
                name_length: 0,
            },
        }
    }
}

/// A function's name as the file has it.
#[derive(Clone, Copy)]
pub struct RawName<'a> {
    mangled: &'a [u8],
    is_indirect: bool,
}

impl RawName<'_> {
    /// A resolver gets the suffix that GCC gives its own.
    pub fn demangle(self) -> String {
        match self.is_indirect {
            true => demangle(&[self.mangled, b".resolver"].concat()),
            false => demangle(self.mangled),
        }
    }
}

/// Add symbols and unwind ranges, call [`Self::sort`], and then look addresses up.
#[derive(Default)]
pub struct Table {
    entries: Vec<Entry>,
    /// Symbols with no type, which assembly code often has. A label is used only to name an unwind
    /// range that starts at its address.
    labels: Vec<Entry>,
    /// The named entries that share an address with a preferred one, sorted by address. The linker may
    /// have folded these functions into that one.
    others: Vec<Entry>,
    /// Whole string tables, one after another.
    names: Vec<u8>,
}

impl Table {
    /// Adds the functions that `elf` names.
    pub fn add_symbols<'a, R: ReadRef<'a>>(&mut self, elf: &Elf<'a, R>) {
        for symbols in [elf.elf_symbol_table(), elf.elf_dynamic_symbol_table()] {
            self.add_symbol_table(elf, symbols);
        }
    }

    fn add_symbol_table<'a, R: ReadRef<'a>>(
        &mut self,
        elf: &Elf<'a, R>,
        symbols: &SymbolTable<'a, elf::FileHeader64<object::Endianness>, R>,
    ) -> Option<()> {
        let endian = elf.endian();
        let strings = elf
            .elf_section_table()
            .section(symbols.string_section())
            .ok()?;
        let base = u32::try_from(self.names.len()).ok()?;
        self.names.extend(strings.data(endian, elf.data()).ok()?);
        self.names.push(0);
        // An undefined function with an address is a PLT stub, which stands for it in a non-PIE program.
        for symbol in symbols.iter().filter(|symbol| symbol.st_value(endian) != 0) {
            let offset = base.checked_add(symbol.st_name(endian))?;
            let name = self.name(offset);
            let underscores = name.iter().take_while(|&&byte| byte == b'_').count();
            let entry = Entry {
                start: symbol.st_value(endian),
                size: symbol.st_size(endian).try_into().unwrap_or(u32::MAX),
                name: (!name.is_empty()).then_some(offset),
                is_indirect: symbol.st_type() == elf::STT_GNU_IFUNC,
                is_weak: symbol.st_bind() == elf::STB_WEAK && !name.starts_with(b"_Z"),
                preference: Preference {
                    origin: if symbol.st_bind() == elf::STB_LOCAL {
                        Origin::LocalSymbol
                    } else {
                        Origin::GlobalSymbol
                    },
                    leading_underscores: underscores as u8,
                    name_length: name.len() as u16,
                },
            };
            match symbol.st_type() {
                elf::STT_FUNC | elf::STT_GNU_IFUNC => self.entries.push(entry),
                // Arm's `$x` marks where code begins.
                elf::STT_NOTYPE if !name.starts_with(b"$") => self.labels.push(entry),
                _ => {}
            }
        }
        Some(())
    }

    /// Adds the functions in the table that Go's runtime needs, and that stripping therefore leaves.
    pub fn add_go_functions<'a, R: ReadRef<'a>>(&mut self, elf: &Elf<'a, R>) -> Option<()> {
        let section = go::SECTIONS
            .iter()
            .find_map(|name| elf.section_by_name(name))?;
        let text_start = elf.section_by_name(".text")?.address();
        for go::Function { extent, name } in go::functions(section.data().ok()?, text_start)? {
            let offset = u32::try_from(self.names.len()).ok()?;
            self.names.extend(name);
            self.names.push(0);
            let size = extent.end.saturating_sub(extent.start);
            let entry =
                Entry::without_symbol(extent.start, size, Some(offset), Origin::LocalSymbol);
            self.entries.push(entry);
        }
        Some(())
    }

    /// Adds, without names, the functions that have unwind information.
    pub fn add_unwind_ranges<'a, R: ReadRef<'a>>(&mut self, elf: &Elf<'a, R>) -> Option<()> {
        let section = elf.section_by_name(".eh_frame")?;
        let frames = gimli::EhFrame::new(section.data().ok()?, gimli::NativeEndian);
        let bases = gimli::BaseAddresses::default().set_eh_frame(section.address());
        let mut entries = frames.entries(&bases);
        while let Some(entry) = entries.next().ok()? {
            if let gimli::CieOrFde::Fde(partial) = entry
                && let Ok(frame) = partial.parse(gimli::EhFrame::cie_from_offset)
            {
                let start = frame.initial_address();
                let range = Entry::without_symbol(start, frame.len(), None, Origin::UnwindRange);
                self.entries.push(range);
            }
        }
        Some(())
    }

    /// Sorts the entries, keeps the best one for each address, and names unwind ranges from labels.
    pub fn sort(&mut self) {
        self.entries
            .sort_unstable_by_key(|entry| (entry.start, entry.preference, entry.name));
        self.entries.dedup_by(|other, best| {
            let same = other.start == best.start;
            if same && best.size == 0 {
                best.size = other.size;
            }
            if same && other.name.is_some() && !other.is_weak && !best.is_weak {
                self.others.push(*other);
            }
            same
        });
        // One symbol may span several unwind entries.
        self.entries.dedup_by(|inner, outer| {
            inner.name.is_none() && inner.start - outer.start < outer.size.into()
        });
        self.entries.shrink_to_fit();
        let mut labels = std::mem::take(&mut self.labels);
        labels.sort_unstable_by_key(|label| (label.start, label.preference, label.name));
        for entry in self.entries.iter_mut().filter(|entry| entry.name.is_none()) {
            let label = labels.get(labels.partition_point(|label| label.start < entry.start));
            entry.name = label
                .filter(|label| label.start == entry.start)
                .and_then(|label| label.name);
        }
    }

    /// The extent and the name of the function that holds `address`.
    pub fn find(&self, address: u64) -> Option<(Range<u64>, Option<RawName<'_>>)> {
        let after = self.entries.partition_point(|entry| entry.start <= address);
        let entry = &self.entries[after.checked_sub(1)?];
        let extent = entry.start..entry.start.saturating_add(entry.size.max(1).into());
        extent
            .contains(&address)
            .then(|| (extent, self.name_of(entry)))
    }

    /// The names that [`Self::find`] does not give for the function at `start`.
    pub fn others_at(&self, start: u64) -> impl Iterator<Item = RawName<'_>> {
        let first = self.others.partition_point(|entry| entry.start < start);
        let others = self.others[first..]
            .iter()
            .take_while(move |entry| entry.start == start);
        others.filter_map(|entry| self.name_of(entry))
    }

    /// The start and the name of each function.
    pub fn functions(&self) -> impl Iterator<Item = (u64, Option<RawName<'_>>)> {
        (self.entries.iter()).map(|entry| (entry.start, self.name_of(entry)))
    }

    fn name_of(&self, entry: &Entry) -> Option<RawName<'_>> {
        Some(RawName {
            mangled: self.name(entry.name?),
            is_indirect: entry.is_indirect,
        })
    }

    fn name(&self, offset: u32) -> &[u8] {
        let rest = self.names.get(offset as usize..).unwrap_or_default();
        std::ffi::CStr::from_bytes_until_nul(rest).map_or(&[], |name| name.to_bytes())
    }
}
