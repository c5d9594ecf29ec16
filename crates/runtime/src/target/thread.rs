//! Each thread's state, and what the runtime does when a thread first records and when it ends.

use core::ffi::{c_int, c_void};
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicU32, AtomicUsize};

use super::counters::Counters;
use super::process::{PROCESS, now};
use super::signal_stack::SignalStack;
use super::system_calls::SystemCalls;
use super::writer::Writer;
use super::{arch, loader, stubs, sys, thread_table};
use crate::abi::{Memory, Mode, marker};

/// Lives in thread-local storage or in the table of threads, and starts as zeroes.
#[repr(C)]
pub struct Thread {
    /// First, because the hooks' assembly takes the whole for a writer.
    pub writer: Writer,
    pub counters: Counters,
    pub signal_stack: SignalStack,
    pub system_calls: SystemCalls,
    /// The thread's id, where the C library has a wrong one: after a raw `clone`.
    id: AtomicU32,
}

static GET_CPU_CLOCK: AtomicUsize = AtomicUsize::new(0);

unsafe extern "C" {
    safe fn pthread_self() -> usize;
}

/// Whether [`current`] may be called.
#[inline(always)]
pub fn has_state() -> bool {
    !stubs::is_injected() || thread_table::current().is_some()
}

#[inline(always)]
pub fn current() -> &'static Thread {
    if stubs::is_injected() {
        return in_table();
    }
    preloaded()
}

#[cold]
#[inline(never)]
fn in_table() -> &'static Thread {
    thread_table::current().unwrap_or_else(|| arch::trap())
}

/// As [`current`], for code that only a preloaded runtime runs.
#[inline(always)]
pub fn preloaded() -> &'static Thread {
    // SAFETY: the storage is this thread's, zeroes are valid in it, and no reference leaves the thread.
    unsafe { &*(arch::thread_state() as *const Thread) }
}

/// Looks up what [`id`] needs. Never call this from a hook.
pub fn prepare() {
    loader::next_symbol(&GET_CPU_CLOCK, c"pthread_getcpuclockid");
}

/// Asks the kernel for the id of the thread that a process starts with.
pub fn learn_own_id() {
    current().id.store(sys::thread_id().unwrap_or(0), Relaxed);
}

/// After the C library's `fork`, which has stored the child's id.
pub fn forget_own_id() {
    current().id.store(0, Relaxed);
}

/// The thread's id, without a system call.
pub fn id() -> u32 {
    let known = current().id.load(Relaxed);
    if known != 0 {
        return known;
    }
    if stubs::is_injected() {
        return thread_table::own_tid();
    }
    // SAFETY: `prepare` found the symbol, which has this type.
    let get_clock: extern "C" fn(usize, &mut c_int) -> c_int =
        unsafe { core::mem::transmute(GET_CPU_CLOCK.load(Relaxed)) };
    let mut clock = 0;
    get_clock(pthread_self(), &mut clock);
    // The kernel defines a thread's CPU clock as the complement of its id, above three bits of flags.
    !(clock >> 3) as u32
}

/// Runs once the thread has a new ring, with room in it.
pub fn begin(memory: Memory) {
    current().counters.forget();
    current().system_calls.forget();
    note_name(memory);
    loader::set_exit_round(1);
}

#[inline(never)]
fn note_name(memory: Memory) {
    if memory.control().settings.thread_names.load(Relaxed) != 0
        && let Ok(name) = sys::thread_name()
    {
        for (part, bytes) in (marker::NAME..).zip(name) {
            current().writer.append(memory, part, bytes);
        }
    }
}

/// Runs `work`, which is the runtime's own and may connect the process, and records the time that it took.
pub fn time_as_setup(work: impl FnOnce()) {
    let began_ns = loader::kernel_time();
    let began = PROCESS.memory().map(now);
    work();
    match (began, memory_with_room()) {
        (Some(began), Some(memory)) => current().writer.note_delay(memory, marker::SETUP, began),
        _ => {
            if let Some(memory) = PROCESS.memory() {
                let ns = loader::kernel_time() - began_ns;
                memory.control().setup_ns.fetch_add(ns, Relaxed);
            }
        }
    }
}

/// The process's memory, if the thread has a ring and that has room.
fn memory_with_room() -> Option<Memory<'static>> {
    let memory = PROCESS.memory()?;
    let writer = &current().writer;
    let mode = Mode::unpack(memory.control().mode.word.load(Relaxed));
    (writer.has_ring(mode) && writer.make_room(memory)?.is_free).then_some(memory)
}

/// Records the thread's last name. Returns the process's memory if the thread's ring has room left.
pub fn note_last_name() -> Option<Memory<'static>> {
    let memory = memory_with_room()?;
    note_name(memory);
    Some(memory)
}

/// The destructor of a thread-specific key, whose value counts the rounds of destructors.
///
/// The thread may call hooks after this. So it keeps its ring, which the recorder closes when it is gone.
pub extern "C" fn on_exit(round: *mut c_void) {
    // Wait a round, so that the program's own destructors run first.
    if round as usize == 1 && loader::set_exit_round(2) {
        return;
    }
    if let Some(memory) = note_last_name() {
        current().writer.append(memory, marker::LEAVE, 0);
        current().counters.close();
    }
}
