//! The hooks' fast path, and what it shares with the slow one.

use core::arch::{asm, global_asm, naked_asm};
use core::mem::offset_of;
use core::sync::atomic::AtomicUsize;

use crate::abi::{Record, SITES, Site, hook, marker};
use crate::target::hook::slow_path;
use crate::target::process::{PROCESS, Process, UNTRACED};
use crate::target::writer::Writer;

// Initial-exec TLS, which stable Rust offers only through assembly. The other models call
// `__tls_get_addr`, which may allocate.
global_asm!(
    ".pushsection .tbss,\"awT\",@nobits",
    ".balign 8",
    ".globl taillight_thread",
    ".hidden taillight_thread",
    "taillight_thread: .zero 8",
    ".popsection",
);

// The compiler may call these for any copy or fill. Hidden definitions keep such a call from
// reaching the program's own, which may be instrumented.
global_asm!(
    ".globl memcpy, memset",
    ".hidden memcpy, memset",
    "memcpy: mov rax, rdi; mov rcx, rdx; rep movsb; ret",
    "memset: mov r8, rdi; mov eax, esi; mov rcx, rdx; rep stosb; mov rax, r8; ret",
);

// A library's IFUNC resolver can call a hook before this object is relocated. The TLS offset then
// reads 0, and the "writer" is the thread control block, whose words 0 and 2 are equal: a full ring.
const _: () = assert!(offset_of!(Writer, cursor) == 0 && offset_of!(Writer, limit) == 16);
const _: () = assert!(size_of::<Site>() == 4 * Record::SITE_STEP as usize);

macro_rules! define_hook {
    ($name:ident, $hook:expr) => {
        /// # Safety
        /// Only compiler-generated code calls this.
        #[unsafe(naked)]
        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn $name(function: usize, call_site: usize) {
            naked_asm!(
                ".cfi_startproc",
                ".p2align 6",
                "endbr64",
                "mov rax, [rip + taillight_thread@GOTTPOFF]",
                "mov r8, fs:[rax]",
                "mov rax, [rip + {process} + {sites}]",
                "mov rcx, [rsp]",
                "mov r9d, ecx",
                "and r9d, {site_mask}",
                "test r8, r8",
                "jz 2f",
                "mov rdx, [r8 + {cursor}]",
                "cmp rdx, [r8 + {limit}]",
                "jae 2f",
                "cmp rcx, [rax + r9 * 4 + {address}]",
                "jne 2f",
                "cmp rdi, [rax + r9 * 4 + {function}]",
                "jne 2f",
                "mov edx, [r8 + {level}]",
                "cmp edx, [rax + r9 * 4 + {mute_level}]",
                "jb 3f",
                "rdtsc",
                "mov ecx, {record}",
                "xadd [r8 + {cursor}], rcx",
                "shl rdx, 32",
                "or rax, rdx",
                "mov [rcx + {what}], r9d",
                "mov [rcx + {value}], esp",
                "mov [rcx + {time}], rax",
                "3: ret",
                "2: cmp dword ptr [rip + {process} + {state}], {untraced}",
                "je 3b",
                "mov edx, {hook}",
                "mov r8, rsp",
                "jmp {slow_path}",
                ".cfi_endproc",
                cursor = const offset_of!(Writer, cursor),
                limit = const offset_of!(Writer, limit),
                process = sym PROCESS,
                sites = const offset_of!(Process, sites),
                level = const offset_of!(Writer, level),
                site_mask = const (SITES - 1) * Record::SITE_STEP as usize,
                address = const offset_of!(Site, address),
                function = const offset_of!(Site, function),
                mute_level = const offset_of!(Site, mute_level),
                record = const size_of::<Record>(),
                time = const offset_of!(Record, time),
                what = const offset_of!(Record, what),
                value = const offset_of!(Record, value),
                state = const offset_of!(Process, state),
                untraced = const UNTRACED,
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
    naked_asm!(
        ".cfi_startproc",
        ".p2align 6",
        "endbr64",
        "mov rax, [rip + taillight_thread@GOTTPOFF]",
        "mov r8, fs:[rax]",
        "mov rax, [rip + {process} + {sites}]",
        "mov r9d, edi",
        "and r9d, {site_mask}",
        "test r8, r8",
        "jz 2f",
        "mov rdx, [r8 + {cursor}]",
        "cmp rdx, [r8 + {limit}]",
        "jae 2f",
        "cmp rdi, [rax + r9 * 4 + {address}]",
        "jne 2f",
        "cmp dword ptr [r8 + {level}], 0",
        "je 3f",
        "rdtsc",
        "shl rdx, 32",
        "or rax, rdx",
        "mov ecx, {record}",
        "mov rdi, rsi",
        "shr rdi, 32",
        "jnz 4f",
        "xadd [r8 + {cursor}], rcx",
        "5: mov [rcx + {what}], r9d",
        "mov [rcx + {value}], esi",
        "mov [rcx + {time}], rax",
        "3: ret",
        "4: add ecx, ecx",
        "xadd [r8 + {cursor}], rcx",
        "mov dword ptr [rcx + {what}], {high}",
        "mov [rcx + {value}], edi",
        "mov [rcx + {time}], rax",
        "add rcx, {record}",
        "jmp 5b",
        "2: cmp dword ptr [rip + {process} + {state}], {untraced}",
        "jne {slow_path}",
        "ret",
        ".cfi_endproc",
        cursor = const offset_of!(Writer, cursor),
        limit = const offset_of!(Writer, limit),
        level = const offset_of!(Writer, level),
        process = sym PROCESS,
        sites = const offset_of!(Process, sites),
        state = const offset_of!(Process, state),
        untraced = const UNTRACED,
        site_mask = const (SITES - 1) * Record::SITE_STEP as usize,
        address = const offset_of!(Site, address),
        record = const size_of::<Record>(),
        time = const offset_of!(Record, time),
        what = const offset_of!(Record, what),
        value = const offset_of!(Record, value),
        high = const marker::HIGH,
        slow_path = sym crate::target::probe::slow_path,
    )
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

/// This thread's one word of TLS.
pub fn thread_slot() -> usize {
    let value;
    // SAFETY: reads the word that is defined above.
    unsafe {
        asm!(
            "mov {0}, [rip + taillight_thread@GOTTPOFF]",
            "mov {0}, fs:[{0}]",
            out(reg) value,
            options(nostack, readonly, preserves_flags),
        );
    }
    value
}

pub fn set_thread_slot(value: usize) {
    // SAFETY: writes the word that is defined above.
    unsafe {
        asm!(
            "mov {0}, [rip + taillight_thread@GOTTPOFF]",
            "mov fs:[{0}], {1}",
            out(reg) _,
            in(reg) value,
            options(nostack, preserves_flags),
        );
    }
}
