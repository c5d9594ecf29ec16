//! Lays out the runtime's shared object as a dynamic loader would, but for the symbols that it imports.

use std::sync::LazyLock;

use object::elf::{PF_W, PT_GNU_EH_FRAME, PT_LOAD, R_AARCH64_RELATIVE, R_X86_64_RELATIVE};
use object::read::elf::{ElfFile64, ProgramHeader};
use object::{Endianness, Object, ObjectSymbol, RelocationFlags};
use taillight_runtime::IMAGE;

const RELATIVE: u32 = if cfg!(target_arch = "x86_64") {
    R_X86_64_RELATIVE
} else {
    R_AARCH64_RELATIVE
};
/// The start of the file, which has its build id.
const SIGNATURE_BYTES: usize = 1024;

pub static RUNTIME: LazyLock<RuntimeImage> =
    LazyLock::new(|| RuntimeImage::parse().expect("the embedded runtime is a shared object"));

/// All addresses are from the runtime's start.
pub struct RuntimeImage {
    elf: ElfFile64<'static, Endianness>,
    /// Where the writable pages start.
    pub data_at: u64,
    pub end: u64,
    pub unwind_index: u64,
    pub host: u64,
    pub process: u64,
    pub preloaded_hook: u64,
    pub injected_hook: u64,
    pub injected_probe: u64,
    pub find_object: u64,
    pub find_fde: u64,
}

impl RuntimeImage {
    fn parse() -> Option<Self> {
        // The parser reads the headers in place, so they have to be aligned.
        let elf = ElfFile64::<Endianness>::parse(&*IMAGE.to_vec().leak()).ok()?;
        let endian = elf.endian();
        let headers =
            |kind| (elf.elf_program_headers().iter()).filter(move |it| it.p_type(endian) == kind);
        let address_of = |name| {
            Some(
                elf.dynamic_symbols()
                    .find(|it| it.name() == Ok(name))?
                    .address(),
            )
        };
        let data = headers(PT_LOAD).find(|header| header.p_flags(endian) & PF_W != 0)?;
        let last = headers(PT_LOAD).next_back()?;
        let page = rustix::param::page_size() as u64;
        Some(Self {
            data_at: data.p_vaddr(endian) / page * page,
            end: (last.p_vaddr(endian) + last.p_memsz(endian)).next_multiple_of(page),
            unwind_index: headers(PT_GNU_EH_FRAME).next()?.p_vaddr(endian),
            host: address_of("taillight_host")?,
            process: address_of("taillight_process")?,
            preloaded_hook: address_of("taillight_preloaded_hook")?,
            injected_hook: address_of("taillight_injected_hook")?,
            injected_probe: address_of("taillight_injected_probe")?,
            find_object: address_of("taillight_find_object")?,
            find_fde: address_of("taillight_find_fde")?,
            elf,
        })
    }

    /// What a process has at the runtime's start.
    pub fn signature(&self) -> &'static [u8] {
        &IMAGE[..SIGNATURE_BYTES]
    }

    /// The runtime's memory if it starts at `base`, without the zeroes at its end.
    pub fn bytes_at(&self, base: u64) -> Vec<u8> {
        let endian = self.elf.endian();
        let mut bytes = Vec::new();
        for header in self.elf.elf_program_headers() {
            if let (PT_LOAD, Ok(contents)) = (header.p_type(endian), header.data(endian, IMAGE)) {
                bytes.resize(header.p_vaddr(endian) as usize, 0);
                bytes.extend(contents);
            }
        }
        for (address, relocation) in self.elf.dynamic_relocations().into_iter().flatten() {
            if relocation.flags() == (RelocationFlags::Elf { r_type: RELATIVE }) {
                let word = base.wrapping_add_signed(relocation.addend()).to_ne_bytes();
                bytes[address as usize..][..word.len()].copy_from_slice(&word);
            }
        }
        bytes
    }
}
