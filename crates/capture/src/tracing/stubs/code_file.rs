//! The contents of an executable or library, and what the patcher looks up in them.

use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use object::elf::{FileHeader64, PT_LOAD, PT_NOTE};
use object::read::elf::{ElfFile64, ProgramHeader};
use object::{Endianness, Object, ObjectSection, ObjectSymbol, ReadCache};
use taillight_symbols::Binary;

/// The start of a file, which has its headers and, as a rule, its build id.
const SIGNATURE_BYTES: usize = 1024;
/// No more is read of one file, besides its debug information.
const MAX_BYTES: u64 = 2 << 30;

/// The functions that an unwinder asks where an address's unwind information is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lookup {
    FindObject,
    FindFde,
}

/// One of a file's [`Lookup`] functions.
#[derive(Clone, Copy)]
pub struct LookupFunction {
    pub kind: Lookup,
    pub start: u64,
}

/// A file in memory. All addresses are the file's own.
pub struct CodeFile {
    /// Debug information reads as zeroes.
    pub bytes: Vec<u8>,
    /// The CRC-32 of the file without its debug information.
    pub checksum: u32,
    /// From the start of the first segment to the end of the last.
    pub extent: Range<u64>,
    pub lookups: Vec<LookupFunction>,
    /// The functions that the preloaded runtime calls before a thread has a ring.
    pub runtime_callees: Vec<u64>,
    /// The words through which the probes of `taillight.h` call the runtime.
    pub probe_words: Vec<u64>,
}

impl CodeFile {
    pub fn read(binary: &Binary) -> io::Result<Self> {
        let file = binary.file();
        let length = file.metadata()?.len();
        let ranges = ranges_without_debug_information(binary, length)?;
        let wanted: u64 = ranges.iter().map(|range| range.end - range.start).sum();
        if wanted > MAX_BYTES || length > 8 * MAX_BYTES {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        // Pages that are never written take no memory.
        let mut bytes = vec![0; length as usize];
        let mut hasher = crc32fast::Hasher::new();
        for range in ranges {
            let part = &mut bytes[range.start as usize..range.end as usize];
            file.read_exact_at(part, range.start)?;
            hasher.update(part);
        }
        let elf = ElfFile64::<Endianness>::parse(&*bytes).map_err(io::Error::other)?;
        Ok(Self {
            checksum: hasher.finalize(),
            extent: extent_of(&elf),
            lookups: lookups_of(&elf),
            runtime_callees: runtime_callees_of(&elf),
            probe_words: probe_words_of(&elf),
            bytes,
        })
    }

    /// What a process has at the start of [`Self::extent`], if it has loaded this file.
    pub fn signature(&self) -> &[u8] {
        &self.bytes[..self.bytes.len().min(SIGNATURE_BYTES)]
    }
}

fn ranges_without_debug_information(binary: &Binary, length: u64) -> io::Result<Vec<Range<u64>>> {
    let cache = ReadCache::new(binary.file());
    let elf = ElfFile64::<Endianness, _>::parse(&cache).map_err(io::Error::other)?;
    let sections = elf.sections();
    let debug =
        sections.filter(|section| section.name().is_ok_and(|name| name.starts_with(".debug_")));
    let mut skipped: Vec<_> = debug.filter_map(|section| section.file_range()).collect();
    skipped.sort_unstable();
    let mut ranges = Vec::new();
    let mut start = 0;
    for (offset, size) in skipped.into_iter().chain([(length, 0)]) {
        ranges.push(start..offset.clamp(start, length));
        start = offset.saturating_add(size).clamp(start, length);
    }
    Ok(ranges)
}

fn extent_of(elf: &ElfFile64<Endianness>) -> Range<u64> {
    let endian = elf.endian();
    let loaded =
        || (elf.elf_program_headers().iter()).filter(|header| header.p_type(endian) == PT_LOAD);
    let starts =
        loaded().map(|header| header.p_vaddr(endian).wrapping_sub(header.p_offset(endian)));
    let ends = loaded().map(|header| {
        header
            .p_vaddr(endian)
            .saturating_add(header.p_memsz(endian))
    });
    starts.min().unwrap_or(0)..ends.max().unwrap_or(0)
}

/// The look-up function to redirect, if the file defines one. A file that imports `_dl_find_object` has
/// none: its `_Unwind_Find_FDE` calls that function, which is redirected where it is defined.
fn lookups_of(elf: &ElfFile64<Endianness>) -> Vec<LookupFunction> {
    let mut find_object = None;
    let mut find_fde = None;
    for symbol in elf.dynamic_symbols().chain(elf.symbols()) {
        let start = symbol.is_definition().then(|| symbol.address());
        match symbol.name_bytes() {
            Ok(b"_dl_find_object") => find_object = Some(start),
            Ok(b"_Unwind_Find_FDE") => find_fde = start,
            _ => {}
        }
    }
    let (kind, start) = match find_object {
        Some(start) => (Lookup::FindObject, start),
        None => (Lookup::FindFde, find_fde),
    };
    Vec::from_iter(start.map(|start| LookupFunction { kind, start }))
}

fn runtime_callees_of(elf: &ElfFile64<Endianness>) -> Vec<u64> {
    let is_called = |name| {
        matches!(
            name,
            "pthread_self" | "pthread_getcpuclockid" | "pthread_setspecific"
        )
    };
    let symbols = elf
        .dynamic_symbols()
        .filter(|symbol| symbol.is_definition());
    symbols
        .filter(|symbol| symbol.name().is_ok_and(is_called))
        .map(|symbol| symbol.address())
        .collect()
}

/// Reads [`CodeFile::probe_words`] from the file's `Taillight` notes. Each note holds the distance from
/// its own contents to one such word.
fn probe_words_of(elf: &ElfFile64<Endianness>) -> Vec<u64> {
    const VERSION: u32 = 1;
    const ALIGN: u64 = 4;
    let endian = elf.endian();
    let mut words = Vec::new();
    for header in elf.elf_program_headers() {
        let (PT_NOTE, Ok(data)) = (header.p_type(endian), header.data(endian, elf.data())) else {
            continue;
        };
        let notes = object::read::elf::NoteIterator::<FileHeader64<_>>::new(endian, ALIGN, data);
        for note in notes.into_iter().flatten().map_while(Result::ok) {
            if note.name() == b"Taillight"
                && note.n_type(endian) == VERSION
                && let Some(&distance) = note.desc().first_chunk()
            {
                let offset = (note.desc().as_ptr().addr() - data.as_ptr().addr()) as u64;
                let address = header.p_vaddr(endian).wrapping_add(offset);
                words.push(address.wrapping_add_signed(i32::from_ne_bytes(distance).into()));
            }
        }
    }
    words.dedup();
    words
}
