//! The hooks' fast path, and what it shares with the slow one.

use core::arch::{asm, global_asm, naked_asm};
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::abi::{Record, SITES, Site, hook, level};
use crate::target::process::{PROCESS, UNTRACED};
use crate::target::writer::Writer;
use crate::target::{hook::slow_path, probe};

// Initial-exec TLS, which stable Rust offers only through assembly. The other models may allocate.
global_asm!(
    ".pushsection .tbss,\"awT\",%nobits",
    ".balign 8",
    ".globl taillight_thread",
    ".hidden taillight_thread",
    "taillight_thread: .zero 8",
    ".popsection",
);

// The compiler may call these for any copy or fill. Hidden definitions keep such a call from
// reaching the program's own, which may be instrumented.
global_asm!(
    ".balign 4",
    ".globl memcpy, memset",
    ".hidden memcpy, memset",
    "memcpy: cbz x2, 2f; sub x2, x2, 1; ldrb w3, [x1, x2]; strb w3, [x0, x2]; b memcpy",
    "memset: cbz x2, 2f; sub x2, x2, 1; strb w1, [x0, x2]; b memset",
    "2: ret",
);

/// This thread's ring, if it has room, and the site that is at home for `address`, with its number.
#[inline(always)]
fn ready(address: usize) -> Option<(&'static Writer, &'static Site, u32)> {
    // A library's IFUNC resolver can call a hook before this object is relocated, so the table is looked at first.
    let (sites, index) = (
        PROCESS.sites.load(Relaxed) as *const Site,
        address / Record::SITE_STEP as usize % SITES,
    );
    // SAFETY: the table stays mapped, and the thread's word is null or a writer that does too.
    let (site, writer) = unsafe {
        (
            (!sites.is_null()).then(|| &*sites.add(index))?,
            (thread_slot() as *const Writer).as_ref()?,
        )
    };
    (writer.cursor.load(Relaxed) < writer.limit.load(Relaxed)
        && site.address.load(Acquire) == address as u64)
        .then_some((writer, site, index as u32 * Record::SITE_STEP))
}

#[inline(always)]
fn append(writer: &Writer, what: u32, value: u32) {
    let time = cycles();
    // SAFETY: the cursor was under its limit.
    let record = unsafe { &*(reserve(&writer.cursor, 1) as *const Record) };
    record.what.store(what, Relaxed);
    record.value.store(value, Relaxed);
    record.time.store(time, Release);
}

extern "C" fn fast_path(function: usize, call_site: usize, hook: u8, address: usize, stack: usize) {
    match ready(address).filter(|it| it.1.function.load(Relaxed) == function as u64) {
        Some((writer, site, what))
            if site.mute_level.load(Relaxed) <= writer.level.load(Relaxed) =>
        {
            append(writer, what, stack as u32)
        }
        None if PROCESS.state.load(Relaxed) != UNTRACED => {
            slow_path(function, call_site, hook, address, stack)
        }
        _ => {}
    }
}

macro_rules! define_hook {
    ($name:ident, $hook:expr) => {
        /// # Safety
        /// Only compiler-generated code calls this.
        #[unsafe(naked)]
        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn $name(function: usize, call_site: usize) {
            naked_asm!(
                ".cfi_startproc",
                "hint 34", // bti c
                "mov x3, x30",
                ".cfi_register x30, x3",
                "mov x30, x1",
                "hint 7", // xpaclri: the call site may be signed
                "mov x1, x30",
                "mov x30, x3",
                ".cfi_restore x30",
                "mov w2, {hook}",
                "mov x4, sp",
                "b {fast_path}",
                ".cfi_endproc",
                hook = const $hook,
                fast_path = sym fast_path,
            )
        }
    };
}

define_hook!(__cyg_profile_func_enter, hook::ENTER);
define_hook!(__cyg_profile_func_exit, hook::EXIT);

/// What a probe calls.
pub extern "C" fn probe(site: &probe::Site, value: u64) {
    match ready(&raw const *site as usize) {
        Some((writer, ..)) if writer.level.load(Relaxed) == level::OFF => {}
        Some((writer, _, what)) if value >> 32 == 0 => append(writer, what, value as u32),
        Some((writer, _, what)) => writer.append_wide(what, value),
        None if PROCESS.state.load(Relaxed) != UNTRACED => probe::slow_path(site, value),
        None => {}
    }
}

