//! Finds the functions that `--probe` names, and defines the kernel's probes on them.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use taillight_analysis::{Patterns, near};
use taillight_perf::{Event, Tracefs};
use taillight_symbols::{Binary, FileAddress};

use crate::{Error, Options, sys};
use taillight_builder::address_space::files_of;
use taillight_builder::arch;
use taillight_builder::modules::{ModuleFile, ModuleFiles};

const MOST_POINTS: usize = 128;
/// With one of these, the program may walk its own stack, and must find its return addresses there.
const UNWINDING_SECTIONS: [&str; 2] = [".gcc_except_table", ".gopclntab"];

type Named = (FileAddress, String);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Edge {
    Entry,
    /// With how far the stack pointer is above where it was at the entry.
    Exit(u64),
}

pub struct Uprobe {
    pub event: Event,
    pub function: String,
    pub edge: Edge,
}

/// The files in which a function is looked for, the program's own first.
fn candidates(options: &Options, files: &ModuleFiles) -> Vec<Arc<ModuleFile>> {
    if !options.settings.pids.is_empty() {
        return options
            .settings
            .pids
            .iter()
            .flat_map(|&pid| files_of(pid, files))
            .collect();
    }
    let Ok(program) = which::which(&options.command[0]) else {
        return Vec::new();
    };
    let listing = Command::new("ldd")
        .arg(&program)
        .output()
        .map(|it| it.stdout)
        .unwrap_or_default();
    let listing = String::from_utf8_lossy(&listing);
    let libraries = listing
        .lines()
        .filter_map(|line| Some(line.split_once("=> ")?.1.rsplit_once(" (")?.0.into()));
    [program]
        .into_iter()
        .chain(libraries)
        .filter_map(|path: PathBuf| open(&path, files))
        .collect()
}

fn open(path: &Path, files: &ModuleFiles) -> Option<Arc<ModuleFile>> {
    Some(files.open(std::process::id(), &path.canonicalize().ok()?, &[], None))
}

fn functions(file: &ModuleFile) -> impl Iterator<Item = Named> {
    // A function's cold part is jumped to, and not called.
    file.binary
        .iter()
        .flat_map(Binary::functions)
        .filter(|it| !it.1.contains(".cold"))
}

/// The first file that has functions of that name, with those.
fn find(name: &str, among: &[Arc<ModuleFile>]) -> Result<(Arc<ModuleFile>, Vec<Named>), String> {
    let patterns = Patterns::new([name]);
    let matching = |file| {
        functions(file)
            .filter(|it| patterns.matches(&it.1))
            .collect::<Vec<_>>()
    };
    among
        .iter()
        .map(|file| (file.clone(), matching(file)))
        .find(|it| !it.1.is_empty())
        .ok_or_else(|| {
            let names: Vec<_> = among
                .iter()
                .flat_map(|file| functions(file))
                .map(|it| it.1)
                .collect();
            match near(name, names.iter().map(String::as_str)) {
                near if near.is_empty() => {
                    "no function has that name. For one in another file, write FUNCTION@FILE".into()
                }
                near => format!("no function has that name. Near names: {}", near.join(", ")),
            }
        })
}

/// `warn` hears of functions whose time will not be whole.
pub fn define(
    options: &Options,
    files: &ModuleFiles,
    tracefs: Option<&mut Tracefs>,
    mut warn: impl FnMut(String),
) -> Result<Vec<Uprobe>, Error> {
    if options.settings.probes.is_empty() {
        return Ok(Vec::new());
    }
    let tracefs = tracefs.ok_or_else(|| {
        let remedy = if sys::user() == 0 {
            "and a /sys/kernel/tracing that it may mount"
        } else {
            "so run taillight with sudo"
        };
        Error::Refused(format!(
            "--probe uses the kernel's uprobes. Those need root, {remedy}"
        ))
    })?;
    let (usual, mut probes, mut seen) = (candidates(options, files), Vec::new(), Vec::new());
    for typed in &options.settings.probes {
        let refuse = |why: String| Error::Refused(format!("cannot probe {typed}: {why}"));
        let (file, functions) = match typed.split_once('@') {
            Some((name, path)) => {
                let file = open(&which::which(path).unwrap_or_else(|_| path.into()), files)
                    .filter(|it| it.binary.is_ok());
                find(
                    name,
                    &[file
                        .ok_or_else(|| refuse(format!("{path} is not a program or a library")))?],
                )
            }
            None => find(typed, &usual),
        }
        .map_err(refuse)?;
        let binary = file.binary.as_ref().expect("it has functions");
        let may_unwind = UNWINDING_SECTIONS
            .iter()
            .any(|section| binary.has_section(section));
        for (start, function) in functions {
            if seen.contains(&(file.stamp, start)) {
                continue;
            }
            seen.push((file.stamp, start));
            let mut points = vec![(start, Edge::Entry)];
            match file.body_at(start).filter(|_| may_unwind) {
                Some((_, body)) => {
                    points.extend(
                        body.returns
                            .iter()
                            .chain(&body.jumps_out)
                            .map(|&at| (at, Edge::Exit(0))),
                    );
                    if !body.jumps_out.is_empty() {
                        warn(format!(
                            "{function} may end in a tail call, whose time is not counted. Exceptions would not survive a probe on its return"
                        ));
                    }
                }
                None => points.push((start, Edge::Exit(arch::RETURN_POPS))),
            }
            if probes.len() + points.len() > MOST_POINTS {
                return Err(refuse(format!(
                    "that makes over {MOST_POINTS} entries and exits to probe"
                )));
            }
            // Of several probes on one instruction, the last to be opened fires first.
            for (index, &(at, edge)) in points.iter().enumerate().rev() {
                let offset = binary
                    .offset_of(at)
                    .ok_or_else(|| refuse("its code is not in the file".into()))?;
                let event = tracefs.uprobe(binary.file(), offset, index > 0 && !may_unwind);
                let event = event.map_err(|error| {
                    refuse(format!("the kernel refuses a uprobe there: {error}"))
                })?;
                probes.push(Uprobe {
                    event,
                    function: function.clone(),
                    edge,
                });
            }
        }
    }
    Ok(probes)
}
