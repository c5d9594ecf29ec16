//! Turns the addresses in one process of an LTTng trace into functions. The trace's state dump and
//! its library events say where the process has its modules.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use rustc_hash::FxHashMap;
use taillight_builder::ImportWriter;
use taillight_recording::FunctionId;

use super::decoder::Decoder;
use super::layout::slot_of;
use super::metadata::{EventClass, Meaning};
use crate::import::warnings::warn_harmless;

/// An executable or a shared library in memory.
struct Module {
    size: u64,
    /// A run-time address minus the same address in the file.
    bias: u64,
    path: PathBuf,
    /// Empty until a later event gives it.
    build_id: Vec<u8>,
}

/// The address space of one traced process.
#[derive(Default)]
pub struct Process {
    modules_by_base: BTreeMap<u64, Module>,
    /// A cache, which is cleared when a module is loaded.
    functions_by_address: FxHashMap<u64, FunctionId>,
}

impl Process {
    /// Applies the event that `decoder` holds, if the event describes a module.
    pub fn update_modules(&mut self, class: &EventClass, decoder: &Decoder) {
        let slot = |name| slot_of(class.payload(), name);
        let number = |name| slot(name).map(|slot| decoder.values[slot]);
        let Some(base) = number("baddr") else {
            return;
        };
        if class.meaning == Meaning::ModuleLoad
            && let Some(path) = slot("path")
        {
            let module = Module {
                size: number("memsz").unwrap_or(0),
                bias: if number("is_pic") == Some(0) { 0 } else { base },
                path: OsStr::from_bytes(decoder.text(path)).into(),
                build_id: Vec::new(),
            };
            // A module that began inside the new one must have been unloaded.
            self.modules_by_base
                .retain(|&other, _| other.wrapping_sub(base) >= module.size);
            self.modules_by_base.insert(base, module);
            self.functions_by_address.clear();
        } else if class.meaning == Meaning::ModuleBuildId
            && let Some(build_id) = slot("build_id")
            && let Some(module) = self.modules_by_base.get_mut(&base)
        {
            module.build_id = decoder.bytes(build_id).into();
        }
    }

    /// The function at a run-time address.
    #[inline(always)]
    pub fn function_at(&mut self, address: u64, writer: &ImportWriter) -> FunctionId {
        match self.functions_by_address.get(&address) {
            Some(&function) => function,
            None => self.define_function(address, writer),
        }
    }

    #[cold]
    fn define_function(&mut self, address: u64, writer: &ImportWriter) -> FunctionId {
        let function = match self.module_at(address) {
            Some(module) => writer.function(
                Some((&module.path, &module.build_id)),
                address.wrapping_sub(module.bias),
            ),
            None => {
                warn_harmless(
                    writer,
                    "some functions have no names, because no state dump covers them. Enable 'lttng_ust_statedump:*' and 'lttng_ust_lib:*'",
                );
                writer.function(None, address)
            }
        };
        let function = function.unwrap_or_default();
        self.functions_by_address.insert(address, function);
        function
    }

    fn module_at(&self, address: u64) -> Option<&Module> {
        let (base, module) = self.modules_by_base.range(..=address).next_back()?;
        (address - base < module.size).then_some(module)
    }
}
