//! Unwinds samples, and gives each distinct frame and stack an id. No stack memory reaches the file.

use std::collections::hash_map::Entry;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use taillight_perf::record::Sample;
use taillight_recording::{
    Definition, Frame, FrameId, FrameName, FunctionId, ModuleId, SourceFunction, Stack, StackId,
};
use taillight_symbols::FileAddress;
use taillight_symbols::unwind::register::{FRAME, INSTRUCTION, STACK};
use taillight_symbols::unwind::{Registers, Rule, StackCopy, StopReason};

use crate::address_space::{AddressSpace, Code};
use crate::builder::RecordingBuilder;
use crate::symbolizer::{JIT, KERNEL, SymbolRequest, Symbolizer};

const DEEPEST: usize = 1024;
/// With this many frames or stacks the tables start afresh. That costs room in the file, and no accuracy.
const MOST_REMEMBERED: usize = 1 << 19;
/// The loader's first instructions have no unwind information.
const ENTRY_CODE_BYTES: u64 = 128;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Owner {
    Kernel,
    File(ModuleId),
    Generated(u32),
    /// Its address is a function's id.
    Named,
    Nobody,
}

struct Known {
    id: FrameId,
    /// It is large, and most look-ups are for the id alone.
    rule: Option<Box<Rule>>,
    /// Whether it is in a file, and whether that is where a thread begins.
    in_file: bool,
    is_entry: bool,
    named_thoroughly: bool,
}

/// A sample's process, and how much care its frames get.
#[derive(Clone, Copy)]
pub struct UnwindContext<'a> {
    pub pid: u32,
    pub space: &'a AddressSpace,
    pub thorough: bool,
}

pub struct StackInterner {
    builder: Arc<RecordingBuilder>,
    symbolizer: Symbolizer,
    frames: FxHashMap<(Owner, u64), Known>,
    /// By the caller, or else by whether the stack is cut, and the frame.
    stacks: FxHashMap<(Result<StackId, bool>, FrameId), StackId>,
    /// Whole chains of addresses in files, each with its module in the top bits. A job's ranks have mostly the same ones.
    chains: FxHashMap<Box<[u64]>, StackId>,
    chain: Vec<u64>,
    next_ids: (u32, u32),
    /// The sample at hand, innermost first.
    path: Vec<FrameId>,
    by_frame_pointer: Rule,
    at_entry: Rule,
}

/// A return address may be past the end of its function, so a caller is known by the byte before.
fn addresses(chain: &[[u8; 8]]) -> impl Iterator<Item = u64> {
    chain
        .iter()
        .enumerate()
        .map(|(depth, word)| u64::from_ne_bytes(*word).wrapping_sub((depth > 0).into()))
}

impl StackInterner {
    pub fn new(builder: Arc<RecordingBuilder>, symbolizer: Symbolizer) -> Self {
        let (frames, stacks, chains, chain, next_ids, path) = Default::default();
        Self {
            builder,
            symbolizer,
            frames,
            stacks,
            chains,
            chain,
            next_ids,
            path,
            by_frame_pointer: Rule::by_frame_pointer(),
            at_entry: Rule::at_entry(),
        }
    }

    fn begin(&mut self) {
        if self
            .frames
            .len()
            .max(self.stacks.len())
            .max(self.chains.len())
            >= MOST_REMEMBERED
        {
            (self.frames, self.stacks, self.chains) = Default::default();
        }
        self.path.clear();
    }

    /// The sample's stack, and why it ends where it does.
    pub fn intern(&mut self, sample: &Sample, scene: UnwindContext) -> (StackId, StopReason) {
        self.begin();
        for address in addresses(sample.kernel_frames) {
            self.push(None, address, scene);
        }
        let end = match sample.registers {
            Some(registers) => self.unwind(registers, sample, scene),
            None if !sample.user_frames.is_empty() => {
                let key = self.push(
                    Some(scene.space),
                    u64::from_ne_bytes(sample.user_frames[0]),
                    scene,
                );
                // The chain skips the caller of a function that has no frame.
                if sample.user_frames.len() > 1
                    && self.frames[&key]
                        .rule
                        .as_ref()
                        .is_some_and(|it| !it.has_frame_pointer())
                {
                    self.push(Some(scene.space), 0, scene);
                }
                self.follow_frame_pointers(sample.user_frames, scene)
            }
            // An ending thread has nothing left but its kernel stack.
            None if !self.path.is_empty() => StopReason::Complete,
            None => {
                self.push(
                    (!sample.in_kernel).then_some(scene.space),
                    sample.address,
                    scene,
                );
                StopReason::TooDeep
            }
        };
        (self.finish(end != StopReason::Complete), end)
    }

