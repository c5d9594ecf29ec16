//! The executable and libraries of this process.
//!
//! A hook may not ask the loader, so the list is made when a library is loaded or unloaded. A
//! library that comes back at the same address keeps its index, and with it its sites.

use core::ffi::{c_char, c_int, c_void};
use core::ops::Range;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32, AtomicU64, AtomicUsize};

use super::process::PROCESS;
use super::{notes, probe, session, sites, sys};
use crate::abi::{Control, MODULES, NO_MODULE, PATH_BYTES};

/// What never changes about a module.
struct Identity {
    bias: usize,
    extent: Range<usize>,
    code: Range<usize>,
    /// Only code that is mapped read-only, in one piece, is patched.
    patchable: bool,
    /// A hash of the loader's name for it, the bias and the build id.
    key: u64,
    build_id_len: usize,
    build_id: [u8; 32],
    path: [u8; PATH_BYTES],
}

struct Entry {
    loaded: AtomicBool,
    loads: AtomicU32,
    seen_in_scan: AtomicU64,
    identity: Identity,
}

static ENTRIES: AtomicPtr<Entry> = AtomicPtr::new(core::ptr::null_mut());
static COUNT: AtomicUsize = AtomicUsize::new(0);
/// The loader's count of loads and unloads at the last scan.
static SCANNED: AtomicU64 = AtomicU64::new(0);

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

/// A loaded module's patchable code, and how often it has been loaded.
pub fn code(module: u16) -> Option<(Range<usize>, u32)> {
    let entry = entries().get(module as usize)?;
    (entry.loaded.load(Acquire) && entry.identity.patchable)
        .then(|| (entry.identity.code.clone(), entry.loads.load(Relaxed)))
}

/// The module that holds `address`. With `publish_in`, the recorder has its file on return.
pub fn locate(address: usize, publish_in: Option<&Control>) -> u16 {
    let holds =
        |entry: &Entry| entry.loaded.load(Acquire) && entry.identity.extent.contains(&address);
    let Some(index) = entries().iter().position(holds) else {
        return NO_MODULE;
    };
    if let Some(control) = publish_in {
        publish(control, index, &entries()[index].identity);
    }
    index as u16
}

/// Threads that get here together write the same bytes, and each waits for the recorder.
fn publish(control: &Control, index: usize, identity: &Identity) {
    const ANNOUNCED: u32 = 2;
    let Some(module) = control.modules.get(index) else {
        return;
    };
    if module.published.load(Acquire) == ANNOUNCED {
        return;
    }
    let _blocked = sys::SignalsBlocked::new();
    module.bias.store(identity.bias as u64, Relaxed);
    module
        .build_id_len
        .store(identity.build_id_len as u32, Relaxed);
    let build_id = module.build_id.iter().zip(&identity.build_id);
    for (to, &byte) in build_id.chain(module.path.iter().zip(&identity.path)) {
        to.store(byte, Relaxed);
    }
    module.published.fetch_max(1, Release);
    control.module_count.fetch_max(index as u32 + 1, Release);
    let _ = session::announce(PROCESS.control_segment.load(Relaxed));
    module.published.store(ANNOUNCED, Release);
}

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
struct Loaded {
    bias: usize,
    name: *const c_char,
    headers: *const ProgramHeader,
    header_count: u16,
    loads: u64,
    unloads: u64,
}

type Visitor = extern "C" fn(&Loaded, usize, *mut c_void) -> c_int;

unsafe extern "C" {
    safe fn dl_iterate_phdr(visit: Visitor, data: *mut c_void) -> c_int;
}

/// Brings the list up to date. Never call this from a hook.
pub fn refresh() {
    // The loader's lock is recursive and held around a visitor, so it serialises the scans.
    extern "C" fn under_lock(first: &Loaded, _: usize, _: *mut c_void) -> c_int {
        let scan = first.loads + first.unloads;
        if SCANNED.swap(scan, Relaxed) != scan {
            dl_iterate_phdr(note, core::ptr::null_mut());
            for entry in entries()
                .iter()
                .filter(|entry| entry.seen_in_scan.load(Relaxed) != scan)
            {
                entry.loaded.store(false, Release);
            }
            if let Some(control) = PROCESS.control().filter(|_| first.unloads > 0) {
                sites::follow_modules(control);
            }
        }
        1
    }
    dl_iterate_phdr(under_lock, core::ptr::null_mut());
}