static HOOKS: [unsafe extern "C" fn(usize, usize); 2] =
    [__cyg_profile_func_enter, __cyg_profile_func_exit];

/// Whether `address` is one of the hooks.
pub fn is_hook(address: usize) -> bool {
    HOOKS.iter().any(|&hook| hook as usize == address)
}

/// Calls both hooks `calls` times, as an empty instrumented function does: through a PLT.
#[unsafe(naked)]
pub extern "C" fn calibrate(calls: usize) {
    naked_asm!(
        ".cfi_startproc",
        "5: stp x19, x30, [sp, -16]!",
        ".cfi_def_cfa_offset 16",
        ".cfi_offset x19, -16",
        ".cfi_offset x30, -8",
        "mov x19, x0",
        "2: ldr x1, [sp, 8]",
        "adr x0, 5b",
        "bl 3f",
        "ldr x1, [sp, 8]",
        "adr x0, 5b",
        "bl 4f",
        "subs x19, x19, 1",
        "b.ne 2b",
        "ldp x19, x30, [sp], 16",
        ".cfi_def_cfa_offset 0",
        ".cfi_restore x19",
        ".cfi_restore x30",
        "ret",
        "3: adrp x16, {hooks}",
        "ldr x17, [x16, :lo12:{hooks}]",
        "br x17",
        "4: adrp x16, {hooks} + 8",
        "ldr x17, [x16, :lo12:{hooks} + 8]",
        "br x17",
        ".cfi_endproc",
        hooks = sym HOOKS,
    )
}

/// The function that [`calibrate`] names to the hooks.
pub fn calibration_function() -> usize {
    calibrate as *const () as usize
}

#[inline(always)]
pub fn cycles() -> u64 {
    let ticks;
    // SAFETY: Linux lets every thread read it.
    unsafe { asm!("mrs {}, cntvct_el0", out(reg) ticks, options(nostack, preserves_flags)) };
    ticks
}

/// # Safety
/// The kernel must have said that this thread may read the counter.
pub unsafe fn read_counter(index: u32) -> u64 {
    const CYCLE_COUNTER: u32 = 31;
    let mut word = u64::from(index);
    // SAFETY: the caller's promise.
    unsafe {
        if index == CYCLE_COUNTER {
            asm!("mrs {}, pmccntr_el0", out(reg) word, options(nostack));
        } else {
            asm!("msr pmselr_el0, {0}", "isb", "mrs {0}, pmxevcntr_el0", inout(reg) word, options(nostack));
        }
    }
    word
}

/// Advances `cursor` by some records and returns its old value. A signal in between makes the store fail.
#[inline(always)]
pub fn reserve(cursor: &AtomicUsize, records: usize) -> usize {
    let old;
    // SAFETY: the operand is a live atomic.
    unsafe {
        asm!(
            "2: ldxr {old}, [{cursor}]",
            "add {new}, {old}, {bytes}",
            "stxr {failed:w}, {new}, [{cursor}]",
            "cbnz {failed:w}, 2b",
            cursor = in(reg) cursor,
            bytes = in(reg) records * size_of::<Record>(),
            old = out(reg) old,
            new = out(reg) _,
            failed = out(reg) _,
            options(nostack, preserves_flags),
        );
    }
    old
}

#[inline(always)]
fn thread_word() -> *mut usize {
    let offset: usize;
    // SAFETY: reads a slot of this object's GOT.
    unsafe {
        asm!(
            "adrp {0}, :gottprel:taillight_thread",
            "ldr {0}, [{0}, :gottprel_lo12:taillight_thread]",
            out(reg) offset,
            options(nostack, readonly, preserves_flags),
        );
    }
    super::thread_pointer().wrapping_add(offset) as *mut usize
}

/// This thread's one word of TLS.
#[inline(always)]
pub fn thread_slot() -> usize {
    // SAFETY: the word is defined above.
    unsafe { thread_word().read_volatile() }
}

pub fn set_thread_slot(value: usize) {
    // SAFETY: the word is defined above.
    unsafe { thread_word().write_volatile(value) }
}
