//! The output file. An earlier one is set aside only once there is something to record.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use tempfile::TempPath;

pub struct Output {
    path: PathBuf,
    /// Where the file is until it takes its name.
    draft: Option<TempPath>,
}

impl Output {
    pub fn create(path: &Path) -> io::Result<(Self, File)> {
        if path.metadata().is_ok_and(|metadata| !metadata.is_file()) {
            return Ok((
                Self {
                    path: path.into(),
                    draft: None,
                },
                File::options().write(true).open(path)?,
            ));
        }
        let path = fs::canonicalize(path).or_else(|_| std::path::absolute(path))?;
        let folder = path.parent().unwrap_or(&path);
        let create = |draft: &Path| {
            std::os::unix::fs::OpenOptionsExt::mode(
                File::options().write(true).create_new(true),
                0o600,
            )
            .open(draft)
        };
        let (file, draft) = tempfile::Builder::new()
            .prefix(".taillight")
            .make_in(folder, create)?
            .into_parts();
        Ok((
            Self {
                path,
                draft: Some(draft),
            },
            file,
        ))
    }

    /// Sets an earlier file aside.
    pub fn take_name(self) -> io::Result<()> {
        if self.draft.is_some() && self.path.exists() {
            let mut old = self.path.clone().into_os_string();
            old.push(".old");
            fs::rename(&self.path, old)?;
        }
        self.replace()
    }

    pub fn replace(self) -> io::Result<()> {
        let Some(draft) = self.draft else {
            return Ok(());
        };
        Ok(draft.persist(&self.path)?)
    }
}
