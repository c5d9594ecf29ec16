//! The hooks' fast path, and what it shares with the slow one.

use core::arch::{asm, global_asm, naked_asm};
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::{Acquire, Relaxed};

use crate::abi::{BLOCK_BYTES, Control, Layout, Mode, Record, Site, hook, level};
use crate::target::process::{PROCESS, UNCONNECTED};
use crate::target::thread::{self, Thread};
use crate::target::writer::Writer;
use crate::target::{hook::slow_path, probe};

// Initial-exec TLS, which stable Rust offers only through assembly. The other models may allocate.
global_asm!(
    ".pushsection .tbss,\"awT\",%nobits",
    ".balign 8",
    ".globl taillight_thread",
    ".hidden taillight_thread",
    "taillight_thread: .zero {bytes}",
    ".popsection",
    bytes = const size_of::<Thread>(),
);

// The compiler may call these for any copy or fill. Hidden definitions keep such a call from
// reaching the program's own, which may be instrumented.
global_asm!(
    ".balign 4",
    ".globl memcpy, memset",
    ".hidden memcpy, memset",
    ".cfi_startproc",
    "memcpy: cbz x2, 2f; sub x2, x2, 1; ldrb w3, [x1, x2]; strb w3, [x0, x2]; b memcpy",
    "memset: cbz x2, 2f; sub x2, x2, 1; strb w1, [x0, x2]; b memset",
    "2: ret",
    ".cfi_endproc",
);

/// What the fast path does with an event.
enum Action {
    /// `what` is the record's number for the site.
    Record {
        writer: &'static Writer,
        what: u32,
    },
    Ignore,
    SlowPath,
}

/// Looks only in the site's home slot. For a probe, `function` is its address too.
#[inline(always)]
fn choose_action(address: usize, function: usize) -> Action {
    // A library's IFUNC resolver can call a hook before this object is relocated, so the table is looked at first.
    let sites = PROCESS.sites.load(Acquire);
    if sites == 0 {
        return match PROCESS.state.load(Relaxed) {
            UNCONNECTED => Action::Ignore,
            _ => Action::SlowPath,
        };
    }
    let what = address as u32 & PROCESS.site_mask.load(Relaxed);
    // SAFETY: the control block and the table stay mapped, and the mask keeps the index in the table.
    let (control, site) = unsafe {
        (
            &*((sites - Layout::SITES_AT) as *const Control),
            &*(sites as *const Site).add((what / Record::SITE_STEP) as usize),
        )
    };
    let word = control.mode.word.load(Relaxed);
    let level = Mode::unpack(word).level;
    let writer = &thread::preloaded().writer;
    if level == level::DORMANT {
        Action::Ignore
    } else if word != writer.fast_mode.load(Relaxed)
        || site.address.load(Acquire) != address as u64
        || site.function.load(Relaxed) != function as u64
    {
        Action::SlowPath
    } else if site.mute_level.load(Relaxed) > level {
        Action::Ignore
    } else if writer.cursor.load(Relaxed) % BLOCK_BYTES >= writer.limit.load(Relaxed) as usize {
        Action::SlowPath
    } else {
        Action::Record { writer, what }
    }
}

extern "C" fn fast_path(function: usize, call_site: usize, hook: u8, address: usize, stack: usize) {
    match choose_action(address, function) {
        Action::Record { writer, what } => {
            writer.append_wide(cycles(), what, u64::from(stack as u32));
        }
        Action::Ignore => {}
        Action::SlowPath => slow_path(function, call_site, hook, address, stack),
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
    let address = &raw const *site as usize;
    match choose_action(address, address) {
        Action::Record { writer, what } => writer.append_wide(cycles(), what, value),
        Action::Ignore => {}
        Action::SlowPath => probe::slow_path(site, value),
    }
}

pub static HOOKS: [unsafe extern "C" fn(usize, usize); 2] =
    [__cyg_profile_func_enter, __cyg_profile_func_exit];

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

/// The address of this thread's [`Thread`].
#[inline(always)]
pub fn thread_state() -> usize {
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
    super::thread_pointer().wrapping_add(offset)
}
