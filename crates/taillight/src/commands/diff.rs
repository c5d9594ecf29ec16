//! `taillight diff`

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Result;
use taillight_analysis::compare::{ERROR_RATE, Side, compare};

use crate::console::progress;
use crate::input::Selection;
use crate::verdict::Judging;

/// Say whether a change helped, from recordings of before and after
///
/// A verdict needs several runs a side, since one run says nothing of the noise between runs.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  taillight diff before/ after/ --fail-if-slower 5% --markdown")]
pub struct Diff {
    /// A recording of any kind, or a folder of runs
    before: PathBuf,
    /// The same, after the change
    after: PathBuf,
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    judging: Judging,
}

impl Diff {
    fn side(&self, path: &Path) -> Result<Side> {
        let mut side = Side::new(path.display().to_string());
        let runs = taillight_formats::runs(path);
        let bar = progress(Some(runs.len() as u64), &format!("reading {}", side.label));
        for run in bar.wrap_iter(runs.iter()) {
            self.judging.add(&mut side, &self.selection.open(&[run])?);
        }
        Ok(side)
    }

    pub fn run(self) -> Result<ExitCode> {
        let sides = [self.side(&self.before)?, self.side(&self.after)?];
        self.judging
            .deliver(&compare(&sides, self.judging.threshold, ERROR_RATE))
    }
}
