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

use taillight_recording::{Ending, Event, FunctionId, MAX_DEPTH};

/// Pushed arguments move the stack pointer by up to this much within one function.
const ARGUMENT_BYTES: i32 = 256;
/// And `alloca` by up to this much.
const DYNAMIC_BYTES: i32 = 8 << 20;
/// A new frame further than this from the frames that it would replace is on another stack.
const SAME_STACK_BYTES: i32 = 12 << 10;

/// What is known of the code at an entry hook.
#[derive(Clone, Copy, Debug, Default)]
pub struct Shape {
    /// From the hook's stack pointer up to the function's return address. Zero if it is inlined.
    pub frame_bytes: u32,
    pub moves_stack: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Entry {
    pub function: FunctionId,
    /// The caller's own number for the function.
    pub group: u32,
    pub site: u32,
    pub shape: Shape,
    /// The low half of the stack pointer.
    pub stack: u32,
}

#[derive(Clone, Copy)]
struct Frame {
    entry: Entry,
    /// The frame is dead once a return address lies above this.
    ceiling: u32,
    /// The most calls that were ever open on top of it.
    height: u32,
    /// Its function was muted while it was open, so its exit may have gone unrecorded.
    unseen: bool,
}

/// How far `a` lies above `b`.
#[inline]
fn above(a: u32, b: u32) -> i32 {
    a.wrapping_sub(b) as i32
}

impl Entry {
    fn return_slot(&self) -> u32 {
        self.stack.wrapping_add(self.shape.frame_bytes)
    }

    fn is_inlined(&self) -> bool {
        self.shape.frame_bytes == 0
    }

    /// How far the stack pointer may be from where it was at this entry, while the call lasts.
    fn play(&self) -> i32 {
        if self.shape.moves_stack { DYNAMIC_BYTES } else { ARGUMENT_BYTES }
    }
}

#[derive(Default)]
pub struct Stack {
    frames: Vec<Frame>,
    unseen: usize,
    /// Calls on top of `frames` that there was no room for.
    too_deep: u64,
    pub overflowed: bool,
}

impl Stack {
    /// Passes on the entry, after closing the calls that it shows to be over.
    #[inline(always)]
    pub fn enter(&mut self, entry: Entry, emit: &mut impl FnMut(Event)) {
        let slot = entry.return_slot();
        if self.frames.last().is_some_and(|top| above(slot, top.ceiling) > 0) {
            self.close_dead(slot, emit);
        }
        let mut ceiling = entry.stack;
        if entry.is_inlined() {
            let same_frame = self.frames.iter().enumerate().rev().take_while(|it| it.1.entry.stack == entry.stack);
            // One site cannot be open twice in one frame.
            if let Some((depth, _)) = same_frame.into_iter().find(|it| it.1.entry.site == entry.site) {
                self.close_to(depth, Ending::Inferred, emit);
            }
            let host = self.frames.last().map(|top| above(top.ceiling, entry.stack)).filter(|&room| room >= 0);
            ceiling = ceiling.wrapping_add_signed(entry.play().min(host.unwrap_or(i32::MAX)));
        }
        emit(Event::Enter { function: entry.function, stack: entry.stack >> 3 });
        if self.frames.len() < MAX_DEPTH - 1 {
            self.frames.push(Frame { entry, ceiling, height: 0, unseen: false });
        } else {
            (self.too_deep, self.overflowed) = (self.too_deep + 1, true);
            emit(Event::Close(Ending::Unseen));
        }
    }

    #[cold]
    fn close_dead(&mut self, slot: u32, emit: &mut impl FnMut(Event)) {
        let below = self.frames.iter().enumerate().rev().take_while(|it| above(slot, it.1.ceiling) > 0);
        let replaced = below.filter(|it| above(slot, it.1.entry.return_slot()) < SAME_STACK_BYTES).last();
        if let Some((depth, _)) = replaced {
            // A function that calls `setjmp` is never inlined, so a jump leaves the inlined calls too.
            let host = self.frames[..depth].iter().rposition(|frame| !frame.entry.is_inlined());
            let in_host = |host: &usize| self.frames[*host].entry.stack == self.frames[depth - 1].entry.stack;
            self.close_to(host.filter(in_host).map_or(depth, |host| host + 1), Ending::Inferred, emit);
        }
    }

