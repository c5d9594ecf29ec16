//! The hook that stubs call. It leaves every register and flag as it found them, but for `x16` and `x30`.
//!
//! A stub pushes those two, puts its word in `w16` and calls the hook. The record holds the stack
//! pointer after that push.

use core::arch::naked_asm;
use core::mem::offset_of;

use crate::abi::SYSTEM_RETURN_WORD;
use crate::abi::{BLOCK_BYTES, COUNT_SLOTS, Control, Host, Layout, Record, SITES};
use crate::abi::{STUB_CALIBRATE_ENTER, STUB_CALIBRATE_EXIT, THREAD_SLOT_BYTES, THREAD_SLOTS};
use crate::abi::{invitation, level, stub_flag, stub_what};
use crate::target::arch::{CallRegisters, StubFrame};
use crate::target::process::{PROCESS, Process};
use crate::target::stubs::{HOST, slow_path};
use crate::target::thread::Thread;
use crate::target::thread_table::Slot;
use crate::target::writer::Writer;

/// The general registers, by DWARF's numbers. Only those that can hold an argument, and the stack
/// pointer, are filled in.
pub type Registers = [u64; 32];

/// How far the mode lies before the table of sites.
const MODE_BEFORE_SITES: usize = Layout::SITES_AT - offset_of!(Control, mode);

/// The bits of a saved return address that pointer authentication may have set.
pub const SIGNATURE_BITS: u64 = 0xff7f << 48;

pub fn call_registers(registers: &Registers) -> CallRegisters {
    CallRegisters {
        number: registers[8] as u32,
        arguments: [registers[0], registers[1], registers[2]],
        stack: registers[31],
    }
}

/// `registers` must be those that the slow path was given.
pub fn stub_frame(registers: &Registers) -> StubFrame {
    let stack = registers[31] - 16;
    // SAFETY: the slow path's frame record lies just under what the stub pushed.
    let [frame, instruction] = unsafe { ((stack - 16) as *const [u64; 2]).read() };
    StubFrame {
        instruction,
        frame,
        stack,
    }
}

macro_rules! restore {
    () => {
        "ldp x2, x3, [sp, 16]\nldp x0, x1, [sp], 32\n.cfi_def_cfa_offset 0\n"
    };
}

