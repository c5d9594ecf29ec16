//! Gathers the statistics of a parallel `taillight load` on rank 0, through files in a shared folder.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::Result;
use taillight_load::results::LoadStats;

use crate::destination;

/// For each step of a sweep, its rate in messages a second and its statistics.
type Steps = Vec<(Option<f64>, LoadStats)>;

/// How long rank 0 waits for the others, once it has finished.
const GATHER_TIMEOUT: Duration = Duration::from_secs(20);
const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// One rank's end of the exchange.
pub struct Shards {
    folder: PathBuf,
    rank: u32,
    ranks: u32,
}

impl Shards {
    /// Removes this rank's file from an earlier run. Call it before the load, so that rank 0 never reads that file.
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

    /// On rank 0, adds the other ranks' steps to `steps`. On any other rank, sends `steps` to rank 0.
    pub fn gather(&self, steps: &mut Steps) -> Result<Gathered> {
        if self.rank > 0 {
            destination::write(&self.path(self.rank), |out| {
                Ok(serde_json::to_writer(out, steps)?)
            })?;
            return Ok(Gathered::SentToRankZero);
        }
        let began = Instant::now();
        let mut missing_ranks = Vec::from_iter(1..self.ranks);
        while !missing_ranks.is_empty() && began.elapsed() < GATHER_TIMEOUT {
            std::thread::sleep(POLL_INTERVAL);
            missing_ranks.retain(|&rank| {
                let Some(other_steps) = self.receive(rank) else {
                    return true;
                };
                for ((_, stats), (_, other_stats)) in steps.iter_mut().zip(&other_steps) {
                    stats.absorb(other_stats);
                }
                false
            });
        }
        Ok(Gathered::Here { missing_ranks })
    }

    /// Reads and removes the file of `rank`, if that rank has written it.
    fn receive(&self, rank: u32) -> Option<Steps> {
        let path = self.path(rank);
        let steps = serde_json::from_slice(&fs::read(&path).ok()?).ok()?;
        let _ = fs::remove_file(path);
        Some(steps)
    }
}

/// Where the statistics of all ranks are.
pub enum Gathered {
    /// This process has them and prints them. Ranks that did not report in time are left out.
    Here {
        missing_ranks: Vec<u32>,
    },
    SentToRankZero,
}
