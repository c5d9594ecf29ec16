//! Pairs one thread's uprobe hits by stack position, so that a jump or an exception spoils no later call.

use taillight_perf::record::Sample;
use taillight_recording::{Ending, Event, FunctionId, Layer, MAX_DEPTH};
use taillight_symbols::unwind::register::STACK;

use super::uprobes::Edge;

struct Open {
    function: FunctionId,
    stack: u64,
    /// The word at `stack`, which a probe on the return replaces.
    returns_to: Option<[u8; 8]>,
}

#[derive(Default)]
pub struct Probed(Vec<Open>);

impl Probed {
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
        let stack = registers[STACK].wrapping_sub(if let Edge::Exit(popped) = edge {
            popped
        } else {
            0
        });
        let same = self
            .0
            .iter()
            .rposition(|open| (open.function, open.stack) == (function, stack));
        let alive = match (edge, same) {
            (Edge::Exit(_), None) => return,
            (Edge::Exit(_), Some(depth)) => depth + 1,
            (Edge::Entry, Some(depth)) => depth,
            (Edge::Entry, None) => self
                .0
                .iter()
                .rposition(|open| open.stack >= stack)
                .map_or(0, |depth| depth + 1),
        };
        self.0.drain(alive..).for_each(|_| {
            emit(Event::End {
                layer: Layer::Uprobe,
                ending: Some(Ending::Inferred),
            })
        });
        if edge != Edge::Entry {
            self.0.pop();
            emit(Event::End {
                layer: Layer::Uprobe,
                ending: None,
            });
        } else if self.0.len() < MAX_DEPTH - 1 {
            self.0.push(Open {
                function,
                stack,
                returns_to: sample.stack.first_chunk().copied(),
            });
            emit(Event::Begin {
                layer: Layer::Uprobe,
                name: function,
            });
        }
    }

    /// The sample's stack with the true return addresses, if any may have been replaced.
    pub fn mend(&self, sample: &Sample) -> Option<Vec<u8>> {
        let start = sample.registers.filter(|_| !self.0.is_empty())?[STACK];
        let mut stack = sample.stack.to_vec();
        for open in self.0.iter().rev() {
            let slot = stack
                .get_mut(open.stack.wrapping_sub(start) as usize..)
                .and_then(<[u8]>::first_chunk_mut);
            slot.zip(open.returns_to)
                .into_iter()
                .for_each(|(slot, word)| *slot = word);
        }
        Some(stack)
    }
}
