//! What happens on a thread.

use serde::{Deserialize, Serialize};

macro_rules! ids {
    ($($(#[$doc:meta])* $name:ident)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        pub struct $name(pub u32);
    )*};
}

ids! {
    /// One process image. Local to a recording, because the kernel's ids recur.
    ProcessId
    /// Local to a recording.
    ThreadId
    /// Local to a recording.
    ModuleId
    /// Local to a recording.
    FunctionId
    /// Local to a recording.
    FrameId
    /// Local to a recording.
    StackId
    /// Local to a recording.
    SamplerId
}

/// A thread's events nest: each `Exit` or `Close` ends the innermost open call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    /// `stack` is the stack pointer, in units of eight bytes and modulo 2^29.
    Enter {
        function: FunctionId,
        stack: u32,
    },
    Exit,
    /// The innermost open call ends without its exit having been seen.
    Close(Ending),
    /// A call that was already open where reading starts, or resumes after a gap.
    Resume {
        function: FunctionId,
        stack: u32,
    },
    /// An exit whose entry was not seen.
    Stray(FunctionId),
    /// Events were dropped between the previous one and this. No call is open across it.
    Lost {
        events: u64,
    },
    /// The file is damaged, or was not saved, between the previous event and this. Open calls are forgotten.
    Gap,
    /// Taillight held the thread for `ns`, up to about now.
    Delay {
        reason: Delay,
        ns: u64,
    },
    /// What hooks cost from here on.
    Cost(HookCost),
    /// Which of the thread's calls are recorded from here on.
    Visibility(Visibility),
    /// On a process's control track: what happens to a function's calls from here on.
    Muting {
        function: FunctionId,
        state: Muting,
    },
    /// On a process's control track: which calls are recorded from here on.
    Level(TraceLevel),
    /// The thread's own count of a sampler's event so far, read just inside a call's entry or exit.
    Count {
        sampler: SamplerId,
        value: u64,
    },
    /// `weight` is how many of the sampler's events it stands for.
    Sample {
        sampler: SamplerId,
        stack: StackId,
        weight: u64,
    },
    /// What the scheduler does with the thread from here on.
    State(State),
    /// The kernel dropped this many samples and switches, of any thread, before now.
    Missed {
        records: u64,
    },
    /// The track of samples is damaged, or was not saved, between the previous event and this.
    SampleGap,
    /// A page fault has been handled.
    FaultEnd,
    /// Who or what woke the thread.
    Woken(Waker),
    /// As `Enter`, `Resume`, and `Exit` or `Close`, for a layer that nests apart from calls.
    Begin {
        layer: Layer,
        name: FunctionId,
    },
    Continue {
        layer: Layer,
        name: FunctionId,
    },
    End {
        layer: Layer,
        ending: Option<Ending>,
    },
    /// Only waits and stages have a `stage`. Elsewhere it repeats the name.
    Request {
        step: Step,
        name: FunctionId,
        stage: FunctionId,
        id: u64,
    },
    /// A counter that the program keeps.
    Value {
        name: FunctionId,
        value: i64,
    },
    /// The program asks for this moment to be saved.
    Trigger(FunctionId),
    /// Another tracer's event. Without fields, they repeat the name.
    Tracepoint {
        name: FunctionId,
        fields: FunctionId,
    },
}

/// A span may begin in one call and end in another, so each layer has its own stack.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Layer {
    #[default]
    Call,
    Span,
    /// Calls that the kernel's uprobes time.
    Uprobe,
}

/// What an event does to its layer's stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Nesting {
    /// With whether its entry was seen.
    Open(FunctionId, bool),
    Close(Option<Ending>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    Begin,
    /// No thread works on it from here on.
    Wait,
    /// This thread works on it from here on.
    Stage,
    End,
}

