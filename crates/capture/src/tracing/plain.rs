//! The recorder's hot loop: entries and exits that nest, at known sites, soon after one another.

use taillight_recording::Burst;
use taillight_runtime::abi::{Record, hook};

use super::ring::{Entry, erase};
use super::sites::{Site, SiteTable};
use super::stack::Stack;

/// One group's calls on one thread, since they were last accounted for.
#[derive(Clone, Copy, Default)]
pub struct Count {
    /// One more than the entries. Zero means that the group is not known to be recorded now.
    pub entries: u32,
    pub height: u32,
}

/// Takes records until one needs more care, and returns how many it took.
#[inline(always)]
pub fn take(
    records: &[Record],
    table: &SiteTable,
    stack: &mut Stack,
    counts: &mut [Count],
    burst: &mut Burst,
) -> usize {
    let mut rest = records;
    while let Some(after) = step(rest, table, stack, counts, burst) {
        rest = after;
    }
    records.len() - rest.len()
}

#[inline(always)]
fn step<'a>(
    records: &'a [Record],
    table: &SiteTable,
    stack: &mut Stack,
    counts: &mut [Count],
    burst: &mut Burst,
) -> Option<&'a [Record]> {
    let [record, next_record, after_both @ ..] = records else {
        return None;
    };
    let Entry { time, what, value } = Entry::peek(record);
    let site = Site::of(what, table).filter(|_| burst.accepts(time))?;
    let count = counts
        .get_mut(site.group as usize)
        .filter(|count| count.entries > 0)?;
    if site.hook != hook::ENTER {
        site.is_exit().then_some(())?;
        count.height =
            count
                .height
                .max(stack.try_exit(site.function, value, site.hook == hook::TAIL_EXIT)?);
        burst.exit(time);
        erase(record);
        return Some(&records[1..]);
    }
    let entry = Some(site.entry(what, value)).filter(|entry| stack.fits(entry))?;
    count.entries += 1;
    burst.enter(time, site.function, entry.position());
    erase(record);

    // Most calls are leaves, which need never go on the stack.
    let next = Entry::peek(next_record);
    let ends_it = |site: Site| {
        site.is_exit() && entry.is_left_by(site.function, next.value, site.hook == hook::TAIL_EXIT)
    };
    if Site::of(next.what, table).is_some_and(ends_it) && burst.accepts(next.time) {
        stack.pass_leaf();
        burst.exit(next.time);
        erase(next_record);
        Some(after_both)
    } else {
        stack.push(entry);
        Some(&records[1..])
    }
}
