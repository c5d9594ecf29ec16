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

use taillight_recording::{Ending, Event, FunctionId, MAX_DEPTH, OpenCall};

/// Pushed arguments move the stack pointer by up to this much within one function.
const ARGUMENT_BYTES: i32 = 256;
/// And `alloca` by up to this much.
const DYNAMIC_BYTES: i32 = 8 << 20;
/// A new frame further than this from the frames that it would replace is on another stack.
const SAME_STACK_BYTES: i32 = 12 << 10;
const SMALLEST_STACK_BYTES: u32 = 8 << 10;

/// What is known of the code at an entry hook.
#[derive(Clone, Copy, Debug, Default)]
pub struct Shape {
    /// From the hook's stack pointer up to the function's return address. Zero if it is inlined.
    pub frame_bytes: u32,
    /// How far the stack pointer may be from where it was at the entry, while the call lasts.
    pub play: u32,
}

impl Shape {
    pub fn inlined(moves_stack: bool) -> Self {
        Self {
            frame_bytes: 0,
            play: if moves_stack {
                DYNAMIC_BYTES
            } else {
                ARGUMENT_BYTES
            } as u32,
        }
    }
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

impl Frame {
    #[inline(always)]
    fn is_just_above(&self, slot: u32) -> bool {
        self.ceiling.wrapping_sub(slot) < SAME_STACK_BYTES as u32
    }
}

impl Entry {
    fn return_slot(&self) -> u32 {
        self.stack.wrapping_add(self.shape.frame_bytes)
    }

    fn is_inlined(&self) -> bool {
        self.shape.frame_bytes == 0
    }

    /// Whether that is plainly this call's exit.
    #[inline(always)]
    pub fn is_left_by(&self, function: FunctionId, stack: u32, tail: bool) -> bool {
        self.function == function && stack == if tail { self.return_slot() } else { self.stack }
    }

    /// The event's stack position.
    #[inline(always)]
    pub fn position(&self) -> u32 {
        self.stack >> 3
    }
}

#[derive(Default)]
pub struct Stack {
    frames: Vec<Frame>,
    /// Leaving no more frames than this might uncover an unseen one.
    floor: usize,
    /// Calls on top of `frames` that there was no room for.
    too_deep: u64,
    pub overflowed: bool,
}

impl Stack {
    /// Whether the entry needs no repair. The caller may then [`Self::push`] it, and record it.
    #[inline(always)]
    pub fn fits(&self, entry: &Entry) -> bool {
        self.frames.len() < MAX_DEPTH - 1
            && self
                .frames
                .last()
                .is_none_or(|top| top.is_just_above(entry.return_slot()))
            && self.depth_of_same_site(entry).is_none()
    }

    /// Stands for pushing an entry that fits, and popping it at once.
    #[inline(always)]
    pub fn pass_leaf(&mut self) {
        if let Some(parent) = self.frames.last_mut() {
            parent.height = parent.height.max(1);
        }
    }

    /// Closes the innermost call if this is plainly its exit, and returns as [`Self::exit`] does.
    #[inline(always)]
    pub fn try_exit(&mut self, function: FunctionId, stack: u32, tail: bool) -> Option<u32> {
        (self.frames.last()?.entry.is_left_by(function, stack, tail)
            && self.frames.len() > self.floor)
            .then(|| self.pop())
    }

    /// One inlined site cannot be open twice in one frame.
    #[inline(always)]
    fn depth_of_same_site(&self, entry: &Entry) -> Option<usize> {
        let same_frame = |frame: &&Frame| entry.is_inlined() && frame.entry.stack == entry.stack;
        let from_top = self
            .frames
            .iter()
            .rev()
            .take_while(same_frame)
            .position(|frame| frame.entry.site == entry.site)?;
        Some(self.frames.len() - 1 - from_top)
    }

    #[inline(always)]
    pub fn push(&mut self, entry: Entry) {
        let mut room = 0;
        if entry.is_inlined() {
            // It dies with its host. On another stack than the top frame's, the difference is huge.
            room = self
                .frames
                .last()
                .map_or(u32::MAX, |top| top.ceiling.wrapping_sub(entry.stack))
                .min(entry.shape.play);
        }
        self.frames.push(Frame {
            entry,
            ceiling: entry.stack.wrapping_add(room),
            height: 0,
            unseen: false,
        });
    }

    #[inline(always)]
    fn pop(&mut self) -> u32 {
        let height = self.frames.pop().map_or(0, |frame| frame.height);
        if let Some(parent) = self.frames.last_mut() {
            parent.height = parent.height.max(height + 1);
        }
        height
    }

    /// The function and stack position of each open call, outermost first.
    pub fn open_calls(&self) -> impl Iterator<Item = OpenCall> {
        self.frames.iter().map(|frame| OpenCall {
            function: frame.entry.function,
            stack: frame.entry.position(),
        })
    }

    /// Passes on the entry, after closing the calls that it shows to be over.
    pub fn enter(&mut self, entry: Entry, emit: &mut impl FnMut(Event)) {
        self.close_on_other_stacks(entry.return_slot(), emit);
        self.close_dead(entry.return_slot(), emit);
        if let Some(depth) = self.depth_of_same_site(&entry) {
            self.close_to(depth, Ending::Inferred, emit);
        }
        emit(Event::Enter {
            function: entry.function,
            stack: entry.position(),
        });
        if self.frames.len() < MAX_DEPTH - 1 {
            self.push(entry);
        } else {
            (self.too_deep, self.overflowed) = (self.too_deep + 1, true);
            emit(Event::Close(Ending::Unseen));
        }
    }

