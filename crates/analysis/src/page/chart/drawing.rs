//! Divides the timeline's bars between an overview and windows of detail.
//!
//! Each bar goes, at its whole length, to exactly one canvas: that of the first window that it touches,
//! or else the overview. A window therefore changes only how finely short bars are joined, and the
//! canvases' rows interleave into one. Drawing each window again by itself would cut the bars at its edges.

use taillight_recording::TimeRange;

use super::canvas::{Canvas, RowIndex, Segment};

/// Deeper rows are not drawn.
pub const MAX_ROWS_PER_LANE: usize = 48;
/// The most lanes that a group has.
pub(super) const MAX_LANES_PER_GROUP: usize = 32;
/// However many rows a window has, its grain stays near its length divided by this.
const GRAINS_PER_WINDOW: u64 = 4;

/// One lane of a *group*, which is one thread or all requests.
#[derive(Clone, Copy)]
pub(super) struct LaneId {
    pub group: usize,
    pub index: usize,
}

impl LaneId {
    fn in_overview(self) -> usize {
        self.group * MAX_LANES_PER_GROUP + self.index
    }
}

/// A time in which one group's lanes have a budget of their own.
#[derive(Clone, Copy)]
pub(super) struct Window {
    pub time: TimeRange,
    pub max_segments: usize,
}

/// Something to draw. Its time is on its recording's clock.
#[derive(Clone, Copy)]
pub(super) struct Bar {
    pub time: TimeRange,
    /// These two are as in [`Segment`].
    pub name: u32,
    pub is_partial: bool,
}

impl Bar {
    pub fn whole(time: TimeRange, name: u32) -> Self {
        Self {
            time,
            name,
            is_partial: false,
        }
    }
}

/// All that has been drawn. Times count from the start of each recording.
pub(super) struct Drawing<'a> {
    time_range: TimeRange,
    /// For each group, windows that do not touch, in order of time.
    windows: &'a [Vec<Window>],
    overview: Canvas,
    /// One for each of `windows`.
    details: Vec<Vec<Canvas>>,
    /// The result of the last search among the windows, which most bars share with the one before.
    last_window: usize,
    /// How many bars were too deep to draw.
    pub too_deep: u64,
}

impl<'a> Drawing<'a> {
    pub fn new(
        time_range: TimeRange,
        windows: &'a [Vec<Window>],
        overview_segments: usize,
    ) -> Self {
        let canvas = |window: &Window| {
            Canvas::new(
                window.time.length() / GRAINS_PER_WINDOW,
                window.max_segments,
            )
        };
        let canvases = |windows: &Vec<Window>| Vec::from_iter(windows.iter().map(canvas));
        Self {
            time_range,
            windows,
            overview: Canvas::new(time_range.length(), overview_segments),
            details: windows.iter().map(canvases).collect(),
            last_window: 0,
            too_deep: 0,
        }
    }

    /// Draws a bar of a recording that starts at `origin`. Each row must be drawn in order of time.
    #[inline(always)]
    pub fn draw(&mut self, lane: LaneId, depth: usize, origin: u64, bar: Bar) {
        let whole = TimeRange {
            from: bar.time.from.saturating_sub(origin),
            to: bar.time.to.saturating_sub(origin),
        };
        if !self.time_range.touches(whole) {
            return;
        }
        if depth >= MAX_ROWS_PER_LANE {
            self.too_deep += 1;
            return;
        }
        let time = TimeRange {
            from: self.time_range.clamp(whole.from),
            to: self.time_range.clamp(whole.to),
        };
        let mut segment = Segment::new(time, bar.name, bar.is_partial || time != whole);
        let next = self.first_window_from(lane.group, time.from);
        match self.windows[lane.group].get(next) {
            Some(window) if window.time.from <= time.to => {
                let row = RowIndex {
                    lane: lane.index,
                    depth,
                };
                self.details[lane.group][next].add(row, segment);
            }
            _ => {
                segment.section = next as u16;
                let lane = lane.in_overview();
                self.overview.add(RowIndex { lane, depth }, segment);
            }
        }
    }

