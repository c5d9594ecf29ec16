//! Warnings for a program into which the runtime will not load, or did not load.
//!
//! Without the runtime a program's hooks and probes do nothing, so the recording lacks its calls.
//! Each function returns the text of a warning, or `None` if it knows of no problem.
//!
//! The runtime is Taillight's library inside the target.

use std::ffi::OsStr;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;

use taillight_builder::modules::{ModuleFile, ModuleFiles};
use taillight_runtime::abi;
use taillight_symbols::Binary;

use crate::{named_functions, sys};

/// The ELF section in which the `TL_` macros describe their sites.
const PROBE_SECTION: &str = ".note.taillight";

/// Before a launch: why `program` cannot be recorded in full, from how it is built or installed.
///
/// `samples_by_timer` says that the runtime is to take the samples, in place of perf events.
/// `is_patched` says that patching is allowed, which gives even a static program a runtime.
pub fn why_unrecordable(
    program: &OsStr,
    samples_by_timer: bool,
    is_patched: bool,
) -> Option<String> {
    let path = which::which(program).ok()?.canonicalize().ok()?;
    if changes_credentials(&path) {
        return Some(format!(
            "{} is setuid or setgid, so it can be neither traced nor sampled by this user",
            path.display()
        ));
    }
    let file = static_program(program)?;
    (samples_by_timer || (!is_patched && is_instrumented(&file)))
        .then(|| static_link_warning(&path))
}

/// The file of `program`, if it is statically linked and runs as the user who starts it.
pub fn static_program(program: &OsStr) -> Option<Arc<ModuleFile>> {
    let path = which::which(program)
        .ok()
        .filter(|path| !changes_credentials(path))?;
    let file = named_functions::open(&path, &ModuleFiles::default())?;
    file.binary
        .as_ref()
        .is_ok_and(Binary::is_static)
        .then_some(file)
}

fn changes_credentials(path: &Path) -> bool {
    path.metadata().is_ok_and(|metadata| {
        (metadata.mode() & libc::S_ISUID != 0 && metadata.uid() != sys::effective_uid())
            || metadata.mode() & libc::S_ISGID != 0
    })
}

/// After a process has run: why it was not traced, if its mapped `files` have hooks and no runtime.
pub fn why_untraced(files: &[&Arc<ModuleFile>]) -> Option<String> {
    let has_mapped = |prefix| files.iter().any(|file| file.has_name_starting(prefix));
    if files.iter().any(|file| file.is_runtime()) {
        return None;
    }
    let instrumented = files.iter().find(|file| is_instrumented(file))?;
    if instrumented.binary.as_ref().is_ok_and(Binary::is_static) {
        return Some(static_link_warning(&instrumented.path));
    }
    // The dynamic loader maps the runtime before the C library. A process with neither ended
    // too early to show whether it had LD_PRELOAD.
    if !has_mapped("libc.") {
        return None;
    }
    Some(format!(
        "{} ran untraced, because it was started without LD_PRELOAD. Have its parent pass on that and {}",
        instrumented.path.display(),
        abi::SESSION_VARIABLE
    ))
}

/// Why a process that never connected to the recorder was not traced, if its mapped `files` have both
/// hooks and the runtime.
pub fn why_unconnected(files: &[&Arc<ModuleFile>]) -> Option<String> {
    files.iter().find(|file| file.is_runtime())?;
    let instrumented = files.iter().find(|file| is_instrumented(file))?;
    Some(format!(
        "{} ran untraced, because it could not reach the recorder. A seccomp filter that leaves no safe way to share memory does that, and so does another IPC namespace",
        instrumented.path.display()
    ))
}

/// On attaching to a process with no dormant runtime: what is missed, if its mapped `files` have
/// hooks or probes.
pub fn why_not_dormant(pid: u32, files: &[Arc<ModuleFile>]) -> Option<String> {
    let instrumented = files.iter().find(|file| is_instrumented(file))?;
    Some(format!(
        "the calls and probes of {} are not recorded, because `taillight run` did not start process {pid}. Add --calls auto to patch it",
        instrumented.path.display()
    ))
}

fn is_instrumented(file: &ModuleFile) -> bool {
    file.calls_hooks() || has_probes(file)
}

/// Whether the file uses the macros of `taillight.h`, or the Rust crate's.
pub fn has_probes(file: &ModuleFile) -> bool {
    (file.binary.as_ref()).is_ok_and(|binary| binary.has_section(PROBE_SECTION))
}

fn static_link_warning(path: &Path) -> String {
    format!(
        "{} is statically linked, so Taillight's runtime cannot load into it. Link it dynamically",
        path.display()
    )
}
