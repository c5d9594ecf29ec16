//! Picks functions to mute from a ring's newest records, when reading in order would come too late.
//!
//! A thread can outrun a recorder that shares a processor with it. Each hot function that the thread
//! goes on to call would then be noticed only after a long backlog of older records, and the pool of
//! blocks would run out meanwhile.
//!
//! To mute a function is to stop tracing its calls, to save overhead. A group is all the functions
//! of one name in one module, which are muted together.

use std::ops::RangeInclusive;

use taillight_recording::Ticks;
use taillight_runtime::abi::{hook, mute_level};

use super::consumer::RingConsumer;
use super::context::{DrainContext, call_ns, charged_call_ns};
use crate::tracing::muting::budget::OverheadBucket;

/// How many of the ring's blocks to judge from. Fewer would show only a part of a long loop.
const LOOKAHEAD_BLOCKS: RangeInclusive<usize> = 16..=48;
/// No muting ends a backlog of kept functions' calls, and judging it again and again would add to it.
const KEPT_BACKLOG_PAUSE_NS: f64 = 50e6;

/// The groups to mute so that hooks fit in `budget`, judged from the newest records alone.
/// There are none unless the ring has a long backlog that has not been judged before.
pub fn groups_to_mute(
    ring: &mut RingConsumer,
    budget: f64,
    context: &mut DrainContext,
) -> Vec<u32> {
    if ring.judged_until > context.writer.clock.now() {
        return Vec::new();
    }
    let memory = context.image.memory();
    let Some(events) = ring
        .reader
        .peek_newest(memory, LOOKAHEAD_BLOCKS, ring.judged_until)
    else {
        return Vec::new();
    };
    let mut bucket = OverheadBucket::new(budget);
    let mut first_time = None;
    let mut last_time = 0;
    let mut muted_calls = 0.0;
    let mut kept_calls = 0;
    let mut other_calls = 0;
    // For each open call, outermost first: the most levels of calls that it has made so far.
    let mut heights: Vec<u32> = Vec::new();
    for event in events {
        first_time.get_or_insert(event.time.0);
        last_time = event.time.0;
        let Some(site) = context.resolved_site(event.what) else {
            continue;
        };
        if site.hook == hook::ENTER {
            heights.push(0);
        } else if (site.is_exit() || site.hook == hook::TAIL_CALL)
            && let Some(height) = heights.pop()
        {
            if let Some(parent_height) = heights.last_mut() {
                *parent_height = (height + 1).max(*parent_height);
            }
            let group = context.sites.group(site.group);
            if group.mute_level.latest() != mute_level::TRACED {
                muted_calls += 1.0;
            } else if group.is_kept {
                kept_calls += 1;
            } else {
                other_calls += 1;
                bucket.add_calls(site.group, 1, height);
            }
        }
    }
    ring.judged_until = Ticks(last_time);
    if kept_calls > other_calls {
        let pause_ticks = (KEPT_BACKLOG_PAUSE_NS / context.writer.clock.ns_per_tick) as u64;
        ring.judged_until = Ticks(last_time.saturating_add(pause_ticks));
    }
    let Some(elapsed_ticks) = first_time.and_then(|first| last_time.checked_sub(first)) else {
        return Vec::new();
    };
    let call_ns = call_ns(*context.hook_cost);
    // The hooks of groups that are already muted are about to go, so their time is left out.
    let elapsed_ns = context.writer.clock.ticks_to_ns(elapsed_ticks) - muted_calls * call_ns;
    bucket.choose_groups(
        elapsed_ns,
        charged_call_ns(*context.hook_cost, context.sites),
    )
}
