//! Picks functions to mute from a ring's newest records, when reading in order would come too late.
//!
//! A burst can outrun a recorder that shares a processor with it. Each thing that the burst goes on
//! to do would then wait behind a ring's worth of records, and the ring would overflow meanwhile.

use taillight_runtime::abi::{Record, hook, rank};

use super::budget::Spending;
use super::ring::RingReader;
use super::sites::Site;
use super::thread::Context;

const SAMPLE: usize = 16 << 10;

/// The groups to mute, judged from the last few records alone.
pub fn hot_groups(reader: &RingReader, budget: f64, context: &mut Context) -> Option<Vec<u32>> {
    let mut spending = Spending::new(budget);
    let call_ns = f64::from(context.cost.call_ps) / 1000.0;
    let (mut span, mut muted_calls) = (None, 0.0);
    // The height so far of each open call.
    let mut heights = Vec::new();
    for entry in reader.newest(SAMPLE)? {
        span = Some((span.map_or(entry.time, |(first, _)| first), entry.time));
        if Site::of(entry.what, &context.sites.table).is_some_and(|site| site.hook == 0) {
            context.sites.learn(
                (entry.what / Record::SITE_STEP) as usize,
                context.image,
                context.plan,
                context.scribe,
            );
        }
        let site = Site::of(entry.what, &context.sites.table).unwrap_or_default();
        if site.hook == hook::ENTER {
            heights.push(0);
        } else if let Some(height) = heights.pop_if(|_| site.is_exit()) {
            if let Some(parent) = heights.last_mut() {
                *parent = (height + 1).max(*parent);
            }
            let group = &context.sites.groups[site.group as usize];
            if group.rank.latest != rank::TRACED {
                muted_calls += 1.0;
            } else if !group.kept {
                spending.count(site.group, 1, height);
            }
        }
    }
    let elapsed_ns = context
        .scribe
        .clock
        .span_ns(span?.1.0.checked_sub(span?.0.0)?);
    Some(spending.choose(elapsed_ns - muted_calls * call_ns, call_ns))
}
