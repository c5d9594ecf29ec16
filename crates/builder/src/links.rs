//! Resolves the symbolic links in a path that is about to be written, and refuses the links that
//! another user may have planted.
//!
//! `fs.protected_symlinks` is not relied on: it may be off, it covers only sticky folders, and it
//! does not apply to a program that reads a link and follows the link itself.

use std::fs::{self, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

const ROOT: u32 = 0;
/// The kernel's own limit on the links in one path.
const MOST_LINKS: u32 = 40;
const WRITABLE_BY_ALL: u32 = 0o002;

/// `path` as an absolute path with no links in it. Its last parts need not exist.
///
/// A link to a pipe or a socket in `/proc/PID/fd` stays, because it leads to no path.
pub fn resolve(path: &Path) -> io::Result<PathBuf> {
    let mut links_left = MOST_LINKS;
    resolve_absolute(&std::path::absolute(path)?, &mut links_left)
}

/// Makes a folder, and the folders above it, under the rules of [`resolve`].
pub fn create_folder(path: &Path) -> io::Result<()> {
    fs::create_dir_all(resolve(path)?)
}

fn resolve_absolute(path: &Path, links_left: &mut u32) -> io::Result<PathBuf> {
    let mut resolved = PathBuf::new();
    for part in path.components() {
        let next = resolved.join(part);
        resolved = match next.symlink_metadata() {
            Ok(link) if link.is_symlink() => follow(&resolved, next, &link, links_left)?,
            _ => next,
        };
    }
    Ok(resolved)
}

/// Where the link at `path`, which is in `folder`, leads.
fn follow(
    folder: &Path,
    path: PathBuf,
    link: &Metadata,
    links_left: &mut u32,
) -> io::Result<PathBuf> {
    *links_left = links_left.checked_sub(1).ok_or(rustix::io::Errno::LOOP)?;
    let destination = resolve_absolute(&folder.join(path.read_link()?), links_left)?;
    let destination_owner = destination.metadata().ok().map(|metadata| metadata.uid());
    // The kernel makes the links in /proc, so no user can have planted one.
    if path.starts_with("/proc") {
        return Ok(if destination_owner.is_some() {
            destination
        } else {
            path
        });
    }
    let ownership = Ownership {
        user: rustix::process::geteuid().as_raw(),
        link_owner: link.uid(),
        destination_owner,
        is_in_public_folder: folder.metadata()?.mode() & WRITABLE_BY_ALL != 0,
    };
    if !ownership.allows_following() {
        let (path, owner) = (path.display(), link.uid());
        let message = format!(
            "{path} is a symbolic link that belongs to user {owner}, and leads to something that does not. Remove the link, or name where it leads"
        );
        return Err(io::Error::new(io::ErrorKind::PermissionDenied, message));
    }
    Ok(destination)
}

/// The user ids that decide whether a link is followed.
struct Ownership {
    /// Who is writing.
    user: u32,
    link_owner: u32,
    /// `None` if the link leads to nothing yet.
    destination_owner: Option<u32>,
    /// Whether every user may make links in the link's folder.
    is_in_public_folder: bool,
}

impl Ownership {
    /// Another user's link is harmless if it leads to that user's own file or folder. Otherwise
    /// root never follows it, and an ordinary user does only in a folder that is not public.
    fn allows_following(&self) -> bool {
        self.link_owner == self.user
            || self.link_owner == ROOT
            || self.destination_owner == Some(self.link_owner)
            || (self.user != ROOT && !self.is_in_public_folder)
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn a_colleagues_link_is_followed_only_where_strangers_cannot_write() {
        let follows = |user, is_in_public_folder| {
            let ownership = Ownership {
                user,
                link_owner: 7,
                destination_owner: Some(user),
                is_in_public_folder,
            };
            ownership.allows_following()
        };
        assert!(follows(1000, false));
        assert!(!follows(1000, true));
        assert!(!follows(ROOT, false));
    }

    #[test]
    fn own_links_resolve_even_to_a_missing_file_and_a_loop_is_an_error() {
        let folder = tempfile::tempdir().unwrap();
        let folder = folder.path().canonicalize().unwrap();
        fs::create_dir(folder.join("real")).unwrap();
        symlink("real", folder.join("linked")).unwrap();
        symlink("linked/new.tl", folder.join("out")).unwrap();
        symlink("loop", folder.join("loop")).unwrap();
        assert_eq!(
            resolve(&folder.join("out")).unwrap(),
            folder.join("real/new.tl")
        );
        assert_eq!(
            resolve(&folder.join("loop")).unwrap_err().raw_os_error(),
            Some(libc::ELOOP)
        );
    }
}
