//! The executable and libraries of this process.
//!
//! A hook may not ask the loader, so the list is made when a library is loaded or unloaded. A
//! library that comes back at the same address keeps its index, and with it its sites. A process
//! has no list until it loads code that calls hooks or probes, unless a recorder may attach to it.

use core::ops::Range;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, AtomicUsize};

use super::loaded::{self, Loaded};
use super::process::PROCESS;
use super::{limits, probe, seccomp, session, sites, sys};
use crate::abi::{MODULES, Memory, NO_MODULE, PATH_BYTES};

/// A multiple of any size of page.
const LIST_BYTES: usize = (MODULES * size_of::<Entry>()).next_multiple_of(64 << 10);

/// What never changes about a module.
struct Identity {
    bias: usize,
    extent: Range<usize>,
    calls_hooks: bool,
    /// A hash of the loader's name for it, the bias and the build id.
    key: u64,
    build_id_len: usize,
    build_id: [u8; 32],
    path: [u8; PATH_BYTES],
}

struct Entry {
    loaded: AtomicBool,
    seen_in_scan: AtomicU64,
    identity: Identity,
}

static ENTRIES: AtomicPtr<Entry> = AtomicPtr::new(core::ptr::null_mut());
static COUNT: AtomicUsize = AtomicUsize::new(0);
/// The loader's count of loads and unloads at the last scan.
static SCANNED: AtomicU64 = AtomicU64::new(0);
/// The loader's count of loads at the last look for hooks and probes.
static LOADS_SEARCHED: AtomicU64 = AtomicU64::new(0);
static IS_WANTED: AtomicBool = AtomicBool::new(false);

fn entries() -> &'static [Entry] {
    match COUNT.load(Acquire) {
        0 => &[],
        // SAFETY: that many entries were written, and their identities never change.
        count => unsafe { core::slice::from_raw_parts(ENTRIES.load(Relaxed), count) },
    }
}

pub fn is_unloaded(module: u16) -> bool {
    entries()
        .get(module as usize)
        .is_some_and(|entry| !entry.loaded.load(Acquire))
}

/// Whether the process has code to trace, or is to be ready for a recorder.
pub fn are_listed() -> bool {
    IS_WANTED.load(Relaxed)
}

pub fn any_calls_hooks() -> bool {
    entries().iter().any(|entry| entry.identity.calls_hooks)
}

/// The memory that the list takes.
pub fn list_addresses() -> Range<usize> {
    match ENTRIES.load(Relaxed) as usize {
        0 => 0..0,
        start => start..start + LIST_BYTES,
    }
}

/// The module that holds `address`.
pub fn locate(address: usize) -> u16 {
    let holds =
        |entry: &Entry| entry.loaded.load(Acquire) && entry.identity.extent.contains(&address);
    let index = entries().iter().position(holds);
    index.map_or(NO_MODULE, |index| index as u16)
}

/// Describes a module to the recorder. Returns whether it was new there.
///
/// Threads that get here together write the same bytes.
pub fn publish(memory: Memory, index: u16) -> bool {
    let index = usize::from(index);
    let (Some(entry), Some(module)) = (entries().get(index), memory.modules().get(index)) else {
        return false;
    };
    if module.published.load(Acquire) != 0 {
        return false;
    }
    let identity = &entry.identity;
    module.bias.store(identity.bias as u64, Relaxed);
    module
        .build_id_len
        .store(identity.build_id_len as u32, Relaxed);
    let path = identity.path.iter().take_while(|&&byte| byte != 0);
    let build_id = module.build_id.iter().zip(&identity.build_id);
    for (to, &byte) in build_id.chain(module.path.iter().zip(path)) {
        to.store(byte, Relaxed);
    }
    let is_unloaded = !entry.loaded.load(Acquire);
    module.is_unloaded.store(is_unloaded.into(), SeqCst);
    module.published.store(1, Release);
    let module_count = &memory.control().module_count;
    module_count.fetch_max(index as u32 + 1, Release);
    true
}

/// Publishes each loaded module that calls hooks. Returns whether any was new.
pub fn publish_instrumented(memory: Memory) -> bool {
    let is_instrumented = &memory.control().is_instrumented;
    is_instrumented.store(are_listed().into(), Relaxed);
    let mut any_new = false;
    for (index, entry) in (0..).zip(entries()) {
        if entry.identity.calls_hooks && entry.loaded.load(Acquire) {
            any_new |= publish(memory, index);
        }
    }
    any_new
}

