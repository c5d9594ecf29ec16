//! How `diff` and `compare` give their verdict, and the exit status that follows from the gates.

use std::io::ErrorKind;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use taillight_analysis::Dataset;
use taillight_analysis::compare::{Comparison, Condition, Gate, Outcome, Side};
use taillight_present::{page, views};

use crate::console::{Output, say};
use crate::{commands, destination, gate_syntax, values};

/// The exit status when a gate fails.
pub const GATE_FAILED: u8 = 3;

#[derive(clap::Args)]
#[command(next_help_heading = "Verdict")]
pub struct Judging {
    /// Call a figure `same` if it surely changed by less than this
    #[arg(long, value_name = "PERCENT", default_value = "2%", value_parser = values::percentage)]
    pub threshold: f64,
    /// Exit with status 3 if a figure clearly changed by more than a limit. May be repeated
    ///
    /// A gate is NAME:METRIC, then >+LIMIT for a rise or <-LIMIT for a fall, as in 'get:p99>+10%',
    /// 'parse:mean>+5us' or 'get:rate<-5%'. NAME may hold * and ?. The metrics are wall and cpu of the
    /// whole run, which need no name; mean, p50, p90, p99, p99.9, max and count of requests and traced
    /// calls; rate of requests; self and total of traced calls; cpu and total_cpu of sampled functions;
    /// blocked of waits; and count of counters. A gate that cannot be judged exits with status 1.
    #[arg(long, value_name = "GATE", value_parser = gate_syntax::gate)]
    fail_if: Vec<Gate>,
    /// Exit with status 3 if the wall time, or with --name that name, is clearly slower by more than this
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
    /// The gates of both flags. `name` is the value of `--name`.
    pub fn gates(&self, name: Option<&str>) -> Vec<Gate> {
        let mut gates = self.fail_if.clone();
        if let Some(share) = self.fail_if_slower {
            // Without the rounding, 7% would read 7.000000000000001%.
            let percent = (1e8 * share).round() / 1e6;
            let filter = name.map_or_else(String::new, |name| format!("--name {name} "));
            gates.push(Gate {
                text: format!("{filter}--fail-if-slower {percent}%"),
                name: name.map(String::from),
                condition: Condition::Slower { share },
            });
        }
        gates
    }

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
        let printed = self.output.print(|screen| {
            if self.markdown {
                views::compare::markdown(screen.out, comparison, self.top)
            } else {
                views::compare::print(screen, comparison, self.top)
            }
        });
        // A reader that stops early, such as `head`, must not turn a failed gate into a success.
        if let Err(error) = printed
            && error.kind() != ErrorKind::BrokenPipe
        {
            return Err(error.into());
        }
        if let Some(path) = &self.html {
            destination::write(path, |out| page::compare::write(out, comparison))?;
            commands::view::announce(path);
        }
        Ok(report_gates(comparison))
    }
}

/// Names on standard error each gate that did not pass, and returns the exit status.
fn report_gates(comparison: &Comparison) -> ExitCode {
    for result in &comparison.gates {
        let gate = &result.gate;
        let label = &comparison.sides[result.side].label;
        match (result.outcome, &result.reason) {
            (_, Some(reason)) => say(&cannot_judge(gate, reason)),
            (Outcome::Passed, None) => {}
            (Outcome::Failed, None) => say(&format!("{label} failed the gate '{gate}'")),
            (Outcome::Inconclusive | Outcome::NotJudged, None) => say(&format!(
                "warning: the gate '{gate}' is inconclusive for {label}, which is not counted as a failure"
            )),
        }
    }
    let has = |outcome| comparison.gates.iter().any(|it| it.outcome == outcome);
    if has(Outcome::NotJudged) {
        ExitCode::FAILURE
    } else if has(Outcome::Failed) {
        ExitCode::from(GATE_FAILED)
    } else {
        ExitCode::SUCCESS
    }
}

pub fn cannot_judge(gate: &str, reason: &str) -> String {
    format!("the gate '{gate}' cannot be judged: {reason}")
}
