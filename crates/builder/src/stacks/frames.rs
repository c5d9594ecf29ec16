//! Gives each distinct frame an id, and caches its unwind rule.
//!
//! A frame in a file is identified by its module and file address, so processes that load the file
//! at different addresses share the frame. A new frame is defined at once, and named later by the
//! symbolizer's thread.

use std::collections::hash_map::Entry;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use taillight_recording::{Definition, Frame, FrameId, FunctionId, ModuleId};
use taillight_symbols::FileAddress;
use taillight_symbols::unwind::Rule;

use super::owner::Owner;
use crate::added_code::{AddedCode, Unpatched};
use crate::address_space::{AddressSpace, Code};
use crate::builder::RecordingBuilder;
use crate::modules::ModuleFile;
use crate::symbolizer::{Detail, JIT, KERNEL, SymbolRequest, Symbolizer};

/// How far the start-up code reaches past an ELF entry point. The dynamic loader's start-up code has
/// no unwind information.
const STARTUP_CODE_BYTES: u64 = 128;

/// The name of the one frame that stands for all the work of Taillight's runtime.
const RUNTIME: &str = "[taillight]";

/// The process that a sample was taken in, and how fully to name the sample's frames.
#[derive(Clone, Copy)]
pub struct UnwindContext<'a> {
    pub pid: u32,
    pub space: &'a AddressSpace,
    /// `None` if no recorder has added code to the process.
    pub added: Option<&'a AddedCode>,
    pub detail: Detail,
}

impl UnwindContext<'_> {
    /// `None` unless `address` is in a stub.
    pub(super) fn unpatched(&self, address: u64) -> Option<Unpatched> {
        self.added_at(address)?.unpatched(address)
    }

    /// `None` unless `address` is in an injected runtime.
    pub fn injected_runtime_at(&self, address: u64) -> Option<Arc<Code>> {
        self.added_at(address)?.runtime_at(address)
    }

    /// The table of added code, unless `address` is in a file. The table is shared by all processes, and
    /// another process may have stubs where this one has a file.
    fn added_at(&self, address: u64) -> Option<&AddedCode> {
        let added = self.added?;
        let is_in_file = matches!(self.space.find(address), Some(Code::File { .. }));
        (!is_in_file).then_some(added)
    }
}

/// What makes two frames the same frame.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum FrameKey {
    Kernel {
        address: u64,
    },
    File {
        module: ModuleId,
        address: FileAddress,
    },
    Generated {
        pid: u32,
        address: u64,
    },
    /// A frame from a format that has names and no addresses.
    Function(FunctionId),
    Runtime,
    /// The one frame that stands for every address outside the known mappings.
    Unmapped,
}

/// What is cached about a frame.
pub(super) struct KnownFrame {
    pub id: FrameId,
    /// How to find the caller's registers. Boxed, because a rule is large and most look-ups need
    /// only the id.
    pub rule: Option<Box<Rule>>,
    pub is_in_file: bool,
    /// Whether the frame is in start-up code that has no unwind rule. Such a frame has no caller.
    pub is_startup_code: bool,
    /// The most detail that the symbolizer has been asked for.
    detail: Detail,
}

impl KnownFrame {
    /// Whether unwind information says that the frame's function keeps no frame pointer here.
    pub fn lacks_frame_pointer(&self) -> bool {
        self.rule
            .as_ref()
            .is_some_and(|rule| !rule.has_frame_pointer())
    }
}

/// The frames that have been defined.
pub(super) struct FrameTable {
    known: FxHashMap<FrameKey, KnownFrame>,
    definer: FrameDefiner,
    /// The module of Taillight's runtime, once a frame has been in it.
    runtime: Option<ModuleId>,
}

impl FrameTable {
    pub fn new(builder: Arc<RecordingBuilder>, symbolizer: Symbolizer) -> Self {
        Self {
            known: FxHashMap::default(),
            definer: FrameDefiner {
                builder,
                symbolizer,
                owners: Vec::new(),
            },
            runtime: None,
        }
    }

    pub fn len(&self) -> usize {
        self.known.len()
    }

    /// Frees the cache. A frame that is seen again gets a new id.
    pub fn clear(&mut self) {
        self.known = FxHashMap::default();
    }

    /// The frame at a lookup address in the kernel.
    pub fn kernel_frame(&mut self, address: u64) -> &KnownFrame {
        let definer = &mut self.definer;
        let key = FrameKey::Kernel { address };
        self.known.entry(key).or_insert_with(|| {
            let module = definer.builder.kernel_module(KERNEL);
            // Kernel addresses stay out of the file.
            let frame = definer.define(Some(module), 0, Owner::System);
            definer.symbolizer.ask(SymbolRequest::InKernel {
                frame: frame.id,
                address,
            });
            frame
        })
    }

