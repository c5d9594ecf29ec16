//! The hooks' fast path, and what it shares with the slow one.

use core::arch::{asm, global_asm, naked_asm};
use core::mem::offset_of;
use core::sync::atomic::AtomicUsize;

use crate::abi::{BLOCK_BYTES, Control, Layout, Record, Site, hook, level, marker};
use crate::target::hook::slow_path;
use crate::target::process::{PROCESS, Process, UNCONNECTED};
use crate::target::thread::Thread;
use crate::target::writer::Writer;

// Initial-exec TLS, which stable Rust offers only through assembly. The other models call
// `__tls_get_addr`, which may allocate.
global_asm!(
    ".pushsection .tbss,\"awT\",@nobits",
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
    ".globl memcpy, memset",
    ".hidden memcpy, memset",
    ".cfi_startproc",
    "memcpy: mov rax, rdi; mov rcx, rdx; rep movsb; ret",
    "memset: mov r8, rdi; mov eax, esi; mov rcx, rdx; rep stosb; mov rax, r8; ret",
    ".cfi_endproc",
);

const _: () = assert!(size_of::<Site>() == 4 * Record::SITE_STEP as usize);

/// How far the mode lies before the table of sites.
pub const MODE_BEFORE_SITES: usize = Layout::SITES_AT - offset_of!(Control, mode);

/// The fast path of a hook or a probe, whose site is known by the address in `$address`.
///
/// `$check` runs with the site's table in `rax`, the site's number in `r9` and the level in `edx`. It
/// jumps to 2 for the slow path, and to 3 to return. `$write` has the time in `rax` and the
/// writer at `fs:r8`. The table is looked at first, because a library's IFUNC resolver can call a hook
/// before this object is relocated.
macro_rules! fast_path {
    (
        address: $address:literal, $address32:literal;
        start: [$($start:literal),*];
        check: [$($check:literal),*];
        write: [$($write:literal),*];
        slow: [$($slow:literal),*];
        $($operands:tt)*
    ) => {
        naked_asm!(
            ".cfi_startproc",
            ".p2align 6",
            "endbr64",
            "mov rax, [rip + {process} + {sites}]",
            $($start,)*
            "test rax, rax",
            "jz 5f",
            "mov r8, [rip + taillight_thread@GOTTPOFF]",
            "mov rdx, [rax - {mode_before_sites}]",
            "cmp rdx, fs:[r8 + {fast_mode}]",
            "jne 4f",
            concat!("mov r9d, ", $address32),
            "and r9d, [rip + {process} + {site_mask}]",
            concat!("cmp ", $address, ", [rax + r9 * 4 + {address}]"),
            "jne 2f",
            "and edx, {level_mask}",
            $($check,)*
            "mov edx, fs:[r8 + {cursor}]",
            "and edx, {offset_mask}",
            "cmp edx, fs:[r8 + {limit}]",
            "jae 2f",
            "rdtsc",
            "mov ecx, {record}",
            "shl rdx, 32",
            "or rax, rdx",
            $($write,)*
            "3: ret",
            "4: and edx, {level_mask}",
            "cmp edx, {dormant}",
            "je 3b",
            "5: cmp dword ptr [rip + {process} + {state}], {unconnected}",
            "je 3b",
            "2:",
            $($slow,)*
            ".cfi_endproc",
            process = sym PROCESS,
            sites = const offset_of!(Process, sites),
            site_mask = const offset_of!(Process, site_mask),
            state = const offset_of!(Process, state),
            unconnected = const UNCONNECTED,
            mode_before_sites = const MODE_BEFORE_SITES,
            level_mask = const 3,
            dormant = const level::DORMANT,
            fast_mode = const offset_of!(Writer, fast_mode),
            cursor = const offset_of!(Writer, cursor),
            limit = const offset_of!(Writer, limit),
            offset_mask = const BLOCK_BYTES - 1,
            address = const offset_of!(Site, address),
            record = const size_of::<Record>(),
            time = const offset_of!(Record, time),
            what = const offset_of!(Record, what),
            value = const offset_of!(Record, value),
            $($operands)*
        )
    };
}

