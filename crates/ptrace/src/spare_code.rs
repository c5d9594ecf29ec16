//! Finds executable bytes that a process does not use: the tail of a code segment's last page.

use std::io;

use crate::maps::Mapping;
use crate::memory::{AddressSpace, word_at};

/// The address of `length` unused bytes, aligned to 16.
///
/// The vDSO and the program come before libraries, which another thread might unload.
pub fn find(space: &AddressSpace, length: usize) -> io::Result<u64> {
    let vdso = space.maps.iter().filter(|it| it.path == "[vdso]");
    let files = space.maps.iter().filter(|it| it.path.starts_with('/'));
    for mapping in vdso.chain(files).filter(|it| it.is_private_code) {
        let address = (mapping.addresses.end - length as u64) & !15;
        let file_offset = mapping.file_offset + (address - mapping.addresses.start);
        if used_file_length(space, mapping).is_some_and(|used| used <= file_offset) {
            return Ok(address);
        }
    }
    Err(io::Error::other(
        "no code segment has room for a system call",
    ))
}

/// The file offset up to which the bytes of `mapping` are in use.
fn used_file_length(space: &AddressSpace, mapping: &Mapping) -> Option<u64> {
    use std::mem::offset_of;

    use libc::{Elf64_Ehdr as Header, Elf64_Phdr as Segment};

    let first = space.maps.iter().rfind(|it| {
        it.path == mapping.path
            && it.file_offset == 0
            && it.addresses.start <= mapping.addresses.start
    })?;
    let mut page = [0; 4096];
    space.memory.read(first.addresses.start, &mut page).ok()?;
    if !page.starts_with(b"\x7fELF\x02") {
        return None;
    }
    let half_word = |offset| u64::from(word_at(&page, offset) as u16);
    if mapping.path == "[vdso]" {
        // Debuggers read its section headers, which come last, from memory.
        let sections =
            half_word(offset_of!(Header, e_shnum)) * size_of::<libc::Elf64_Shdr>() as u64;
        return word_at(&page, offset_of!(Header, e_shoff)).checked_add(sections);
    }
    let mapped_end = mapping.file_offset + (mapping.addresses.end - mapping.addresses.start);
    page.get(word_at(&page, offset_of!(Header, e_phoff)) as usize..)?
        .get(..half_word(offset_of!(Header, e_phnum)) as usize * size_of::<Segment>())?
        .chunks_exact(size_of::<Segment>())
        .filter_map(|segment| {
            let word = |offset| word_at(segment, offset);
            let is_code = word(offset_of!(Segment, p_type)) as u32 == libc::PT_LOAD
                && word(offset_of!(Segment, p_flags)) as u32 & libc::PF_X != 0;
            let start = word(offset_of!(Segment, p_offset));
            let end = start.saturating_add(word(offset_of!(Segment, p_memsz)));
            (is_code && start < mapped_end).then_some(end)
        })
        .max()
}