extern "C" fn note(loaded: &Loaded, _: usize, _: *mut c_void) -> c_int {
    let key = loaded.key();
    let known = entries().iter().find(|entry| entry.identity.key == key);
    if let Some(entry) = known.or_else(|| add(loaded.identity())) {
        entry.seen_in_scan.store(SCANNED.load(Relaxed), Relaxed);
        if !entry.loaded.load(Relaxed) {
            entry.loads.fetch_add(1, Relaxed);
            entry.loaded.store(true, Release);
            loaded.notes(probe::NOTE).for_each(probe::connect);
        }
    }
    0
}

fn add(identity: Identity) -> Option<&'static Entry> {
    let count = COUNT.load(Relaxed);
    if count == 0 {
        ENTRIES.store(
            sys::map(MODULES * size_of::<Entry>()).ok()? as *mut Entry,
            Relaxed,
        );
    } else if count == MODULES {
        return None;
    }
    let entry = Entry {
        loaded: false.into(),
        loads: 0.into(),
        seen_in_scan: 0.into(),
        identity,
    };
    // SAFETY: the slot is mapped, and no reader looks past `COUNT`.
    unsafe { ENTRIES.load(Relaxed).add(count).write(entry) };
    COUNT.store(count + 1, Release);
    entries().last()
}

impl Loaded {
    fn headers(&self, kind: u32) -> impl Iterator<Item = &ProgramHeader> {
        // SAFETY: the loader's own description of a module, which it keeps loaded meanwhile.
        let all = unsafe { core::slice::from_raw_parts(self.headers, self.header_count.into()) };
        all.iter().filter(move |header| header.kind == kind)
    }

    fn name(&self) -> &[u8] {
        // SAFETY: as above.
        unsafe { super::loader::c_string(self.name) }
    }

    fn notes(&self, (owner, kind): (&'static [u8], usize)) -> impl Iterator<Item = &[u8]> {
        const NOTE: u32 = 4;
        self.headers(NOTE).flat_map(move |header| {
            let start = self.bias.wrapping_add(header.address) as *const u8;
            // SAFETY: notes lie in a loaded segment.
            notes::find(
                unsafe { core::slice::from_raw_parts(start, header.bytes) },
                owner,
                kind,
            )
        })
    }

    fn build_id(&self) -> &[u8] {
        self.notes((b"GNU\0", 3)).next().unwrap_or_default()
    }

    fn key(&self) -> u64 {
        let bytes = self.name().iter().chain(self.build_id());
        bytes.fold(self.bias as u64, |hash, &byte| {
            (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3)
        })
    }

    fn identity(&self) -> Identity {
        const LOAD: u32 = 1;
        const EXECUTABLE: u32 = 1;
        const READ_EXECUTE: u32 = 5;
        let code = || {
            self.headers(LOAD)
                .filter(|header| header.flags & EXECUTABLE != 0)
        };
        let extent = |flags: u32| {
            let parts = || {
                self.headers(LOAD)
                    .filter(|header| header.flags & flags == flags)
            };
            let start = parts().map(|header| header.address).min().unwrap_or(0);
            let end = parts()
                .map(|header| header.address + header.bytes)
                .max()
                .unwrap_or(0);
            self.bias.wrapping_add(start)..self.bias.wrapping_add(end)
        };
        let mut identity = Identity {
            bias: self.bias,
            extent: extent(0),
            code: extent(EXECUTABLE),
            patchable: code().count() == 1 && code().all(|header| header.flags == READ_EXECUTE),
            key: self.key(),
            build_id_len: self.build_id().len().min(32),
            build_id: [0; 32],
            path: [0; PATH_BYTES],
        };
        identity
            .build_id
            .iter_mut()
            .zip(self.build_id())
            .for_each(|(to, &byte)| *to = byte);
        let path = &mut identity.path[..PATH_BYTES - 1];
        let (used, separator): (usize, &[u8]) = match self.name() {
            [] => (sys::executable_path(path), b""),
            [b'/', ..] => (0, b""),
            _ => (sys::working_directory(path), b"/"),
        };
        let rest = separator.iter().chain(self.name());
        path.iter_mut()
            .skip(used)
            .zip(rest)
            .for_each(|(to, &byte)| *to = byte);
        identity
    }
}
