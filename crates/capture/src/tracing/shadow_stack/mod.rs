//! Pairs a thread's entries with its exits, and repairs what jumps and changes of stack break.
//!
//! The goal is a stream in which every entry is closed exactly once, under the right parent.
//!
//! The invariant is that a live caller's stack pointer is never below its callee's return address.
//! A hook sees only the stack pointer after the prologue, so the size of the prologue, from the
//! machine code, gives where the return address is. Any open call below that was jumped out of.
//!
//! The option rejected is to intercept `longjmp` and the C++ runtime. That misses static
//! libraries, and has to find the real function in a process that may hold several.
//!
//! "Above" and "below" compare addresses, so a callee lies below its caller. A call's height is the
//! number of levels of calls that it made: zero for a leaf. The host of an inlined call is the
//! function that the call was inlined into.
//!
//! Terms:
//! - The shadow stack is the recorder's list of a thread's open calls.
//! - A site is one place in the target that calls a hook or a probe.
//! - To mute a function is to stop tracing its calls, to save overhead.
//! - A group is all the functions of one name in one module, which are muted together.

mod call;
#[cfg(test)]
mod tests;

use taillight_recording::{Ending, Event, MAX_DEPTH, OpenCall};

use call::MAX_ALLOCA_BYTES;
pub use call::{CallEntry, CallExit, FrameLayout};

const MAX_FRAMES: usize = MAX_DEPTH - 1;
/// A new frame further than this from the frames that it would replace is on another stack.
const SAME_STACK_BYTES: u32 = 12 << 10;
/// A frame larger than this may hold a coroutine's or a signal handler's stack in a local array.
const MIN_STACK_BYTES: u32 = 8 << 10;
/// Calls that share a return address, and so end together.
const MAX_TAIL_CALLS: usize = 8;

/// An open call.
#[derive(Clone, Copy)]
struct Frame {
    entry: CallEntry,
    /// The highest address at which a callee's return address can be stored.
    /// A return address above the ceiling shows that this call is over.
    ceiling: u32,
    /// The call's height so far.
    height: u32,
    /// The function was muted while the call was open, so the exit may have gone unrecorded.
    exit_unseen: bool,
    /// The function has jumped to another, and its call ends with that one's.
    has_jumped: bool,
}

impl Frame {
    /// Whether a call whose return address is at `return_slot` lies just below this frame.
    #[inline(always)]
    fn can_be_caller_of(&self, return_slot: u32) -> bool {
        self.ceiling.wrapping_sub(return_slot) < SAME_STACK_BYTES
    }

    /// Whether `exit` is of this call's function, and this call still expects an exit.
    fn awaits(&self, exit: CallExit) -> bool {
        self.entry.function == exit.function && !self.exit_unseen && !self.has_jumped
    }
}

/// How far `address` lies above `base`. Negative if it lies below.
#[inline]
fn bytes_above(address: u32, base: u32) -> i32 {
    address.wrapping_sub(base) as i32
}

/// The recorder's copy of one thread's open calls.
///
/// [`Self::enter`] and [`Self::exit`] handle every case. The methods that are always inlined are
/// for the drain loop's fast path, and handle only calls that need no repair.
#[derive(Default)]
pub struct ShadowStack {
    /// Outermost first. A frame's index is its depth.
    frames: Vec<Frame>,
    /// With no more frames than this, an exit takes the slow path, because it may uncover a frame
    /// whose exit is unseen, or that has jumped. Such a frame has to be closed too.
    fast_exit_floor: usize,
    /// Open calls beyond [`MAX_FRAMES`], which have no frames.
    overflow_depth: u64,
    /// The stack pointer at the last entry or exit of such a call.
    overflow_sp: u32,
    /// Set when a call is beyond [`MAX_FRAMES`]. The owner clears it on warning the user.
    pub overflowed: bool,
}

impl ShadowStack {
    /// Whether the entry needs no repair, and its exit will end no other call. The caller may then
    /// [`Self::push`] it, and record it.
    #[inline(always)]
    pub fn can_push(&self, entry: &CallEntry) -> bool {
        self.frames.len() < MAX_FRAMES
            && self.frames.last().is_none_or(|innermost| {
                innermost.can_be_caller_of(entry.return_slot()) && !innermost.has_jumped
            })
            && self.depth_of_same_inlined_site(entry).is_none()
    }

