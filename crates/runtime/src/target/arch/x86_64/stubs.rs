//! The hook that stubs call. It leaves every register and flag as it found them.
//!
//! A stub steps over the red zone, pushes its word and calls the hook. The record holds the address just
//! under the patched function's return address.

use core::arch::naked_asm;
use core::mem::offset_of;

use super::hooks::MODE_BEFORE_SITES;
use crate::abi::SYSTEM_RETURN_WORD;
use crate::abi::{BLOCK_BYTES, COUNT_SLOTS, Host, RED_ZONE_BYTES, Record, SITES};
use crate::abi::{STUB_CALIBRATE_ENTER, STUB_CALIBRATE_EXIT, THREAD_SLOT_BYTES, THREAD_SLOTS};
use crate::abi::{invitation, level, mute_level, stub_flag, stub_what};
use crate::target::arch::{CallRegisters, StubFrame};
use crate::target::process::{PROCESS, Process};
use crate::target::stubs::{HOST, slow_path};
use crate::target::thread::Thread;
use crate::target::thread_table::Slot;
use crate::target::writer::Writer;

/// The general registers, by DWARF's numbers.
pub type Registers = [u64; 16];

/// From the hook's return address up to the stack pointer that the stub was entered with.
const STUB_BYTES: usize = 16 + RED_ZONE_BYTES as usize;

/// How far ahead of its record the hook asks for the ring's cache lines, which the recorder's CPU has. Stores
/// complete in order, so all of the hook's pushes would queue behind one that misses.
const PREFETCH_BYTES: usize = 512;

// The hook tests one bit for either level that mutes, and compares a mute level with a trace level.
const _: () =
    assert!(mute_level::MUTED == level::WINDOW && mute_level::SKIPPED & mute_level::MUTED != 0);

/// The bits of a saved return address that are no part of the address.
pub const SIGNATURE_BITS: u64 = 0;

pub fn call_registers(registers: &Registers) -> CallRegisters {
    let [rax, rdx, _, _, rsi, rdi, _, rsp, ..] = *registers;
    CallRegisters {
        number: rax as u32,
        arguments: [rdi, rsi, rdx],
        stack: rsp,
    }
}

/// `registers` must be those that the slow path was given.
pub fn stub_frame(registers: &Registers) -> StubFrame {
    let [_, _, _, _, _, _, rbp, rsp, ..] = *registers;
    let return_slot = rsp - STUB_BYTES as u64;
    StubFrame {
        // SAFETY: the stub's call of the hook pushed its return address there.
        instruction: unsafe { (return_slot as *const u64).read() },
        frame: rbp,
        stack: return_slot + 8,
    }
}

macro_rules! push {
    ($($register:literal),*) => {
        concat!($("push ", $register, "\n.cfi_adjust_cfa_offset 8\n",)*)
    };
}

macro_rules! pop {
    ($($register:literal),*) => {
        concat!($("pop ", $register, "\n.cfi_adjust_cfa_offset -8\n",)*)
    };
}

/// Undoes the start of the hook. `popf` would cost more than the rest of it.
macro_rules! restore {
    () => {
        concat!(
            pop!("rdx", "rcx", "rax"),
            "add al, 127\nsahf\n",
            pop!("rax")
        )
    };
}