/// `$find_thread` puts the address of the thread's state in `x1`, or jumps to 4. It may change `x0` and
/// `x3`. No instruction here sets the flags.
macro_rules! define_hook {
    ($name:ident, find_thread: [$($find_thread:literal),*]; $($operands:tt)*) => {
        /// # Safety
        /// Only a stub calls this.
        #[unsafe(naked)]
        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn $name() {
            naked_asm!(
                ".cfi_startproc",
                "hint 34", // bti c
                "stp x0, x1, [sp, -32]!",
                ".cfi_def_cfa_offset 32",
                "stp x2, x3, [sp, 16]",
                "adrp x0, {process}",
                "add x0, x0, {sites}",
                "ldar x0, [x0]",
                "cbz x0, 5f",
                "mov x2, {mode_before_sites}",
                "sub x0, x0, x2",
                "ldr x2, [x0]",
                $($find_thread,)*
                "ldr x0, [x1, {fast_mode}]",
                "eor x0, x0, x2",
                "cbnz x0, 4f",
                "and w2, w2, {level_mask}",
                "cbz w2, 3f",
                "adrp x0, {process}",
                "ldr x0, [x0, {stub_states}]",
                "lsr w3, w16, 3",
                "sub w3, w3, {earlier_sites}",
                "ldrh w3, [x0, x3, lsl 1]",
                "and w0, w3, {level_mask}",
                "sub w0, w2, w0",
                "tbnz w0, 31, 6f",
                "and w0, w16, {flags}",
                "cbnz w0, 8f",
                "ldr w0, [x1]",
                "and w0, w0, {offset_mask}",
                "ldr w2, [x1, {limit}]",
                "sub w0, w0, w2",
                "tbz w0, 31, 2f",
                "7: ldxr x0, [x1]",
                "add x2, x0, {record}",
                "stxr w3, x2, [x1]",
                "cbnz w3, 7b",
                "mrs x2, cntvct_el0",
                "add x3, sp, 32",
                "stp w16, w3, [x0, {what}]",
                "stlr x2, [x0]",
                "3:",
                restore!(),
                "ret",
                ".cfi_def_cfa_offset 32",
                "6: and w3, w3, {slot_mask}",
                "ldr x0, [x1, {counts}]",
                "ldr w2, [x0, x3]",
                "add w2, w2, 1",
                "str w2, [x0, x3]",
                "b 3b",
                // A thread that has spent its budget skips system calls.
                "8: lsr w0, w16, 3",
                "sub w0, w0, {earlier_sites}",
                "sub w0, w0, {skipped_sites}",
                "tbz w0, 31, 2f",
                "ldr w0, [x1, {skips}]",
                "cbz w0, 2f",
                "sub w0, w0, 1",
                "str w0, [x1, {skips}]",
                "b 3b",
                "4: and w2, w2, {level_mask}",
                "sub w2, w2, {dormant}",
                "cbz w2, 3b",
                "b 2f",
                "5: adrp x0, {process}",
                "ldr w0, [x0, {invitation}]",
                "sub w0, w0, {uninvited}",
                "cbz w0, 3b",
                "2:",
                restore!(),
                "b {save_all}",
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
                dormant = const level::DORMANT,
                flags = const stub_flag::ALL,
                fast_mode = const offset_of!(Writer, fast_mode),
                limit = const offset_of!(Writer, limit),
                counts = const offset_of!(Writer, counts),
                offset_mask = const BLOCK_BYTES - 1,
                record = const size_of::<Record>(),
                what = const offset_of!(Record, what),
                skipped_sites = const SYSTEM_RETURN_WORD / Record::SITE_STEP - SITES as u32 + 1,
                skips = const offset_of!(Thread, system_calls.skips),
                save_all = sym save_all,
                $($operands)*
            )
        }
    };
}

// Exclusive and releasing accesses take no offset.
const _: () = assert!(offset_of!(Writer, cursor) == 0 && offset_of!(Record, time) == 0);

define_hook!(
    taillight_preloaded_hook,
    find_thread: [
        "adrp x1, :gottprel:taillight_thread",
        "ldr x1, [x1, :gottprel_lo12:taillight_thread]",
        "mrs x0, tpidr_el0",
        "add x1, x1, x0"
    ];
);

define_hook!(
    taillight_injected_hook,
    find_thread: [
        "adrp x1, {host}",
        "add x1, x1, :lo12:{host}",
        "ldr x3, [x1, {tid_offset}]",
        "mrs x0, tpidr_el0",
        "ldr w0, [x0, x3]",
        "and w3, w0, {thread_mask}",
        "ldr x1, [x1, {threads}]",
        "add x1, x1, x3, lsl {slot_shift}",
        "ldr w3, [x1, {tid}]",
        "eor w3, w3, w0",
        "cbnz w3, 4f"
    ];
    host = sym HOST,
    tid_offset = const offset_of!(Host, tid_offset),
    threads = const offset_of!(Host, threads),
    thread_mask = const THREAD_SLOTS - 1,
    slot_shift = const THREAD_SLOT_BYTES.ilog2(),
    tid = const offset_of!(Slot, tid),
);

/// Repeats an instruction for each vector register, whose number is `\n`.
macro_rules! for_each_vector {
    ($instruction:literal) => {
        concat!(
            ".irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, ",
            "16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29, 30, 31\n",
            $instruction,
            "\n.endr"
        )
    };
}

/// Repeats an instruction for each predicate register, whose number is `\n`.
macro_rules! for_each_predicate {
    ($instruction:literal) => {
        concat!(
            ".irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15\n",
            $instruction,
            "\n.endr"
        )
    };
}