    /// Opens a call, with no repair.
    #[inline(always)]
    pub fn push(&mut self, entry: CallEntry) {
        let mut headroom = 0;
        if entry.is_inlined() {
            // An inlined call ends with its host at the latest, so it shares the host's ceiling.
            // If the innermost frame is on another stack, the distance is huge and the slack applies.
            let to_host_ceiling = match self.frames.last() {
                Some(host) => host.ceiling.wrapping_sub(entry.sp),
                None => u32::MAX,
            };
            headroom = to_host_ceiling.min(entry.layout.sp_slack);
        }
        self.frames.push(Frame {
            entry,
            ceiling: entry.sp.wrapping_add(headroom),
            height: 0,
            exit_unseen: false,
            has_jumped: false,
        });
    }

    /// Has the effect of pushing a call and popping it at once.
    #[inline(always)]
    pub fn note_leaf_call(&mut self) {
        if let Some(parent) = self.frames.last_mut() {
            parent.height = parent.height.max(1);
        }
    }

    /// Closes the innermost call and returns its height, if `exit` ends it and needs no repair.
    #[inline(always)]
    pub fn try_pop(&mut self, exit: CallExit) -> Option<u32> {
        let innermost = self.frames.last()?;
        if innermost.entry.matches_exactly(exit) && self.frames.len() > self.fast_exit_floor {
            Some(self.pop())
        } else {
            None
        }
    }

    /// Closes the innermost call, and returns its height.
    #[inline(always)]
    fn pop(&mut self) -> u32 {
        let height = self.frames.pop().map_or(0, |frame| frame.height);
        if let Some(parent) = self.frames.last_mut() {
            parent.height = parent.height.max(height + 1);
        }
        height
    }

    /// The depth of an open call from the same inlined site, at the same stack pointer.
    /// One site cannot be open twice in one run of its host, so that call was jumped out of.
    #[inline(always)]
    fn depth_of_same_inlined_site(&self, entry: &CallEntry) -> Option<usize> {
        if !entry.is_inlined() {
            return None;
        }
        let from_innermost = self
            .frames
            .iter()
            .rev()
            .take_while(|frame| frame.entry.sp == entry.sp)
            .position(|frame| frame.entry.site == entry.site)?;
        Some(self.frames.len() - 1 - from_innermost)
    }

    /// The open calls, outermost first.
    pub fn open_calls(&self) -> impl Iterator<Item = OpenCall> {
        self.frames.iter().map(|frame| OpenCall {
            function: frame.entry.function,
            stack: frame.entry.stack_position(),
        })
    }

    /// Emits an entry, after closing the calls that the entry shows to be over.
    pub fn enter(&mut self, entry: CallEntry, emit: &mut impl FnMut(Event)) {
        // The repairs search the frames, which in a recursion past the limit is thousands a call.
        if !self.continues_overflow(&entry) {
            self.close_calls_left_by_jump(&entry, emit);
        }
        emit(Event::Enter {
            function: entry.function,
            stack: entry.stack_position(),
        });
        if self.frames.len() < MAX_FRAMES {
            self.push(entry);
        } else {
            self.overflow_depth += 1;
            self.overflow_sp = entry.sp;
            self.overflowed = true;
            emit(Event::Close(Ending::Unseen));
        }
    }

    /// Whether `entry` lies below every frame, and next to the last call beyond [`MAX_FRAMES`].
    fn continues_overflow(&self, entry: &CallEntry) -> bool {
        let return_slot = entry.return_slot();
        self.overflow_depth > 0
            && bytes_above(return_slot, self.overflow_sp).unsigned_abs() < SAME_STACK_BYTES
            && self
                .frames
                .last()
                .is_some_and(|innermost| bytes_above(return_slot, innermost.ceiling) < 0)
    }

