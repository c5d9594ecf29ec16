//! `--debug-dir`: names the functions of stripped programs when a recording is read.

use std::path::{Path, PathBuf};

use taillight_recording::{Definitions, Source, Warning};
use taillight_symbols::{Binary, FileAddress, Lines, Search, find_by_build_id};

/// Fills in the names and source lines that the recorder could not find, from debug files in `folders`.
pub fn add_names(definitions: &mut Definitions, folders: &[PathBuf]) {
    for module in definitions.modules.values() {
        let build_id = hex::decode(&module.build_id).unwrap_or_default();
        let found = folders
            .iter()
            .find_map(|folder| find_by_build_id(folder, module.file_name(), &build_id));
        let binary = found.and_then(|path| {
            Binary::open(
                &path,
                Search {
                    root: Path::new("/"),
                    path: &path,
                },
                &build_id,
            )
            .ok()
        });
        let mut functions = definitions
            .functions
            .values_mut()
            .filter(|function| function.module == Some(module.id) && !function.inlined);
        let Some(binary) = binary else {
            if functions.any(|function| function.name.is_none()) {
                let why = if build_id.is_empty() {
                    "it has no build id to match".into()
                } else {
                    format!("no file there has its build id, {}", module.build_id)
                };
                definitions.warnings.push(Warning {
                    text: format!("--debug-dir gives no names for {}: {why}", module.path),
                    incomplete: false,
                });
            }
            continue;
        };
        let lines = Lines::load(&binary);
        for function in functions {
            let address = FileAddress(function.address);
            function.name = function
                .name
                .take()
                .or_else(|| binary.function_at(address)?.name);
            if let Some(location) = lines.as_ref().and_then(|lines| lines.find(address)) {
                definitions.sources.insert(
                    function.id,
                    Source {
                        function: function.id,
                        file: location.file,
                        line: location.line,
                    },
                );
            }
        }
    }
}
