//! The patched functions that one process has called, and the states that tell their stubs what to record.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use rustc_hash::{FxHashMap, FxHashSet};
use taillight_recording::FunctionId;
use taillight_runtime::abi::{COUNT_SLOTS, Memory, StubState, mute_level};

use super::group::Group;
use crate::tracing::stubs::StubFunction;

/// A patched function of one process.
pub struct CalledStub {
    pub function: StubFunction,
    pub id: FunctionId,
    pub group: u32,
    /// Where its calls are counted while it is muted, or 0 if it never was.
    pub count_slot: u16,
    /// Whether it asks a DPDK queue for a burst.
    pub is_poll: bool,
}

#[derive(Default)]
pub struct StubSites {
    /// By group: calls that its stubs still recorded after the group was muted, before their states were
    /// updated. These calls are added to the group's count, and are not timed.
    pub late_calls: FxHashMap<u32, u64>,
    functions: Vec<CalledStub>,
    /// Indices in `functions`, by first site.
    indices: FxHashMap<u32, usize>,
    /// Indices in `functions`, in the order of their slots.
    counted: Vec<usize>,
    /// The index in `functions` of each tail call's callee, by the call's index in the table of sites.
    pub tail_callees: FxHashMap<usize, usize>,
    /// The first sites of the functions that the patcher has yet to be asked to remove.
    pub newly_removed: FxHashSet<u32>,
}

impl StubSites {
    pub fn get(&self, index: usize) -> &CalledStub {
        &self.functions[index]
    }

    pub fn index_of(&self, function: &StubFunction) -> Option<usize> {
        self.indices.get(&function.sites().start).copied()
    }

    pub fn add(
        &mut self,
        function: StubFunction,
        id: FunctionId,
        group: u32,
        is_poll: bool,
    ) -> usize {
        self.indices
            .insert(function.sites().start, self.functions.len());
        self.functions.push(CalledStub {
            function,
            id,
            group,
            count_slot: 0,
            is_poll,
        });
        self.functions.len() - 1
    }

    /// The functions that have a count slot, in the order of their slots.
    pub fn counted(&self) -> impl ExactSizeIterator<Item = &CalledStub> {
        self.counted.iter().map(|&index| &self.functions[index])
    }

    /// Gives a function a slot, if it has none. Returns `false` if none is left.
    pub fn start_counting(&mut self, index: usize) -> bool {
        let called = &mut self.functions[index];
        if called.count_slot == 0 && self.counted.len() + 1 < COUNT_SLOTS {
            self.counted.push(index);
            called.count_slot = self.counted.len() as u16;
        }
        called.count_slot != 0
    }

    pub fn remove(&mut self, index: usize) {
        let function = &self.functions[index].function;
        function.note_removal();
        self.newly_removed.insert(function.sites().start);
    }

    /// Sets each site's mute level to what `choose` makes of its current level and its group's.
    pub fn update_states(&self, groups: &[Group], memory: Memory, choose: fn(u32, u32) -> u32) {
        for called in &self.functions {
            let wanted = groups[called.group as usize].mute_level.latest();
            let sites = called.function.sites();
            let states = memory
                .stub_states()
                .iter()
                .skip(sites.start as usize)
                .take(sites.len());
            for (position, state) in states.enumerate() {
                let current = state.load(Relaxed);
                let current_level = StubState::unpack(current)
                    .mute_level
                    .max(mute_level::TRACED);
                let mute_level = choose(current_level, wanted);
                // A store would take the cache line from the threads that read it.
                if mute_level != current_level {
                    // The first site is the entry's.
                    let count_slot = if position == 0 { called.count_slot } else { 0 };
                    state.store(
                        StubState {
                            mute_level,
                            count_slot,
                        }
                        .pack(),
                        SeqCst,
                    );
                }
            }
        }
    }
}
