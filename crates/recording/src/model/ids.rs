//! The ids by which events and definitions refer to each other.
//!
//! All are local to one recording, because the kernel's ids recur and differ between namespaces.

use serde::{Deserialize, Serialize};

/// Function ids are below this.
pub const MAX_FUNCTIONS: u32 = 1 << 24;

macro_rules! ids {
    ($($(#[$doc:meta])* $name:ident)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        pub struct $name(pub u32);
    )*};
}

ids! {
    /// One process image. Each `exec` starts a new one.
    ProcessId
    /// A recorded thread, or an outside thread that a recorded event mentions.
    ThreadId
    /// An executable, a library or the kernel.
    ModuleId
    /// A function, or the name of a span, a request or the like.
    FunctionId
    /// An instruction in a sampled stack.
    FrameId
    /// A sampled stack.
    StackId
    /// A source of samples.
    SamplerId
}
