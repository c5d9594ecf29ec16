//! What the shadow stack is told of a call: its entry, its exit and the layout of its frame.
//!
//! Every stack address here is the low 32 bits of the real address, which is all that a record
//! holds, so arithmetic on addresses wraps. Stacks grow down.
//!
//! Terms:
//! - The shadow stack is the recorder's list of a thread's open calls.
//! - To mute a function is to stop tracing its calls, to save overhead.
//! - A group is all the functions of one name in one module, which are muted together.

use taillight_recording::FunctionId;

/// Pushed arguments move the stack pointer by up to this much within one function.
const MAX_ARGUMENT_BYTES: u32 = 256;
/// `alloca` and variable-length arrays move the stack pointer by up to this much.
pub const MAX_ALLOCA_BYTES: u32 = 8 << 20;

/// What the machine code around an entry hook's call shows of the function's frame.
#[derive(Clone, Copy, Debug, Default)]
pub struct FrameLayout {
    /// From the stack pointer at the hook up to the function's return address.
    /// Zero if the function is inlined, or if its code could not be read.
    pub frame_bytes: u32,
    /// How far the stack pointer may move, during the call, from where it was at the entry.
    pub sp_slack: u32,
}

impl FrameLayout {
    /// A call inlined into a function whose frame has a fixed size.
    pub const INLINED: Self = Self {
        frame_bytes: 0,
        sp_slack: MAX_ARGUMENT_BYTES,
    };
    /// A patched function. Its stubs all record the address just under its return address.
    pub const PATCHED: Self = Self {
        frame_bytes: 8,
        sp_slack: 0,
    };
    /// A call inlined into a function that sizes its frame at run time.
    pub const INLINED_WITH_ALLOCA: Self = Self {
        frame_bytes: 0,
        sp_slack: MAX_ALLOCA_BYTES,
    };
}

/// One run of an entry hook.
#[derive(Clone, Copy, Debug)]
pub struct CallEntry {
    pub function: FunctionId,
    /// The id of the group of functions that is muted together with this one.
    pub group: u32,
    /// Identifies the place that called the hook.
    pub site: u32,
    pub layout: FrameLayout,
    /// The stack pointer at the hook, which is after the function's prologue.
    pub sp: u32,
}

/// One run of an exit hook.
#[derive(Clone, Copy, Debug)]
pub struct CallExit {
    pub function: FunctionId,
    /// The stack pointer at the hook.
    pub sp: u32,
    /// Whether the function jumped to the hook after its epilogue. If so, `sp` points at the
    /// function's return address.
    pub is_tail_call: bool,
}

impl CallEntry {
    /// The address at which the call's return address is stored.
    #[inline(always)]
    pub fn return_slot(&self) -> u32 {
        self.sp.wrapping_add(self.layout.frame_bytes)
    }

    #[inline(always)]
    pub fn is_inlined(&self) -> bool {
        self.layout.frame_bytes == 0
    }

    /// Whether `exit` has this call's function, and exactly the stack pointer expected of its exit.
    #[inline(always)]
    pub fn matches_exactly(&self, exit: CallExit) -> bool {
        self.function == exit.function && exit.sp == self.sp_at(exit)
    }

    #[inline(always)]
    fn sp_at(&self, exit: CallExit) -> u32 {
        if exit.is_tail_call {
            self.return_slot()
        } else {
            self.sp
        }
    }

    /// The stack pointer as a recording stores it, in units of eight bytes.
    #[inline(always)]
    pub fn stack_position(&self) -> u32 {
        self.sp >> 3
    }
}
