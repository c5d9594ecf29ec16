//! Shows the program's own unwinder the unwind information of stubs.
//!
//! An unwinder asks `_dl_find_object` or `_Unwind_Find_FDE` about each address. A preloaded runtime stands
//! in for the former. Otherwise the recorder patches them to come here first, with the rest of the real
//! function as a third argument.
//! `__register_frame` was rejected: it takes locks, and libgcc may not be loaded yet.

use core::ffi::c_int;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;

use super::stubs::HOST;
use super::{loaded, loader};
use crate::abi::CodeArea;

type FindObject = unsafe extern "C" fn(usize, *mut FoundObject) -> c_int;

static REAL_FIND_OBJECT: AtomicUsize = AtomicUsize::new(0);

/// The start of glibc's `struct dl_find_object`.
#[repr(C)]
pub struct FoundObject {
    flags: u64,
    start: u64,
    end: u64,
    link_map: usize,
    unwind_index: u64,
}

/// libgcc's `struct dwarf_eh_bases`.
#[repr(C)]
pub struct Bases {
    text: usize,
    data: usize,
    function: usize,
}

/// The start of an `.eh_frame_hdr` as linkers write it. The entries follow, sorted.
#[repr(C)]
struct UnwindIndex {
    encodings: u32,
    frames: i32,
    count: u32,
}

/// Both are distances from the index.
#[repr(C)]
struct IndexEntry {
    function: i32,
    description: i32,
}

fn area_at(address: usize) -> Option<&'static CodeArea> {
    let mut areas = (HOST.areas.iter()).take(HOST.area_count.load(Relaxed) as usize);
    areas
        .find(|area| (area.start.load(Relaxed)..area.end.load(Relaxed)).contains(&(address as u64)))
}

/// Looks up the C library's `_dl_find_object`. Never call this from a hook.
pub fn find_real_function() {
    loader::next_symbol(&REAL_FIND_OBJECT, c"_dl_find_object");
}

/// # Safety
/// As for the C library's `_dl_find_object`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn _dl_find_object(address: usize, found: *mut FoundObject) -> c_int {
    let rest: FindObject = match REAL_FIND_OBJECT.load(Relaxed) {
        0 => search_loaded_modules,
        // SAFETY: the symbol has this type.
        real => unsafe { core::mem::transmute::<usize, FindObject>(real) },
    };
    // SAFETY: the caller's promise.
    unsafe { find_object(address, found, rest) }
}

/// Implements `_dl_find_object` where the C library is too old to have it. An unwinder may still find
/// the stand-in there, and call it.
unsafe extern "C" fn search_loaded_modules(address: usize, found: *mut FoundObject) -> c_int {
    let is_found = loaded::any(|module| {
        let extent = module.extent();
        let object = FoundObject {
            flags: 0,
            start: extent.start as u64,
            end: extent.end as u64,
            link_map: 0,
            unwind_index: module.unwind_index().unwrap_or(0) as u64,
        };
        if extent.contains(&address) {
            // SAFETY: as for `_dl_find_object`.
            unsafe { found.write(object) };
        }
        extent.contains(&address)
    });
    if is_found { 0 } else { -1 }
}

/// # Safety
/// As for `_dl_find_object`, which `rest` is.
#[unsafe(export_name = "taillight_find_object")]
pub unsafe extern "C" fn find_object(
    address: usize,
    found: *mut FoundObject,
    rest: FindObject,
) -> c_int {
    let Some(area) = area_at(address) else {
        // SAFETY: the caller's promise.
        return unsafe { rest(address, found) };
    };
    let object = FoundObject {
        flags: 0,
        start: area.start.load(Relaxed),
        end: area.end.load(Relaxed),
        link_map: 0,
        unwind_index: area.unwind_index.load(Relaxed),
    };
    // SAFETY: the caller's promise.
    unsafe { found.write(object) };
    0
}

/// # Safety
/// As for `_Unwind_Find_FDE`, which `rest` is.
#[unsafe(export_name = "taillight_find_fde")]
pub unsafe extern "C" fn find_description(
    address: usize,
    bases: *mut Bases,
    rest: unsafe extern "C" fn(usize, *mut Bases) -> usize,
) -> usize {
    let Some(area) = area_at(address) else {
        // SAFETY: the caller's promise.
        return unsafe { rest(address, bases) };
    };
    let index = area.unwind_index.load(Relaxed) as *const UnwindIndex;
    // SAFETY: the recorder wrote the index before it listed the area, which is never unmapped.
    let entries: &[IndexEntry] =
        unsafe { core::slice::from_raw_parts(index.add(1).cast(), (*index).count as usize) };
    let at = |distance: i32| (index as usize).wrapping_add_signed(distance as isize);
    let after = entries.partition_point(|entry| at(entry.function) <= address);
    let Some(entry) = entries.get(after.wrapping_sub(1)) else {
        return 0;
    };
    let found = Bases {
        text: 0,
        data: 0,
        function: at(entry.function),
    };
    // SAFETY: the caller's promise.
    unsafe { bases.write(found) };
    at(entry.description)
}