    /// The frame at a lookup address in the sampled process.
    pub fn user_frame(&mut self, address: u64, context: UnwindContext) -> &KnownFrame {
        let injected = context.injected_runtime_at(address);
        match injected.as_deref().or(context.space.find(address)) {
            Some(Code::File { file, bias, module }) => {
                let module = *module.get_or_init(|| self.definer.builder.module(file));
                let address = FileAddress::from_run_time(address, *bias);
                self.file_frame(file, module, address, context.detail)
            }
            Some(Code::Generated(perf_map)) => {
                let definer = &mut self.definer;
                let pid = context.pid;
                let key = FrameKey::Generated { pid, address };
                self.known.entry(key).or_insert_with(|| {
                    let module = definer.builder.fileless_module(JIT);
                    let frame = definer.define(Some(module), address, Owner::Program);
                    definer.symbolizer.ask(SymbolRequest::InJit {
                        frame: frame.id,
                        perf_map: perf_map.clone(),
                        address,
                    });
                    frame
                })
            }
            None => self
                .known
                .entry(FrameKey::Unmapped)
                .or_insert_with(|| self.definer.define(None, 0, Owner::Program)),
        }
    }

    fn file_frame(
        &mut self,
        file: &Arc<ModuleFile>,
        module: ModuleId,
        address: FileAddress,
        detail: Detail,
    ) -> &KnownFrame {
        let frame = match self.known.entry(FrameKey::File { module, address }) {
            Entry::Occupied(entry) if entry.get().detail >= detail => return entry.into_mut(),
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => {
                let owner = Owner::of(file, address);
                if owner == Owner::Runtime {
                    self.runtime = Some(module);
                }
                let mut frame = self.definer.define(Some(module), address.0, owner);
                frame.rule = file.unwind_rule(address).map(Box::new);
                frame.is_in_file = true;
                frame.is_startup_code = frame.rule.is_none()
                    && (is_near_entry_point(file, address) || file.is_go_stack_end(address));
                entry.insert(frame)
            }
        };
        // The frame is new, or was named in less detail before.
        frame.detail = detail;
        self.definer.symbolizer.ask(SymbolRequest::InFile {
            frame: frame.id,
            file: file.clone(),
            address,
            detail,
        });
        frame
    }

    pub fn owner(&self, frame: FrameId) -> Owner {
        self.definer.owners[frame.0 as usize]
    }

    /// The frame that stands for the runtime's work. `None` until a frame has been in the runtime.
    pub fn runtime_frame(&mut self) -> Option<FrameId> {
        let module = self.runtime?;
        let definer = &mut self.definer;
        let frame = self.known.entry(FrameKey::Runtime).or_insert_with(|| {
            let frame = definer.define(Some(module), 0, Owner::Runtime);
            if let Some(function) = definer.builder.named_function(module, RUNTIME.into()) {
                definer.builder.name_frame(frame.id, function);
            }
            frame
        });
        Some(frame.id)
    }

    /// The frame that stands for `function`, with no address.
    pub fn function_frame(&mut self, function: FunctionId) -> &KnownFrame {
        let definer = &mut self.definer;
        let key = FrameKey::Function(function);
        self.known.entry(key).or_insert_with(|| {
            let frame = definer.define(None, 0, Owner::Program);
            definer.builder.name_frame(frame.id, function);
            frame
        })
    }
}

/// Writes the definitions of new frames.
struct FrameDefiner {
    builder: Arc<RecordingBuilder>,
    symbolizer: Symbolizer,
    /// By frame id.
    owners: Vec<Owner>,
}

impl FrameDefiner {
    /// Defines a frame under the next id, and returns a cache entry with no unwind information.
    fn define(&mut self, module: Option<ModuleId>, address: u64, owner: Owner) -> KnownFrame {
        let id = FrameId(self.owners.len() as u32);
        self.owners.push(owner);
        self.builder.define(Definition::Frame(Frame {
            id,
            module,
            address,
        }));
        KnownFrame {
            id,
            rule: None,
            is_in_file: false,
            is_startup_code: false,
            detail: Detail::Quick,
        }
    }
}

fn is_near_entry_point(file: &ModuleFile, address: FileAddress) -> bool {
    let Ok(binary) = &file.binary else {
        return false;
    };
    // Most libraries have no entry point, which ELF stores as 0.
    let entry_point = binary.entry_point().0;
    entry_point != 0 && address.0.wrapping_sub(entry_point) < STARTUP_CODE_BYTES
}
