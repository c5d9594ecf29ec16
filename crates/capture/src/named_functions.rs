//! Finds the functions that `--probe` and `--value` name, before the recording begins.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use taillight_analysis::{Patterns, near};
use taillight_builder::address_space::files_of;
use taillight_builder::modules::{ModuleFile, ModuleFiles};
use taillight_symbols::{Binary, FileAddress};

use crate::options::Options;

/// A function with a symbol.
#[derive(Clone)]
pub struct NamedFunction {
    pub file: Arc<ModuleFile>,
    pub start: FileAddress,
    pub name: String,
}

impl NamedFunction {
    /// Several names, and several paths of its file, may lead to one function.
    pub fn is_same_as(&self, other: &Self) -> bool {
        self.start == other.start && self.file.stamp == other.file.stamp
    }
}

/// A function that `--probe` names, and that is left to the kernel's uprobes.
pub struct UprobedFunction {
    pub function: NamedFunction,
    /// Why it is not patched, unless no patch was asked for.
    pub reason: Option<String>,
}

/// The target's executable and libraries, the executable first.
pub fn target_files(options: &Options, files: &ModuleFiles) -> Vec<Arc<ModuleFile>> {
    let pids = &options.settings.pids;
    if !pids.is_empty() {
        return pids.iter().flat_map(|&pid| files_of(pid, files)).collect();
    }
    let Ok(program) = which::which(&options.command[0]) else {
        return Vec::new();
    };
    let mut paths = libraries_of(&program);
    paths.insert(0, program);
    paths.iter().filter_map(|path| open(path, files)).collect()
}

/// The libraries that `ldd` lists, on lines such as `libc.so.6 => /lib/libc.so.6 (0x7f00)`.
fn libraries_of(program: &Path) -> Vec<PathBuf> {
    let Ok(output) = Command::new("ldd").arg(program).output() else {
        return Vec::new();
    };
    String::from_utf8_lossy(&output.stdout)
        .lines()
        .filter_map(|line| {
            let (_name, location) = line.split_once("=> ")?;
            let (path, _address) = location.rsplit_once(" (")?;
            Some(path.into())
        })
        .collect()
}

/// Opens a file by the recorder's own path to it.
pub fn open(path: &Path, files: &ModuleFiles) -> Option<Arc<ModuleFile>> {
    Some(files.open(std::process::id(), &path.canonicalize().ok()?, &[], None))
}

/// Finds the functions for an argument of the form `FUNCTION` or `FUNCTION@FILE`. There is at least one.
pub fn resolve(
    argument: &str,
    target_files: &[Arc<ModuleFile>],
    files: &ModuleFiles,
) -> Result<Vec<NamedFunction>, String> {
    let Some((name, path)) = argument.split_once('@') else {
        return find(argument, target_files);
    };
    let full_path = which::which(path).unwrap_or_else(|_| path.into());
    match open(&full_path, files) {
        Some(file) if file.binary.is_ok() => find(name, &[file]),
        _ => Err(format!("{path} is not a program or a library")),
    }
}

/// The functions that match `name`, in the first of `candidates` that has any.
fn find(name: &str, candidates: &[Arc<ModuleFile>]) -> Result<Vec<NamedFunction>, String> {
    let patterns = Patterns::new([name]);
    for file in candidates {
        let functions: Vec<NamedFunction> = functions_in(file)
            .filter(|function| patterns.matches(&function.name))
            .collect();
        if !functions.is_empty() {
            return Ok(functions);
        }
    }
    let all_names: Vec<String> = candidates
        .iter()
        .flat_map(functions_in)
        .map(|function| function.name)
        .collect();
    let near_names = near(name, all_names.iter().map(String::as_str));
    if near_names.is_empty() {
        Err("no function has that name. For one in another file, write FUNCTION@FILE".into())
    } else {
        let list = near_names.join(", ");
        Err(format!("no function has that name. Near names: {list}"))
    }
}

/// A file's functions. Cold parts are left out, because they are jumped to and not called.
pub fn functions_in(file: &Arc<ModuleFile>) -> impl Iterator<Item = NamedFunction> {
    file.binary
        .iter()
        .flat_map(Binary::functions)
        .filter(|(_, name)| !name.contains(".cold"))
        .map(|(start, name)| NamedFunction {
            file: file.clone(),
            start,
            name,
        })
}
