//! Pairs one thread's uprobe hits into calls of `--probe` functions.
//!
//! A `longjmp` or an exception leaves a function without hitting its exit, so counting hits would
//! spoil every later call. Each open call is identified by its stack pointer instead. A hit further up
//! the stack shows that the calls below have ended.

use taillight_perf::record::Sample;
use taillight_recording::{Ending, Event, FunctionId, Layer, MAX_DEPTH};
use taillight_symbols::unwind::register::STACK;

/// Which end of a call a uprobe marks.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Edge {
    Entry,
    /// At the hit, the stack pointer is `popped_bytes` above its value at the entry.
    Exit {
        popped_bytes: u64,
    },
}

struct OpenCall {
    function: FunctionId,
    /// The stack pointer at the function's entry.
    stack_pointer: u64,
    /// The word at `stack_pointer`. A return probe replaces that word with the address of the kernel's
    /// trampoline.
    return_address: Option<[u8; 8]>,
}

/// One thread's open calls of `--probe` functions.
#[derive(Default)]
pub struct UprobeStack {
    /// Outermost first.
    open: Vec<OpenCall>,
}

impl UprobeStack {
    /// Handles a uprobe's hit, and passes the resulting `Begin` and `End` events to `emit`.
    pub fn hit(
        &mut self,
        function: FunctionId,
        edge: Edge,
        sample: &Sample,
        mut emit: impl FnMut(Event),
    ) {
        let Some(registers) = sample.registers else {
            return;
        };
        match edge {
            Edge::Entry => {
                let call = OpenCall {
                    function,
                    stack_pointer: registers[STACK],
                    return_address: sample.stack.first_chunk().copied(),
                };
                self.enter(call, &mut emit);
            }
            Edge::Exit { popped_bytes } => {
                let stack_pointer = registers[STACK].wrapping_sub(popped_bytes);
                // The entry may have been before the recording began.
                if let Some(depth) = self.depth_of(function, stack_pointer) {
                    self.end_inferred(depth + 1, &mut emit);
                    self.open.pop();
                    emit(end_event(None));
                }
            }
        }
    }

    fn enter(&mut self, call: OpenCall, emit: &mut impl FnMut(Event)) {
        // An open call of the same function at the same place has ended unseen. Another function at
        // the same place is still open, and has made a tail call.
        let still_open = match self.depth_of(call.function, call.stack_pointer) {
            Some(depth) => depth,
            None => self
                .open
                .iter()
                .rposition(|open| open.stack_pointer >= call.stack_pointer)
                .map_or(0, |depth| depth + 1),
        };
        self.end_inferred(still_open, emit);
        if self.open.len() < MAX_DEPTH - 1 {
            emit(Event::Begin {
                layer: Layer::Uprobe,
                name: call.function,
            });
            self.open.push(call);
        }
    }

    fn depth_of(&self, function: FunctionId, stack_pointer: u64) -> Option<usize> {
        self.open
            .iter()
            .rposition(|open| open.function == function && open.stack_pointer == stack_pointer)
    }

    /// Ends all but the outermost `kept` calls, whose exits were not seen.
    fn end_inferred(&mut self, kept: usize, emit: &mut impl FnMut(Event)) {
        for _ in self.open.drain(kept..) {
            emit(end_event(Some(Ending::Inferred)));
        }
    }

    /// A copy of the sample's stack with the true return addresses in place of the kernel's
    /// trampoline, so that the stack can be unwound. `None` if no call is open.
    pub fn restore_return_addresses(&self, sample: &Sample) -> Option<Vec<u8>> {
        if self.open.is_empty() {
            return None;
        }
        let stack_start = sample.registers?[STACK];
        let mut stack = sample.stack.to_vec();
        // After a tail call two calls share a word, and only the outer one saw the true address.
        for call in self.open.iter().rev() {
            let offset = call.stack_pointer.wrapping_sub(stack_start) as usize;
            if let Some(return_address) = call.return_address
                && let Some(word) = stack.get_mut(offset..).and_then(<[u8]>::first_chunk_mut)
            {
                *word = return_address;
            }
        }
        Some(stack)
    }
}

fn end_event(ending: Option<Ending>) -> Event {
    Event::End {
        layer: Layer::Uprobe,
        ending,
    }
}
