//! The sections of an ELF file that planning needs, and the reasons to leave a whole file alone.

use std::ops::Range;

use object::read::elf::{Dyn, ElfFile64, FileHeader, SectionHeader};
use object::{LittleEndian, Object, ObjectSection, ObjectSymbol, elf};

use crate::arch::Arch;
use crate::instruction::Instruction;
use crate::refusal::FileRefusal;

const MAX_CODE_SPAN: u64 = 1 << 30;
/// No process has a higher address. Below it, adding a size or a displacement cannot overflow.
const MAX_ADDRESS: u64 = 1 << 57;

type Parsed<'a> = ElfFile64<'a, LittleEndian>;

/// A section that is loaded from the file.
#[derive(Clone, Copy)]
pub(crate) struct Section<'a> {
    pub name: &'a [u8],
    pub address: u64,
    pub bytes: &'a [u8],
    pub is_code: bool,
    /// Whether its words can be absolute addresses, or the addends of relocations that become so.
    pub can_hold_pointers: bool,
}

impl Section<'_> {
    pub fn range(&self) -> Range<u64> {
        self.address..self.address + self.bytes.len() as u64
    }

    /// Its aligned 64-bit words.
    pub fn words(&self) -> impl Iterator<Item = u64> {
        let skipped = (self.address.next_multiple_of(8) - self.address) as usize;
        let aligned = self.bytes.get(skipped..).unwrap_or_default();
        aligned
            .as_chunks()
            .0
            .iter()
            .copied()
            .map(u64::from_le_bytes)
    }
}

/// A program or a library whose code can be planned.
pub struct ElfFile<'a> {
    pub(crate) arch: Arch,
    /// Whether it loads at its own addresses, so that a constant in an instruction can be one.
    pub(crate) has_fixed_addresses: bool,
    /// Sorted by address. No two overlap.
    pub(crate) sections: Vec<Section<'a>>,
    /// From the first byte of code to the last.
    pub(crate) code_span: Range<u64>,
}

impl<'a> ElfFile<'a> {
    pub fn parse(bytes: &'a [u8]) -> Result<Self, FileRefusal> {
        let class_and_byte_order = [elf::ELFCLASS64, elf::ELFDATA2LSB];
        if bytes
            .strip_prefix(&elf::ELFMAG)
            .is_none_or(|rest| !rest.starts_with(&class_and_byte_order))
        {
            return Err(FileRefusal::Unsupported);
        }
        let parsed = Parsed::parse(bytes).map_err(FileRefusal::malformed)?;
        let header = parsed.elf_header();
        let arch = match header.e_machine(LittleEndian) {
            elf::EM_X86_64 => Arch::X86_64,
            elf::EM_AARCH64 => Arch::AArch64,
            _ => return Err(FileRefusal::Unsupported),
        };
        let has_fixed_addresses = match header.e_type(LittleEndian) {
            elf::ET_EXEC => true,
            elf::ET_DYN => false,
            _ => return Err(FileRefusal::Unsupported),
        };
        refuse_if_code_is_inspected(&parsed)?;

        let sections = loaded_sections(&parsed, has_fixed_addresses)?;
        let code = || sections.iter().filter(|section| section.is_code);
        let start = code().next().map_or(0, |first| first.address);
        let end = code().next_back().map_or(0, |last| last.range().end);
        if end - start > MAX_CODE_SPAN {
            return Err(FileRefusal::TooLarge);
        }
        Ok(Self {
            arch,
            has_fixed_addresses,
            sections,
            code_span: start..end,
        })
    }

    pub fn arch(&self) -> Arch {
        self.arch
    }

    pub(crate) fn section_named(&self, name: &str) -> Option<&Section<'a>> {
        self.sections
            .iter()
            .find(|section| section.name == name.as_bytes())
    }

    pub(crate) fn section_at(&self, address: u64) -> Option<&Section<'a>> {
        let index = self
            .sections
            .partition_point(|section| section.range().end <= address);
        self.sections
            .get(index)
            .filter(|section| section.address <= address)
    }

    /// The words of `section`, and the addends of the relocations that fill them in.
    pub(crate) fn pointers_in(&self, section: &Section<'_>) -> Vec<u64> {
        let mut pointers: Vec<u64> = section.words().collect();
        if let Some(table) = self.section_named(".rela.dyn") {
            let relocations =
                object::pod::slice_from_all_bytes::<elf::Rela64<LittleEndian>>(table.bytes);
            for relocation in relocations.unwrap_or_default() {
                if section
                    .range()
                    .contains(&relocation.r_offset.get(LittleEndian))
                {
                    pointers.push(relocation.r_addend.get(LittleEndian) as u64);
                }
            }
        }
        pointers
    }

    /// Decodes the instructions of `code`, in order.
    pub(crate) fn decode(&self, code: &Range<u64>, each: impl FnMut(Instruction)) {
        self.arch.decode(self.bytes(code), code.start, each);
    }

    /// The bytes from `address` to the end of its section. Empty if it is in none.
    pub(crate) fn bytes_from(&self, address: u64) -> &'a [u8] {
        match self.section_at(address) {
            Some(section) => &section.bytes[(address - section.address) as usize..],
            None => &[],
        }
    }

    /// The bytes of one instruction.
    pub(crate) fn bytes_of(&self, instruction: &Instruction) -> &'a [u8] {
        self.bytes(&(instruction.address..instruction.end()))
    }

    /// The bytes of `range`, as far as its first section goes.
    pub(crate) fn bytes(&self, range: &Range<u64>) -> &'a [u8] {
        let bytes = self.bytes_from(range.start);
        &bytes[..bytes
            .len()
            .min(range.end.saturating_sub(range.start) as usize)]
    }
}

