//! The stacks of one recording's samples, as symbols.

use rustc_hash::FxHashMap;
use taillight_recording::{Definitions, FrameId, StackId};

use crate::dataset::catalog::{Catalog, Entry, Symbol, SymbolMap};

/// Frames that are followed. No recorder writes as many.
const DEEPEST: usize = 4096;

pub(crate) struct Frame {
    /// The innermost inlined function first, each with its source line.
    pub functions: Vec<(Symbol, Option<String>)>,
    pub system_call: Option<String>,
    pub in_kernel: bool,
}

#[derive(Default)]
pub(crate) struct StackMap {
    frames: FxHashMap<FrameId, Frame>,
    /// Each stack's caller and frame, and whether it reaches its thread's first function.
    stacks: FxHashMap<StackId, (Option<StackId>, FrameId, bool)>,
}

static UNKNOWN: std::sync::LazyLock<Frame> = std::sync::LazyLock::new(|| Frame {
    functions: vec![(Symbol::UNKNOWN, None)],
    system_call: None,
    in_kernel: false,
});

impl StackMap {
    pub fn new(definitions: &Definitions, symbols: &SymbolMap, catalog: &mut Catalog) -> Self {
        let mut map = Self::default();
        for frame in definitions.frames.values() {
            let module = frame.module.and_then(|id| definitions.modules.get(&id));
            let place = definitions
                .frame_names
                .get(&frame.id)
                .filter(|place| !place.functions.is_empty());
            let functions = match place {
                Some(place) => place
                    .functions
                    .iter()
                    .map(|spot| (symbols.get(spot.function), spot.source.clone()))
                    .collect(),
                None => vec![(
                    module.map_or(Symbol::UNKNOWN, |_| {
                        catalog.intern(Entry::unnamed(module, frame.address))
                    }),
                    None,
                )],
            };
            let system_call = place.and_then(|place| place.system_call.clone());
            map.frames.insert(
                frame.id,
                Frame {
                    functions,
                    system_call,
                    in_kernel: module.is_some_and(|it| it.kernel),
                },
            );
        }
        for stack in definitions.stacks.values() {
            let is_complete = stack
                .caller
                .map_or(!stack.cut, |caller| map.is_complete(caller));
            map.stacks
                .insert(stack.id, (stack.caller, stack.frame, is_complete));
        }
        map
    }

    pub fn is_complete(&self, stack: StackId) -> bool {
        self.stacks.get(&stack).is_some_and(|it| it.2)
    }

    /// The innermost first. There is at least one.
    pub fn frames(&self, stack: StackId) -> impl Iterator<Item = &Frame> {
        let chain = std::iter::successors(Some(stack), |stack| self.stacks.get(stack)?.0);
        chain.take(DEEPEST).map(|stack| {
            self.stacks
                .get(&stack)
                .and_then(|it| self.frames.get(&it.1))
                .unwrap_or(&UNKNOWN)
        })
    }

    /// The innermost first, with the inlined ones.
    pub fn symbols(&self, stack: StackId) -> impl Iterator<Item = Symbol> {
        self.frames(stack)
            .flat_map(|frame| frame.functions.iter().map(|function| function.0))
    }

    pub fn leaf(&self, stack: StackId) -> Symbol {
        self.symbols(stack).next().unwrap_or(Symbol::UNKNOWN)
    }
}