/// Runs the slow path in the hook's place. With SVE it saves the scalable registers: a write to a NEON
/// register clears the rest of one, and so does any system call.
#[unsafe(naked)]
unsafe extern "C" fn save_all() {
    naked_asm!(
        ".cfi_startproc",
        ".arch_extension sve",
        "stp x29, x30, [sp, -16]!",
        ".cfi_def_cfa_offset 16",
        ".cfi_offset x29, -16",
        ".cfi_offset x30, -8",
        "mov x29, sp",
        ".cfi_def_cfa_register x29",
        "sub sp, sp, 256",
        "stp x0, x1, [sp]",
        "stp x2, x3, [sp, 16]",
        "stp x4, x5, [sp, 32]",
        "stp x6, x7, [sp, 48]",
        "stp x8, x9, [sp, 64]",
        "stp x10, x11, [sp, 80]",
        "stp x12, x13, [sp, 96]",
        "stp x14, x15, [sp, 112]",
        "stp x17, x18, [sp, 136]",
        "mrs x0, nzcv",
        "add x1, x29, 32",
        "stp x0, x1, [sp, 240]",
        "mov w0, w16",
        "mov x1, sp",
        "add x2, x29, 16",
        "adrp x3, {host}",
        "add x3, x3, :lo12:{host}",
        "ldr x3, [x3, {has_sve}]",
        "cbnz x3, 2f",
        "sub sp, sp, 512",
        for_each_vector!("str q\\n, [sp, 16 * \\n]"),
        "bl {slow_path}",
        for_each_vector!("ldr q\\n, [sp, 16 * \\n]"),
        "b 3f",
        "2: addvl sp, sp, -32",
        for_each_vector!("str z\\n, [sp, \\n, mul vl]"),
        "addvl sp, sp, -2",
        for_each_predicate!("str p\\n, [sp, \\n, mul vl]"),
        "bl {slow_path}",
        for_each_predicate!("ldr p\\n, [sp, \\n, mul vl]"),
        "addvl sp, sp, 2",
        for_each_vector!("ldr z\\n, [sp, \\n, mul vl]"),
        "3: sub sp, x29, 256",
        "ldr x0, [sp, 240]",
        "msr nzcv, x0",
        "ldp x0, x1, [sp]",
        "ldp x2, x3, [sp, 16]",
        "ldp x4, x5, [sp, 32]",
        "ldp x6, x7, [sp, 48]",
        "ldp x8, x9, [sp, 64]",
        "ldp x10, x11, [sp, 80]",
        "ldp x12, x13, [sp, 96]",
        "ldp x14, x15, [sp, 112]",
        "ldp x17, x18, [sp, 136]",
        "mov sp, x29",
        ".cfi_def_cfa_register sp",
        "ldp x29, x30, [sp], 16",
        ".cfi_def_cfa_offset 0",
        ".cfi_restore x29",
        ".cfi_restore x30",
        "ret",
        ".cfi_endproc",
        host = sym HOST,
        has_sve = const offset_of!(Host, has_sve),
        slow_path = sym slow_path,
    )
}

macro_rules! empty_stub {
    ($word:literal) => {
        concat!(
            "3: stp x16, x30, [sp, -16]!\n",
            ".cfi_def_cfa_offset 16\n",
            ".cfi_offset x30, -8\n",
            "movz w16, ",
            $word,
            " & 0xffff\n",
            "movk w16, ",
            $word,
            " >> 16, lsl 16\n",
            "adrp x30, {host}\n",
            "ldr x30, [x30, :lo12:{host} + {hook}]\n",
            "blr x30\n",
            "ldp x16, x30, [sp], 16\n",
            ".cfi_def_cfa_offset 0\n",
            ".cfi_restore x30\n",
        )
    };
}

/// Runs an entry's stub and an exit's stub `calls` times, as a patched empty function does.
#[unsafe(naked)]
pub extern "C" fn calibrate_stubs(calls: usize) {
    naked_asm!(
        ".cfi_startproc",
        "2: b 3f",
        empty_stub!("{enter}"),
        "b 4f",
        "4: b 3f",
        empty_stub!("{exit}"),
        "subs x0, x0, 1",
        "b.ne 2b",
        "ret",
        ".cfi_endproc",
        enter = const stub_what(STUB_CALIBRATE_ENTER),
        exit = const stub_what(STUB_CALIBRATE_EXIT),
        host = sym HOST,
        hook = const offset_of!(Host, hook),
    )
}
