//! The table of hook call sites.
//!
//! A site's home slot comes straight from its address, so that sites near each other in the code
//! share pages of the table. The hooks' fast path looks only there.

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::modules;
use super::process::PROCESS;
use crate::abi::{Control, Record, SITES, Site, hook, mute_level};

const MOST_STEPS: usize = 48;

fn candidate_slots(address: usize, function: usize) -> impl Iterator<Item = usize> {
    let home = address / Record::SITE_STEP as usize;
    let stride = (address ^ function.rotate_left(24)).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40 | 1;
    // The fast path reads the cycle counter, so with the kernel's clock no site may be at home.
    let first = usize::from(PROCESS.uses_kernel_clock());
    (first..MOST_STEPS).map(move |step| (home + step * stride) % SITES)
}

pub fn find(control: &Control, address: usize, function: usize) -> Option<usize> {
    let holds = |index: usize| control.sites[index].function.load(Relaxed);
    candidate_slots(address, function)
        .take_while(|&index| holds(index) != 0)
        .find(|&index| {
            control.sites[index].address.load(Acquire) & !Site::COUNTED == address as u64
                && holds(index) == function as u64
        })
}

/// Two threads may add the same site at once. Both slots are then valid.
pub fn insert(
    control: &Control,
    address: usize,
    function: usize,
    hook: u8,
    probe: u16,
) -> Option<usize> {
    let index = candidate_slots(address, function).find(|&index| {
        let slot = &control.sites[index].function;
        function != 0
            && slot
                .compare_exchange(0, function as u64, Relaxed, Relaxed)
                .is_ok()
    })?;
    let site = &control.sites[index];
    let calibrates = matches!(hook, hook::CALIBRATE_ENTER | hook::CALIBRATE_EXIT);
    if !calibrates {
        site.mute_level.store(mute_level::TRACED, Relaxed);
        site.wanted.store(mute_level::TRACED, Relaxed);
    }
    let has_file = !calibrates && hook < hook::PROBE;
    let module =
        |address, needed: bool| modules::locate(address, (needed && has_file).then_some(control));
    site.address_module
        .store(module(address, hook != hook::TAIL_EXIT), Relaxed);
    site.function_module.store(module(function, true), Relaxed);
    site.probe.store(probe, Relaxed);
    site.hook.store(hook, Release);
    site.address.store(address as u64, Release);
    if let Some(entry) = control
        .site_order
        .get(control.site_count.fetch_add(1, Relaxed) as usize)
    {
        entry.store(index as u32 + 1, Release);
    }
    Some(index)
}

pub fn all(control: &Control) -> impl Iterator<Item = &Site> {
    let used = control
        .site_order
        .iter()
        .take(control.site_count.load(Relaxed) as usize);
    used.filter_map(|entry| {
        control
            .sites
            .get((entry.load(Acquire) as usize).wrapping_sub(1))
    })
}

/// Keeps the sites of unloaded modules from matching whatever is loaded in their place.
pub fn follow_modules(control: &Control) {
    for site in all(control) {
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
