//! The pass that draws calls, spans, uprobed calls and gaps on the page's timeline. Each batch of
//! events is drawn by itself, and the drawings merge, so memory stays bounded.

use taillight_recording::{Layer, TimeRange};

use super::drawing::{Bar, Drawing, LaneId};
use super::lanes::{Content, DrawnThreads};
use crate::dataset::catalog::Symbol;
use crate::passes::calls::pass::{Call, CallPass, ThreadLayer};

/// Draws each call as a segment, in the row of its depth.
pub(crate) struct CallPainter<'a> {
    threads: &'a DrawnThreads<'a>,
    pub(super) drawing: Drawing<'a>,
    /// When the current thread's recording starts.
    origin: u64,
    /// The lane for the current layer's calls. `None` if the thread is not drawn.
    call_lane: Option<LaneId>,
    /// The lane for gaps. Only the layer of traced calls draws them, so that each is drawn once.
    gap_lane: Option<LaneId>,
}

impl<'a> CallPainter<'a> {
    pub(super) fn new(threads: &'a DrawnThreads<'a>, drawing: Drawing<'a>) -> Self {
        Self {
            threads,
            drawing,
            origin: 0,
            call_lane: None,
            gap_lane: None,
        }
    }
}

impl CallPass for CallPainter<'_> {
    /// The call's depth.
    type Frame = usize;
    type Suspended = ();

    fn begin_layer(&mut self, layer: &ThreadLayer) {
        let drawn = self.threads.find(layer.recording, layer.thread);
        let lane = |content| drawn.map(|drawn| drawn.lane(content));
        self.origin = layer.recording.origin;
        self.call_lane = lane(match layer.layer {
            Layer::Call => Content::Calls,
            Layer::Span => Content::Spans,
            Layer::Uprobe => Content::UprobedCalls,
        });
        self.gap_lane = match layer.layer {
            Layer::Call => lane(Content::Gaps),
            Layer::Span | Layer::Uprobe => None,
        };
    }

    #[inline(always)]
    fn enter(&mut self, _symbol: Symbol, parent: Option<&usize>) -> usize {
        parent.map_or(0, |parent_depth| parent_depth + 1)
    }

    #[inline(always)]
    fn leave(&mut self, call: &Call, depth: usize, _parent: Option<&mut usize>) {
        if let Some(lane) = self.call_lane {
            let bar = Bar {
                time: call.time(),
                name: call.symbol.0,
                is_partial: !call.is_whole(),
            };
            self.drawing.draw(lane, depth, self.origin, bar);
        }
    }

    fn gap(&mut self, time: TimeRange) {
        if let Some(lane) = self.gap_lane {
            self.drawing.draw(lane, 0, self.origin, Bar::whole(time, 0));
        }
    }

    fn suspend(&mut self, _depth: usize) {}

    fn merge(&mut self, later: Self) {
        self.drawing.merge(later.drawing);
    }
}