macro_rules! define_hook {
    ($name:ident, $hook:expr) => {
        /// # Safety
        /// Only compiler-generated code calls this.
        #[unsafe(naked)]
        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn $name(function: usize, call_site: usize) {
            fast_path!(
                address: "rcx", "ecx";
                start: ["mov rcx, [rsp]"];
                check: [
                    "cmp rdi, [rax + r9 * 4 + {function}]",
                    "jne 2f",
                    "cmp edx, [rax + r9 * 4 + {mute_level}]",
                    "jb 3f"
                ];
                write: [
                    "xadd fs:[r8 + {cursor}], rcx",
                    "mov [rcx + {what}], r9d",
                    "mov [rcx + {value}], esp",
                    "mov [rcx + {time}], rax"
                ];
                slow: ["mov edx, {hook}", "mov r8, rsp", "jmp {slow_path}"];
                function = const offset_of!(Site, function),
                mute_level = const offset_of!(Site, mute_level),
                hook = const $hook,
                slow_path = sym slow_path,
            )
        }
    };
}

define_hook!(__cyg_profile_func_enter, hook::ENTER);
define_hook!(__cyg_profile_func_exit, hook::EXIT);

/// What a probe calls. A value with a high half takes two slots, which are reserved together.
#[unsafe(naked)]
pub extern "C" fn probe(site: usize, value: u64) {
    fast_path!(
        address: "rdi", "edi";
        start: [];
        check: ["cmp edx, {off}", "je 3f"];
        write: [
            "mov rdi, rsi",
            "shr rdi, 32",
            "jnz 6f",
            "xadd fs:[r8 + {cursor}], rcx",
            "7: mov [rcx + {what}], r9d",
            "mov [rcx + {value}], esi",
            "mov [rcx + {time}], rax"
        ];
        slow: [
            "jmp {slow_path}",
            "6: add ecx, ecx",
            "xadd fs:[r8 + {cursor}], rcx",
            "mov dword ptr [rcx + {what}], {high}",
            "mov [rcx + {value}], edi",
            "mov [rcx + {time}], rax",
            "add rcx, {record}",
            "jmp 7b"
        ];
        off = const level::OFF,
        high = const marker::HIGH,
        slow_path = sym crate::target::probe::slow_path,
    )
}

pub static HOOKS: [unsafe extern "C" fn(usize, usize); 2] =
    [__cyg_profile_func_enter, __cyg_profile_func_exit];

/// Calls both hooks `calls` times, as an empty instrumented function does: through a PLT.
#[unsafe(naked)]
pub extern "C" fn calibrate(calls: usize) {
    naked_asm!(
        ".cfi_startproc",
        "push rbx",
        ".cfi_adjust_cfa_offset 8",
        ".cfi_offset rbx, -16",
        "mov rbx, rdi",
        "2: mov rsi, [rsp + 8]",
        "lea rdi, [rip + {this}]",
        "call 3f",
        "mov rsi, [rsp + 8]",
        "lea rdi, [rip + {this}]",
        "call 4f",
        "dec rbx",
        "jnz 2b",
        "pop rbx",
        ".cfi_adjust_cfa_offset -8",
        ".cfi_restore rbx",
        "ret",
        ".p2align 4",
        "3: jmp [rip + {hooks}]",
        ".p2align 4",
        "4: jmp [rip + {hooks} + 8]",
        ".cfi_endproc",
        this = sym calibrate,
        hooks = sym HOOKS,
    )
}

/// The function that [`calibrate`] names to the hooks.
pub fn calibration_function() -> usize {
    calibrate as *const () as usize
}

pub fn cycles() -> u64 {
    // SAFETY: `rdtsc` has no preconditions.
    unsafe { core::arch::x86_64::_rdtsc() }
}

/// # Safety
/// The kernel must have said that this thread may read the counter.
pub unsafe fn read_counter(index: u32) -> u64 {
    let (low, high): (u32, u32);
    // SAFETY: the caller's promise.
    unsafe { asm!("rdpmc", in("ecx") index, out("eax") low, out("edx") high, options(nostack)) };
    u64::from(high) << 32 | u64::from(low)
}

/// Advances `cursor` by some records and returns its old value, atomically against signal handlers.
pub fn reserve(cursor: &AtomicUsize, records: usize) -> usize {
    let mut old = records * size_of::<Record>();
    // SAFETY: the operand is a live atomic, and only its own thread changes it.
    unsafe { asm!("xadd [{}], {}", in(reg) cursor, inout(reg) old, options(nostack)) };
    old
}

/// The address of this thread's [`Thread`].
#[inline(always)]
pub fn thread_state() -> usize {
    let offset: usize;
    // SAFETY: reads a slot of this object's GOT.
    unsafe {
        asm!(
            "mov {0}, [rip + taillight_thread@GOTTPOFF]",
            out(reg) offset,
            options(nostack, readonly, preserves_flags),
        );
    }
    super::thread_pointer().wrapping_add(offset)
}
