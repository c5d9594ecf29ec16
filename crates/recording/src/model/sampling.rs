//! What samples refer to: their samplers, and the frames of their stacks.

use serde::{Deserialize, Serialize};

use super::ids::{FrameId, FunctionId, ModuleId, SamplerId, StackId};

/// One source of samples.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Sampler {
    pub id: SamplerId,
    /// The event's name, as perf has it.
    pub event: String,
    pub role: Role,
    /// Whether the samples' weights are nanoseconds of CPU time.
    pub is_clock: bool,
    /// The weight of every sample, unless that varies.
    pub period: Option<u64>,
    /// Whether the sampler also counts while the thread is in the kernel.
    pub sees_kernel: bool,
    /// Whether the sampler is a signal in the target, which comes only once a system call has returned.
    pub is_signal: bool,
    /// Whether each weight is a number of samples, whose times are not known.
    pub is_tally: bool,
    /// The share of the time in which the event had a hardware counter, if it had to share one.
    pub running: Option<f64>,
    /// Why the event could not be sampled.
    pub missing: Option<String>,
}

/// Why a sampler was opened, which decides what its samples hold.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    /// What the user asked to sample, with whole stacks.
    #[default]
    Profile,
    /// Counts an event. Its stacks hold the innermost frame alone.
    Counter,
    /// Ticks in user code only, so that the ticks that are missing measure the time in the kernel.
    UserTime,
    /// Whole stacks for some of the page faults.
    Faults,
    /// The innermost frames at each context switch.
    Switches,
    /// Gives the `FaultEnd` events, and no samples.
    FaultEnds,
    /// Gives the `Woken` events, and no samples.
    Wakes,
    /// Gives the calls of `--probe` functions, and no samples.
    #[serde(rename = "probe")]
    Uprobe,
    /// Written by a later release.
    #[serde(other)]
    Unknown,
}

impl Role {
    pub fn gives_samples(self) -> bool {
        !matches!(self, Self::FaultEnds | Self::Wakes | Self::Uprobe)
    }
}

/// An instruction. For a caller it is the last byte of the call.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Frame {
    pub id: FrameId,
    pub module: Option<ModuleId>,
    /// As in [`crate::Function`]. In the kernel it is 0, since addresses there are a secret.
    pub address: u64,
}

/// What a frame is called. It is a definition of its own, because debug information is slow to load.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct FrameName {
    pub frame: FrameId,
    /// The innermost inlined function first.
    pub functions: Vec<SourceFunction>,
    /// Set if the instruction before this one makes a system call. Empty if its number is not a constant.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub system_call: Option<String>,
}

/// A function that a frame is in, inlined or not, and the line in it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct SourceFunction {
    pub function: FunctionId,
    /// As `file:line`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub source: Option<String>,
}

/// A frame on top of a shorter stack.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Stack {
    pub id: StackId,
    pub caller: Option<StackId>,
    pub frame: FrameId,
    /// For a stack without a `caller`: whether unwinding stopped before the thread's first function.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub cut: bool,
}
