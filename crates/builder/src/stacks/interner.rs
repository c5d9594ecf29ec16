//! Gives each distinct stack an id.
//!
//! A stack is defined as its innermost frame and the stack of its caller. Stacks thus form a tree,
//! and stacks with the same outer frames share those definitions.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use taillight_perf::record::Sample;
use taillight_recording::{Definition, FrameId, FunctionId, Stack, StackId};
use taillight_symbols::unwind::StopReason;

use super::address::lookup_addresses;
use super::frames::{FrameTable, UnwindContext};
use super::unwinder::Unwinder;
use crate::address_space::{AddressSpace, Code};
use crate::builder::RecordingBuilder;
use crate::symbolizer::Symbolizer;

/// When any cache has this many entries, all are emptied. Frames and stacks are then defined again
/// under new ids, which costs room in the file and no accuracy.
const MAX_CACHE_ENTRIES: usize = 1 << 19;
/// A word of a chain key has a file address in this many low bits, and a module id above.
const FILE_ADDRESS_BITS: u32 = 48;

/// What lies beyond a frame, towards the start of the thread.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Caller {
    Stack(StackId),
    /// The frame is the thread's first.
    Root,
    /// The frame has callers, but unwinding did not reach them.
    Cut,
}

/// The result of unwinding a sample.
pub struct UnwoundStack {
    pub id: StackId,
    /// Why the stack has no more frames.
    pub stop_reason: StopReason,
}

/// Turns samples and call chains into stack ids, and defines each new frame and stack.
pub struct StackInterner {
    builder: Arc<RecordingBuilder>,
    unwinder: Unwinder,
    stacks: FxHashMap<(Caller, FrameId), StackId>,
    next_id: u32,
    /// Imported call chains, keyed independently of load addresses. The ranks of an MPI job have
    /// mostly the same chains, and one look-up here saves two for each frame.
    chains: FxHashMap<Box<[u64]>, StackId>,
    /// A reused buffer for the current key of `chains`.
    chain_key: Vec<u64>,
}

impl StackInterner {
    pub fn new(builder: Arc<RecordingBuilder>, symbolizer: Symbolizer) -> Self {
        Self {
            unwinder: Unwinder::new(FrameTable::new(builder.clone(), symbolizer)),
            builder,
            stacks: FxHashMap::default(),
            next_id: 0,
            chains: FxHashMap::default(),
            chain_key: Vec::new(),
        }
    }

    /// Unwinds a perf sample.
    pub fn intern(&mut self, sample: &Sample, context: UnwindContext) -> UnwoundStack {
        self.start_stack();
        let stop_reason = self.unwinder.unwind(sample, context);
        self.unwinder.fold_runtime_frames();
        let id = self.intern_path(match stop_reason {
            StopReason::Complete => Caller::Root,
            _ => Caller::Cut,
        });
        UnwoundStack { id, stop_reason }
    }

    /// The lookup addresses in the sampled process of the last stack, innermost first.
    pub fn user_addresses(&self) -> &[u64] {
        &self.unwinder.user_addresses
    }

    /// The id of a stack that another tool has unwound. `chain` is an instruction pointer, and then
    /// return addresses. `is_cut` says that the tool dropped the outermost frames.
    ///
    /// Panics if `chain` is empty.
    pub fn intern_addresses(
        &mut self,
        chain: &[u64],
        is_cut: bool,
        context: UnwindContext,
    ) -> StackId {
        self.start_stack();
        let is_cacheable = !is_cut && self.build_chain_key(chain, context.space);
        if is_cacheable && let Some(&stack) = self.chains.get(&self.chain_key[..]) {
            return stack;
        }
        let mut outermost_has_caller = false;
        for (depth, address) in lookup_addresses(chain.iter().copied()).enumerate() {
            let frame = self.unwinder.push_user(address, context);
            if depth + 1 == chain.len() {
                outermost_has_caller = match &frame.rule {
                    Some(rule) => !rule.is_outermost(),
                    // An unmapped address means that the tool's unwinder went wrong.
                    None => context.space.find(address).is_none(),
                };
            }
        }
        let stack = self.intern_path(if is_cut || outermost_has_caller {
            Caller::Cut
        } else {
            Caller::Root
        });
        if is_cacheable {
            self.chains.insert(self.chain_key[..].into(), stack);
        }
        stack
    }

    /// The id of the stack of `functions`, innermost first. Panics if there are no functions.
    pub fn intern_functions(&mut self, functions: impl IntoIterator<Item = FunctionId>) -> StackId {
        self.start_stack();
        for function in functions {
            self.unwinder.push_function(function);
        }
        self.intern_path(Caller::Root)
    }

    fn start_stack(&mut self) {
        if self.unwinder.frames.len() >= MAX_CACHE_ENTRIES
            || self.stacks.len() >= MAX_CACHE_ENTRIES
            || self.chains.len() >= MAX_CACHE_ENTRIES
        {
            self.unwinder.frames.clear();
            self.stacks = FxHashMap::default();
            self.chains = FxHashMap::default();
        }
        self.unwinder.path.clear();
        self.unwinder.user_addresses.clear();
    }

    /// Fills `chain_key` with one word for each address of `chain`. Returns false if an address is in
    /// no file, or does not fit in a word.
    fn build_chain_key(&mut self, chain: &[u64], space: &AddressSpace) -> bool {
        self.chain_key.clear();
        // Neighbouring frames are mostly in one mapping, so the last mapping is remembered, with the
        // number that turns its run-time addresses into words.
        let mut mapped = 0..0;
        let mut address_to_word = 0;
        for address in lookup_addresses(chain.iter().copied()) {
            if !mapped.contains(&address) {
                let Some(mapping) = space.mapping_at(address) else {
                    return false;
                };
                let Code::File { file, bias, module } = &*mapping.code else {
                    return false;
                };
                let module = u64::from(module.get_or_init(|| self.builder.module(file)).0);
                let file_end = mapping.addresses.end.wrapping_sub(*bias);
                if module > u16::MAX.into() || file_end >= 1 << FILE_ADDRESS_BITS {
                    return false;
                }
                mapped = mapping.addresses.clone();
                address_to_word = (module << FILE_ADDRESS_BITS).wrapping_sub(*bias);
            }
            self.chain_key.push(address.wrapping_add(address_to_word));
        }
        true
    }

    /// The id of the stack that the unwinder has collected. `caller` lies beyond its outermost frame.
    fn intern_path(&mut self, mut caller: Caller) -> StackId {
        for &frame in self.unwinder.path.iter().rev() {
            let id = *self.stacks.entry((caller, frame)).or_insert_with(|| {
                let id = StackId(self.next_id);
                self.next_id += 1;
                self.builder.define(Definition::Stack(Stack {
                    id,
                    caller: caller.stack(),
                    frame,
                    cut: caller == Caller::Cut,
                }));
                id
            });
            caller = Caller::Stack(id);
        }
        caller.stack().expect("a stack has a frame")
    }
}

impl Caller {
    fn stack(self) -> Option<StackId> {
        match self {
            Self::Stack(id) => Some(id),
            Self::Root | Self::Cut => None,
        }
    }
}
