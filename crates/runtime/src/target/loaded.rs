//! What the dynamic loader tells of a loaded executable or library.

use core::ffi::{c_char, c_int, c_void};
use core::ops::Range;

use super::{loader, notes, probe};

const PT_LOAD: u32 = 1;
const PT_DYNAMIC: u32 = 2;
const PT_NOTE: u32 = 4;
const PT_GNU_EH_FRAME: u32 = 0x6474_e550;

const DT_PLTRELSZ: usize = 2;
const DT_STRTAB: usize = 5;
const DT_SYMTAB: usize = 6;
const DT_RELA: usize = 7;
const DT_RELASZ: usize = 8;
const DT_JMPREL: usize = 23;
const DT_RELACOUNT: usize = 0x6fff_fff9;

/// The owner and the type, `NT_GNU_BUILD_ID`, of the note that holds the build id.
const BUILD_ID_NOTE: (&[u8], usize) = (b"GNU\0", 3);
const ENTRY_HOOK: &[u8] = b"__cyg_profile_func_enter\0";

#[repr(C)]
struct ProgramHeader {
    kind: u32,
    flags: u32,
    offset: usize,
    address: usize,
    physical: usize,
    file_bytes: usize,
    bytes: usize,
    align: usize,
}

#[repr(C)]
struct DynamicEntry {
    tag: usize,
    value: usize,
}

#[repr(C)]
struct Relocation {
    address: usize,
    kind: u32,
    symbol: u32,
    addend: isize,
}

#[repr(C)]
struct Symbol {
    name_offset: u32,
    rest: [u32; 5],
}

/// `struct dl_phdr_info`. The loader keeps the module loaded while it is being visited.
#[repr(C)]
pub struct Loaded {
    pub bias: usize,
    name: *const c_char,
    headers: *const ProgramHeader,
    header_count: u16,
    /// How many modules the process has ever loaded.
    pub loads: u64,
    pub unloads: u64,
}

type Visitor = extern "C" fn(&Loaded, usize, *mut c_void) -> c_int;

unsafe extern "C" {
    fn dl_iterate_phdr(visit: Visitor, data: *mut c_void) -> c_int;
}

/// Visits the modules in the order of loading, until `visit` returns `true`. Returns whether it did.
/// The loader holds a recursive lock meanwhile. Never call this from a hook.
pub fn any<Visit: FnMut(&Loaded) -> bool>(mut visit: Visit) -> bool {
    extern "C" fn call<Visit: FnMut(&Loaded) -> bool>(
        loaded: &Loaded,
        _: usize,
        visit: *mut c_void,
    ) -> c_int {
        // SAFETY: this is the pointer that is passed below.
        unsafe { (*visit.cast::<Visit>())(loaded).into() }
    }
    // SAFETY: `visit` outlives the call.
    unsafe { dl_iterate_phdr(call::<Visit>, (&raw mut visit).cast()) != 0 }
}

impl Loaded {
    fn headers(&self, kind: u32) -> impl Iterator<Item = &ProgramHeader> {
        // SAFETY: the loader's own description of a loaded module.
        let all = unsafe { core::slice::from_raw_parts(self.headers, self.header_count.into()) };
        all.iter().filter(move |header| header.kind == kind)
    }

    pub fn name(&self) -> &[u8] {
        // SAFETY: as above.
        unsafe { loader::c_string(self.name) }
    }

    /// From the start of the first segment to the end of the last.
    pub fn extent(&self) -> Range<usize> {
        let start = self.headers(PT_LOAD).map(|header| header.address).min();
        let ends = self
            .headers(PT_LOAD)
            .map(|header| header.address + header.bytes);
        self.bias.wrapping_add(start.unwrap_or(0))..self.bias.wrapping_add(ends.max().unwrap_or(0))
    }

    /// The address of its `.eh_frame_hdr`.
    pub fn unwind_index(&self) -> Option<usize> {
        Some(
            self.bias
                .wrapping_add(self.headers(PT_GNU_EH_FRAME).next()?.address),
        )
    }

    pub fn notes(&self, (owner, kind): (&'static [u8], usize)) -> impl Iterator<Item = &[u8]> {
        self.headers(PT_NOTE).flat_map(move |header| {
            let start = self.bias.wrapping_add(header.address) as *const u8;
            // SAFETY: notes lie in a loaded segment.
            let contents = unsafe { core::slice::from_raw_parts(start, header.bytes) };
            notes::find(contents, owner, kind)
        })
    }

    pub fn build_id(&self) -> &[u8] {
        self.notes(BUILD_ID_NOTE).next().unwrap_or_default()
    }

    pub fn has_probes(&self) -> bool {
        self.notes(probe::NOTE).next().is_some()
    }

    /// Whether a relocation names the entry hook.
    pub fn calls_hooks(&self) -> bool {
        let (Some(symbols), Some(names)) = (self.table(DT_SYMTAB), self.table(DT_STRTAB)) else {
            return false;
        };
        // Relative relocations come first, and name no symbol.
        let relative = self.dynamic_value(DT_RELACOUNT).unwrap_or(0);
        let data = self.relocations(DT_RELA, DT_RELASZ).iter().skip(relative);
        let mut relocations = self.relocations(DT_JMPREL, DT_PLTRELSZ).iter().chain(data);
        // SAFETY: the loader reads the same symbols and names. The comparison stops at a name's end.
        relocations.any(|relocation| unsafe {
            let symbol = &*(symbols as *const Symbol).add(relocation.symbol as usize);
            let name = (names as *const u8).add(symbol.name_offset as usize);
            let mut wanted = ENTRY_HOOK.iter().enumerate();
            wanted.all(|(index, &byte)| name.add(index).read_volatile() == byte)
        })
    }

    fn relocations(&self, table_tag: usize, size_tag: usize) -> &[Relocation] {
        let count = self.dynamic_value(size_tag).unwrap_or(0) / size_of::<Relocation>();
        match self.table(table_tag) {
            // SAFETY: the dynamic section says that they are there.
            Some(table) => unsafe { core::slice::from_raw_parts(table as *const _, count) },
            None => &[],
        }
    }

    /// The run-time address of a table. The loader has added the bias, unless the section is read-only.
    fn table(&self, tag: usize) -> Option<usize> {
        let value = self.dynamic_value(tag)?;
        [value, value.wrapping_add(self.bias)]
            .into_iter()
            .find(|address| *address != 0 && self.extent().contains(address))
    }

    fn dynamic_value(&self, tag: usize) -> Option<usize> {
        let header = self.headers(PT_DYNAMIC).next()?;
        let start = self.bias.wrapping_add(header.address) as *const DynamicEntry;
        // SAFETY: the dynamic section lies in a loaded segment.
        let entries =
            unsafe { core::slice::from_raw_parts(start, header.bytes / size_of::<DynamicEntry>()) };
        let mut entries = entries.iter().take_while(|entry| entry.tag != 0);
        Some(entries.find(|entry| entry.tag == tag)?.value)
    }
}