/// Brings the list up to date. Returns whether any module has come or gone. Never call this from a hook.
pub fn refresh() -> bool {
    let mut has_changed = false;
    // The loader's lock, which is held around the visit, serialises the scans.
    loaded::any(|first| {
        let scan = first.loads + first.unloads;
        if SCANNED.swap(scan, Relaxed) == scan {
            return true;
        }
        has_changed = true;
        if !are_listed() && (session::is_attachable() || any_new_is_instrumented(first.loads)) {
            IS_WANTED.store(true, Relaxed);
            seccomp::notice_unknown_filters();
        }
        if are_listed() {
            scan_all(scan, first.unloads > 0);
        }
        true
    });
    has_changed
}

/// The modules that were loaded since the last look are the last in the loader's list.
fn any_new_is_instrumented(loads: u64) -> bool {
    let new_count = loads - LOADS_SEARCHED.swap(loads, Relaxed);
    let mut remaining = 0;
    loaded::any(|_| {
        remaining += 1;
        false
    });
    loaded::any(|module| {
        remaining -= 1;
        remaining < new_count && (module.has_probes() || module.calls_hooks())
    })
}

fn scan_all(scan: u64, any_was_unloaded: bool) {
    loaded::any(|module| {
        note(module, scan);
        false
    });
    for entry in entries() {
        if entry.seen_in_scan.load(Relaxed) != scan {
            entry.loaded.store(false, Release);
        }
    }
    if any_was_unloaded && let Some(memory) = PROCESS.memory() {
        for (entry, module) in entries().iter().zip(memory.modules()) {
            if module.published.load(Acquire) != 0 {
                let is_unloaded = !entry.loaded.load(Relaxed);
                module.is_unloaded.store(is_unloaded.into(), SeqCst);
            }
        }
        sites::follow_modules(memory);
    }
}

fn note(module: &Loaded, scan: u64) {
    let key = key_of(module);
    let known = entries().iter().find(|entry| entry.identity.key == key);
    if let Some(entry) = known.or_else(|| add(identify(module))) {
        entry.seen_in_scan.store(scan, Relaxed);
        if !entry.loaded.swap(true, Release) {
            module.notes(probe::NOTE).for_each(probe::connect);
        }
    }
}

fn add(identity: Identity) -> Option<&'static Entry> {
    let count = COUNT.load(Relaxed);
    if count == 0 {
        ENTRIES.store(
            limits::map_unlocked(LIST_BYTES).ok()? as *mut Entry,
            Relaxed,
        );
    } else if count == MODULES {
        return None;
    }
    let entry = Entry {
        loaded: false.into(),
        seen_in_scan: 0.into(),
        identity,
    };
    // SAFETY: the slot is mapped, and no reader looks past `COUNT`.
    unsafe { ENTRIES.load(Relaxed).add(count).write(entry) };
    COUNT.store(count + 1, Release);
    entries().last()
}

fn key_of(module: &Loaded) -> u64 {
    let bytes = module.name().iter().chain(module.build_id());
    bytes.fold(module.bias as u64, |hash, &byte| {
        (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3)
    })
}

fn identify(module: &Loaded) -> Identity {
    let mut identity = Identity {
        bias: module.bias,
        extent: module.extent(),
        calls_hooks: module.calls_hooks(),
        key: key_of(module),
        build_id_len: module.build_id().len().min(32),
        build_id: [0; 32],
        path: [0; PATH_BYTES],
    };
    for (to, &byte) in identity.build_id.iter_mut().zip(module.build_id()) {
        *to = byte;
    }
    let path = &mut identity.path[..PATH_BYTES - 1];
    let (used, separator): (usize, &[u8]) = match module.name() {
        [] => (sys::executable_path(path), b""),
        [b'/', ..] => (0, b""),
        _ => (sys::working_directory(path), b"/"),
    };
    let rest = separator.iter().chain(module.name());
    for (to, &byte) in path.iter_mut().skip(used).zip(rest) {
        *to = byte;
    }
    identity
}
