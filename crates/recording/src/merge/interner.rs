//! Defines each distinct module, function, sampler, frame and stack of a job once.

use std::hash::Hash;
use std::io::{self, Write};

use rustc_hash::FxHashMap;

use super::id_map::IdMap;
use crate::file::writer::Writer;
use crate::model::definitions::{Definition, Definitions};
use crate::model::ids::{FrameId, FunctionId, ModuleId, SamplerId, StackId};
use crate::model::names::{Function, Module, Source};
use crate::model::sampling::{Frame, FrameName, Role, Sampler, Stack};

#[derive(PartialEq, Eq, Hash)]
struct SamplerKey {
    event: String,
    role: Role,
}

#[derive(PartialEq, Eq, Hash)]
struct FrameKey {
    module: Option<ModuleId>,
    address: u64,
    name: Option<FrameName>,
}

#[derive(PartialEq, Eq, Hash)]
struct StackKey {
    caller: Option<StackId>,
    frame: FrameId,
    cut: bool,
}

/// The merged id of each distinct definition. A definition that serves as a key has the id 0.
#[derive(Default)]
pub struct Interner {
    modules: FxHashMap<Module, u32>,
    functions: FxHashMap<Function, u32>,
    samplers: FxHashMap<SamplerKey, u32>,
    frames: FxHashMap<FrameKey, u32>,
    stacks: FxHashMap<StackKey, u32>,
}

/// The id of `key`. For a new key, `define` is called first with the next id.
fn intern<K: Eq + Hash>(
    known: &mut FxHashMap<K, u32>,
    key: K,
    define: impl FnOnce(u32, &K) -> io::Result<()>,
) -> io::Result<u32> {
    if let Some(&id) = known.get(&key) {
        return Ok(id);
    }
    let id = known.len() as u32;
    define(id, &key)?;
    known.insert(key, id);
    Ok(id)
}

impl Interner {
    /// Writes those of a rank's definitions of code that are new. The map has no threads yet.
    pub fn add<W: Write>(
        &mut self,
        rank: &Definitions,
        writer: &mut Writer<W>,
    ) -> io::Result<IdMap> {
        let mut ids = IdMap::default();

        let mut modules = FxHashMap::default();
        for module in rank.modules.values() {
            let key = Module {
                id: ModuleId(0),
                ..module.clone()
            };
            let id = intern(&mut self.modules, key, |id, key| {
                writer.define(&Definition::Module(Module {
                    id: ModuleId(id),
                    ..key.clone()
                }))
            })?;
            modules.insert(module.id, ModuleId(id));
        }
        let new_module = |old: Option<ModuleId>| modules.get(&old?).copied();

        for function in rank.functions.values() {
            let key = Function {
                id: FunctionId(0),
                module: new_module(function.module),
                ..function.clone()
            };
            let id = intern(&mut self.functions, key, |id, key| {
                let id = FunctionId(id);
                writer.define(&Definition::Function(Function { id, ..key.clone() }))?;
                if let Some(source) = rank.sources.get(&function.id) {
                    writer.define(&Definition::Source(Source {
                        function: id,
                        ..source.clone()
                    }))?;
                }
                Ok(())
            })?;
            ids.functions.insert(function.id, FunctionId(id));
        }

        for sampler in rank.samplers.values() {
            let key = SamplerKey {
                event: sampler.event.clone(),
                role: sampler.role,
            };
            let id = intern(&mut self.samplers, key, |id, _| {
                writer.define(&Definition::Sampler(Sampler {
                    id: SamplerId(id),
                    ..sampler.clone()
                }))
            })?;
            ids.samplers.insert(sampler.id, SamplerId(id));
        }

        let mut frames = FxHashMap::default();
        for frame in rank.frames.values() {
            let key = FrameKey {
                module: new_module(frame.module),
                address: frame.address,
                name: rank
                    .frame_names
                    .get(&frame.id)
                    .map(|name| translate_name(name, &ids)),
            };
            let id = intern(&mut self.frames, key, |id, key| {
                let id = FrameId(id);
                writer.define(&Definition::Frame(Frame {
                    id,
                    module: key.module,
                    address: key.address,
                }))?;
                if let Some(name) = &key.name {
                    writer.define(&Definition::FrameName(FrameName {
                        frame: id,
                        ..name.clone()
                    }))?;
                }
                Ok(())
            })?;
            frames.insert(frame.id, FrameId(id));
        }

        for stack in rank.stacks.stacks() {
            let caller = stack.caller.and_then(|old| ids.stacks.get(&old)).copied();
            let lost_its_caller = stack.caller.is_some() && caller.is_none();
            let frame = frames
                .get(&stack.frame)
                .copied()
                .unwrap_or(FrameId(u32::MAX));
            let cut = stack.cut || lost_its_caller;
            let id = intern(
                &mut self.stacks,
                StackKey { caller, frame, cut },
                |id, _| {
                    writer.define(&Definition::Stack(Stack {
                        id: StackId(id),
                        caller,
                        frame,
                        cut,
                    }))
                },
            )?;
            ids.stacks.insert(stack.id, StackId(id));
        }
        Ok(ids)
    }
}

/// `name` as a key, with the merged ids of its functions.
fn translate_name(name: &FrameName, ids: &IdMap) -> FrameName {
    let mut name = FrameName {
        frame: FrameId(0),
        ..name.clone()
    };
    for function in &mut name.functions {
        function.function = ids.function(function.function);
    }
    name
}
