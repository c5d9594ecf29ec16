//! `taillight report`

use std::cmp::Reverse;
use std::process::ExitCode;

use anyhow::{Result, bail};
use taillight_analysis::{Study, calls, histogram, summary, tree};
use taillight_present::{Format, views};

use crate::console::Output;
use crate::input::Input;

/// Paths in a tree that is printed as text.
const TREE_PATHS: usize = 100;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum View {
    /// One screen: what was recorded, and what stands out
    Summary,
    /// Statistics for each function
    Calls,
    /// The weighted call tree
    Tree,
    /// The durations of --name, split by what each call did
    Histogram,
    /// Every event, in order
    Events,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Order {
    Total,
    #[value(name = "self")]
    Own,
    Count,
    P99,
    Max,
}

/// Print what a recording shows
#[derive(clap::Args)]
#[command(after_help = "Example:\n  taillight report --view histogram --name eth_memif_rx --from 1s")]
pub struct Report {
    /// What to show
    #[arg(long, value_enum, default_value = "summary")]
    view: View,
    /// Show at most N functions, paths or events
    #[arg(long, value_name = "N", value_parser = clap::builder::RangedU64ValueParser::<usize>::new().range(1..))]
    top: Option<usize>,
    /// The order of --view calls [default: total]
    #[arg(long, value_enum)]
    sort: Option<Order>,
    /// Give each thread its own --view tree
    #[arg(long)]
    by_thread: bool,
    #[command(flatten)]
    input: Input,
    #[command(flatten)]
    output: Output,
}

impl Report {
    pub fn run(self) -> Result<ExitCode> {
        match self.view {
            View::Histogram if self.input.name.is_none() => {
                bail!("--view histogram needs --name FUNCTION. --view calls lists the names")
            }
            view if self.sort.is_some() && view != View::Calls => bail!("--sort goes with --view calls"),
            view if self.by_thread && view != View::Tree => bail!("--by-thread goes with --view tree"),
            _ => {}
        }
        let study = self.input.open()?;
        self.output.print(|screen| match self.view {
            View::Summary => {
                let report = [vec!["taillight".into(), "report".into()], self.input.words()].concat();
                views::summary::print(screen, &summary::summary(&study), &report, self.top)
            }
            View::Calls => views::calls::print(screen, &self.calls(&study)),
            View::Tree => {
                let top = self.top.or((screen.format == Format::Text).then_some(TREE_PATHS));
                views::tree::print(screen, &tree::tree(&study, self.by_thread), top)
            }
            View::Histogram => views::histogram::print(screen, &histogram::histogram(&study, self.top)),
            View::Events => views::events::print(screen, &study, self.top),
        })?;
        Ok(ExitCode::SUCCESS)
    }

    fn calls(&self, study: &Study) -> calls::Calls {
        let mut calls = calls::calls(study);
        calls.rows.sort_by_key(|row| {
            let spread = row.timing.0.unwrap_or_default().0;
            Reverse(match self.sort.unwrap_or(Order::Total) {
                Order::Total => row.total_ns,
                Order::Own => row.self_ns,
                Order::Count => row.count,
                Order::P99 => spread.p99,
                Order::Max => spread.max,
            })
        });
        calls.rows.truncate(self.top.unwrap_or(usize::MAX));
        calls
    }
}
