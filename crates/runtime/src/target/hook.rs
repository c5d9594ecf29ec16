//! What a hook does when its fast path cannot: a new thread, a new site, or a ring that needs care.

use core::sync::atomic::Ordering::Relaxed;

use super::process::PROCESS;
use super::thread::Thread;
use super::{arch, loader, sites};
use crate::abi::{Control, Record, Site, hook, marker};

/// A thread whose ring has room for a site's record.
pub struct Ready {
    control: &'static Control,
    pub thread: &'static Thread,
    site: &'static Site,
    pub what: u32,
}

/// `None` if the event is not to be recorded, or has to be dropped. `insert` adds a new site.
#[inline(always)]
pub fn prepare(
    address: usize,
    function: usize,
    insert: impl FnOnce(&Control) -> Option<usize>,
) -> Option<Ready> {
    let control = loader::is_ready().then(|| PROCESS.join())??;
    let thread = Thread::current(control)?;
    let writer = &thread.writer;

    let mut setup_began = None;
    let index = sites::find(control, address, function).or_else(|| {
        setup_began = Some(PROCESS.now());
        insert(control)
    });
    let Some(index) = index else {
        control.site_overflows.fetch_add(1, Relaxed);
        return None;
    };
    let setup_ticks = setup_began.map(|began| PROCESS.now().wrapping_sub(began));
    let has_room = writer.make_room(control);
    if let (true, Some(ticks)) = (has_room, setup_ticks) {
        writer.note_delay(marker::SETUP, ticks);
    }
    let site = Some(&control.sites[index])
        .filter(|site| site.mute_level.load(Relaxed) <= writer.level.load(Relaxed))?;
    if !has_room && function != arch::calibration_function() {
        writer.count_drop();
    }
    has_room.then_some(Ready {
        control,
        thread,
        site,
        what: index as u32 * Record::SITE_STEP,
    })
}

/// `address` and `stack` are the hook's return address and stack pointer.
pub extern "C" fn slow_path(
    function: usize,
    call_site: usize,
    hook: u8,
    address: usize,
    stack: usize,
) {
    let insert = |control: &Control| {
        let hook = match (hook, function == arch::calibration_function()) {
            (hook::ENTER, true) => hook::CALIBRATE_ENTER,
            (_, true) => hook::CALIBRATE_EXIT,
            (hook::EXIT, _) if address == call_site => hook::TAIL_EXIT,
            _ => hook,
        };
        sites::insert(control, address, function, hook, 0)
    };
    let Some(Ready {
        control,
        thread,
        site,
        what,
    }) = prepare(address, function, insert)
    else {
        return;
    };
    // Counters are read inside the call.
    let is_counted = site.address.load(Relaxed) & Site::COUNTED != 0;
    if is_counted && hook != hook::ENTER {
        thread.counters.note(control, &thread.writer);
    }
    thread.writer.append(what, stack as u32);
    if is_counted && hook == hook::ENTER {
        thread.counters.note(control, &thread.writer);
    }
}
