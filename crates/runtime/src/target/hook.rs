//! What a hook does when its fast path cannot: a new thread, a new site, or a ring that needs care.

use core::sync::atomic::Ordering::Relaxed;

use super::process::{PROCESS, now};
use super::session::Patience;
use super::writer::Writer;
use super::{arch, loader, sites, thread};
use crate::abi::{Memory, Record, Site, hook, marker};

/// A site whose record fits in the thread's ring.
pub struct Ready {
    pub memory: Memory<'static>,
    site: &'static Site,
    pub what: u32,
}

/// `None` if the event is not to be recorded, or has to be dropped. `insert` adds a new site.
#[inline(always)]
pub fn prepare(
    writer: &Writer,
    address: usize,
    function: usize,
    insert: impl FnOnce(Memory) -> Option<usize>,
) -> Option<Ready> {
    let memory = match PROCESS.memory() {
        Some(memory) => memory,
        None => connect_late()?,
    };
    let room = writer.make_room(memory)?;
    let index = match sites::find(memory, address, function) {
        Some(index) => index,
        None => {
            let began = now(memory);
            let Some(index) = insert(memory) else {
                memory.control().site_overflows.fetch_add(1, Relaxed);
                return None;
            };
            if room.is_free {
                writer.note_delay(memory, marker::SETUP, began);
            }
            index
        }
    };
    let site = memory.sites().get(index)?;
    if site.mute_level.load(Relaxed) > room.level {
        return None;
    }
    if !room.is_free && function != arch::calibration_function() {
        writer.count_drop(memory);
    }
    room.is_free.then_some(Ready {
        memory,
        site,
        what: index as u32 * Record::SITE_STEP,
    })
}

/// The child of a raw `clone` runs no fork handler, so its first hook has to connect it.
#[cold]
fn connect_late() -> Option<Memory<'static>> {
    if loader::is_ready() {
        PROCESS.connect(Patience::None);
    }
    PROCESS.memory()
}

/// `address` and `stack` are the hook's return address and stack pointer.
pub extern "C" fn slow_path(
    function: usize,
    call_site: usize,
    hook: u8,
    address: usize,
    stack: usize,
) {
    let insert = |memory: Memory| {
        let hook = match (hook, function == arch::calibration_function()) {
            (hook::ENTER, true) => hook::CALIBRATE_ENTER,
            (_, true) => hook::CALIBRATE_EXIT,
            (hook::EXIT, _) if address == call_site => hook::TAIL_EXIT,
            _ => hook,
        };
        sites::insert(memory, address, function, hook, 0)
    };
    let thread = thread::preloaded();
    let Some(Ready { memory, site, what }) = prepare(&thread.writer, address, function, insert)
    else {
        return;
    };
    // Counters are read inside the call.
    let is_counted = site.address.load(Relaxed) & Site::COUNTED != 0;
    if is_counted && hook != hook::ENTER {
        thread.counters.note(memory, &thread.writer);
    }
    thread.writer.append(memory, what, stack as u32);
    if is_counted && hook == hook::ENTER {
        thread.counters.note(memory, &thread.writer);
    }
}
