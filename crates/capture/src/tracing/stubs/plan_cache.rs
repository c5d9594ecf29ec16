//! Keeps plans between recordings, in `$XDG_CACHE_HOME/taillight/plans` or under `~/.cache`.
//!
//! A plan decides what is written into a program. So it is used only for the very bytes that it was made
//! for, by the very recorder that made it, and from a folder that no other user can write to.

use std::fs::{self, DirBuilder};
use std::io::{self, Read, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::PathBuf;

use taillight_planner::Plan;

use crate::sys;

/// Past this, the oldest plans are removed.
const MAX_BYTES: u64 = 256 << 20;

/// What a plan was made for.
pub struct PlanKey<'a> {
    pub build_id: &'a [u8],
    /// Of the file's contents. Files with one build id may still differ.
    pub checksum: u32,
}

pub struct PlanCache {
    folder: PathBuf,
    /// Tells this build of the recorder from others.
    recorder: u32,
}

impl PlanCache {
    /// `None` if this user has no place for one.
    pub fn of_user() -> Option<Self> {
        let configured = std::env::var_os("XDG_CACHE_HOME").map(PathBuf::from);
        let base = (configured.filter(|path| path.is_absolute()))
            .or_else(|| Some(std::env::home_dir()?.join(".cache")))?;
        Self::in_folder(base.join("taillight/plans"))
    }

    fn in_folder(folder: PathBuf) -> Option<Self> {
        let is_own = |path: &std::path::Path| {
            path.metadata()
                .is_ok_and(|metadata| metadata.uid() == sys::effective_uid())
        };
        // Under `sudo`, the home folder may be another user's.
        let nearest = folder.ancestors().find(|path| path.exists())?;
        if sys::effective_uid() == 0 && !is_own(nearest) {
            return None;
        }
        DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(&folder)
            .ok()?;
        let others_may_write = folder.metadata().ok()?.mode() & 0o022 != 0;
        let program = fs::metadata("/proc/self/exe").ok()?;
        let version = format!(
            "{} {} {}",
            program.len(),
            program.mtime(),
            program.mtime_nsec()
        );
        (is_own(&folder) && !others_may_write).then(|| Self {
            folder,
            recorder: crc32fast::hash(version.as_bytes()),
        })
    }

    fn path(&self, key: &PlanKey) -> PathBuf {
        const MAX_ID_BYTES: usize = 32;
        let id = hex::encode(&key.build_id[..key.build_id.len().min(MAX_ID_BYTES)]);
        self.folder
            .join(format!("{id}-{:08x}-{:08x}", key.checksum, self.recorder))
    }

    /// The sum covers the name too, so that a file which was renamed is not taken for another's plan.
    fn sum(&self, key: &PlanKey, encoded: &[u8]) -> [u8; 4] {
        let mut hasher = crc32fast::Hasher::new_with_initial(key.checksum ^ self.recorder);
        hasher.update(encoded);
        hasher.finalize().to_le_bytes()
    }

    pub fn load(&self, key: &PlanKey) -> Option<Plan> {
        // Another user may have been able to replace the whole folder.
        let mut file = taillight_symbols::open_regular(&self.path(key)).ok()?;
        if file.metadata().ok()?.uid() != sys::effective_uid() {
            return None;
        }
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes).ok()?;
        let (sum, encoded) = bytes.split_first_chunk()?;
        (*sum == self.sum(key, encoded)).then(|| postcard::from_bytes(encoded).ok())?
    }

    pub fn store(&self, key: &PlanKey, plan: &Plan) -> io::Result<()> {
        let encoded = postcard::to_stdvec(plan).map_err(io::Error::other)?;
        let mut file = tempfile::NamedTempFile::new_in(&self.folder)?;
        file.write_all(&self.sum(key, &encoded))?;
        file.write_all(&encoded)?;
        file.persist(self.path(key))?;
        self.remove_oldest(MAX_BYTES)
    }

    fn remove_oldest(&self, kept_bytes: u64) -> io::Result<()> {
        let entries = fs::read_dir(&self.folder)?.filter_map(Result::ok);
        let mut files = Vec::from_iter(entries.filter_map(|it| Some((it.metadata().ok()?, it))));
        files.sort_by_key(|(metadata, _)| std::cmp::Reverse(metadata.modified().ok()));
        let mut bytes = 0;
        for (metadata, entry) in files {
            bytes += metadata.len();
            if bytes > kept_bytes {
                fs::remove_file(entry.path())?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use taillight_planner::{Refusal, RefusedFunction};

    use super::*;

    const KEY: PlanKey = PlanKey {
        build_id: &[1, 2],
        checksum: 7,
    };

    fn plan() -> Plan {
        let refused = RefusedFunction {
            start: 0x1000,
            reason: Refusal::NoRoom,
        };
        Plan {
            system_calls: Vec::new(),
            functions: Vec::new(),
            refused: vec![refused],
        }
    }

    fn filled_cache(parent: &tempfile::TempDir) -> PlanCache {
        let cache = PlanCache::in_folder(parent.path().join("plans")).unwrap();
        cache.store(&KEY, &plan()).unwrap();
        assert_eq!(cache.load(&KEY), Some(plan()));
        cache
    }

    #[test]
    fn a_plan_is_not_used_for_other_bytes_with_the_same_build_id() {
        let parent = tempfile::tempdir().unwrap();
        let cache = filled_cache(&parent);
        let other = PlanKey { checksum: 8, ..KEY };
        assert_eq!(cache.load(&other), None);
        fs::rename(cache.path(&KEY), cache.path(&other)).unwrap();
        assert_eq!(cache.load(&other), None);
    }

    #[test]
    fn a_damaged_plan_is_not_used() {
        let parent = tempfile::tempdir().unwrap();
        let cache = filled_cache(&parent);
        let mut bytes = fs::read(cache.path(&KEY)).unwrap();
        bytes[7] ^= 1;
        fs::write(cache.path(&KEY), bytes).unwrap();
        assert_eq!(cache.load(&KEY), None);
    }

    #[test]
    fn a_folder_that_others_can_write_to_is_not_used() {
        let parent = tempfile::tempdir().unwrap();
        let folder = filled_cache(&parent).folder;
        fs::set_permissions(&folder, fs::Permissions::from_mode(0o777)).unwrap();
        assert!(PlanCache::in_folder(folder).is_none());
    }

    #[test]
    fn plans_past_the_limit_are_removed() {
        let parent = tempfile::tempdir().unwrap();
        let cache = filled_cache(&parent);
        cache.remove_oldest(1).unwrap();
        assert_eq!(cache.load(&KEY), None);
    }
}
