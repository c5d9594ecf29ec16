//! What happens on a thread.
//!
//! A thread has three tracks of events. Its tracks of calls and of system calls hold what the runtime
//! sees from inside the thread, and its track of samples holds what the kernel sees. Each process also
//! has a control track, which holds what Taillight did to the process.

use super::ids::{FunctionId, SamplerId, StackId, ThreadId};
use super::system_call::{Outcome, SystemCall, WaitDetail};

/// The size of an [`Event::TextPiece`].
pub(crate) const TEXT_PIECE_BYTES: usize = 16;

/// One thing that happened on a thread. Its time is kept beside it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    /// A call begins. `stack` is the stack pointer, in units of eight bytes and modulo 2^29.
    Enter { function: FunctionId, stack: u32 },
    /// The innermost open call returns.
    Exit,
    /// The innermost open call ends, and its exit was not seen.
    Close(Ending),
    /// A call that was already open where reading starts, or where it resumes after a gap.
    Resume { function: FunctionId, stack: u32 },
    /// An exit whose entry was not seen.
    Stray(FunctionId),
    /// A full ring dropped events between the previous event and this one. No call stays open.
    Lost { events: u64 },
    /// The track of calls is damaged, or was not saved, between the previous event and this one.
    /// No call stays open.
    Gap,
    /// Taillight held the thread for `ns`, up to about now.
    Delay { reason: Delay, ns: u64 },
    /// What hooks cost from here on.
    Cost(HookCost),
    /// Which of the thread's calls are recorded from here on.
    Visibility(Visibility),
    /// On a control track: what happens to a function's calls from here on.
    Muting { function: FunctionId, state: Muting },
    /// On a control track: calls of a muted patched function that were counted and not timed, since
    /// the function's previous count. Its calls in windows are timed, and are not among them.
    Counted { function: FunctionId, calls: u64 },
    /// On a control track: the recorder held all of the process's threads for `ns`, up to now.
    Stopped { ns: u64 },
    /// On a control track: which of the process's calls are recorded from here on.
    Level(TraceLevel),
    /// The thread's own count of a sampler's event so far, read just inside a call's entry or exit.
    Count { sampler: SamplerId, value: u64 },
    /// `weight` is how many of the sampler's events the sample stands for.
    Sample {
        sampler: SamplerId,
        stack: StackId,
        weight: u64,
    },
    /// What the scheduler does with the thread from here on.
    State(State),
    /// The kernel dropped this many samples and switches, of any thread, before now.
    Missed { records: u64 },
    /// The track of samples is damaged, or was not saved, between the previous event and this one.
    SampleGap,
    /// A page fault has been handled.
    FaultEnd,
    /// The thread's sleep is ended.
    Woken(Waker),
    /// As `Enter`, for a layer that nests apart from calls.
    Begin { layer: Layer, name: FunctionId },
    /// As `Resume`, for such a layer.
    Continue { layer: Layer, name: FunctionId },
    /// As `Exit` for such a layer, or as `Close` if there is an `ending`.
    End {
        layer: Layer,
        ending: Option<Ending>,
    },
    /// A step of the request that has this `name` and `id`. Only waits and stages have a `stage`:
    /// in other steps it repeats the name.
    Request {
        step: Step,
        name: FunctionId,
        stage: FunctionId,
        id: u64,
    },
    /// The value of a counter that the program keeps.
    Value { name: FunctionId, value: i64 },
    /// An argument or the return value of the innermost open call. [`Value`](crate::Value) makes it,
    /// and [`ValueReader`](crate::ValueReader) reads it.
    CallValue {
        name: FunctionId,
        form: ValueForm,
        bits: u64,
    },
    /// The next bytes of the text whose `CallValue` follows. The last piece is padded with zeros.
    TextPiece([u8; TEXT_PIECE_BYTES]),
    /// A system call begins. It replaces any that is open.
    SystemCall(SystemCall),
    /// The recorder finds the thread asleep in this system call, which may not be traced.
    Asleep(SystemCall),
    /// A detail of the latest `SystemCall` or `Asleep` on the same track.
    WaitDetail(WaitDetail),
    /// The open system call returns.
    SystemReturn(Outcome),
    /// From here to the next `SystemCall`, system calls may be missing. None stays open.
    SystemCallGap,
    /// The program asks the flight recorder to save this moment.
    Trigger(FunctionId),
    /// Another tracer's event. If it has no fields, `fields` repeats the name.
    Tracepoint {
        name: FunctionId,
        fields: FunctionId,
    },
    /// An event of a later release, whose operands were skipped. It is never written.
    Unknown,
}