    /// Passes on an exit. With `tail`, the hook was jumped to, and `stack` holds the return address.
    ///
    /// Returns how many levels of calls were made under the one that ended.
    #[inline(always)]
    pub fn exit(&mut self, function: FunctionId, stack: u32, tail: bool, emit: &mut impl FnMut(Event)) -> u32 {
        let expected = |entry: &Entry| if tail { entry.return_slot() } else { entry.stack };
        if !self
            .frames
            .last()
            .is_some_and(|top| top.entry.function == function && expected(&top.entry) == stack && !top.unseen)
        {
            let Some(depth) = self.find(function, stack, tail) else {
                emit(Event::Stray(function));
                return 0;
            };
            self.close_to(depth + 1, Ending::Inferred, emit);
        }
        emit(Event::Exit);
        let height = self.frames.pop().map_or(0, |frame| frame.height);
        if let Some(parent) = self.frames.last_mut() {
            parent.height = parent.height.max(height + 1);
        }
        if self.unseen > 0 {
            self.close_to(self.frames.len(), Ending::Unseen, emit);
        }
        height
    }

    #[cold]
    fn find(&mut self, function: FunctionId, stack: u32, tail: bool) -> Option<usize> {
        let top = self.frames.last()?.entry;
        if self.too_deep > 0 && above(stack, top.stack) <= 0 {
            self.too_deep -= 1;
            return None;
        }
        self.too_deep = 0;
        let frames = || self.frames.iter().enumerate().rev();
        let named = |it: &(usize, &Frame)| it.1.entry.function == function && !it.1.unseen;
        let found = if tail {
            // A prologue that aligns or probes the stack is longer than it reads.
            let left = frames().take_while(|it| above(stack, it.1.entry.stack) > 0).filter(named);
            let outermost = left.filter(|it| above(stack, it.1.entry.return_slot()) < DYNAMIC_BYTES).last();
            outermost.or_else(|| frames().filter(named).find(|it| it.1.entry.return_slot() == stack))
        } else {
            let offset = |it: &(usize, &Frame)| above(it.1.entry.stack, stack);
            // Only an inlined call can have begun with arguments pushed that are popped by now.
            let fits = |it: &(usize, &Frame)| {
                offset(it).unsigned_abs() <= it.1.entry.play() as u32 && (offset(it) >= 0 || it.1.entry.is_inlined())
            };
            frames().filter(named).find(fits)
        };
        found.map(|(depth, _)| depth)
    }

    /// Closes the calls from `depth` up, and then any on top whose exits went unseen.
    #[cold]
    fn close_to(&mut self, depth: usize, ending: Ending, emit: &mut impl FnMut(Event)) {
        loop {
            let deeper = self.frames.len() > depth;
            let Some(frame) = self.frames.pop_if(|top| deeper || top.unseen) else { return };
            self.unseen -= usize::from(frame.unseen);
            self.too_deep = 0;
            emit(Event::Close(if frame.unseen { Ending::Unseen } else { ending }));
        }
    }

    pub fn close_all(&mut self, ending: Ending, emit: &mut impl FnMut(Event)) {
        self.close_to(0, ending, emit);
    }

    /// Gives up on the exits of the open calls whose group `is_hidden`.
    pub fn forget(&mut self, is_hidden: impl Fn(u32) -> bool, emit: &mut impl FnMut(Event)) {
        for frame in self.frames.iter_mut().filter(|frame| !frame.unseen && is_hidden(frame.entry.group)) {
            frame.unseen = true;
            self.unseen += 1;
        }
        self.close_to(self.frames.len(), Ending::Unseen, emit);
    }
}