    /// Closes the open calls that cannot be callers of `entry`.
    fn close_calls_left_by_jump(&mut self, entry: &CallEntry, emit: &mut impl FnMut(Event)) {
        if let Some(depth) = self.depth_of_abandoned_stack(entry.return_slot()) {
            self.close_from(depth, Ending::Inferred, emit);
        }
        if let Some(depth) = self.depth_of_overwritten_frame(entry.return_slot()) {
            self.close_from(self.include_inlined_callers(depth), Ending::Inferred, emit);
        }
        if let Some(depth) = self.depth_of_same_inlined_site(entry) {
            self.close_from(depth, Ending::Inferred, emit);
        }
    }

    /// The depth at which open calls leave the stack that `return_slot` is on.
    ///
    /// A call back on an earlier stack shows that a signal handler jumped out, or a coroutine yielded.
    fn depth_of_abandoned_stack(&self, return_slot: u32) -> Option<usize> {
        let caller_depth = self
            .frames
            .iter()
            .rposition(|frame| frame.can_be_caller_of(return_slot))?;
        let caller_ceiling = self.frames[caller_depth].ceiling;
        (caller_depth..self.frames.len()).find(|&depth| {
            caller_ceiling.wrapping_sub(self.frames[depth].ceiling) > MAX_ALLOCA_BYTES
        })
    }

    /// The depth of the outermost open call whose stack space a call at `return_slot` has taken over.
    fn depth_of_overwritten_frame(&self, return_slot: u32) -> Option<usize> {
        let mut outermost = None;
        for (depth, frame) in self.frames.iter().enumerate().rev() {
            if bytes_above(return_slot, frame.ceiling) <= 0 {
                break;
            }
            let frame_top = frame.entry.return_slot();
            let is_same_stack = bytes_above(return_slot, frame_top) < SAME_STACK_BYTES as i32;
            let may_hold_new_stack = frame.entry.layout.frame_bytes > MIN_STACK_BYTES
                && bytes_above(frame_top, return_slot) > 0;
            if is_same_stack && !may_hold_new_stack {
                outermost = Some(depth);
            }
        }
        outermost
    }

    /// Extends a jump out of the call at `depth` to the inlined calls directly around that call.
    ///
    /// A function that calls `setjmp` is never inlined, so the jump landed in their host.
    fn include_inlined_callers(&self, depth: usize) -> usize {
        let callers = &self.frames[..depth];
        match callers.iter().rposition(|frame| !frame.entry.is_inlined()) {
            Some(host) if callers[host].entry.sp == callers[depth - 1].entry.sp => host + 1,
            _ => depth,
        }
    }

    /// Emits an exit, after closing the calls that it skips. Returns the height of the call that ended.
    ///
    /// An exit that matches no open call is emitted as [`Event::Stray`].
    pub fn exit(&mut self, exit: CallExit, emit: &mut impl FnMut(Event)) -> u32 {
        if let Some(height) = self.try_pop(exit) {
            emit(Event::Exit);
            return height;
        }
        let Some(depth) = self.match_exit(exit) else {
            emit(Event::Stray(exit.function));
            return 0;
        };
        self.close_from(depth + 1, Ending::Inferred, emit);
        emit(Event::Exit);
        let height = self.pop();
        while self.frames.last().is_some_and(|frame| {
            frame.has_jumped && frame.entry.sp == exit.sp && !frame.exit_unseen
        }) {
            emit(Event::Exit);
            self.pop();
        }
        self.close_from(self.frames.len(), Ending::Unseen, emit);
        height
    }

    /// Keeps the innermost call open until the function that it jumps to returns. That function's entry
    /// must come next. Returns `false` if the jump has to be taken for an exit.
    pub fn tail_call(&mut self, exit: CallExit) -> bool {
        // Functions may jump to each other for ever.
        let chain = self
            .frames
            .iter()
            .rev()
            .take_while(|frame| frame.entry.sp == exit.sp);
        let has_room = chain.count() < MAX_TAIL_CALLS && self.frames.len() < MAX_FRAMES;
        match self.frames.last_mut() {
            Some(innermost)
                if has_room && innermost.awaits(exit) && innermost.entry.matches_exactly(exit) =>
            {
                innermost.has_jumped = true;
                innermost.ceiling = innermost.entry.return_slot();
                self.fast_exit_floor = self.frames.len() + 1;
                true
            }
            _ => false,
        }
    }