/// What the bits of an [`Event::CallValue`] are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ValueForm {
    Signed,
    Unsigned,
    Address,
    /// The length of the text in the pieces before the event.
    Text,
    Unreadable,
}

/// A kind of thing that nests. A span may begin in one call and end in another, so each layer has
/// its own stack.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Layer {
    /// Calls that hooks time.
    #[default]
    Call,
    Span,
    /// Calls that the kernel's uprobes time.
    Uprobe,
}

impl Layer {
    pub const ALL: [Self; 3] = [Self::Call, Self::Span, Self::Uprobe];
}

/// What an event does to the stack of its layer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Nesting {
    Open(Opening),
    /// `ending` is `None` for an exit that was seen.
    Close {
        layer: Layer,
        ending: Option<Ending>,
    },
}

/// A call or span that goes on its layer's stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Opening {
    pub layer: Layer,
    pub function: FunctionId,
    /// As in [`Event::Enter`]. Other layers have 0.
    pub stack: u32,
    /// Whether it begins now. Otherwise it was already open, and its start is not known.
    pub entered: bool,
}

/// A step in the life of a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    Begin,
    /// No thread works on the request from here on.
    Wait,
    /// This thread works on the request from here on.
    Stage,
    End,
    /// The request gets a label, which is in the event's `stage` field.
    Label,
    /// A step of a span of the `tracing` crate. The event's `id` is the span's. Analysis builds requests
    /// from these steps.
    Span(SpanStep),
}

/// A step in the life of one of `tracing`'s spans.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SpanStep {
    /// The span is created, as a child of the thread's innermost entered span. Only this step carries the
    /// span's name: in `name` as the name of a request, and in `stage` as the name of a stage.
    Open,
    /// Overrides the parent of the thread's next `Open`. The event's `id` is the parent's, or 0 for no parent.
    Parent,
    Enter,
    Exit,
    Close,
    /// The span's request gets a label, which is in the event's `stage` field.
    Label,
}

impl Event {
    /// What the event does to a stack of open calls, if it opens or closes one.
    #[inline(always)]
    pub fn nesting(self) -> Option<Nesting> {
        let open = |layer, function, stack, entered| {
            Nesting::Open(Opening {
                layer,
                function,
                stack,
                entered,
            })
        };
        let close = |layer, ending| Nesting::Close { layer, ending };
        Some(match self {
            Self::Enter { function, stack } => open(Layer::Call, function, stack, true),
            Self::Resume { function, stack } => open(Layer::Call, function, stack, false),
            Self::Begin { layer, name } => open(layer, name, 0, true),
            Self::Continue { layer, name } => open(layer, name, 0, false),
            Self::Exit => close(Layer::Call, None),
            Self::Close(ending) => close(Layer::Call, Some(ending)),
            Self::End { layer, ending } => close(layer, ending),
            _ => return None,
        })
    }

    /// Whether the event marks missing events of `layer`, so that nothing of that layer stays open.
    pub fn forgets(self, layer: Layer) -> bool {
        match self {
            Self::Lost { .. } | Self::Gap => layer != Layer::Uprobe,
            Self::SampleGap => layer == Layer::Uprobe,
            _ => false,
        }
    }