    /// The index of the group's first window that does not end before `time`.
    #[inline(always)]
    fn first_window_from(&mut self, group: usize, time: u64) -> usize {
        let windows = &self.windows[group];
        let is_over = |window: &Window| window.time.to < time;
        let still_holds =
            windows
                .split_at_checked(self.last_window)
                .is_some_and(|(earlier, later)| {
                    earlier.last().is_none_or(is_over) && !later.first().is_some_and(is_over)
                });
        if !still_holds {
            self.last_window = windows.partition_point(is_over);
        }
        self.last_window
    }

    /// In each row, the other drawing's bars must be the later ones.
    pub fn merge(&mut self, later: Self) {
        self.overview.merge(later.overview);
        self.too_deep += later.too_deep;
        let later_details = later.details.into_iter().flatten();
        for (canvas, later) in self.details.iter_mut().flatten().zip(later_details) {
            canvas.merge(later);
        }
    }

    /// Removes the lane's segments from all canvases, and returns them by depth.
    pub fn take_rows(&mut self, lane: LaneId) -> Vec<Vec<Segment>> {
        let take = |canvas: &mut Canvas, index: usize| {
            (canvas.rows.get_mut(index)).map_or_else(Vec::new, std::mem::take)
        };
        let mut rows = take(&mut self.overview, lane.in_overview());
        for canvas in &mut self.details[lane.group] {
            let detail = take(canvas, lane.index);
            rows.resize_with(rows.len().max(detail.len()), Vec::new);
            for (row, segments) in rows.iter_mut().zip(detail) {
                row.extend(segments);
            }
        }
        for row in &mut rows {
            row.sort_by_key(|segment| (segment.from, segment.to));
        }
        rows
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LANE: LaneId = LaneId { group: 0, index: 2 };

    fn range(from: u64, to: u64) -> TimeRange {
        TimeRange { from, to }
    }

    #[test]
    fn bars_that_cross_or_span_windows_are_drawn_once_at_their_whole_length() {
        let window = |from, to| Window {
            time: range(from, to),
            max_segments: 100,
        };
        let windows = [vec![window(500_005, 500_105), window(700_000, 700_100)]];
        let new_drawing = || Drawing::new(range(0, 1_000_000), &windows, 50);
        let mut total = new_drawing();
        for batch in 0..10 {
            let mut drawing = new_drawing();
            for from in (batch * 100_000..(batch + 1) * 100_000).step_by(10) {
                drawing.draw(LANE, 1, 0, Bar::whole(range(from, from + 9), 1));
            }
            total.merge(drawing);
        }
        total.draw(LANE, 0, 0, Bar::whole(range(400_000, 800_000), 2));

        let rows = total.take_rows(LANE);
        let times = |segment: &Segment| (segment.from, segment.to, segment.count);
        assert_eq!(
            Vec::from_iter(rows[0].iter().map(times)),
            [(400_000, 800_000, 1)]
        );
        let short = &rows[1];
        assert!(short.len() < 100);
        assert!(short.windows(2).all(|pair| pair[0].to < pair[1].from));
        assert_eq!(short.iter().map(|bar| bar.count).sum::<u64>(), 100_000);
        let in_window = short
            .iter()
            .filter(|segment| windows[0][0].time.touches(range(segment.from, segment.to)));
        assert_eq!(
            Vec::from_iter(in_window.map(times)),
            Vec::from_iter((500_000..=500_100).step_by(10).map(|at| (at, at + 9, 1)))
        );
    }

    #[test]
    fn a_bar_that_the_selected_time_cuts_is_partial_and_one_too_deep_is_counted() {
        let windows = [Vec::new()];
        let mut drawing = Drawing::new(range(100, 200), &windows, 50);
        for time in [range(10, 20), range(50, 120), range(130, 140)] {
            drawing.draw(LANE, 0, 0, Bar::whole(time, 1));
        }
        drawing.draw(LANE, MAX_ROWS_PER_LANE, 0, Bar::whole(range(130, 140), 1));
        let rows = drawing.take_rows(LANE);
        let drawn = rows[0].iter().map(|bar| (bar.from, bar.to, bar.is_partial));
        assert_eq!(Vec::from_iter(drawn), [(100, 120, true), (130, 140, false)]);
        assert_eq!(drawing.too_deep, 1);
    }
}
