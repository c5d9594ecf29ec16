//! The drain loop's fast path, which encodes nearly all of a ring's records.
//!
//! It takes entries and exits that nest properly, come from resolved sites and follow soon after
//! one another. It stops at any other record, which is left for the slow path. Everything here is
//! inlined into one loop.
//!
//! Terms:
//! - The shadow stack is the recorder's list of a thread's open calls.
//! - A site is one place in the target that calls a hook or a probe.
//! - To mute a function is to stop tracing its calls, to save overhead.
//! - A group is all the functions of one name in one module, which are muted together.

use taillight_recording::Burst;
use taillight_runtime::abi::{Record, hook};

use crate::tracing::ring::{RawEvent, erase, prefetch_after};
use crate::tracing::shadow_stack::ShadowStack;
use crate::tracing::sites::table::{Site, SiteTable};

/// One thread's calls of one group of functions, since they were last charged to the budget.
///
/// The fast path takes a group's records only while its counter is active. The slow path activates
/// the counter, once it has checked that the group is not muted.
#[derive(Clone, Copy, Default)]
pub struct CallCounter {
    /// Zero while the counter is inactive. One field serves both purposes, to save a load.
    calls_plus_one: u32,
    /// The most levels of calls that any one of the calls made.
    pub height: u32,
}

impl CallCounter {
    pub const ACTIVE: Self = Self {
        calls_plus_one: 1,
        height: 0,
    };

    #[inline(always)]
    pub fn is_active(&self) -> bool {
        self.calls_plus_one > 0
    }

    #[inline(always)]
    pub fn note_entry(&mut self) {
        self.calls_plus_one += 1;
    }

    #[inline(always)]
    pub fn note_exit(&mut self, height: u32) {
        self.height = self.height.max(height);
    }

    /// The counter must be active.
    pub fn calls(&self) -> u64 {
        u64::from(self.calls_plus_one - 1)
    }
}

/// Encodes records into `burst` and erases them, until one needs the slow path.
/// Returns how many records were taken. `counters` is indexed by group.
#[inline(always)]
pub fn take_calls(
    records: &[Record],
    table: &SiteTable,
    stack: &mut ShadowStack,
    counters: &mut [CallCounter],
    burst: &mut Burst,
) -> usize {
    let mut remaining = records;
    while let Some(rest) = take_next(remaining, table, stack, counters, burst) {
        remaining = rest;
    }
    records.len() - remaining.len()
}

/// Takes one record, or both records of a leaf call, and returns the records that follow.
/// Returns `None`, and changes nothing, if the first record needs the slow path.
#[inline(always)]
fn take_next<'a>(
    records: &'a [Record],
    table: &SiteTable,
    stack: &mut ShadowStack,
    counters: &mut [CallCounter],
    burst: &mut Burst,
) -> Option<&'a [Record]> {
    let [record, next_record, after_both @ ..] = records else {
        return None;
    };
    prefetch_after(record);
    let RawEvent {
        time,
        what,
        value: sp,
    } = RawEvent::peek(record);
    let site = Site::of_record(what, table)?;
    // This also rejects an empty slot, whose time is zero.
    if !burst.accepts(time) {
        return None;
    }
    let counter = counters.get_mut(site.group as usize)?;
    if !counter.is_active() {
        return None;
    }

    if site.hook != hook::ENTER {
        if !site.is_exit() {
            return None;
        }
        let height = stack.try_pop(site.call_exit(sp))?;
        counter.note_exit(height);
        burst.exit(time);
        erase(record);
        return Some(&records[1..]);
    }

    let entry = site.call_entry(what, sp);
    if !stack.can_push(&entry) {
        return None;
    }
    counter.note_entry();
    burst.enter(time, site.function, entry.stack_position());
    erase(record);

    // Most calls are leaves, which need never go on the shadow stack.
    let next = RawEvent::peek(next_record);
    if let Some(next_site) = Site::of_record(next.what, table)
        && next_site.is_exit()
        && entry.matches_exactly(next_site.call_exit(next.value))
        && burst.accepts(next.time)
    {
        stack.note_leaf_call();
        burst.exit(next.time);
        erase(next_record);
        Some(after_both)
    } else {
        stack.push(entry);
        Some(&records[1..])
    }
}
