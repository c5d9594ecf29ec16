//! Rows of segments in a bounded space. When it is full, segments that are short and close together become one.

use taillight_recording::TimeRange;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Segment {
    pub from: u64,
    pub to: u64,
    /// Of merged segments, the one that most of the time went to, if one had over half.
    pub name: u32,
    pub count: u64,
    /// By how much time that name leads.
    lead: u64,
}

pub struct Canvas {
    pub window: TimeRange,
    /// Whatever is shorter than this may have been merged.
    pub grain_ns: u64,
    /// By lane and depth.
    pub rows: Vec<Vec<Vec<Segment>>>,
    count: usize,
    most: usize,
}

#[inline(always)]
fn absorb(last: &mut Segment, next: &Segment, grain_ns: u64) -> bool {
    let fits = next.to.saturating_sub(last.from) < grain_ns;
    if fits {
        (last.to, last.count) = (last.to.max(next.to), last.count + next.count);
        if last.name == next.name {
            last.lead += next.lead;
        } else {
            last.name = if next.lead > last.lead {
                next.name
            } else {
                last.name
            };
            last.lead = last.lead.abs_diff(next.lead);
        }
    }
    fits
}

impl Canvas {
    pub fn new(window: TimeRange, most: usize) -> Self {
        Self {
            window,
            grain_ns: 0,
            rows: Vec::new(),
            count: 0,
            most,
        }
    }

    /// Each row's segments must come in order.
    #[inline(always)]
    pub fn add(&mut self, lane: usize, depth: usize, time: TimeRange, name: u32) {
        let segment = Segment {
            from: time.from,
            to: time.to,
            name,
            count: 1,
            lead: time.to - time.from,
        };
        let last = self
            .rows
            .get_mut(lane)
            .and_then(|lane| lane.get_mut(depth))
            .and_then(|row| row.last_mut());
        if !last.is_some_and(|last| absorb(last, &segment, self.grain_ns)) {
            self.push(lane, depth, segment);
        }
    }

    #[inline(never)]
    fn push(&mut self, lane: usize, depth: usize, segment: Segment) {
        self.rows
            .resize_with(self.rows.len().max(lane + 1), Vec::new);
        let lane = &mut self.rows[lane];
        lane.resize_with(lane.len().max(depth + 1), Vec::new);
        lane[depth].push(segment);
        self.count += 1;
        if self.count > self.most {
            while self.count > self.most * 3 / 4
                && self.grain_ns <= self.window.to - self.window.from
            {
                self.grain_ns = (2 * self.grain_ns).max(64);
                self.rows
                    .iter_mut()
                    .flatten()
                    .for_each(|row| row.dedup_by(|next, last| absorb(last, next, self.grain_ns)));
                self.count = self.rows.iter().flatten().map(Vec::len).sum();
            }
            // Each row keeps a segment or two, however many rows there are.
            self.most = self.most.max(self.count / 3 * 4);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_segment_survives_among_a_million_short_ones() {
        let mut canvas = Canvas::new(
            TimeRange {
                from: 0,
                to: 20_000_000,
            },
            1000,
        );
        let mut now = 0;
        for index in 0..1_000_000 {
            let (length, name) = if index == 4242 {
                (500_000, 9)
            } else if index % 3 == 0 {
                (3, 1)
            } else {
                (10, 2)
            };
            canvas.add(
                0,
                0,
                TimeRange {
                    from: now,
                    to: now + length,
                },
                name,
            );
            now += length;
        }
        let row = &canvas.rows[0][0];
        assert!(row.len() <= 1000 && row.iter().map(|it| it.count).sum::<u64>() == 1_000_000);
        assert_eq!(
            row.iter()
                .filter(|it| it.name != 2)
                .map(|it| (it.to - it.from, it.count))
                .collect::<Vec<_>>(),
            [(500_000, 1)]
        );
    }
}
