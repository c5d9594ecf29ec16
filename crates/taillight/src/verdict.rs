//! How `diff` and `compare` give their verdict.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use taillight_analysis::Dataset;
use taillight_analysis::compare::{Comparison, Side, Verdict};
use taillight_present::{page, views};

use crate::console::{Output, say};
use crate::{commands, destination, values};

/// The exit status when `--fail-if-slower` fails.
const TOO_SLOW: u8 = 3;

#[derive(clap::Args)]
#[command(next_help_heading = "Verdict")]
pub struct Judging {
    /// `same` means that the interval lies within this
    #[arg(long, value_name = "PERCENT", default_value = "2%", value_parser = values::percentage)]
    pub threshold: f64,
    /// Exit with status 3 if the verdict is `slower`, by more than this
    #[arg(long, value_name = "PERCENT", value_parser = values::percentage)]
    fail_if_slower: Option<f64>,
    /// Show at most N functions and system calls [default: 8]
    #[arg(long, value_name = "N", help_heading = "Output")]
    top: Option<usize>,
    /// Print a Markdown table, for a pull request
    #[arg(long, conflicts_with_all = ["json", "csv"], help_heading = "Output")]
    markdown: bool,
    /// Also write a page with a differential flame graph and overlaid latencies
    #[arg(long, value_name = "FILE", num_args = 0..=1, default_missing_value = "taillight.html", value_parser = page_path, help_heading = "Output")]
    html: Option<PathBuf>,
    #[command(flatten)]
    output: Output,
}

/// The value of `--html` is optional. In `diff --html before.tl after.tl`, requiring the extension
/// keeps `before.tl` from being taken for the page, and overwritten.
fn page_path(text: &str) -> Result<PathBuf, String> {
    if text.ends_with(".html") || text.ends_with(".htm") {
        Ok(text.into())
    } else {
        Err("name a file that ends in .html, or put --html last".into())
    }
}

impl Judging {
    /// Adds one run to `side`, with its call paths if the page needs them.
    pub fn add(&self, side: &mut Side, run: &Dataset) {
        side.add(run);
        if self.html.is_some() {
            side.add_paths(run);
        }
    }

    /// Prints `comparison`, writes the page if one was asked for, and returns the exit status.
    pub fn deliver(&self, comparison: &Comparison) -> Result<ExitCode> {
        let labels: Vec<_> = comparison
            .sides
            .iter()
            .map(|side| side.label.as_str())
            .collect();
        ensure!(
            !comparison.rows.is_empty(),
            "{} have nothing in common: they measured different things",
            labels.join(" and ")
        );
        self.output.print(|screen| {
            if self.markdown {
                views::compare::markdown(screen.out, comparison, self.top)
            } else {
                views::compare::print(screen, comparison, self.top)
            }
        })?;
        if let Some(path) = &self.html {
            destination::write(path, |out| page::compare::write(out, comparison))?;
            commands::view::announce(path);
        }
        let Some(limit) = self.fail_if_slower else {
            return Ok(ExitCode::SUCCESS);
        };
        ensure!(
            comparison.verdicts().any(|row| row.ci.is_some()),
            "--fail-if-slower needs at least two runs a side"
        );
        let Some(row) = comparison
            .verdicts()
            .find(|row| row.verdict == Verdict::Slower && row.after > (1.0 + limit) * row.before)
        else {
            return Ok(ExitCode::SUCCESS);
        };
        say(&format!(
            "{} is over {}% slower",
            labels[row.side],
            100.0 * limit
        ));
        Ok(ExitCode::from(TOO_SLOW))
    }
}
