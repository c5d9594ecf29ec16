//! Bars of the page's timeline, in bounded memory.
//!
//! A canvas has *lanes*, such as one thread's calls. A lane has a *row* for each depth, and a row is a
//! list of *segments* in order of time. When there are too many segments, the canvas doubles its
//! *grain*, and joins neighbours that together are shorter than the grain. Long segments stay exact.

use taillight_recording::TimeRange;

/// The first grain above zero.
const MIN_GRAIN_NS: u64 = 64;

/// One bar: a call, a state or the like, or several short ones that were joined.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Segment {
    pub from: u64,
    pub to: u64,
    /// A symbol's number, or a code that depends on the lane's content. A joined segment has the name
    /// that took over half of its time, if any did.
    pub name: u32,
    /// How many segments were joined into this one.
    pub count: u64,
    /// Whether it went on before `from` or after `to`, or may have. Only for a segment that is not joined.
    pub is_partial: bool,
    /// Segments are joined only within a section. Another canvas has what lies between two sections.
    pub(super) section: u16,
    /// The counter of Boyer and Moore's majority vote for `name`, weighted by time.
    lead_ns: u64,
}

impl Segment {
    #[inline(always)]
    pub(super) fn new(time: TimeRange, name: u32, is_partial: bool) -> Self {
        Self {
            from: time.from,
            to: time.to,
            name,
            count: 1,
            is_partial,
            section: 0,
            lead_ns: time.length(),
        }
    }

    /// Takes in `next`, if the two together are shorter than the grain. Returns whether it did.
    #[inline(always)]
    fn try_join(&mut self, next: &Self, grain_ns: u64) -> bool {
        if next.to.saturating_sub(self.from) >= grain_ns || self.section != next.section {
            return false;
        }
        self.to = self.to.max(next.to);
        self.count += next.count;
        if self.name == next.name {
            self.lead_ns += next.lead_ns;
        } else {
            if next.lead_ns > self.lead_ns {
                self.name = next.name;
            }
            self.lead_ns = self.lead_ns.abs_diff(next.lead_ns);
        }
        true
    }
}

/// Which row of a canvas to draw in.
#[derive(Clone, Copy)]
pub(super) struct RowIndex {
    pub lane: usize,
    pub depth: usize,
}

/// Rows of segments that share one grain.
#[derive(Clone)]
pub(super) struct Canvas {
    /// Segments shorter than this may have been joined.
    grain_ns: u64,
    /// The segments, indexed by lane, and then by depth.
    pub rows: Vec<Vec<Vec<Segment>>>,
    segment_count: usize,
    max_segments: usize,
    /// The grain stops doubling once it is above this.
    max_grain_ns: u64,
}

impl Canvas {
    pub fn new(max_grain_ns: u64, max_segments: usize) -> Self {
        Self {
            grain_ns: 0,
            rows: Vec::new(),
            segment_count: 0,
            max_segments,
            max_grain_ns,
        }
    }

    /// In each row, the other canvas's segments must be the later ones.
    pub fn merge(&mut self, later: Self) {
        if later.grain_ns > self.grain_ns {
            self.set_grain(later.grain_ns);
        }
        for (lane, rows) in later.rows.into_iter().enumerate() {
            for (depth, segments) in rows.into_iter().enumerate() {
                for segment in segments {
                    self.add(RowIndex { lane, depth }, segment);
                }
            }
        }
    }

    /// Each row must be added to in order of time.
    #[inline(always)]
    pub fn add(&mut self, row: RowIndex, segment: Segment) {
        if let Some(lane) = self.rows.get_mut(row.lane)
            && let Some(segments) = lane.get_mut(row.depth)
            && let Some(last) = segments.last_mut()
            && last.try_join(&segment, self.grain_ns)
        {
            return;
        }
        self.push(row, segment);
    }

    #[inline(never)]
    fn push(&mut self, row: RowIndex, segment: Segment) {
        if self.rows.len() <= row.lane {
            self.rows.resize_with(row.lane + 1, Vec::new);
        }
        let lane = &mut self.rows[row.lane];
        if lane.len() <= row.depth {
            lane.resize_with(row.depth + 1, Vec::new);
        }
        lane[row.depth].push(segment);
        self.segment_count += 1;
        if self.segment_count > self.max_segments {
            self.make_room();
        }
    }

    /// Doubles the grain until a quarter of the canvas is free.
    #[cold]
    fn make_room(&mut self) {
        while self.segment_count > self.max_segments * 3 / 4 && self.grain_ns <= self.max_grain_ns {
            self.set_grain((2 * self.grain_ns).max(MIN_GRAIN_NS));
        }
        // No grain empties a row, so with very many rows the limit has to rise.
        self.max_segments = self.max_segments.max(self.segment_count / 3 * 4);
    }

    fn set_grain(&mut self, grain_ns: u64) {
        self.grain_ns = grain_ns;
        self.segment_count = 0;
        for segments in self.rows.iter_mut().flatten() {
            segments.dedup_by(|next, last| last.try_join(next, grain_ns));
            self.segment_count += segments.len();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_segment_survives_among_a_million_short_ones_on_merged_canvases() {
        const RARE: u32 = 1;
        const COMMON: u32 = 2;
        const LONG: u32 = 9;
        let new_canvas = || Canvas::new(20_000_000, 1000);
        let mut total = new_canvas();
        let mut now = 0;
        for batch in 0..10 {
            let mut canvas = new_canvas();
            for index in 0..100_000 {
                let (length, name) = match index {
                    4242 if batch == 3 => (500_000, LONG),
                    _ if index % 3 == 0 => (3, RARE),
                    _ => (10, COMMON),
                };
                let time = TimeRange {
                    from: now,
                    to: now + length,
                };
                canvas.add(
                    RowIndex { lane: 0, depth: 0 },
                    Segment::new(time, name, false),
                );
                now += length;
            }
            total.merge(canvas);
        }
        let row = &total.rows[0][0];
        assert!(row.len() <= 1000);
        assert_eq!(
            row.iter().map(|segment| segment.count).sum::<u64>(),
            1_000_000
        );
        let uncommon: Vec<_> = row
            .iter()
            .filter(|segment| segment.name != COMMON)
            .map(|segment| (segment.to - segment.from, segment.count))
            .collect();
        assert_eq!(uncommon, [(500_000, 1)]);
    }
}
