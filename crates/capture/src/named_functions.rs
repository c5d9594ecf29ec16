//! Finds the functions that `--probe` and `--value` name, before the recording begins.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use taillight_analysis::{Patterns, near};
use taillight_builder::address_space::files_of;
use taillight_builder::modules::{ModuleFile, ModuleFiles};
use taillight_symbols::{Binary, FileAddress};

use crate::family::Family;
use crate::launchers::is_launcher;
use crate::options::Options;

/// In the name of an indirect function's resolver.
const RESOLVER: &str = ".resolver";

/// A function, with the name that reports give it.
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

/// The target's executables and libraries, the executables first.
pub fn target_files(options: &Options, files: &ModuleFiles) -> Vec<Arc<ModuleFile>> {
    let pids = &options.settings.pids;
    if !pids.is_empty() {
        let family = Family::of(pids).all();
        return family
            .iter()
            .flat_map(|&pid| files_of(pid, files))
            .collect();
    }
    let programs = programs_of(&options.command);
    let libraries = programs.iter().flat_map(|program| libraries_of(program));
    let paths = programs.iter().cloned().chain(libraries);
    paths.filter_map(|path| open(&path, files)).collect()
}

/// The command's program. If that is a shell or another launcher, the programs that its arguments name come first.
fn programs_of(command: &[OsString]) -> Vec<PathBuf> {
    let mut programs = Vec::from_iter(which::which(&command[0]));
    if programs.iter().any(is_launcher) {
        let arguments = command[1..].iter().filter_map(|argument| argument.to_str());
        let words =
            arguments.flat_map(|it| it.split([' ', '\n', ';', '&', '|', '(', ')', '"', '\'']));
        programs.extend(words.filter_map(|word| which::which(word).ok()));
        programs.sort_by_key(|program| is_launcher(program));
    }
    programs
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

/// Where the dynamic loader would find the library `name`.
fn find_library(name: &str) -> Option<PathBuf> {
    let folders = std::env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
    let mut in_folders = std::env::split_paths(&folders).map(|folder| folder.join(name));
    in_folders.find(|path| path.exists()).or_else(|| {
        // The lines are like `libz.so.1 (libc6,x86-64) => /lib/libz.so.1`.
        let cache = Command::new("/sbin/ldconfig").arg("-p").output().ok()?;
        String::from_utf8_lossy(&cache.stdout)
            .lines()
            .find_map(|line| {
                let (description, path) = line.split_once(" => ")?;
                (description.split_whitespace().next() == Some(name)).then(|| path.into())
            })
    })
}

/// Whether a name also stands for the copies that a compiler has made of a function that it then dropped.
/// Those may have other parameters.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Copies {
    Accepted,
    Refused,
}

/// Finds the functions for an argument of the form `FUNCTION` or `FUNCTION@FILE`. There is at least one.
pub fn resolve(
    argument: &str,
    copies: Copies,
    target_files: &[Arc<ModuleFile>],
    files: &ModuleFiles,
) -> Result<Vec<NamedFunction>, String> {
    let Some((name, path)) = argument.split_once('@') else {
        return find(argument, copies, target_files);
    };
    let given = open(&which::which(path).unwrap_or_else(|_| path.into()), files);
    let loaded = || {
        target_files
            .iter()
            .find(|file| file.has_name_starting(path))
    };
    let file = (given.or_else(|| loaded().cloned())).or_else(|| open(&find_library(path)?, files));
    match file {
        Some(file) if file.binary.is_ok() => find(name, copies, &[file]),
        _ => Err(format!("{path} is not a program or a library")),
    }
}

/// The functions that match `name`, in the first of `candidates` that has any.
fn find(
    name: &str,
    copies: Copies,
    candidates: &[Arc<ModuleFile>],
) -> Result<Vec<NamedFunction>, String> {
    let patterns = Patterns::new([name]);
    let is_copy = |symbol: &str| symbol.split('.').next() == Some(name);
    let mut all_names = Vec::new();
    for file in candidates {
        let mut functions = matching(file, &patterns);
        if functions.is_empty() && copies == Copies::Accepted {
            functions.extend(functions_in(file).filter(|function| is_copy(&function.name)));
        }
        if !functions.is_empty() {
            return Ok(functions);
        }
        all_names.extend(
            file.binary
                .iter()
                .flat_map(Binary::functions)
                .map(|(_, symbol)| symbol),
        );
    }
    let is_indirect =
        (all_names.iter()).any(|it| it.contains(RESOLVER) && (is_copy(it) || patterns.matches(it)));
    all_names.retain(|symbol| is_called(symbol));
    let near_names = near(name, all_names.iter().map(String::as_str)).join(", ");
    Err(if is_indirect {
        "it is an indirect function (ifunc), for which the loader picks one of several others. Name that one, as `report --view samples` shows it".into()
    } else if near_names.is_empty() {
        "no function has that name. For one in another file, write FUNCTION@FILE".into()
    } else {
        format!(
            "no function has that name. Near names: {near_names}. For one in another file, write FUNCTION@FILE"
        )
    })
}

/// The functions of `file` that match, by the names that reports give them.
pub fn matching(file: &Arc<ModuleFile>, patterns: &Patterns) -> Vec<NamedFunction> {
    let mut functions = Vec::from_iter(functions_in(file));
    if let Ok(binary) = &file.binary
        && patterns.has_address()
    {
        functions.extend(binary.unnamed_functions().map(|start| NamedFunction {
            file: file.clone(),
            start,
            name: file.name_or_address(start),
        }));
    }
    functions.retain(|function| patterns.matches(&function.name));
    functions
}

/// A cold part is jumped to, and only the loader calls an indirect function's resolver.
fn is_called(symbol: &str) -> bool {
    !symbol.contains(".cold") && !symbol.contains(RESOLVER)
}

/// The functions of a file that have symbols, and that the program calls.
pub fn functions_in(file: &Arc<ModuleFile>) -> impl Iterator<Item = NamedFunction> {
    file.binary
        .iter()
        .flat_map(Binary::functions)
        .filter(|(_, name)| is_called(name))
        .map(|(start, name)| NamedFunction {
            file: file.clone(),
            start,
            name,
        })
}