    /// The stack that another tool has unwound: an instruction, and then return addresses. There must be one.
    pub fn intern_addresses(
        &mut self,
        chain: &[u64],
        is_cut: bool,
        scene: UnwindContext,
    ) -> StackId {
        self.begin();
        let addresses = || {
            chain
                .iter()
                .enumerate()
                .map(|(depth, address)| address.wrapping_sub((depth > 0).into()))
        };
        let is_in_files = !is_cut && self.relocate(addresses(), scene.space).is_some();
        if let Some(&stack) = self.chains.get(&self.chain[..]).filter(|_| is_in_files) {
            return stack;
        }
        let last = addresses()
            .map(|address| self.push(Some(scene.space), address, scene))
            .fold(None, |_, key| Some(key));
        let has_caller = last.is_some_and(|key| {
            key.0 == Owner::Nobody
                || self.frames[&key]
                    .rule
                    .as_ref()
                    .is_some_and(|rule| !rule.is_outermost())
        });
        let stack = self.finish(is_cut || has_caller);
        self.chains
            .extend(is_in_files.then(|| (self.chain[..].into(), stack)));
        stack
    }

    /// Fills in `chain`, unless an address is in no file.
    fn relocate(
        &mut self,
        addresses: impl Iterator<Item = u64>,
        space: &AddressSpace,
    ) -> Option<()> {
        self.chain.clear();
        let (mut mapped, mut shift) = (0..0, 0);
        for address in addresses {
            if !mapped.contains(&address) {
                let (extent, Code::File { file, bias, module }) = space.mapping_at(address)? else {
                    return None;
                };
                let module =
                    u16::try_from(module.get_or_init(|| self.builder.module(file)).0).ok()?;
                (extent.end.wrapping_sub(*bias) < 1 << 48).then_some(())?;
                (mapped, shift) = (extent, (u64::from(module) << 48).wrapping_sub(*bias));
            }
            self.chain.push(address.wrapping_add(shift));
        }
        Some(())
    }

    /// The stack of these functions, innermost first. There must be one.
    pub fn intern_functions(&mut self, functions: impl IntoIterator<Item = FunctionId>) -> StackId {
        self.begin();
        for function in functions {
            let known = self
                .frames
                .entry((Owner::Named, function.0.into()))
                .or_insert_with(|| {
                    let id = FrameId(self.next_ids.0);
                    self.next_ids.0 += 1;
                    self.builder.define(Definition::Frame(Frame {
                        id,
                        module: None,
                        address: 0,
                    }));
                    self.builder.define(Definition::FrameName(FrameName {
                        frame: id,
                        functions: vec![SourceFunction {
                            function,
                            source: None,
                        }],
                        system_call: None,
                    }));
                    Known {
                        id,
                        rule: None,
                        in_file: false,
                        is_entry: false,
                        named_thoroughly: true,
                    }
                });
            self.path.push(known.id);
        }
        self.finish(false)
    }

    fn finish(&mut self, is_cut: bool) -> StackId {
        let mut caller = Err(is_cut);
        for &frame in self.path.iter().rev() {
            caller = Ok(*self.stacks.entry((caller, frame)).or_insert_with(|| {
                let id = StackId(self.next_ids.1);
                self.next_ids.1 += 1;
                self.builder.define(Definition::Stack(Stack {
                    id,
                    caller: caller.ok(),
                    frame,
                    cut: caller == Err(true),
                }));
                id
            }));
        }
        caller.expect("a path has a frame")
    }

    fn unwind(
        &mut self,
        mut registers: Registers,
        sample: &Sample,
        scene: UnwindContext,
    ) -> StopReason {
        let (memory, first_frame_pointer) = (
            StackCopy {
                start: registers[STACK],
                bytes: sample.stack,
            },
            registers[FRAME],
        );
        let mut is_exact = true;
        for depth in 0..DEEPEST {
            let address = registers[INSTRUCTION].wrapping_sub((!is_exact).into());
            if depth > 0 && scene.space.find(address).is_none() {
                return StopReason::BadRule;
            }
            let key = self.push(Some(scene.space), address, scene);
            let known = &self.frames[&key];
            let returns_to_code = || {
                let mut caller = registers;
                self.at_entry.step(&mut caller, &memory).is_ok()
                    && scene.space.find(caller[INSTRUCTION]).is_some()
            };
            let rule = match &known.rule {
                Some(rule) => &**rule,
                None if known.is_entry => return StopReason::Complete,
                None if known.in_file && is_exact && returns_to_code() => &self.at_entry,
                None => &self.by_frame_pointer,
            };
            // The kernel's walk starts at this frame, and goes further than the copy of the stack.
            if sample.user_frames.len() > 1
                && rule.has_frame_pointer()
                && registers[FRAME] == first_frame_pointer
            {
                return self.follow_frame_pointers(sample.user_frames, scene);
            }
            is_exact = rule.is_signal_frame;
            if let Err(lost) = rule.step(&mut registers, &memory) {
                return if known.rule.is_some() {
                    lost
                } else {
                    StopReason::BadRule
                };
            }
        }
        StopReason::TooDeep
    }

