//! The table of hook call sites.
//!
//! A site's home slot comes straight from its address, so that sites near each other in the code
//! share pages of the table. The hooks' fast path looks only there.

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::modules;
use crate::abi::{Memory, Record, Site, hook, mute_level};

const MOST_STEPS: usize = 48;

fn candidate_slots(memory: Memory, address: usize, function: usize) -> impl Iterator<Item = usize> {
    let home = address / Record::SITE_STEP as usize;
    let stride = (address ^ function.rotate_left(24)).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40 | 1;
    let mask = memory.layout().sites() - 1;
    (0..MOST_STEPS).map(move |step| (home + step * stride) & mask)
}

pub fn find(memory: Memory, address: usize, function: usize) -> Option<usize> {
    let holds = |index: usize| memory.sites()[index].function.load(Relaxed);
    candidate_slots(memory, address, function)
        .take_while(|&index| holds(index) != 0)
        .find(|&index| {
            memory.sites()[index].address.load(Acquire) & !Site::COUNTED == address as u64
                && holds(index) == function as u64
        })
}

/// Two threads may add the same site at once. Both slots are then valid.
#[inline(never)]
pub fn insert(
    memory: Memory,
    address: usize,
    function: usize,
    hook: u8,
    probe: u16,
) -> Option<usize> {
    let index = candidate_slots(memory, address, function).find(|&index| {
        let slot = &memory.sites()[index].function;
        function != 0
            && slot
                .compare_exchange(0, function as u64, Relaxed, Relaxed)
                .is_ok()
    })?;
    let site = &memory.sites()[index];
    let calibrates = matches!(hook, hook::CALIBRATE_ENTER | hook::CALIBRATE_EXIT);
    if !calibrates {
        site.mute_level.store(mute_level::TRACED, Relaxed);
    }
    let has_file = !calibrates && hook < hook::PROBE;
    let address_module = modules::locate(address);
    let function_module = modules::locate(function);
    if has_file {
        modules::publish(memory, function_module);
    }
    if has_file && hook != hook::TAIL_EXIT {
        modules::publish(memory, address_module);
    }
    site.address_module.store(address_module, Relaxed);
    site.function_module.store(function_module, Relaxed);
    site.probe.store(probe, Relaxed);
    site.hook.store(hook, Release);
    site.address.store(address as u64, Release);
    let position = memory.control().site_count.fetch_add(1, Relaxed);
    if let Some(entry) = memory.site_order().get(position as usize) {
        entry.store(index as u32 + 1, Release);
    }
    Some(index)
}

/// Keeps the sites of unloaded modules from matching whatever is loaded in their place.
pub fn follow_modules(memory: Memory) {
    for site in memory.listed_sites() {
        let places = [&site.address_module, &site.function_module];
        if places
            .iter()
            .any(|module| modules::is_unloaded(module.load(Relaxed)))
        {
            site.address.fetch_or(Site::RETIRED, Release);
        } else {
            site.address.fetch_and(!Site::RETIRED, Release);
        }
    }
}
