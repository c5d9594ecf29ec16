//! The trait of a pass over calls, and what such a pass is given.

use std::sync::Arc;

use taillight_recording::{Ending, Layer, Thread, TimeRange, Value};

use crate::dataset::catalog::Symbol;
use crate::dataset::recording::Recording;
use crate::passes::muting::MutingHistory;

/// A call or a span, or as much of it as lies in the selected time range.
#[derive(Clone, Copy, Debug)]
pub struct Call {
    pub symbol: Symbol,
    pub began: u64,
    /// Its time as recorded, and the part of that outside its callees.
    pub raw_ns: u64,
    pub raw_self_ns: u64,
    /// The same two times without the cost of measuring. They may be below zero.
    pub ns: f64,
    pub self_ns: f64,
    /// Whether its entry was seen, in the time range.
    pub entered: bool,
    /// `None` if its exit was seen, in the time range.
    pub ending: Option<Ending>,
    /// Whether it is not inside another call of the same function.
    pub outermost: bool,
    /// Whether no function was muted while it ran.
    pub fully_visible: bool,
}

impl Call {
    /// From its beginning to its end, as recorded.
    #[inline]
    pub fn time(&self) -> TimeRange {
        TimeRange {
            from: self.began,
            to: self.began + self.raw_ns,
        }
    }

    /// Whether both its ends were seen, so that its time is a duration.
    #[inline]
    pub fn is_whole(&self) -> bool {
        self.entered && self.ending.is_none()
    }
}

/// Time in which a call was open and its thread had no CPU.
#[derive(Clone, Copy)]
pub struct OffCpu {
    pub symbol: Symbol,
    /// Below zero to take back time that proved to be Taillight's own delay.
    pub ns: f64,
    /// Whether the call had no callee open.
    pub innermost: bool,
    /// As in [`Call`].
    pub outermost: bool,
}

/// One layer of one thread, to be read in a time range. A *layer* is a kind of thing that nests on a
/// stack of its own: calls, spans or uprobed calls.
#[derive(Clone)]
pub struct ThreadLayer<'a> {
    pub recording: &'a Recording,
    pub thread: &'a Thread,
    pub layer: Layer,
    pub range: TimeRange,
    /// The positions of the thread and of its process among all that are read, from 0.
    pub thread_number: usize,
    pub process_number: usize,
    /// What was muted in the thread's process.
    pub muting: Arc<MutingHistory>,
}

/// An analysis of calls.
///
/// Each batch of events goes to a new copy of the pass. The copies are merged, in order, into a
/// total. A call that crosses batches is entered in each, but only the total sees it leave: the
/// batches [`suspend`](Self::suspend) it, and the total enters it and [`resume`](Self::resume)s it.
/// So `enter` must not count anything.
pub trait CallPass: Send {
    /// What the pass keeps for an open call.
    type Frame: Send;
    /// What the total needs of a frame that another copy of the pass kept.
    type Suspended: Send;

    /// The calls that follow are of this layer of this thread. It may be called again for the same layer.
    fn begin_layer(&mut self, _layer: &ThreadLayer) {}

    fn enter(&mut self, symbol: Symbol, parent: Option<&Self::Frame>) -> Self::Frame;

    /// Not called for a call that ends before the time range.
    fn leave(&mut self, call: &Call, frame: Self::Frame, parent: Option<&mut Self::Frame>);

    /// The innermost open call, whose frame this is, has a value of this name.
    fn value(&mut self, _name: Symbol, _value: Value, _frame: &mut Self::Frame) {}

    /// Called for each open call, when its thread gets a CPU again.
    fn off_cpu(&mut self, _time: OffCpu, _frame: &Self::Frame) {}

    /// The thread's events are missing in this time.
    fn gap(&mut self, _time: TimeRange) {}

    /// Takes the place of `leave`, for a call that began or ends in another batch.
    fn suspend(&mut self, frame: Self::Frame) -> Self::Suspended;

    /// Adds to the total's frame of a call what the next batch saw of that call.
    fn resume(&mut self, _frame: &mut Self::Frame, _later: Self::Suspended) {}

    /// Adds the results of the next batch.
    fn merge(&mut self, later: Self);
}

/// Two passes that share one reading of the events.
pub struct Both<A, B> {
    pub first: A,
    pub second: B,
}

impl<A: CallPass, B: CallPass> CallPass for Both<A, B> {
    type Frame = Both<A::Frame, B::Frame>;
    type Suspended = Both<A::Suspended, B::Suspended>;

    fn begin_layer(&mut self, layer: &ThreadLayer) {
        self.first.begin_layer(layer);
        self.second.begin_layer(layer);
    }

    #[inline(always)]
    fn enter(&mut self, symbol: Symbol, parent: Option<&Self::Frame>) -> Self::Frame {
        Both {
            first: self.first.enter(symbol, parent.map(|parent| &parent.first)),
            second: self
                .second
                .enter(symbol, parent.map(|parent| &parent.second)),
        }
    }

    #[inline(always)]
    fn leave(&mut self, call: &Call, frame: Self::Frame, mut parent: Option<&mut Self::Frame>) {
        self.first.leave(
            call,
            frame.first,
            parent.as_mut().map(|parent| &mut parent.first),
        );
        self.second
            .leave(call, frame.second, parent.map(|parent| &mut parent.second));
    }

    fn value(&mut self, name: Symbol, value: Value, frame: &mut Self::Frame) {
        self.first.value(name, value, &mut frame.first);
        self.second.value(name, value, &mut frame.second);
    }

    fn off_cpu(&mut self, time: OffCpu, frame: &Self::Frame) {
        self.first.off_cpu(time, &frame.first);
        self.second.off_cpu(time, &frame.second);
    }

    fn gap(&mut self, time: TimeRange) {
        self.first.gap(time);
        self.second.gap(time);
    }

    fn suspend(&mut self, frame: Self::Frame) -> Self::Suspended {
        Both {
            first: self.first.suspend(frame.first),
            second: self.second.suspend(frame.second),
        }
    }

    fn resume(&mut self, frame: &mut Self::Frame, later: Self::Suspended) {
        self.first.resume(&mut frame.first, later.first);
        self.second.resume(&mut frame.second, later.second);
    }

    fn merge(&mut self, later: Self) {
        self.first.merge(later.first);
        self.second.merge(later.second);
    }
}