    /// Takes the chain for as long as unwind information says that it can be believed.
    fn follow_frame_pointers(&mut self, chain: &[[u8; 8]], scene: UnwindContext) -> StopReason {
        for address in addresses(chain).skip(1) {
            let Some(code) = scene.space.find(address) else {
                break;
            };
            let key = self.push(Some(scene.space), address, scene);
            let known = &self.frames[&key];
            if known.is_entry || known.rule.as_deref().is_some_and(Rule::is_outermost) {
                return StopReason::Complete;
            }
            if known
                .rule
                .as_ref()
                .is_some_and(|rule| !rule.has_frame_pointer())
            {
                let is_base = matches!(code, Code::File { file, .. } if file.starts_threads_at(FileAddress(key.1)));
                return if is_base {
                    StopReason::Complete
                } else {
                    StopReason::BadRule
                };
            }
        }
        StopReason::BadRule
    }

    /// Adds the frame at `address` of `space`, or with none of the kernel, and returns its key.
    fn push(
        &mut self,
        space: Option<&AddressSpace>,
        address: u64,
        scene: UnwindContext,
    ) -> (Owner, u64) {
        let code = space.and_then(|space| space.find(address));
        let key @ (owner, address) = match code {
            Some(Code::File { file, bias, module }) => (
                Owner::File(*module.get_or_init(|| self.builder.module(file))),
                FileAddress::from_run_time(address, *bias).0,
            ),
            Some(Code::Generated(_)) => (Owner::Generated(scene.pid), address),
            None if space.is_none() => (Owner::Kernel, address),
            None => (Owner::Nobody, 0),
        };
        let (known, is_new) = match self.frames.entry(key) {
            Entry::Occupied(entry) => (entry.into_mut(), false),
            Entry::Vacant(entry) => {
                let id = FrameId(self.next_ids.0);
                self.next_ids.0 += 1;
                let frame = match owner {
                    Owner::Kernel => Frame {
                        id,
                        module: Some(self.builder.fileless_module(KERNEL, true)),
                        address: 0,
                    },
                    Owner::File(module) => Frame {
                        id,
                        module: Some(module),
                        address,
                    },
                    Owner::Generated(_) => Frame {
                        id,
                        module: Some(self.builder.fileless_module(JIT, false)),
                        address,
                    },
                    Owner::Named | Owner::Nobody => Frame {
                        id,
                        module: None,
                        address,
                    },
                };
                self.builder.define(Definition::Frame(frame));
                let file = if let Some(Code::File { file, .. }) = code {
                    Some(file)
                } else {
                    None
                };
                let entry_point = file
                    .and_then(|file| Some(file.binary.as_ref().ok()?.entry_point().0))
                    .filter(|&it| it != 0);
                let rule = file
                    .and_then(|file| file.unwind_rule(FileAddress(address)))
                    .map(Box::new);
                let is_entry = rule.is_none()
                    && entry_point.is_some_and(|it| address.wrapping_sub(it) < ENTRY_CODE_BYTES);
                (
                    entry.insert(Known {
                        id,
                        rule,
                        in_file: file.is_some(),
                        is_entry,
                        named_thoroughly: false,
                    }),
                    true,
                )
            }
        };
        let (frame, thorough) = (known.id, scene.thorough);
        if is_new || (known.in_file && thorough && !known.named_thoroughly) {
            known.named_thoroughly = thorough;
            match code {
                Some(Code::File { file, .. }) => self.symbolizer.ask(SymbolRequest::InFile {
                    frame,
                    file: file.clone(),
                    address: FileAddress(address),
                    thorough,
                }),
                Some(Code::Generated(map)) => self.symbolizer.ask(SymbolRequest::InJit {
                    frame,
                    map: map.clone(),
                    address,
                }),
                None if owner == Owner::Kernel => self
                    .symbolizer
                    .ask(SymbolRequest::InKernel { frame, address }),
                None => {}
            }
        }
        self.path.push(frame);
        key
    }
}