    /// Whether the thread ran a hook or a probe to record the event, and so paid for it.
    #[inline(always)]
    pub fn is_hook(self) -> bool {
        matches!(
            self,
            Self::Enter { .. }
                | Self::Exit
                | Self::Stray(_)
                | Self::Begin {
                    layer: Layer::Span,
                    ..
                }
                | Self::End {
                    layer: Layer::Span,
                    ending: None
                }
                | Self::Request { .. }
                | Self::Value { .. }
                | Self::CallValue { .. }
                | Self::Trigger(_)
        )
    }

    /// Whether the kernel is what sees the event, so that it belongs on a track of samples.
    pub fn is_from_kernel(self) -> bool {
        match self {
            Self::Begin { layer, .. } | Self::Continue { layer, .. } | Self::End { layer, .. } => {
                layer == Layer::Uprobe
            }
            Self::Sample { .. }
            | Self::State(_)
            | Self::Missed { .. }
            | Self::SampleGap
            | Self::FaultEnd
            | Self::Asleep(_)
            | Self::Woken(_) => true,
            _ => false,
        }
    }
}

impl Opening {
    /// The event that says that this call or span is already open.
    pub fn restated(self) -> Event {
        match self.layer {
            Layer::Call => Event::Resume {
                function: self.function,
                stack: self.stack,
            },
            layer => Event::Continue {
                layer,
                name: self.function,
            },
        }
    }
}

/// What the scheduler does with a thread.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum State {
    #[default]
    Unknown,
    /// The thread has ended.
    Gone,
    /// The thread wants a CPU, and has none.
    Preempted,
    /// The thread sleeps, waits or is stopped.
    Blocked,
    /// The thread runs on this CPU.
    Running(u32),
}

/// What ended a thread's sleep.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Waker {
    /// A recorded thread, or else an [`OutsideThread`](crate::OutsideThread).
    Thread(ThreadId),
    /// A timer or another interrupt.
    Interrupt,
    /// Format version 1 stored only this text, so nothing can follow it to a thread.
    Text(FunctionId),
}

/// Why a call has no exit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// `longjmp`, an exception, `pthread_exit` or a change of stack went past the call.
    Inferred,
    /// The function was muted, or events were lost, while the call ran.
    Unseen,
    /// The thread, or the recording, ended first.
    Unfinished,
}

/// Why Taillight held a thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Delay {
    /// Meeting a new site, calibrating, or waking the recorder.
    Setup,
    /// Waiting for room in a full ring.
    Wait,
    /// On a control track: changing code.
    Patching,
    /// Running the hooks of a system call.
    SystemCall,
}

/// The time that the hooks add, in picoseconds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct HookCost {
    /// What one call's two hooks add to its caller.
    pub call_ps: u32,
    /// The part of `call_ps` that lies between the call's own two timestamps.
    pub inside_ps: u32,
}

/// Which of a thread's calls are recorded.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Visibility {
    /// Every call, except those of skipped functions.
    #[default]
    Full,
    /// Some functions are muted.
    Partial,
    /// No calls.
    Off,
}

/// What happens to one function's calls.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Muting {
    #[default]
    Traced,
    /// Recorded only in windows.
    Muted,
    /// Never recorded.
    Skipped,
    /// A patched function has its own bytes back. It is not timed, counted or seen in windows.
    Removed,
}

/// Which of a process's calls are recorded.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum TraceLevel {
    Off,
    /// The calls of functions that are not muted.
    #[default]
    Normal,
    /// A window: muted functions are recorded too.
    Unmuted,
}

/// A call that is open where a chunk ends, which the next chunk restates.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OpenCall {
    pub function: FunctionId,
    /// As in [`Event::Enter`].
    pub stack: u32,
}

impl Nesting {
    #[inline(always)]
    pub fn layer(self) -> Layer {
        match self {
            Self::Open(opening) => opening.layer,
            Self::Close { layer, .. } => layer,
        }
    }
}
