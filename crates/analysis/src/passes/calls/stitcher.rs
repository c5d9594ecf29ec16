//! Joins the pieces of calls that cross from one part of a thread to the next, and gives the whole
//! calls to the total pass.
//!
//! A long thread's events are cut into consecutive *parts*, which are read on different cores. The
//! *total pass* is the one into which every part's results are merged.

use taillight_recording::{Ending, OpenCalls};

use super::pass::CallPass;
use super::piece::{CrossingCalls, Piece, SuspendedCall};

/// A call that is open at the last cut, with the total's own frame for it.
struct CarriedCall<F> {
    piece: Piece,
    frame: F,
}

/// Merges the passes of consecutive batches into a total.
pub struct Stitcher<'a, P: CallPass> {
    pub total: &'a mut P,
    open: OpenCalls<CarriedCall<P::Frame>>,
}

impl<'a, P: CallPass> Stitcher<'a, P> {
    pub fn new(total: &'a mut P) -> Self {
        Self {
            total,
            open: OpenCalls::default(),
        }
    }

    /// Adds the next batch: its pass, and the calls that cross its edges.
    ///
    /// The crossing calls that end reach the total before the batch's other calls do. So at each
    /// depth, the total sees calls in order of time.
    pub fn add(&mut self, pass: P, crossing: CrossingCalls<P::Suspended>) {
        let carried = self.open.calls().iter().map(|call| call.piece.symbol);
        let restated = crossing.open_at_start.iter().map(|piece| piece.symbol);
        // Only a faulty writer makes a preamble that disagrees with the events before it. That is
        // read as a gap.
        if !carried.eq(restated) {
            while !self.open.calls().is_empty() {
                self.close(Some(Ending::Unseen));
            }
            for piece in crossing.open_at_start {
                self.open(piece);
            }
        }

        for later in crossing.ended {
            let ending = later.ending;
            self.extend(self.open.calls().len() - 1, later);
            self.close(ending);
        }
        self.total.merge(pass);
        for (depth, later) in crossing.open_at_end.into_iter().enumerate() {
            if depth < self.open.calls().len() {
                self.extend(depth, later);
            } else {
                self.open(later.piece);
                self.total
                    .resume(&mut self.open.calls_mut()[depth].frame, later.frame);
            }
        }
    }

    fn open(&mut self, piece: Piece) {
        self.open.open(|parent| CarriedCall {
            piece,
            frame: self
                .total
                .enter(piece.symbol, parent.map(|parent| &parent.frame)),
        });
    }

    fn extend(&mut self, depth: usize, later: SuspendedCall<P::Suspended>) {
        let carried = &mut self.open.calls_mut()[depth];
        carried.piece.extend(&later.piece);
        self.total.resume(&mut carried.frame, later.frame);
    }

    fn close(&mut self, ending: Option<Ending>) {
        let Some(CarriedCall { piece, frame }) = self.open.close() else {
            return;
        };
        let call = piece.finish(ending);
        let parent = self.open.calls_mut().last_mut().map(|parent| {
            parent.piece.callees_raw_ns += call.raw_ns;
            parent.piece.callees_ns += call.ns;
            &mut parent.frame
        });
        self.total.leave(&call, frame, parent);
    }
}
