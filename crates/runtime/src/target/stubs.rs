//! What a stub's hook does when its fast path cannot, and how a patched process connects.

use core::sync::atomic::Ordering::{Acquire, Relaxed, SeqCst};

use super::process::PROCESS;
use super::session::{self, Patience};
use super::{arch, modules, probe, seccomp, segment, system_calls, thread, values};
use crate::abi::{CLOSE_WORD, SYSTEM_CALL_WORD, SYSTEM_RETURN_WORD};
use crate::abi::{Host, Memory, Mode, Record, SITES, STUB_CALIBRATE_EXIT, StubState};
use crate::abi::{invitation, level, stub_flag, stub_what};

// SAFETY: zeroes are valid for every field.
#[unsafe(export_name = "taillight_host")]
pub static HOST: Host = unsafe { core::mem::zeroed() };

/// Whether the recorder copied this runtime into the process, where it has no C library to call.
#[inline(always)]
pub fn is_injected() -> bool {
    HOST.threads.load(Relaxed) != 0
}

/// Makes `calls` empty calls through the kind of hook that the process's own calls take.
pub fn calibrate(calls: usize) {
    if HOST.hook.load(Relaxed) != 0 && !modules::any_calls_hooks() {
        arch::calibrate_stubs(calls);
    } else {
        arch::calibrate(calls);
    }
}

/// `word` is what the stub passed, `registers` are the patched function's, and `stack` is for the record.
pub extern "C" fn slow_path(word: u32, registers: &arch::Registers, stack: u32) {
    if word == CLOSE_WORD {
        // A close is never recorded, so it does not make the process connect.
        if let Some(memory) = PROCESS.memory() {
            system_calls::count_close(memory, registers);
        }
        return;
    }
    let Some(memory) = memory_for_thread() else {
        return;
    };
    let thread = thread::current();
    let writer = &thread.writer;
    match word {
        SYSTEM_CALL_WORD | SYSTEM_RETURN_WORD if thread.system_calls.skips_hook() => return,
        SYSTEM_CALL_WORD => return thread.system_calls.enter(memory, writer, registers),
        SYSTEM_RETURN_WORD => return thread.system_calls.leave(memory, writer, registers),
        _ => {}
    }
    let Some(room) = writer.make_room(memory) else {
        return;
    };
    let what = word & !stub_flag::ALL;
    let site = ((what / Record::SITE_STEP) as usize).wrapping_sub(SITES);
    let state = memory.stub_states().get(site);
    let state = StubState::unpack(state.map_or(0, |state| state.load(Relaxed)));
    if room.level == level::OFF {
        return;
    }
    if state.mute_level > room.level {
        let count = &memory.count_stripe(thread::id())[usize::from(state.count_slot)];
        count.fetch_add(1, Relaxed);
        return;
    }
    if !room.is_free {
        if what > stub_what(STUB_CALIBRATE_EXIT) {
            writer.count_drop(memory);
        }
        return;
    }

    let read_extras = || {
        if word & stub_flag::COUNTERS != 0 {
            thread.counters.note(memory, writer);
        }
        if word & stub_flag::VALUES != 0 {
            values::note(memory, writer, what, registers);
        }
    };
    if word & stub_flag::READS_FIRST != 0 {
        read_extras();
        writer.append(memory, what, stack);
    } else {
        writer.append(memory, what, stack);
        read_extras();
    }
}

/// What a probe calls in a process whose runtime is injected.
#[unsafe(export_name = "taillight_injected_probe")]
pub extern "C" fn injected_probe(site: &probe::Site, value: u64) {
    if memory_for_thread().is_some() {
        probe::slow_path(site, value);
    }
}

/// The process's memory, if it is recording and this thread has state of its own.
#[inline(always)]
fn memory_for_thread() -> Option<Memory<'static>> {
    let memory = PROCESS.memory().or_else(connect)?;
    let is_dormant = Mode::unpack(memory.control().mode.word.load(Acquire)).level == level::DORMANT;
    (!is_dormant && thread::has_state()).then_some(memory)
}

#[cold]
#[inline(never)]
fn connect() -> Option<Memory<'static>> {
    if PROCESS.invitation.load(Relaxed) == invitation::NONE || !thread::has_state() {
        return None;
    }
    match PROCESS.invitation.swap(invitation::NONE, SeqCst) {
        invitation::JOIN => {
            session::switch_to(HOST.session.each_ref().map(|word| word.load(Relaxed)));
            if is_injected() {
                seccomp::trust_filters(HOST.known_filters.load(Relaxed) as u32);
            }
            seccomp::notice_unknown_filters();
            thread::time_as_setup(|| PROCESS.connect(Patience::None));
        }
        invitation::UNDECIDED if modules::are_listed() || is_among_first_children() => {
            thread::time_as_setup(|| PROCESS.connect(Patience::None));
        }
        invitation::UNDECIDED => PROCESS.stay_unconnected(),
        _ => {}
    }
    PROCESS.memory()
}

/// Whether this forked child is among the first few of its parent's, which connect unasked.
///
/// Connecting takes hundreds of microseconds, which would slow a program that forks thousands of
/// short-lived children. The recorder invites a later child once that child proves to be busy.
fn is_among_first_children() -> bool {
    segment::mapped().is_some_and(|parent| {
        let control = parent.control();
        let is_recorded = Mode::unpack(control.mode.word.load(Relaxed)).level != level::DORMANT;
        is_recorded
            && control.patched_children.fetch_add(1, Relaxed)
                < control.settings.patched_children.load(Relaxed)
    })
}
