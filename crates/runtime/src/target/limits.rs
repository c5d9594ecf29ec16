//! Keeps the runtime's address space from counting against the program's limits.
//!
//! `mlockall` fails if all of a process's mappings together exceed `RLIMIT_MEMLOCK`, and with
//! privilege it would fill every page of the runtime's segments. So the program's mappings are locked
//! one by one. And when the program lowers `RLIMIT_AS`, the pool of blocks gives up address space.

use core::ffi::{c_int, c_void};
use core::ops::Range;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicI32, AtomicU8, AtomicUsize};

use super::arch::number;
use super::process::PROCESS;
use super::sys::{self, Errno, File, NewSegment};
use super::{loader, modules, pool, seccomp, segment};
use crate::abi::Layout;

const MCL_CURRENT: c_int = 1;
const MCL_FUTURE: c_int = 2;
const MCL_ONFAULT: c_int = 4;

/// The flags of the `mlockall` that governs new mappings, or 0.
static FUTURE_FLAGS: AtomicI32 = AtomicI32::new(0);

/// # Safety
/// As for the C library's `mlockall`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mlockall(flags: c_int) -> c_int {
    let result = lock_programs_mappings(flags);
    if result == 0 {
        let locks_future = flags & MCL_FUTURE != 0;
        FUTURE_FLAGS.store(
            if locks_future {
                flags & !MCL_CURRENT
            } else {
                0
            },
            Relaxed,
        );
    }
    result
}

/// # Safety
/// As for the C library's `munlockall`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn munlockall() -> c_int {
    static REAL: AtomicUsize = AtomicUsize::new(0);
    // SAFETY: the symbol has this type.
    let real: extern "C" fn() -> c_int =
        unsafe { core::mem::transmute(loader::next_symbol(&REAL, c"munlockall")) };
    forget_locking();
    real()
}

/// A forked child inherits no locks.
pub fn forget_locking() {
    FUTURE_FLAGS.store(0, Relaxed);
}

/// As [`sys::map`], and not locked even after `MCL_FUTURE`.
pub fn map_unlocked(bytes: usize) -> sys::Result<usize> {
    without_locking(|| {
        let address = sys::map(bytes)?;
        unlock_if_locked(address..address + bytes);
        Ok(address)
    })
}

/// As [`sys::create_segment`], and not locked even after `MCL_FUTURE`.
#[inline(always)]
pub fn create_unlocked_segment(bytes: usize) -> sys::Result<NewSegment> {
    without_locking(|| {
        let segment = sys::create_segment(bytes)?;
        unlock_if_locked(segment.address..segment.address + bytes);
        Ok(segment)
    })
}

/// Keeps `MCL_FUTURE` from filling what `map` maps. The mapping still has to fit the limit for a moment.
#[inline(always)]
fn without_locking<T>(map: impl FnOnce() -> T) -> T {
    let flags = FUTURE_FLAGS.load(Relaxed);
    if flags != 0 {
        let _ = sys::lock_all(flags | MCL_ONFAULT);
    }
    let result = map();
    if flags != 0 {
        let _ = sys::lock_all(flags);
    }
    result
}

fn unlock_if_locked(range: Range<usize>) {
    if FUTURE_FLAGS.load(Relaxed) != 0 {
        sys::unlock(&range);
    }
}

