//! Writes the runtime, which is embedded in the recorder, to a file that a command can preload.
//!
//! The runtime is Taillight's library inside the target.

use std::ffi::{OsStr, OsString};
use std::fs::{self, DirBuilder, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::fs::{StatVfsMountFlags, statvfs};
use taillight_recording::RUNTIME_FILE_PREFIX;
use taillight_runtime::{IMAGE, abi};

use crate::error::Error;
use crate::sys;

/// Only the owner may write, and anyone may read and execute.
const PUBLIC_MODE: u32 = 0o755;
const PRIVATE_MODE: u32 = 0o700;
const WRITABLE_BY_OTHERS: u32 = libc::S_IWGRP | libc::S_IWOTH;

/// Sets the environment of `command` so that it loads the runtime.
///
/// The runtime finds the recorder by `session`. It is told that the seccomp filters which it inherits
/// from this process are harmless, since this process makes the same kinds of system call.
pub fn preload_runtime(command: &mut Command, session: abi::SessionVariable) -> Result<(), Error> {
    let runtime = install_runtime().map_err(Error::system(
        "put the runtime in a folder that allows execution",
    ))?;
    let session = abi::SessionVariable {
        known_filters: sys::seccomp_filters(),
        ..session
    };
    command.env(abi::SESSION_VARIABLE, session.to_string());
    prepend_to_variable(command, "LD_PRELOAD", runtime.as_os_str());
    // AddressSanitizer otherwise aborts when another library is loaded before it.
    prepend_to_variable(command, "ASAN_OPTIONS", "verify_asan_link_order=0".as_ref());
    Ok(())
}

/// Puts `first` before the recorder's own value of a colon-separated environment variable.
fn prepend_to_variable(command: &mut Command, variable: &str, first: &OsStr) {
    let value: OsString = match std::env::var_os(variable) {
        Some(rest) if !rest.is_empty() => [first, &rest].join(OsStr::new(":")),
        _ => first.into(),
    };
    command.env(variable, value);
}

/// Writes the runtime where any user can read it and only this user can change it. Returns its path.
///
/// The file is never removed: a descendant of the command may call `exec` as another user, or after
/// the recorder has gone.
pub fn install_runtime() -> io::Result<PathBuf> {
    let mut parents = Vec::from(["/tmp", "/var/tmp", "/dev/shm"].map(PathBuf::from));
    parents.push(std::env::temp_dir());
    parents.extend(std::env::home_dir());

    let mut last_error = io::Error::other("/tmp, /var/tmp, /dev/shm, $TMPDIR and $HOME allow none");
    for parent in parents {
        if !can_preload_from(&parent) {
            continue;
        }
        match install_in(&parent.join(format!(".taillight-{}", sys::effective_uid()))) {
            Ok(path) => return Ok(path),
            Err(error) => last_error = error,
        }
    }
    Err(last_error)
}

fn can_preload_from(folder: &Path) -> bool {
    let allows_execution =
        statvfs(folder).is_ok_and(|mount| !mount.f_flag.contains(StatVfsMountFlags::NOEXEC));
    // The dynamic loader splits LD_PRELOAD at spaces and colons.
    allows_execution && !folder.to_string_lossy().contains([' ', ':'])
}

fn install_in(folder: &Path) -> io::Result<PathBuf> {
    if DirBuilder::new().mode(PRIVATE_MODE).create(folder).is_ok() {
        // Unlike the mode given to `mkdir`, this one is not narrowed by the umask.
        fs::set_permissions(folder, Permissions::from_mode(PUBLIC_MODE))?;
    }
    let metadata = folder.symlink_metadata()?;
    if !metadata.is_dir()
        || metadata.uid() != sys::effective_uid()
        || metadata.mode() & WRITABLE_BY_OTHERS != 0
    {
        return Err(io::Error::other(format!(
            "another user can write to {}",
            folder.display()
        )));
    }
    let path = folder.join(format!(
        "{RUNTIME_FILE_PREFIX}-{:08x}.so",
        crc32fast::hash(IMAGE)
    ));
    let is_installed = fs::read(&path).is_ok_and(|bytes| bytes == IMAGE);
    if !is_installed {
        let mut temporary = tempfile::NamedTempFile::new_in(folder)?;
        temporary.write_all(IMAGE)?;
        temporary
            .as_file()
            .set_permissions(Permissions::from_mode(PUBLIC_MODE))?;
        temporary.persist(&path)?;
    }
    Ok(path)
}
