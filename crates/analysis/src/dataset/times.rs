//! The times of one thread that the filter selects.

use std::ops::Range;

use taillight_recording::{Thread, TimeRange};

use super::patterns::Patterns;

/// Time ranges that are in order and do not touch. There are several only if the filter names a thread,
/// and the thread had that name more than once.
#[derive(Clone, Copy)]
pub struct Times<'a>(pub &'a [TimeRange]);

impl<'a> Times<'a> {
    pub fn ranges(self) -> impl Iterator<Item = TimeRange> + 'a {
        self.0.iter().copied()
    }

    /// From the start of the first range to the end of the last.
    pub fn extent(self) -> TimeRange {
        TimeRange {
            from: self.0.first().map_or(0, |range| range.from),
            to: self.0.last().map_or(0, |range| range.to),
        }
    }

    /// The indices of the ranges that touch `from..=to`.
    fn touching(self, from: u64, to: u64) -> Range<usize> {
        let first = self.0.partition_point(|range| range.to < from);
        first..first.max(self.0.partition_point(|range| range.from <= to))
    }

    pub fn contains(self, time: u64) -> bool {
        !self.touching(time, time).is_empty()
    }

    /// The parts of `time` that are selected.
    pub fn parts_of(self, time: TimeRange) -> impl Iterator<Item = TimeRange> + 'a {
        let ranges = self.0[self.touching(time.from, time.to)].iter();
        ranges.map(move |range| TimeRange {
            from: range.clamp(time.from),
            to: range.clamp(time.to),
        })
    }
}

/// The part of a thread in which its name matched the filter.
pub(super) struct NamedTimes {
    /// The last name that matched.
    pub name: String,
    pub ranges: Vec<TimeRange>,
}

impl NamedTimes {
    /// `None` if the thread had no matching name at any time in `range`.
    pub fn of(thread: &Thread, wanted: &Patterns, range: TimeRange) -> Option<Self> {
        let earlier = thread.earlier_names.iter();
        let earlier = earlier.map(|earlier| (&earlier.name, earlier.until_ns));
        let mut last_name = None;
        let mut ranges = Vec::new();
        let mut from = 0;
        for (name, to) in earlier.chain([(&thread.name, u64::MAX)]) {
            if wanted.matches(name) && range.touches(TimeRange { from, to }) {
                last_name = Some(name);
                ranges.push(TimeRange {
                    from: range.clamp(from),
                    to: range.clamp(to),
                });
            }
            from = to;
        }
        Some(Self {
            name: last_name?.clone(),
            ranges: TimeRange::join(ranges),
        })
    }
}

#[cfg(test)]
mod tests {
    use taillight_recording::EarlierName;

    use super::*;

    fn ends(ranges: impl Iterator<Item = TimeRange>) -> Vec<[u64; 2]> {
        ranges.map(|range| [range.from, range.to]).collect()
    }

    #[test]
    fn a_name_selects_each_time_that_the_thread_had_it() {
        let earlier = [("get", 10), ("put", 20), ("idle", 30), ("get", 40)];
        let thread = Thread {
            name: "idle".into(),
            earlier_names: Vec::from_iter(earlier.map(|(name, until_ns)| EarlierName {
                name: name.into(),
                until_ns,
            })),
            ..Thread::default()
        };
        let range = TimeRange { from: 5, to: 50 };
        let named = |glob| NamedTimes::of(&thread, &Patterns::new([glob]), range);
        let ranges = |glob| ends(named(glob).unwrap().ranges.into_iter());
        assert_eq!(ranges("get"), [[5, 10], [30, 40]]);
        assert_eq!(ranges("??t"), [[5, 20], [30, 40]]);
        assert_eq!(ranges("idle"), [[20, 30], [40, 50]]);
        assert!(named("delete").is_none());

        let get = named("get").unwrap().ranges;
        let times = Times(&get);
        let are_selected = [4, 5, 20, 35].map(|time| times.contains(time));
        assert_eq!(are_selected, [false, true, false, true]);
        let parts = times.parts_of(TimeRange { from: 8, to: 33 });
        assert_eq!(ends(parts), [[8, 10], [30, 33]]);
    }
}