fn lock_programs_mappings(flags: c_int) -> c_int {
    static REAL: AtomicUsize = AtomicUsize::new(0);
    // SAFETY: the symbol has this type.
    let real: extern "C" fn(c_int) -> c_int =
        unsafe { core::mem::transmute(loader::next_symbol(&REAL, c"mlockall")) };
    let own = [
        // Made now, since it might not fit the limit later.
        PROCESS.timer.addresses(),
        segment::addresses(),
        segment::retired_addresses(),
        modules::list_addresses(),
    ];
    if flags & MCL_CURRENT == 0 || own.iter().all(Range::is_empty) {
        return real(flags);
    }
    let mut programs_bytes = 0;
    let counted = for_each_mapping(&own, |range| programs_bytes += range.len() as u64);
    if counted.is_err() || !seccomp::allows(number::MLOCK2) || !seccomp::allows(number::MUNLOCK) {
        return real(flags);
    }

    // This checks the flags and the privilege, and fills no page.
    match sys::lock_all(flags | MCL_ONFAULT) {
        Ok(()) => own.iter().for_each(sys::unlock),
        Err(Errno::NO_MEMORY) if programs_bytes <= sys::limit(sys::RLIMIT_MEMLOCK) => {}
        Err(_) => return real(flags),
    }
    let _ = for_each_mapping(&own, |range| sys::lock(&range, flags & MCL_ONFAULT != 0));
    if flags & MCL_FUTURE == 0 {
        return 0;
    }
    real(flags & !MCL_CURRENT)
}

/// Visits the addresses of each mapping, less what lies in `skipped`.
fn for_each_mapping(
    skipped: &[Range<usize>],
    mut visit: impl FnMut(Range<usize>),
) -> sys::Result<()> {
    let maps = File::open(c"/proc/thread-self/maps")?;
    let buffer = [const { AtomicU8::new(0) }; 1024];
    // A line starts with two hexadecimal numbers, which `-` and a space end.
    let mut numbers = [0_usize; 2];
    let mut field = 0;
    loop {
        let length = maps.read(&buffer)?;
        if length == 0 {
            return Ok(());
        }
        for byte in buffer.iter().take(length).map(|byte| byte.load(Relaxed)) {
            match ((byte as char).to_digit(16), numbers.get_mut(field)) {
                (Some(digit), Some(number)) => *number = *number << 4 | digit as usize,
                _ if byte != b'\n' => field += 1,
                _ => {
                    visit_outside(numbers[0]..numbers[1], skipped, &mut visit);
                    numbers = [0; 2];
                    field = 0;
                }
            }
        }
    }
}

/// The kernel merges neighbouring anonymous mappings, so a skipped range may be part of a mapping.
fn visit_outside(
    range: Range<usize>,
    skipped: &[Range<usize>],
    visit: &mut impl FnMut(Range<usize>),
) {
    match skipped {
        _ if range.is_empty() => {}
        [] => visit(range),
        [first, rest @ ..] => {
            visit_outside(range.start..range.end.min(first.start), rest, visit);
            visit_outside(range.start.max(first.end)..range.end, rest, visit);
        }
    }
}

/// Defines a stand-in for a function of the C library that sets a limit.
macro_rules! limit_setter {
    ($name:ident, $symbol:literal, $resource:ident, ($($parameter:ident: $type:ty),*)) => {
        /// # Safety
        /// As for the C library's function.
        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn $name($($parameter: $type),*) -> c_int {
            static REAL: AtomicUsize = AtomicUsize::new(0);
            // SAFETY: the symbol has this type, and the rest is the caller's promise.
            let result = unsafe {
                let real: unsafe extern "C" fn($($type),*) -> c_int =
                    core::mem::transmute(loader::next_symbol(&REAL, $symbol));
                real($($parameter),*)
            };
            if result == 0 && $resource as usize == sys::RLIMIT_AS {
                fit_address_space();
            }
            result
        }
    };
}

type Limit = *mut c_void;

limit_setter!(setrlimit, c"setrlimit", resource, (resource: c_int, new: Limit));
limit_setter!(setrlimit64, c"setrlimit64", resource, (resource: c_int, new: Limit));
limit_setter!(prlimit, c"prlimit", resource, (pid: c_int, resource: c_int, new: Limit, old: Limit));
limit_setter!(prlimit64, c"prlimit64", resource, (pid: c_int, resource: c_int, new: Limit, old: Limit));

fn fit_address_space() {
    // The child of a `vfork` has its own limits, and its parent's memory.
    if let Some(memory) = PROCESS.memory()
        && memory.control().pid.load(Relaxed) == sys::process_id()
    {
        let layout = Layout::for_address_space(sys::limit(sys::RLIMIT_AS));
        pool::shrink(memory, layout.blocks() as u32);
    }
}
