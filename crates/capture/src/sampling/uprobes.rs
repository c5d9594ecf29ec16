//! Finds the functions that `--probe` names, and defines the kernel's uprobes on their entries and exits.
//!
//! An exit is normally caught by a return probe, which replaces the return address on the stack. That
//! breaks a program that walks its own stack, as C++ exceptions and Go do. In such a file, each return
//! instruction gets an ordinary uprobe instead.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use taillight_analysis::{Patterns, near};
use taillight_builder::address_space::files_of;
use taillight_builder::arch;
use taillight_builder::modules::{ModuleFile, ModuleFiles};
use taillight_perf::{Event, Tracefs};
use taillight_symbols::{Binary, FileAddress};

use super::uprobe_stack::Edge;
use crate::{Error, Options, sys};

const MAX_UPROBES: usize = 128;
/// A file with one of these sections may walk its own stack.
const STACK_WALKING_SECTIONS: [&str; 2] = [".gcc_except_table", ".gopclntab"];

/// A uprobe that is defined in tracefs, and can be opened as a perf event.
pub struct Uprobe {
    pub event: Event,
    pub function: String,
    pub edge: Edge,
}

/// The result of [`define`].
#[derive(Default)]
pub struct Defined {
    /// In the order in which they must be opened.
    pub uprobes: Vec<Uprobe>,
    /// One for each function whose time may be measured only in part.
    pub warnings: Vec<String>,
}

struct Function {
    start: FileAddress,
    name: String,
}

/// The functions that one `--probe` argument names.
struct Matches {
    file: Arc<ModuleFile>,
    functions: Vec<Function>,
}

/// An instruction that gets a uprobe.
struct Placement {
    address: FileAddress,
    edge: Edge,
    is_return_probe: bool,
}

/// Defines the uprobes for every `--probe` argument.
pub fn define(
    options: &Options,
    files: &ModuleFiles,
    tracefs: Option<&mut Tracefs>,
) -> Result<Defined, Error> {
    let mut defined = Defined::default();
    if options.settings.probes.is_empty() {
        return Ok(defined);
    }
    let tracefs = tracefs.ok_or_else(needs_root)?;
    let target_files = target_files(options, files);
    // Several arguments, or several names, may lead to one function.
    let mut seen = Vec::new();
    for argument in &options.settings.probes {
        let refuse = |reason: String| Error::Refused(format!("cannot probe {argument}: {reason}"));
        let Matches { file, functions } =
            resolve(argument, &target_files, files).map_err(refuse)?;
        for function in functions {
            let identity = (file.stamp, function.start);
            if !seen.contains(&identity) {
                seen.push(identity);
                defined.add(&file, &function, tracefs).map_err(refuse)?;
            }
        }
    }
    Ok(defined)
}

fn needs_root() -> Error {
    let remedy = if sys::effective_uid() == 0 {
        "and a /sys/kernel/tracing that it may mount"
    } else {
        "so run taillight with sudo"
    };
    Error::Refused(format!(
        "--probe uses the kernel's uprobes. Those need root, {remedy}"
    ))
}

impl Defined {
    /// Defines the uprobes of one function, or says why that is not possible.
    fn add(
        &mut self,
        file: &ModuleFile,
        function: &Function,
        tracefs: &mut Tracefs,
    ) -> Result<(), String> {
        let binary = file.binary.as_ref().expect("the file has functions");
        let placements = self.place(file, binary, function);
        if self.uprobes.len() + placements.len() > MAX_UPROBES {
            return Err(format!(
                "that makes over {MAX_UPROBES} entries and exits to probe"
            ));
        }
        // Of several uprobes on one instruction, the last to be opened fires first. So the entry is last.
        for placement in placements.iter().rev() {
            let offset = binary
                .offset_of(placement.address)
                .ok_or("its code is not in the file")?;
            let event = tracefs
                .uprobe(binary.file(), offset, placement.is_return_probe)
                .map_err(|error| format!("the kernel refuses a uprobe there: {error}"))?;
            self.uprobes.push(Uprobe {
                event,
                function: function.name.clone(),
                edge: placement.edge,
            });
        }
        Ok(())
    }

    /// Chooses where a function's uprobes go: its entry first, and then its exits.
    fn place(&mut self, file: &ModuleFile, binary: &Binary, function: &Function) -> Vec<Placement> {
        let mut placements = vec![Placement {
            address: function.start,
            edge: Edge::Entry,
            is_return_probe: false,
        }];
        let walks_stack = STACK_WALKING_SECTIONS
            .iter()
            .any(|section| binary.has_section(section));
        if walks_stack && let Some((_, body)) = file.body_at(function.start) {
            for &address in body.returns.iter().chain(&body.jumps_out) {
                placements.push(Placement {
                    address,
                    edge: Edge::Exit { popped_bytes: 0 },
                    is_return_probe: false,
                });
            }
            if !body.jumps_out.is_empty() {
                self.warnings.push(format!(
                    "{} may end in a tail call, whose time is not counted. Exceptions would not survive a probe on its return",
                    function.name
                ));
            }
        } else {
            placements.push(Placement {
                address: function.start,
                edge: Edge::Exit {
                    popped_bytes: arch::RETURN_POPS,
                },
                is_return_probe: !walks_stack,
            });
        }
        placements
    }
}

/// The target's executable and libraries, the executable first.
fn target_files(options: &Options, files: &ModuleFiles) -> Vec<Arc<ModuleFile>> {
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

fn open(path: &Path, files: &ModuleFiles) -> Option<Arc<ModuleFile>> {
    Some(files.open(std::process::id(), &path.canonicalize().ok()?, &[], None))
}

/// Finds the functions for an argument of the form `FUNCTION` or `FUNCTION@FILE`.
fn resolve(
    argument: &str,
    target_files: &[Arc<ModuleFile>],
    files: &ModuleFiles,
) -> Result<Matches, String> {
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
fn find(name: &str, candidates: &[Arc<ModuleFile>]) -> Result<Matches, String> {
    let patterns = Patterns::new([name]);
    for file in candidates {
        let functions: Vec<Function> = functions_in(file)
            .filter(|function| patterns.matches(&function.name))
            .collect();
        if !functions.is_empty() {
            let file = file.clone();
            return Ok(Matches { file, functions });
        }
    }
    let all_names: Vec<String> = candidates
        .iter()
        .flat_map(|file| functions_in(file))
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
fn functions_in(file: &ModuleFile) -> impl Iterator<Item = Function> {
    file.binary
        .iter()
        .flat_map(Binary::functions)
        .map(|(start, name)| Function { start, name })
        .filter(|function| !function.name.contains(".cold"))
}
