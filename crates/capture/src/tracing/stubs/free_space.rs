//! Chooses where in a process to map the stubs of a file.

use std::ops::Range;

use super::memory::Region;

/// A multiple of any size of page, and no less than the usual `vm.mmap_min_addr`.
pub const ALIGNMENT: u64 = 64 << 10;

/// An address for `bytes` of stubs, which are then within `reach` of all of `code`.
///
/// Space under the code is best. Above it, the stubs keep as far as they can from where the heap
/// and the stack grow.
pub fn choose(regions: &[Region], code: &Range<u64>, bytes: u64, reach: u64) -> Option<u64> {
    let lowest = code.end.saturating_sub(reach).max(ALIGNMENT);
    let highest = code.start.saturating_add(reach) / ALIGNMENT * ALIGNMENT;
    let mut below = None;
    let mut above = None;
    let mut gap_start = 0;
    for region in regions {
        let first = gap_start.max(lowest).checked_next_multiple_of(ALIGNMENT)?;
        let gap_end = region.addresses.start.min(highest);
        let last = just_under(gap_end, bytes);
        gap_start = region.addresses.end;
        if !(first..=gap_end).contains(&last) {
            continue;
        }
        if last < code.start {
            below = Some(last);
        } else if region.name == "[stack]" {
            above = above.or(Some(first));
            break;
        } else {
            above = Some(last);
        }
    }
    below.or(above)
}

/// The address for `bytes` of stubs that end before the page at `end`. It may wrap around.
pub fn just_under(end: u64, bytes: u64) -> u64 {
    end.wrapping_sub(bytes.next_multiple_of(ALIGNMENT))
}

#[cfg(test)]
mod tests {
    use super::*;

    const MB: u64 = 1 << 20;

    fn regions(list: &[(u64, u64, &str)]) -> Vec<Region> {
        let region = |&(start, end, name): &(u64, u64, &str)| Region {
            addresses: start * MB..end * MB,
            is_executable: false,
            name: name.into(),
        };
        list.iter().map(region).collect()
    }

    #[test]
    fn the_nearest_space_under_the_code_is_chosen() {
        let mapped = regions(&[(100, 200, ""), (210, 220, "lib"), (900, 901, "[stack]")]);
        assert_eq!(
            choose(&mapped, &(210 * MB..220 * MB), MB, 128 * MB),
            Some(209 * MB)
        );
    }

    #[test]
    fn a_program_at_a_low_address_leaves_its_heap_all_the_room_within_reach() {
        let mapped = regions(&[(4, 10, "app"), (11, 12, "[heap]"), (900, 901, "lib")]);
        assert_eq!(
            choose(&mapped, &(4 * MB..10 * MB), 8 * MB, 128 * MB),
            Some(124 * MB)
        );
    }

    #[test]
    fn the_stack_keeps_its_room_to_grow() {
        let mapped = regions(&[(0, 210, ""), (210, 220, "lib"), (300, 301, "[stack]")]);
        assert_eq!(
            choose(&mapped, &(210 * MB..220 * MB), MB, 128 * MB),
            Some(220 * MB)
        );
    }

    #[test]
    fn space_that_is_out_of_reach_is_no_use() {
        let mapped = regions(&[
            (50, 210, ""),
            (210, 220, "lib"),
            (220, 400, ""),
            (900, 901, ""),
        ]);
        assert_eq!(choose(&mapped, &(210 * MB..220 * MB), MB, 128 * MB), None);
    }
}
