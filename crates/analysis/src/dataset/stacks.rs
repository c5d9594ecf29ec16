//! The sampled stacks of one recording, as symbols.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use taillight_recording::{Definitions, FrameId, StackId, StackTable};

use super::catalog::{Catalog, CatalogEntry, Symbol, SymbolMap};

/// How many frames of a stack are followed. No recorder writes as many.
const MOST_FRAMES: usize = 4096;

/// One level of a sampled stack.
pub struct Frame {
    /// The functions that the instruction is in, the innermost inlined one first. There is at least one.
    pub functions: Vec<FrameFunction>,
    /// Set if the frame is just after a system call instruction. Empty if the call is not known.
    pub system_call: Option<String>,
    pub in_kernel: bool,
}

/// A function that a frame is in.
pub struct FrameFunction {
    pub symbol: Symbol,
    /// The line in that function, as `file:line`.
    pub line: Option<String>,
}

impl Frame {
    fn of_symbol(symbol: Symbol, in_kernel: bool) -> Self {
        Self {
            functions: vec![FrameFunction { symbol, line: None }],
            system_call: None,
            in_kernel,
        }
    }

    /// The innermost function, which may be an inlined one.
    pub fn innermost(&self) -> Symbol {
        self.functions[0].symbol
    }

    /// The innermost first.
    pub fn symbols(&self) -> impl Iterator<Item = Symbol> {
        self.functions.iter().map(|function| function.symbol)
    }
}

/// Turns a sample's stack id into frames and symbols.
pub struct StackMap {
    stacks: Arc<StackTable>,
    frames: FxHashMap<FrameId, Frame>,
    /// Stands for a stack or a frame whose definition was damaged.
    unknown: Frame,
}

impl Default for StackMap {
    fn default() -> Self {
        Self {
            stacks: Arc::default(),
            frames: FxHashMap::default(),
            unknown: Frame::of_symbol(Symbol::UNKNOWN, false),
        }
    }
}

impl StackMap {
    /// Adds a symbol to `catalog` for each frame that has a module and no name.
    pub(crate) fn new(
        definitions: &Definitions,
        symbols: &SymbolMap,
        catalog: &mut Catalog,
    ) -> Self {
        let mut map = Self::default();
        let all = definitions.frames.keys().copied();
        map.update(definitions, symbols, catalog, all);
        map
    }

    /// Takes the stacks of `definitions`, and names the `changed` frames again.
    pub(super) fn update(
        &mut self,
        definitions: &Definitions,
        symbols: &SymbolMap,
        catalog: &mut Catalog,
        changed: impl Iterator<Item = FrameId>,
    ) {
        self.stacks = definitions.stacks.clone();
        for frame in changed.filter_map(|id| definitions.frames.get(&id)) {
            let module = frame.module.and_then(|id| definitions.modules.get(&id));
            let in_kernel = module.is_some_and(|module| module.kernel);
            let named = match definitions.frame_names.get(&frame.id) {
                Some(name) if !name.functions.is_empty() => {
                    let functions = name.functions.iter().map(|function| FrameFunction {
                        symbol: symbols.get(function.function),
                        line: function.source.clone(),
                    });
                    Frame {
                        functions: functions.collect(),
                        system_call: name.system_call.clone(),
                        in_kernel,
                    }
                }
                _ if module.is_some() => Frame::of_symbol(
                    catalog.intern(CatalogEntry::unnamed(module, frame.address)),
                    in_kernel,
                ),
                _ => Frame::of_symbol(Symbol::UNKNOWN, in_kernel),
            };
            for function in &named.functions {
                catalog.note_line(
                    function.symbol,
                    function.line.as_deref().unwrap_or_default(),
                );
            }
            self.frames.insert(frame.id, named);
        }
    }

    /// Stops sharing the table of stacks until the next update, so that adding a stack does not copy it.
    pub(super) fn release_stacks(&mut self) {
        self.stacks = Arc::default();
    }

    /// Whether the stack reaches its thread's first function.
    pub fn is_complete(&self, stack: StackId) -> bool {
        self.stacks.is_complete(stack)
    }

    /// The innermost first. There is at least one.
    pub fn frames(&self, stack: StackId) -> impl Iterator<Item = &Frame> {
        let mut next = Some(stack);
        let frames = std::iter::from_fn(move || {
            let stack = self.stacks.get(&next?);
            next = stack.and_then(|stack| stack.caller);
            let frame = stack.and_then(|stack| self.frames.get(&stack.frame));
            Some(frame.unwrap_or(&self.unknown))
        });
        frames.take(MOST_FRAMES)
    }

    /// The innermost first, inlined functions included.
    pub fn symbols(&self, stack: StackId) -> impl Iterator<Item = Symbol> {
        self.frames(stack).flat_map(Frame::symbols)
    }

    /// The function that the sample landed in.
    pub fn leaf(&self, stack: StackId) -> Symbol {
        self.symbols(stack).next().unwrap_or(Symbol::UNKNOWN)
    }
}
