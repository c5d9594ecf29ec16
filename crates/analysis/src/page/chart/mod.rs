//! The page's timeline, whose size is bounded however long the recording is.
//!
//! A [`ChartPlan`] chooses the threads (`lanes`) and the windows of detail (`windows`). Then `calls`,
//! `samples` and `requests` add bars to a `drawing`, whose canvases (`canvas`) join the short ones.

mod calls;
mod canvas;
mod drawing;
mod lanes;
mod requests;
mod samples;
mod windows;

use taillight_recording::TimeRange;

use self::calls::CallPainter;
pub use self::canvas::Segment;
use self::drawing::Drawing;
pub use self::drawing::MAX_ROWS_PER_LANE;
pub use self::lanes::{Content, Lane};
use self::lanes::{DrawnThreads, THREAD_CONTENTS};
pub use self::requests::Stage;
use self::windows::Budgets;
use crate::dataset::Dataset;
use crate::why;

/// A batch of events may draw this many times its even share of the overview. With room for the whole
/// overview, each batch would draw detail that merging then throws away.
const BATCH_HEADROOM: usize = 8;
const FEWEST_BATCH_SEGMENTS: usize = 12_000;

/// The finished timeline. Times count from the start of each recording.
pub struct Chart {
    pub time_range: TimeRange,
    /// The lanes that have anything in them. A thread's lanes are adjacent.
    pub lanes: Vec<Lane>,
    /// The stages of each slow instance, in the order of `why`'s rows. Only a request has any.
    pub stages: Vec<Vec<Stage>>,
    /// How many threads have events and are not drawn.
    pub threads_left_out: usize,
    /// How many requests found no free row.
    pub requests_left_out: u64,
    /// How many calls and frames lie deeper than [`MAX_ROWS_PER_LANE`].
    pub too_deep: u64,
}

/// What is to be drawn, and where in more detail.
pub(crate) struct ChartPlan<'a> {
    dataset: &'a Dataset,
    slowest: &'a [why::Row],
    threads: DrawnThreads<'a>,
    budgets: Budgets,
}

impl<'a> ChartPlan<'a> {
    pub fn new(dataset: &'a Dataset, slowest: &'a [why::Row]) -> Self {
        let mut involved = Vec::new();
        for thread in slowest.iter().flat_map(windows::involved_threads) {
            if !involved.contains(&thread) {
                involved.push(thread);
            }
        }
        let threads = DrawnThreads::choose(dataset, &involved);
        Self {
            dataset,
            slowest,
            budgets: windows::choose(dataset.time_range(), &threads, slowest),
            threads,
        }
    }

    /// A pass that draws the calls of one of `batches` batches.
    pub fn call_painter(&self, batches: usize) -> CallPainter<'_> {
        let all = self.budgets.overview_segments;
        let segments = (BATCH_HEADROOM * all / batches)
            .max(FEWEST_BATCH_SEGMENTS)
            .min(all);
        let drawing = Drawing::new(self.dataset.time_range(), &self.budgets.windows, segments);
        CallPainter::new(&self.threads, drawing)
    }

    /// Adds the threads' states and samples, and the requests, to the calls that `painter` has drawn.
    pub fn finish(&self, painter: CallPainter) -> Chart {
        let mut drawing = painter.drawing;
        for drawn in &self.threads.in_order {
            samples::draw(&mut drawing, drawn);
        }
        let request_group = self.threads.in_order.len();
        let requests = requests::draw(self.dataset, &mut drawing, request_group, self.slowest);

        let mut lanes = requests.lanes;
        for drawn in &self.threads.in_order {
            for content in THREAD_CONTENTS {
                lanes.push(Lane {
                    content,
                    thread: drawn.name(),
                    rows: drawing.take_rows(drawn.lane(content)),
                });
            }
        }
        lanes.retain(|lane| !lane.rows.is_empty());
        Chart {
            time_range: self.dataset.time_range(),
            lanes,
            stages: requests.stages,
            threads_left_out: self.threads.left_out,
            requests_left_out: requests.left_out,
            too_deep: drawing.too_deep,
        }
    }
}