fn loaded_sections<'a>(
    parsed: &Parsed<'a>,
    has_fixed_addresses: bool,
) -> Result<Vec<Section<'a>>, FileRefusal> {
    let mut sections = Vec::new();
    for section in parsed.sections() {
        let header = section.elf_section_header();
        let has_flag = |flag: u32| header.sh_flags(LittleEndian) & u64::from(flag) != 0;
        if !has_flag(elf::SHF_ALLOC) {
            continue;
        }
        let bytes = section.data().map_err(FileRefusal::malformed)?;
        if bytes.is_empty() {
            continue;
        }
        if section.address() > MAX_ADDRESS {
            return Err(FileRefusal::malformed(
                "a section is outside the address space",
            ));
        }
        let is_code = has_flag(elf::SHF_EXECINSTR);
        let is_writable = has_flag(elf::SHF_WRITE);
        if is_code && is_writable {
            return Err(FileRefusal::ChangingCode);
        }
        let name = section.name_bytes().map_err(FileRefusal::malformed)?;
        let can_hold_pointers = match header.sh_type(LittleEndian) {
            elf::SHT_RELA | elf::SHT_DYNSYM => true,
            // The unwind tables hold offsets, which would pass for addresses.
            elf::SHT_PROGBITS if has_fixed_addresses => !is_code && !name.starts_with(b".eh_frame"),
            _ => is_writable,
        };
        sections.push(Section {
            name,
            address: section.address(),
            bytes,
            is_code,
            can_hold_pointers,
        });
    }
    sections.sort_by_key(|section| section.address);
    let loaded_bytes: usize = sections.iter().map(|section| section.bytes.len()).sum();
    if loaded_bytes > parsed.data().len()
        || sections
            .windows(2)
            .any(|pair| pair[0].range().end > pair[1].address)
    {
        return Err(FileRefusal::malformed("its sections overlap"));
    }
    Ok(sections)
}

/// Refuses a file whose code is read, changed or looked up by address while it runs.
fn refuse_if_code_is_inspected(parsed: &Parsed<'_>) -> Result<(), FileRefusal> {
    if [".go.buildinfo", ".note.go.buildid"]
        .iter()
        .any(|name| parsed.section_by_name(name).is_some())
    {
        return Err(FileRefusal::Go);
    }
    let dynamic = parsed
        .elf_section_table()
        .dynamic(LittleEndian, parsed.data());
    if let Some((entries, _)) = dynamic.map_err(FileRefusal::malformed)? {
        let has_text_relocations = entries.iter().any(|entry| match entry.tag32(LittleEndian) {
            Some(elf::DT_TEXTREL) => true,
            Some(elf::DT_FLAGS) => entry.d_val(LittleEndian) & u64::from(elf::DF_TEXTREL) != 0,
            _ => false,
        });
        if has_text_relocations {
            return Err(FileRefusal::ChangingCode);
        }
    }
    for symbol in parsed.dynamic_symbols().chain(parsed.symbols()) {
        // A weak reference only asks whether the component is there.
        if symbol.is_undefined() && symbol.is_weak() {
            continue;
        }
        let component = match symbol.name_bytes().unwrap_or_default() {
            b"__asan_init" | b"__hwasan_init" | b"__msan_init" | b"__tsan_init" => "a sanitizer",
            b"BORINGSSL_integrity_test" | b"FIPS_incore_fingerprint" => "a FIPS module",
            b"v8_Default_embedded_blob_code_" | b"_ZN2v82V810GetVersionEv" => "V8",
            b"__wine_main" | b"wine_main_preload_info" => "Wine",
            _ => continue,
        };
        return Err(FileRefusal::ReadsCode(component));
    }
    Ok(())
}
