//! The output file of a command.
//!
//! The file is written under a temporary name and renamed later, so a command that cannot start
//! leaves an earlier file of the same name untouched.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use tempfile::TempPath;

use crate::links;

const OWNER_ONLY: u32 = 0o600;

/// An output file that does not have its final name yet. Dropping the `Output` deletes the file.
pub struct Output {
    path: PathBuf,
    /// The temporary name. `None` if `path` is a pipe or a device, which is written directly.
    temporary: Option<TempPath>,
}

impl Output {
    /// Creates a temporary file in the folder of `path`, and opens the file for writing.
    pub fn create(path: &Path) -> io::Result<(Self, File)> {
        // If `path` is a symbolic link, the file that the link leads to is replaced.
        let path = links::resolve(path)?;
        if path.metadata().is_ok_and(|metadata| !metadata.is_file()) {
            // Outside /proc, a link here can only have been planted since the path was resolved.
            let flags = if path.starts_with("/proc") {
                0
            } else {
                libc::O_NOFOLLOW
            };
            let file = File::options()
                .write(true)
                .custom_flags(flags)
                .open(&path)?;
            return Ok((
                Self {
                    path,
                    temporary: None,
                },
                file,
            ));
        }
        let folder = path.parent().unwrap_or(&path);
        let mut options = File::options();
        options.write(true).create_new(true).mode(OWNER_ONLY);
        let (file, temporary) = tempfile::Builder::new()
            .prefix(".taillight")
            .make_in(folder, |temporary| options.open(temporary))?
            .into_parts();
        let output = Self {
            path,
            temporary: Some(temporary),
        };
        Ok((output, file))
    }

    /// Gives the file its final name, and keeps an earlier file as `NAME.old`.
    pub fn persist_with_backup(self) -> io::Result<()> {
        if self.temporary.is_some() && self.path.exists() {
            let mut backup = self.path.clone().into_os_string();
            backup.push(".old");
            fs::rename(&self.path, backup)?;
        }
        self.replace()
    }

    /// Gives the file its final name, and discards an earlier file.
    pub fn replace(self) -> io::Result<()> {
        if let Some(temporary) = self.temporary {
            temporary.persist(&self.path)?;
        }
        Ok(())
    }
}