/// `$find_thread` puts the address of the thread's state in `rcx`, or jumps to 4. It may change `rax`.
macro_rules! define_hook {
    ($name:ident, find_thread: [$($find_thread:literal),*]; $($operands:tt)*) => {
        /// # Safety
        /// Only a stub calls this.
        #[unsafe(naked)]
        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn $name() {
            naked_asm!(
                ".cfi_startproc",
                ".p2align 6",
                "endbr64",
                push!("rax"),
                "lahf",
                "seto al",
                push!("rax", "rcx", "rdx"),
                "mov rax, [rip + {process} + {sites}]",
                "test rax, rax",
                "jz 5f",
                "mov rdx, [rax - {mode_before_sites}]",
                $($find_thread,)*
                "cmp rdx, [rcx + {fast_mode}]",
                "jne 4f",
                "and edx, {level_mask}",
                "jz 3f",
                "mov eax, [rsp + {word}]",
                "shr eax, 3",
                "add eax, eax",
                "add rax, [rip + {process} + {stub_states}]",
                "movzx eax, word ptr [rax - {earlier_sites} * 2]",
                "test al, {muted}",
                "jnz 6f",
                "7: test byte ptr [rsp + {word}], {flags}",
                "jnz 8f",
                "mov edx, [rcx + {cursor}]",
                "and edx, {offset_mask}",
                "cmp edx, [rcx + {limit}]",
                "jae 2f",
                "mov eax, {record}",
                "xadd [rcx + {cursor}], rax",
                "mov rcx, rax",
                "prefetchw [rcx + {prefetch_bytes}]",
                "mov edx, [rsp + {word}]",
                "mov [rcx + {what}], edx",
                "lea edx, [rsp + {recorded_stack}]",
                "mov [rcx + {value}], edx",
                "rdtsc",
                "shl rdx, 32",
                "or rax, rdx",
                "mov [rcx + {time}], rax",
                "3:",
                restore!(),
                "ret",
                ".cfi_def_cfa_offset {word}",
                // Only a window records a muted site, and nothing records a skipped one.
                "6: xor edx, eax",
                "test dl, {level_mask}",
                "jz 7b",
                "and eax, {slot_mask}",
                "add rax, [rcx + {counts}]",
                "inc dword ptr [rax]",
                restore!(),
                "ret",
                ".cfi_def_cfa_offset {word}",
                // A thread that has spent its budget skips system calls.
                "8: cmp dword ptr [rsp + {word}], {last_skipped_word}",
                "ja 2f",
                "mov eax, [rcx + {skips}]",
                "sub eax, 1",
                "jb 2f",
                "mov [rcx + {skips}], eax",
                "jmp 3b",
                "4: and edx, {level_mask}",
                "cmp edx, {dormant}",
                "je 3b",
                "jmp 2f",
                "5: cmp dword ptr [rip + {process} + {invitation}], {uninvited}",
                "je 3b",
                "2:",
                restore!(),
                "jmp {save_all}",
                ".cfi_endproc",
                process = sym PROCESS,
                sites = const offset_of!(Process, sites),
                stub_states = const offset_of!(Process, stub_states),
                invitation = const offset_of!(Process, invitation),
                uninvited = const invitation::NONE,
                earlier_sites = const SITES,
                mode_before_sites = const MODE_BEFORE_SITES,
                level_mask = const 3,
                // A packed state holds its slot's index times the size of a count.
                slot_mask = const (COUNT_SLOTS - 1) * size_of::<u32>(),
                muted = const mute_level::MUTED,
                dormant = const level::DORMANT,
                flags = const stub_flag::ALL,
                word = const 40,
                recorded_stack = const 32 + STUB_BYTES - 8,
                fast_mode = const offset_of!(Writer, fast_mode),
                cursor = const offset_of!(Writer, cursor),
                limit = const offset_of!(Writer, limit),
                counts = const offset_of!(Writer, counts),
                offset_mask = const BLOCK_BYTES - 1,
                prefetch_bytes = const PREFETCH_BYTES,
                record = const size_of::<Record>(),
                time = const offset_of!(Record, time),
                what = const offset_of!(Record, what),
                value = const offset_of!(Record, value),
                last_skipped_word = const SYSTEM_RETURN_WORD,
                skips = const offset_of!(Thread, system_calls.skips),
                save_all = sym save_all,
                $($operands)*
            )
        }
    };
}

define_hook!(
    taillight_preloaded_hook,
    find_thread: ["mov rcx, [rip + taillight_thread@GOTTPOFF]", "add rcx, fs:[0]"];
);

