//! Starts the command with the runtime preloaded.

use std::ffi::{OsStr, OsString};
use std::fs::{self, DirBuilder, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use taillight_runtime::{IMAGE, abi};
use taillight_symbols::{Binary, Search};

use crate::target::Launched;
use crate::{Error, sys};
use taillight_builder::clock;
use taillight_builder::modules::ModuleFile;

const RUNTIME_NAME: &str = "taillight-runtime";
const HOOK: &str = "__cyg_profile_func_enter";

fn preloaded(words: &[OsString], session: &str) -> Result<Command, Error> {
    let runtime = install_runtime().map_err(Error::system(
        "put the runtime in a folder that allows execution",
    ))?;
    let mut command = plain(words);
    command
        .env(abi::SESSION_VARIABLE, session)
        .env("LD_PRELOAD", prepended(runtime.as_os_str(), "LD_PRELOAD"))
        // AddressSanitizer otherwise aborts when another library is loaded before it.
        .env(
            "ASAN_OPTIONS",
            prepended("verify_asan_link_order=0".as_ref(), "ASAN_OPTIONS"),
        );
    Ok(command)
}

fn plain(words: &[OsString]) -> Command {
    let mut command = Command::new(&words[0]);
    command.args(&words[1..]);
    command
}

fn cannot_run(words: &[OsString], cause: io::Error) -> Error {
    Error::Launch {
        command: words[0].to_string_lossy().into(),
        cause,
    }
}

/// `session` is the value for the runtime's environment variable, if it is to be loaded.
pub fn spawn(
    words: &[OsString],
    session: Option<&str>,
    descriptor_limit: libc::rlimit,
) -> Result<Launched, Error> {
    let mut command =
        session.map_or_else(|| Ok(plain(words)), |session| preloaded(words, session))?;
    sys::set_descriptor_limit(&mut command, descriptor_limit);
    let began_ns = clock::now_ns();
    command
        .spawn()
        .map(|child| Launched {
            pid: child.id(),
            began_ns,
        })
        .map_err(|cause| cannot_run(words, cause))
}

/// Becomes the command, with the runtime dormant in it. It returns only if it fails.
pub fn run_dormant(words: &[OsString], say: &dyn Fn(&str)) -> Error {
    obstacle(&words[0], false)
        .iter()
        .for_each(|why| say(&format!("warning: {why}")));
    preloaded(words, "0").map_or_else(
        |error| error,
        |mut command| cannot_run(words, command.exec()),
    )
}

/// Whether it has hooks or probes.
fn needs_runtime(binary: &Binary) -> bool {
    binary.uses(HOOK) || binary.has_section(".note.taillight")
}

fn prepended(first: &OsStr, variable: &str) -> OsString {
    match std::env::var_os(variable).filter(|rest| !rest.is_empty()) {
        Some(rest) => [first, &rest].join(OsStr::new(":")),
        None => first.into(),
    }
}

/// What will be missing of `program` because of how it is built or installed, if anything will.
pub fn obstacle(program: &OsStr, has_timer: bool) -> Option<String> {
    let path = which::which(program).ok()?.canonicalize().ok()?;
    let metadata = path.metadata().ok()?;
    let changes_user = metadata.mode() & libc::S_ISUID != 0 && metadata.uid() != sys::user();
    if changes_user || metadata.mode() & libc::S_ISGID != 0 {
        return Some(format!(
            "{} is setuid or setgid, so it can be neither traced nor sampled by this user",
            path.display()
        ));
    }
    let binary = Binary::open(
        &path,
        Search {
            root: Path::new("/"),
            path: &path,
        },
        &[],
    )
    .ok()?;
    (binary.is_static() && (has_timer || needs_runtime(&binary))).then(|| is_static(&path))
}

fn is_static(path: &Path) -> String {
    format!(
        "{} is statically linked, so Taillight's runtime cannot load into it. Link it dynamically",
        path.display()
    )
}

/// Why a process that has loaded these files is not traced, if it has hooks and no runtime.
pub fn why_untraced(files: Vec<&Arc<ModuleFile>>) -> Option<String> {
    if files
        .iter()
        .any(|file| file.has_name_starting(RUNTIME_NAME))
    {
        return None;
    }
    let (path, binary) = files.iter().find_map(|file| {
        Some((
            &file.path,
            file.binary.as_ref().ok().filter(|it| needs_runtime(it))?,
        ))
    })?;
    if binary.is_static() {
        return Some(is_static(path));
    }
    // The runtime is loaded before the C library. Without that, the loader had not got so far.
    files.iter().any(|file| file.has_name_starting("libc.")).then(|| {
        format!(
            "{} ran untraced, because it was started without LD_PRELOAD. Have its parent pass on that and {}",
            path.display(),
            abi::SESSION_VARIABLE
        )
    })
}

/// What keeps a running process's calls and probes from being recorded, if it has any.
pub fn why_not_dormant(pid: u32, files: &[Arc<ModuleFile>]) -> Option<String> {
    let file = files
        .iter()
        .find(|file| file.binary.as_ref().is_ok_and(needs_runtime))?;
    Some(format!(
        "the calls and probes of {} are not recorded, because `taillight run` did not start process {pid}",
        file.path.display()
    ))
}

/// Writes the runtime where any user can read it and only this one can change it.
///
/// It stays there: a descendant may call `exec` as another user, or after the recorder has gone.
fn install_runtime() -> io::Result<PathBuf> {
    let mut result = Err(io::Error::other(
        "/tmp, /var/tmp, /dev/shm, $TMPDIR and $HOME allow none",
    ));
    let folders = ["/tmp", "/var/tmp", "/dev/shm"]
        .map(PathBuf::from)
        .into_iter();
    for folder in folders
        .chain([std::env::temp_dir()])
        .chain(std::env::home_dir())
    {
        // LD_PRELOAD splits at these.
        if sys::allows_execution(&folder) && !folder.to_string_lossy().contains([' ', ':']) {
            result = install_in(&folder.join(format!(".taillight-{}", sys::user())));
            if result.is_ok() {
                break;
            }
        }
    }
    result
}

fn install_in(folder: &Path) -> io::Result<PathBuf> {
    if DirBuilder::new().mode(0o700).create(folder).is_ok() {
        fs::set_permissions(folder, Permissions::from_mode(0o755))?;
    }
    let metadata = folder.symlink_metadata()?;
    if !metadata.is_dir() || metadata.uid() != sys::user() || metadata.mode() & 0o022 != 0 {
        return Err(io::Error::other(format!(
            "another user can write to {}",
            folder.display()
        )));
    }
    let path = folder.join(format!("{RUNTIME_NAME}-{:08x}.so", crc32fast::hash(IMAGE)));
    if !fs::read(&path).is_ok_and(|bytes| bytes == IMAGE) {
        let mut draft = tempfile::NamedTempFile::new_in(folder)?;
        draft.write_all(IMAGE)?;
        draft
            .as_file()
            .set_permissions(Permissions::from_mode(0o755))?;
        draft.persist(&path)?;
    }
    Ok(path)
}
