//! `taillight diff`

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Result;
use taillight_analysis::compare::{ERROR_RATE, Gate, Side, compare};

use crate::console::progress;
use crate::input::Selection;
use crate::verdict::Judging;

/// Say whether a change helped, from recordings of before and after
///
/// A verdict needs several runs a side, since one run says nothing of the noise between runs.
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  taillight diff before/ after/ --fail-if-slower 5% --markdown\n  taillight diff before/ after/ --fail-if 'get:p99>+10%'"
)]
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
    fn side(&self, path: &Path, gates: &[Gate]) -> Result<Side> {
        let mut side = Side::new(path.display().to_string(), gates);
        let runs = taillight_formats::runs(path);
        let bar = progress(Some(runs.len() as u64), &format!("reading {}", side.label));
        for run in bar.wrap_iter(runs.iter()) {
            self.judging.add(&mut side, &self.selection.open(&[run])?);
        }
        Ok(side)
    }

    pub fn run(self) -> Result<ExitCode> {
        let gates = self.judging.gates(self.selection.name.as_deref());
        let sides = [
            self.side(&self.before, &gates)?,
            self.side(&self.after, &gates)?,
        ];
        self.judging
            .deliver(&compare(&sides, &gates, self.judging.threshold, ERROR_RATE))
    }
}
