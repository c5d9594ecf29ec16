//! All the sampled stacks of a recording, in little memory.
//!
//! A stack is one frame on top of its caller's stack, so a program with many distinct deep stacks
//! has millions. Writers number stacks from 0, and the table then is an array. Only a damaged file
//! has stacks that need the map.

use std::collections::BTreeMap;

use super::ids::{FrameId, StackId};
use super::sampling::Stack;

#[derive(Clone, Copy, Debug)]
struct Node {
    /// Meaningful only if `has_caller`.
    caller: StackId,
    frame: FrameId,
    has_caller: bool,
    cut: bool,
    /// Whether the chain of callers reaches the thread's first function.
    is_complete: bool,
}

impl Node {
    fn stack(self, id: StackId) -> Stack {
        Stack {
            id,
            caller: self.has_caller.then_some(self.caller),
            frame: self.frame,
            cut: self.cut,
        }
    }
}

/// Stacks by id.
#[derive(Clone, Debug, Default)]
pub struct StackTable {
    /// The stacks whose ids run from 0 without a gap.
    dense: Vec<Node>,
    /// The stacks after the first missing id.
    sparse: BTreeMap<StackId, Node>,
}

impl StackTable {
    /// Ignores a stack whose caller does not have a lower id, so no chain of callers is a loop.
    pub fn insert(&mut self, stack: Stack) {
        if stack.caller >= Some(stack.id) {
            return;
        }
        let node = Node {
            caller: stack.caller.unwrap_or_default(),
            frame: stack.frame,
            has_caller: stack.caller.is_some(),
            cut: stack.cut,
            is_complete: stack
                .caller
                .map_or(!stack.cut, |caller| self.is_complete(caller)),
        };
        let index = stack.id.0 as usize;
        if index < self.dense.len() {
            self.dense[index] = node;
        } else if index == self.dense.len() {
            self.sparse.remove(&stack.id);
            self.dense.push(node);
        } else {
            self.sparse.insert(stack.id, node);
        }
    }

    #[inline]
    fn node(&self, id: StackId) -> Option<&Node> {
        self.dense
            .get(id.0 as usize)
            .or_else(|| self.sparse.get(&id))
    }

    #[inline]
    pub fn get(&self, id: &StackId) -> Option<Stack> {
        self.node(*id).map(|node| node.stack(*id))
    }

    /// Whether the stack reaches its thread's first function.
    pub fn is_complete(&self, id: StackId) -> bool {
        self.node(id).is_some_and(|node| node.is_complete)
    }

    /// In order of id, so each comes after its caller.
    pub fn stacks(&self) -> impl Iterator<Item = Stack> {
        let dense = (0..).map(StackId).zip(&self.dense);
        let sparse = self.sparse.iter().map(|(&id, node)| (id, node));
        dense.chain(sparse).map(|(id, node)| node.stack(id))
    }

    /// As [`Self::stacks`].
    pub fn into_stacks(self) -> impl Iterator<Item = Stack> {
        let dense = (0..).map(StackId).zip(self.dense);
        dense.chain(self.sparse).map(|(id, node)| node.stack(id))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_missing_caller_makes_a_stack_incomplete_and_a_loop_is_refused() {
        let mut table = StackTable::default();
        for (id, caller) in [
            (0, None),
            (1, Some(0)),
            (3, Some(2)),
            (4, Some(4)),
            (u32::MAX, Some(1)),
        ] {
            table.insert(Stack {
                id: StackId(id),
                caller: caller.map(StackId),
                ..Stack::default()
            });
        }
        let ids: Vec<_> = table.stacks().map(|stack| stack.id.0).collect();
        assert_eq!(ids, [0, 1, 3, u32::MAX]);
        let complete = [1, 3, u32::MAX].map(|id| table.is_complete(StackId(id)));
        assert_eq!(complete, [true, false, true]);
    }
}