    /// A call back on an earlier stack shows that a signal handler jumped out, or that a coroutine yielded.
    fn close_on_other_stacks(&mut self, slot: u32, emit: &mut impl FnMut(Event)) {
        let Some(host) = self
            .frames
            .iter()
            .rposition(|frame| frame.is_just_above(slot))
        else {
            return;
        };
        let is_elsewhere = |frame: &Frame| {
            self.frames[host].ceiling.wrapping_sub(frame.ceiling) > DYNAMIC_BYTES as u32
        };
        if let Some(after) = self.frames[host..].iter().position(is_elsewhere) {
            self.close_to(host + after, Ending::Inferred, emit);
        }
    }

    fn close_dead(&mut self, slot: u32, emit: &mut impl FnMut(Event)) {
        let below = self
            .frames
            .iter()
            .enumerate()
            .rev()
            .take_while(|it| above(slot, it.1.ceiling) > 0);
        // A large frame may hold a coroutine's or a signal handler's stack.
        let holds_stack = |entry: &Entry| {
            entry.shape.frame_bytes > SMALLEST_STACK_BYTES && above(entry.return_slot(), slot) > 0
        };
        let replaced = below
            .filter(|it| {
                above(slot, it.1.entry.return_slot()) < SAME_STACK_BYTES
                    && !holds_stack(&it.1.entry)
            })
            .last();
        if let Some((depth, _)) = replaced {
            // A function that calls `setjmp` is never inlined, so a jump leaves the inlined calls too.
            let host = self.frames[..depth]
                .iter()
                .rposition(|frame| !frame.entry.is_inlined());
            let in_host =
                |host: &usize| self.frames[*host].entry.stack == self.frames[depth - 1].entry.stack;
            self.close_to(
                host.filter(in_host).map_or(depth, |host| host + 1),
                Ending::Inferred,
                emit,
            );
        }
    }

    /// Passes on an exit. With `tail`, the hook was jumped to, and `stack` holds the return address.
    ///
    /// Returns how many levels of calls were made under the one that ended.
    pub fn exit(
        &mut self,
        function: FunctionId,
        stack: u32,
        tail: bool,
        emit: &mut impl FnMut(Event),
    ) -> u32 {
        if let Some(height) = self.try_exit(function, stack, tail) {
            emit(Event::Exit);
            return height;
        }
        let Some(depth) = self.find(function, stack, tail) else {
            emit(Event::Stray(function));
            return 0;
        };
        self.close_to(depth + 1, Ending::Inferred, emit);
        emit(Event::Exit);
        let height = self.pop();
        self.close_to(depth, Ending::Unseen, emit);
        height
    }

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
            let left = frames()
                .take_while(|it| above(stack, it.1.entry.stack) > 0)
                .filter(named);
            let outermost = left
                .filter(|it| above(stack, it.1.entry.return_slot()) < DYNAMIC_BYTES)
                .last();
            outermost.or_else(|| {
                frames()
                    .filter(named)
                    .find(|it| it.1.entry.return_slot() == stack)
            })
        } else {
            let offset = |it: &(usize, &Frame)| above(it.1.entry.stack, stack);
            // Only an inlined call can have begun with arguments pushed that are popped by now.
            let fits = |it: &(usize, &Frame)| {
                offset(it).unsigned_abs() <= it.1.entry.shape.play
                    && (offset(it) >= 0 || it.1.entry.is_inlined())
            };
            frames().filter(named).find(fits)
        };
        found.map(|(depth, _)| depth)
    }

    /// Closes the calls from `depth` up, and then any on top whose exits went unseen.
    fn close_to(&mut self, depth: usize, ending: Ending, emit: &mut impl FnMut(Event)) {
        loop {
            let deeper = self.frames.len() > depth;
            let Some(frame) = self.frames.pop_if(|top| deeper || top.unseen) else {
                break;
            };
            self.too_deep = 0;
            emit(Event::Close(if frame.unseen {
                Ending::Unseen
            } else {
                ending
            }));
        }
        if self.floor > self.frames.len() {
            self.find_floor();
        }
    }

    fn find_floor(&mut self) {
        self.floor = self
            .frames
            .iter()
            .rposition(|frame| frame.unseen)
            .map_or(0, |depth| depth + 2);
    }

    pub fn close_all(&mut self, ending: Ending, emit: &mut impl FnMut(Event)) {
        self.close_to(0, ending, emit);
    }

    /// Gives up on the exits of the open calls whose group `is_hidden`.
    pub fn forget(&mut self, is_hidden: impl Fn(u32) -> bool, emit: &mut impl FnMut(Event)) {
        for frame in self
            .frames
            .iter_mut()
            .filter(|frame| !frame.unseen && is_hidden(frame.entry.group))
        {
            frame.unseen = true;
        }
        self.find_floor();
        self.close_to(self.frames.len(), Ending::Unseen, emit);
    }
}
