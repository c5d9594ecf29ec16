//! Where a process has its modules, going by LTTng's state dump.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use rustc_hash::FxHashMap;
use taillight_builder::ImportWriter;
use taillight_recording::FunctionId;

use super::layout::Decoding;
use super::metadata::{Class, Meaning};

struct Module {
    bytes: u64,
    bias: u64,
    path: PathBuf,
    build_id: Vec<u8>,
}

#[derive(Default)]
pub struct Process {
    /// By their first addresses.
    modules: BTreeMap<u64, Module>,
    functions: FxHashMap<u64, FunctionId>,
}

impl Process {
    pub fn take(&mut self, class: &Class, at: &Decoding) {
        let slot = |name: &str| {
            class.layout.fields[class.payload..]
                .iter()
                .find(|field| field.0 == name)
                .map(|field| field.1)
        };
        let number = |name| slot(name).map(|slot| at.values[slot]);
        match (
            class.meaning,
            number("baddr"),
            slot("path"),
            slot("build_id"),
        ) {
            (Meaning::Load, Some(base), Some(path), _) => {
                let (bytes, bias) = (
                    number("memsz").unwrap_or(0),
                    if number("is_pic") == Some(0) { 0 } else { base },
                );
                self.modules
                    .retain(|&start, _| start.wrapping_sub(base) >= bytes);
                self.modules.insert(
                    base,
                    Module {
                        bytes,
                        bias,
                        path: OsStr::from_bytes(at.text(path)).into(),
                        build_id: Vec::new(),
                    },
                );
                self.functions.clear();
            }
            (Meaning::BuildId, Some(base), _, Some(id)) => self
                .modules
                .get_mut(&base)
                .into_iter()
                .for_each(|it| it.build_id = at.bytes(id).into()),
            _ => {}
        }
    }

    #[inline(always)]
    pub fn function(&mut self, address: u64, writer: &ImportWriter) -> FunctionId {
        self.functions
            .get(&address)
            .copied()
            .unwrap_or_else(|| self.learn(address, writer))
    }

    #[cold]
    fn learn(&mut self, address: u64, writer: &ImportWriter) -> FunctionId {
        let module = self
            .modules
            .range(..=address)
            .next_back()
            .filter(|(start, it)| address - **start < it.bytes)
            .map(|it| it.1);
        if module.is_none() {
            writer.warn(false, "some functions have no names, because no state dump covers them. Enable 'lttng_ust_statedump:*' and 'lttng_ust_lib:*'".into());
        }
        let file = module.map(|it| (it.path.as_path(), it.build_id.as_slice()));
        let function = writer
            .function(file, address.wrapping_sub(module.map_or(0, |it| it.bias)))
            .unwrap_or_default();
        *self.functions.entry(address).or_insert(function)
    }
}
