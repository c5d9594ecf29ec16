//! Brings together the books of a load's ranks, through files in a folder that all can see.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::Result;
use taillight_load::results::LoadStats;

use crate::destination;

type Steps = Vec<(Option<f64>, LoadStats)>;

/// How long rank 0 waits for the others, once it has finished.
const PATIENCE: Duration = Duration::from_secs(20);

pub struct Shards {
    folder: PathBuf,
    rank: u32,
    ranks: u32,
}

impl Shards {
    /// What an earlier run left of this rank is removed, long before rank 0 looks for it.
    pub fn new(folder: &Path, rank: u32, ranks: u32) -> Self {
        let this = Self {
            folder: folder.into(),
            rank,
            ranks,
        };
        let _ = fs::remove_file(this.path(rank));
        this
    }

    fn path(&self, rank: u32) -> PathBuf {
        self.folder.join(format!(".taillight-load-{rank}"))
    }

    /// Rank 0 adds the others' steps to its own, and gets the ranks that did not report. The others get `None`.
    pub fn gather(&self, steps: &mut Steps) -> Result<Option<Vec<u32>>> {
        if self.rank > 0 {
            return destination::write(&self.path(self.rank), |out| {
                Ok(serde_json::to_writer(out, steps)?)
            })
            .map(|()| None);
        }
        let (began, mut missing) = (Instant::now(), Vec::from_iter(1..self.ranks));
        while !missing.is_empty() && began.elapsed() < PATIENCE {
            std::thread::sleep(Duration::from_millis(20));
            missing.retain(|&rank| {
                let Some(theirs) = fs::read(self.path(rank))
                    .ok()
                    .and_then(|bytes| serde_json::from_slice::<Steps>(&bytes).ok())
                else {
                    return true;
                };
                steps
                    .iter_mut()
                    .zip(&theirs)
                    .for_each(|(own, other)| own.1.absorb(&other.1));
                let _ = fs::remove_file(self.path(rank));
                false
            });
        }
        Ok(Some(missing))
    }
}