define_hook!(
    taillight_injected_hook,
    find_thread: [
        "mov rcx, [rip + {host} + {tid_offset}]",
        "mov eax, fs:[rcx]",
        "mov ecx, eax",
        "and ecx, {thread_mask}",
        "shl ecx, {slot_shift}",
        "add rcx, [rip + {host} + {threads}]",
        "cmp eax, [rcx + {tid}]",
        "jne 4f"
    ];
    host = sym HOST,
    tid_offset = const offset_of!(Host, tid_offset),
    threads = const offset_of!(Host, threads),
    thread_mask = const THREAD_SLOTS - 1,
    slot_shift = const THREAD_SLOT_BYTES.ilog2(),
    tid = const offset_of!(Slot, tid),
);

/// Runs the slow path in the hook's place. The runtime is compiled for SSE2, whose instructions leave the
/// upper parts of the vector registers alone.
#[unsafe(naked)]
unsafe extern "C" fn save_all() {
    naked_asm!(
        ".cfi_startproc",
        "pushfq",
        ".cfi_adjust_cfa_offset 8",
        push!("r15", "r14", "r13", "r12", "r11", "r10"),
        ".cfi_rel_offset r10, 0",
        push!("r9", "r8", "rsp", "rbp"),
        ".cfi_rel_offset rbp, 0",
        push!("rdi", "rsi", "rbx", "rcx", "rdx", "rax"),
        "mov rbp, rsp",
        ".cfi_def_cfa_register rbp",
        "and rsp, -16",
        "sub rsp, 256",
        ".irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15",
        "movaps [rsp + 16 * \\n], xmm\\n",
        ".endr",
        "cld",
        "lea rdx, [rbp + {saved_bytes} + {stub_bytes}]",
        "mov [rbp + 7 * 8], rdx",
        "sub edx, 8",
        "mov rsi, rbp",
        "mov edi, [rbp + {saved_bytes} + 8]",
        "call {slow_path}",
        ".irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15",
        "movaps xmm\\n, [rsp + 16 * \\n]",
        ".endr",
        "mov rsp, rbp",
        ".cfi_def_cfa_register rsp",
        pop!("rax", "rdx", "rcx", "rbx", "rsi", "rdi", "rbp"),
        ".cfi_restore rbp",
        // The first stands for the stack pointer.
        pop!("r8", "r8", "r9", "r10"),
        ".cfi_restore r10",
        pop!("r11", "r12", "r13", "r14", "r15"),
        "popfq",
        ".cfi_adjust_cfa_offset -8",
        "ret",
        ".cfi_endproc",
        saved_bytes = const size_of::<Registers>() + 8,
        stub_bytes = const STUB_BYTES,
        slow_path = sym slow_path,
    )
}

macro_rules! empty_stub {
    ($word:literal) => {
        concat!(
            ".p2align 5\n",
            "3: lea rsp, [rsp - {red_zone}]\n",
            ".cfi_adjust_cfa_offset {red_zone}\n",
            push!($word),
            "call [rip + {host} + {hook}]\n",
            "lea rsp, [rsp + {red_zone} + 8]\n",
            ".cfi_adjust_cfa_offset -{red_zone} - 8\n",
        )
    };
}

/// Runs an entry's stub and an exit's stub `calls` times, as a patched empty function does.
#[unsafe(naked)]
pub extern "C" fn calibrate_stubs(calls: usize) {
    naked_asm!(
        ".cfi_startproc",
        "2: jmp 3f",
        empty_stub!("{enter}"),
        "jmp 4f",
        ".p2align 4",
        "4: jmp 3f",
        empty_stub!("{exit}"),
        "dec rdi",
        "jnz 2b",
        "ret",
        ".cfi_endproc",
        red_zone = const RED_ZONE_BYTES,
        enter = const stub_what(STUB_CALIBRATE_ENTER),
        exit = const stub_what(STUB_CALIBRATE_EXIT),
        host = sym HOST,
        hook = const offset_of!(Host, hook),
    )
}
