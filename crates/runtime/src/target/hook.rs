//! What a hook does when its fast path cannot: a new thread, a new site, or a ring that needs care.

use core::sync::atomic::Ordering::Relaxed;

use super::process::PROCESS;
use super::thread::Thread;
use super::{arch, loader, sites};
use crate::abi::{Record, Site, hook, marker};

/// `address` and `stack` are the hook's return address and stack pointer.
pub extern "C" fn slow_path(function: usize, call_site: usize, hook: u8, address: usize, stack: usize) {
    if !loader::is_ready() {
        return;
    }
    let Some(control) = PROCESS.join() else { return };
    let Some(thread) = Thread::current(control) else { return };
    let writer = &thread.writer;

    let mut setup_began = None;
    let index = sites::find(control, address, function).or_else(|| {
        setup_began = Some(PROCESS.now());
        let hook = match (hook, function == arch::calibration_function()) {
            (hook::ENTER, true) => hook::CALIBRATE_ENTER,
            (_, true) => hook::CALIBRATE_EXIT,
            (hook::EXIT, _) if address == call_site => hook::TAIL_EXIT,
            _ => hook,
        };
        sites::insert(control, address, function, hook)
    });
    let Some(index) = index else {
        control.homeless.fetch_add(1, Relaxed);
        return;
    };
    let setup_ticks = setup_began.map(|began| PROCESS.now().wrapping_sub(began));

    let has_room = writer.make_room(control);
    if let (true, Some(ticks)) = (has_room, setup_ticks) {
        writer.note_delay(marker::SETUP, ticks);
    }
    if control.sites[index].rank.load(Relaxed) > writer.level.load(Relaxed) {
        return;
    }
    if has_room {
        // Counters are read inside the call.
        let is_counted = control.sites[index].address.load(Relaxed) & Site::COUNTED != 0;
        if is_counted && hook != hook::ENTER {
            thread.counters.note(control, writer);
        }
        writer.append(index as u32 * Record::SITE_STEP, stack as u32);
        if is_counted && hook == hook::ENTER {
            thread.counters.note(control, writer);
        }
    } else if function != arch::calibration_function() {
        writer.count_drop();
    }
}
