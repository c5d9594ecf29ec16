//! The page's timeline, whose size is bounded however long the recording is.
//!
//! A [`Chart`] lays out the lanes. A [`Canvas`] holds the segments of all lanes for one time range: the
//! whole run, or a short range in more detail. `calls`, `samples` and `requests` draw on canvases.

mod calls;
mod canvas;
mod lanes;
mod requests;
mod samples;

use taillight_recording::TimeRange;

use self::calls::CallPainter;
pub use self::canvas::{Canvas, Segment};
use self::lanes::DrawnThreads;
pub use self::lanes::{Content, Lane};
use crate::dataset::Dataset;
use crate::passes::calls::pass::ThreadLayer;
use crate::passes::calls::reader::CallReader;

/// The lanes that all canvases of a timeline share.
pub struct Chart<'a> {
    dataset: &'a Dataset,
    threads: DrawnThreads<'a>,
    /// The lanes, in the order of [`Canvas::rows`].
    pub lanes: Vec<Lane>,
}

impl<'a> Chart<'a> {
    pub(crate) fn new(dataset: &'a Dataset) -> Self {
        let threads = DrawnThreads::choose(dataset);
        Self {
            dataset,
            lanes: threads.lanes(),
            threads,
        }
    }

    /// How many threads have events and are not drawn.
    pub fn threads_left_out(&self) -> usize {
        self.threads.left_out
    }

    /// A pass that draws calls on a new canvas. `time_range` counts from the start of each recording.
    pub(crate) fn call_painter(
        &self,
        time_range: TimeRange,
        max_segments: usize,
    ) -> CallPainter<'_> {
        CallPainter::new(&self.threads, Canvas::new(time_range, max_segments))
    }

    /// Takes the canvas of a pass that has run, and adds the threads' states and samples.
    pub(crate) fn finish_canvas(&self, painter: CallPainter) -> Canvas {
        let mut canvas = painter.canvas;
        for drawn in &self.threads.in_order {
            samples::draw(&mut canvas, drawn);
        }
        canvas
    }

    /// Reads `time_range` of every drawn thread, and draws all but the requests.
    pub(crate) fn draw(
        &self,
        reader: &CallReader,
        time_range: TimeRange,
        max_segments: usize,
    ) -> Canvas {
        let new_painter = || self.call_painter(time_range, max_segments);
        let mut painter = new_painter();
        let mut layers = Vec::new();
        for layer in &reader.layers {
            if self.threads.find(layer.recording, layer.thread).is_some() {
                layers.push(ThreadLayer {
                    range: painter.canvas.range_on_clock(layer.recording.origin),
                    ..layer.clone()
                });
            }
        }
        reader.read(&layers, &mut painter, new_painter);
        self.finish_canvas(painter)
    }

    /// Adds lanes for requests, and draws them on every canvas. A request that began at one of
    /// `pinned_starts` is drawn even if its lane is full.
    pub(crate) fn draw_requests(&mut self, canvases: &mut [Canvas], pinned_starts: &[u64]) {
        requests::draw(self.dataset, &mut self.lanes, canvases, pinned_starts);
    }
}