impl Event {
    #[inline(always)]
    pub fn nesting(self) -> Option<(Layer, Nesting)> {
        Some(match self {
            Self::Enter { function, .. } => (Layer::Call, Nesting::Open(function, true)),
            Self::Resume { function, .. } => (Layer::Call, Nesting::Open(function, false)),
            Self::Exit => (Layer::Call, Nesting::Close(None)),
            Self::Close(ending) => (Layer::Call, Nesting::Close(Some(ending))),
            Self::Begin { layer, name } => (layer, Nesting::Open(name, true)),
            Self::Continue { layer, name } => (layer, Nesting::Open(name, false)),
            Self::End { layer, ending } => (layer, Nesting::Close(ending)),
            _ => return None,
        })
    }

    /// Whether nothing of `layer` stays open across it.
    pub fn forgets(self, layer: Layer) -> bool {
        match self {
            Self::Lost { .. } | Self::Gap => layer != Layer::Uprobe,
            Self::SampleGap => layer == Layer::Uprobe,
            _ => false,
        }
    }

    /// Whether the thread ran a hook or a probe for it.
    #[inline(always)]
    pub fn is_hook(self) -> bool {
        matches!(
            self,
            Self::Enter { .. }
                | Self::Exit
                | Self::Stray(_)
                | Self::Begin {
                    layer: Layer::Span,
                    name: _
                }
                | Self::End {
                    layer: Layer::Span,
                    ending: None
                }
                | Self::Request { .. }
                | Self::Value { .. }
                | Self::Trigger(_)
        )
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum State {
    #[default]
    Unknown,
    /// It has ended.
    Gone,
    /// It wants a CPU, and has none.
    Preempted,
    /// It sleeps, waits or is stopped. That lasts until it runs again.
    Blocked,
    /// On this CPU.
    Running(u32),
}

impl State {
    const IDLE: [Self; 4] = [Self::Unknown, Self::Gone, Self::Preempted, Self::Blocked];

    pub(crate) fn code(self) -> u64 {
        match self {
            Self::Running(cpu) => Self::IDLE.len() as u64 + u64::from(cpu),
            idle => Self::IDLE
                .iter()
                .take_while(|&&state| state != idle)
                .count() as u64,
        }
    }

    pub(crate) fn decode(code: u32) -> Self {
        Self::IDLE
            .get(code as usize)
            .copied()
            .unwrap_or_else(|| Self::Running(code - Self::IDLE.len() as u32))
    }
}

/// Why a call has no exit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// `longjmp`, an exception, `pthread_exit` or a change of stack went past it.
    Inferred,
    /// It was muted, or events were lost, while it ran.
    Unseen,
    /// Its thread, or the recording, ended first.
    Unfinished,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Delay {
    /// Meeting a new call site, calibrating, or waking the recorder.
    Setup,
    /// Waiting for room in a full ring.
    Wait,
    /// On a control track: changing code.
    Patching,
}

/// The time that the hooks add, in picoseconds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct HookCost {
    /// What one call adds to its caller.
    pub call_ps: u32,
    /// The part of that which lies between the call's own two timestamps.
    pub inside_ps: u32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Visibility {
    /// Every call but those of skipped functions.
    #[default]
    Full,
    /// Some functions are muted.
    Partial,
    /// No calls.
    Off,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Muting {
    #[default]
    Traced,
    /// Recorded only in windows.
    Muted,
    /// Never recorded.
    Skipped,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum TraceLevel {
    Off,
    #[default]
    Normal,
    /// Muted functions are recorded too.
    Unmuted,
}

/// A call that is open where a chunk ends, which the next chunk restates.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OpenCall {
    pub function: FunctionId,
    /// As in [`Event::Enter`].
    pub stack: u32,
}

/// What ended a thread's sleep.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Waker {
    /// A recorded thread, or else an [`crate::OutsideThread`].
    Thread(ThreadId),
    /// A timer or another interrupt.
    Interrupt,
    /// Format version 1 stored only this text, so nothing can follow it to a thread.
    Text(FunctionId),
}