    /// The depth of the call that `exit` ends. Counts off the exits of calls beyond [`MAX_FRAMES`].
    fn match_exit(&mut self, exit: CallExit) -> Option<usize> {
        let innermost = self.frames.last()?;
        if self.overflow_depth > 0 && bytes_above(exit.sp, innermost.entry.sp) <= 0 {
            self.overflow_depth -= 1;
            self.overflow_sp = exit.sp;
            return None;
        }
        self.overflow_depth = 0;
        if exit.is_tail_call {
            self.depth_of_tail_exit(exit)
        } else {
            self.depth_of_called_exit(exit)
        }
    }

    /// The innermost call of the function whose stack pointer is within its slack of the exit's.
    fn depth_of_called_exit(&self, exit: CallExit) -> Option<usize> {
        self.frames.iter().rposition(|frame| {
            let growth = bytes_above(frame.entry.sp, exit.sp);
            // Only an inlined call can have begun with arguments pushed that are popped by now.
            frame.awaits(exit)
                && growth.unsigned_abs() <= frame.entry.layout.sp_slack
                && (growth >= 0 || frame.entry.is_inlined())
        })
    }

    /// The outermost call of the function whose frame the epilogue has popped.
    ///
    /// The return address need not be where the layout says: a prologue that aligns the stack, or
    /// touches its pages in a loop, takes more space than its instructions show.
    fn depth_of_tail_exit(&self, exit: CallExit) -> Option<usize> {
        let mut outermost = None;
        for (depth, frame) in self.frames.iter().enumerate().rev() {
            if bytes_above(exit.sp, frame.entry.sp) <= 0 {
                break;
            }
            let unexplained_bytes = bytes_above(exit.sp, frame.entry.return_slot());
            if frame.awaits(exit) && unexplained_bytes < MAX_ALLOCA_BYTES as i32 {
                outermost = Some(depth);
            }
        }
        // Frames on another stack can stop the search early. Only an exact match counts beyond them.
        outermost.or_else(|| {
            self.frames
                .iter()
                .rposition(|frame| frame.awaits(exit) && frame.entry.return_slot() == exit.sp)
        })
    }

    /// Closes the calls at `depth` and deeper, and then each uncovered call whose exit is unseen.
    fn close_from(&mut self, depth: usize, ending: Ending, emit: &mut impl FnMut(Event)) {
        while let Some(innermost) = self.frames.last() {
            if innermost.exit_unseen {
                emit(Event::Close(Ending::Unseen));
            } else if self.frames.len() > depth {
                emit(Event::Close(ending));
            } else {
                break;
            }
            self.frames.pop();
            self.overflow_depth = 0;
        }
        if self.fast_exit_floor > self.frames.len() {
            self.update_fast_exit_floor();
        }
    }

    fn update_fast_exit_floor(&mut self) {
        self.fast_exit_floor = match self
            .frames
            .iter()
            .rposition(|frame| frame.exit_unseen || frame.has_jumped)
        {
            // Count the frames up to the unseen call, and the callee whose exit uncovers it.
            Some(depth) => depth + 2,
            None => 0,
        };
    }

    /// Closes every open call.
    pub fn close_all(&mut self, ending: Ending, emit: &mut impl FnMut(Event)) {
        self.close_from(0, ending, emit);
    }

    /// Stops expecting the exits of the open calls whose group `was_muted`.
    /// Each such call is closed as soon as it has no open callee.
    pub fn abandon_exits(&mut self, was_muted: impl Fn(u32) -> bool, emit: &mut impl FnMut(Event)) {
        for frame in &mut self.frames {
            if !frame.exit_unseen && was_muted(frame.entry.group) {
                frame.exit_unseen = true;
            }
        }
        // The callee of a jump may have been muted before its entry, or since.
        let mut callee_is_unseen = true;
        for frame in self.frames.iter_mut().rev() {
            frame.exit_unseen |= frame.has_jumped && callee_is_unseen;
            callee_is_unseen = frame.exit_unseen;
        }
        self.update_fast_exit_floor();
        self.close_from(self.frames.len(), Ending::Unseen, emit);
    }
}
