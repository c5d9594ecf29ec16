//! Pieces of calls. A long thread is cut into parts for different cores, and a call that crosses a
//! cut has one piece in each part. Most calls are a single piece.

use taillight_recording::Ending;

use super::pass::Call;
use crate::dataset::catalog::Symbol;

/// A stretch of one call.
#[derive(Clone, Copy, Debug)]
pub struct Piece {
    pub symbol: Symbol,
    pub began: u64,
    pub until: u64,
    /// What measuring added to the stretch.
    pub overhead_ns: f64,
    /// The time of the callees that have ended, as recorded and without the cost of measuring.
    pub callees_raw_ns: u64,
    pub callees_ns: f64,
    /// These three are as in [`Call`].
    pub entered: bool,
    pub outermost: bool,
    pub fully_visible: bool,
}

impl Piece {
    /// Appends the next piece of the same call.
    pub fn extend(&mut self, later: &Self) {
        self.until = later.until;
        self.overhead_ns += later.overhead_ns;
        self.callees_raw_ns += later.callees_raw_ns;
        self.callees_ns += later.callees_ns;
        self.fully_visible &= later.fully_visible;
    }

    /// The call, if it ends where the piece does.
    #[inline(always)]
    pub fn finish(&self, ending: Option<Ending>) -> Call {
        let raw_ns = self.until.saturating_sub(self.began);
        // The signed conversion is one instruction, and no time needs the top bit.
        let ns = raw_ns as i64 as f64 - self.overhead_ns;
        Call {
            symbol: self.symbol,
            began: self.began,
            raw_ns,
            raw_self_ns: raw_ns.saturating_sub(self.callees_raw_ns),
            ns,
            self_ns: ns - self.callees_ns,
            entered: self.entered,
            ending,
            outermost: self.outermost,
            fully_visible: self.fully_visible,
        }
    }
}

/// One part's piece of a call that crosses a cut. `S` is what the pass kept of its frame.
pub struct SuspendedCall<S> {
    pub piece: Piece,
    pub frame: S,
    /// How the call ended, if it did in this part: as in [`Call`].
    pub ending: Option<Ending>,
}

/// The calls of one part that cross its cuts.
pub struct CrossingCalls<S> {
    /// The calls that were open at the part's start, outermost first, as pieces of no length.
    pub open_at_start: Vec<Piece>,
    /// Those of them that ended in the part, innermost first.
    pub ended: Vec<SuspendedCall<S>>,
    /// The calls that are open at the part's end, outermost first.
    pub open_at_end: Vec<SuspendedCall<S>>,
}

impl<S> Default for CrossingCalls<S> {
    fn default() -> Self {
        Self {
            open_at_start: Vec::new(),
            ended: Vec::new(),
            open_at_end: Vec::new(),
        }
    }
}
