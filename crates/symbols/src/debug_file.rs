//! Finds the separate file that holds a binary's symbols and debug information.

use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use object::{Object, ReadRef};

use crate::elf::{Elf, PreadFile};

const SYSTEM_FOLDER: &str = "usr/lib/debug";

/// Where a binary is, for a process that may be in another mount namespace.
#[derive(Clone, Copy)]
pub struct Search<'a> {
    /// The root of the file system as the binary's process sees it.
    pub root: &'a Path,
    /// The binary's path under that root.
    pub path: &'a Path,
}

impl Search<'_> {
    /// The binary's path as this process can open it.
    pub fn full_path(&self) -> PathBuf {
        self.root
            .join(self.path.strip_prefix("/").unwrap_or(self.path))
    }
}

/// Opens a regular file. The path comes from a traced process, so it may name anything.
pub fn open_regular(path: &Path) -> std::io::Result<File> {
    const O_NONBLOCK: i32 = 0o4000;
    if !path.metadata()?.is_file() {
        return Err(std::io::Error::other("not a regular file"));
    }
    File::options()
        .read(true)
        .custom_flags(O_NONBLOCK)
        .open(path)
}

fn build_id_path(folder: &Path, build_id: &[u8]) -> Option<PathBuf> {
    let (first, rest) = build_id.split_at_checked(1)?;
    Some(folder.join(format!(
        ".build-id/{}/{}.debug",
        hex::encode(first),
        hex::encode(rest)
    )))
}

fn has_build_id(file: &File, build_id: &[u8]) -> bool {
    let cache = PreadFile::cached(file);
    Elf::parse(&cache).is_ok_and(|elf| elf.build_id() == Ok(Some(build_id)))
}

/// Looks where gdb does: by build id, and by the name in `.gnu_debuglink`.
pub fn find<'a, R: ReadRef<'a>>(elf: &Elf<'a, R>, search: Search) -> Option<File> {
    let build_id = elf.build_id().ok().flatten();
    let systems = [
        search.root.join(SYSTEM_FOLDER),
        Path::new("/").join(SYSTEM_FOLDER),
    ];
    let mut paths: Vec<_> = systems
        .iter()
        .filter_map(|folder| build_id_path(folder, build_id?))
        .collect();
    let link = elf.gnu_debuglink().ok().flatten();
    if let (Some((name, _)), Some(folder)) = (link, search.full_path().parent()) {
        let mirrored = Search {
            root: &systems[0],
            ..search
        }
        .full_path()
        .with_file_name("");
        paths.extend(
            [folder, &folder.join(".debug"), &mirrored]
                .map(|folder| folder.join(OsStr::from_bytes(name))),
        );
    }
    paths.retain(|path| *path != search.full_path());
    paths.iter().find_map(|path| {
        open_regular(path).ok().filter(|file| match build_id {
            Some(build_id) => has_build_id(file, build_id),
            None => {
                std::fs::read(path)
                    .ok()
                    .map(|bytes| crc32fast::hash(&bytes))
                    == link.map(|(_, crc)| crc)
            }
        })
    })
}

/// The file that the `.gnu_debugaltlink` of `debug_file` names, and its build id. `dwz` moves there
/// what the debug files of one package share.
pub fn find_supplement(debug_file: &File) -> Option<(File, Vec<u8>)> {
    let cache = PreadFile::cached(debug_file);
    let (name, build_id) = Elf::parse(&cache).ok()?.gnu_debugaltlink().ok()??;
    let paths = [
        PathBuf::from(OsStr::from_bytes(name)),
        build_id_path(&Path::new("/").join(SYSTEM_FOLDER), build_id)?,
    ];
    let mut files = paths.iter().filter_map(|path| open_regular(path).ok());
    let file = files.find(|file| has_build_id(file, build_id))?;
    Some((file, build_id.to_vec()))
}

/// The file in `folder` that belongs to the binary with this name and build id.
///
/// It may be filed by build id, or named as the binary is, with or without `.debug`.
pub fn find_by_build_id(folder: &Path, file_name: &str, build_id: &[u8]) -> Option<PathBuf> {
    let paths = [
        build_id_path(folder, build_id)?,
        folder.join(format!("{file_name}.debug")),
        folder.join(file_name),
    ];
    paths
        .into_iter()
        .find(|path| open_regular(path).is_ok_and(|file| has_build_id(&file, build_id)))
}
