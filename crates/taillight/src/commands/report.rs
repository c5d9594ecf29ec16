//! `taillight report`

use std::cmp::Reverse;
use std::process::ExitCode;

use anyhow::{Result, bail, ensure};
use taillight_analysis::{
    Dataset, by_value, calls, counters, histogram, ranks, requests, samples, summary, syscalls,
    threads, tree, unpatched, waits,
};
use taillight_present::{Format, views};

use crate::console::Output;
use crate::input::{Input, NO_LABELS};

/// The default of `--top` in the text views that could have thousands of rows.
const TEXT_ROWS: usize = 100;
const LABEL: &str = "label";

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum View {
    /// One screen: what was recorded, and what stands out
    Summary,
    /// Statistics for each function
    Calls,
    /// The weighted call tree, from calls or else from samples
    Tree,
    /// The durations of --name, split by what each call did, or --by a value
    Histogram,
    /// Every event, in order
    Events,
    /// Samples in each function. With --name, its callers, callees and lines
    Samples,
    /// Each thread's time running, preempted and blocked
    Threads,
    /// Counters over time and by function
    Counters,
    /// Each system call's count and durations if it is traced, and its CPU time
    Syscalls,
    /// Each request's latency, stages, throughput and load
    Requests,
    /// Each function over the ranks of a parallel job, and the stragglers
    Ranks,
    /// Where threads slept, on what, and who held them up
    Waits,
    /// The files and functions that could not be patched, and why
    Unpatched,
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
#[command(
    after_help = "Example:\n  taillight report --view histogram --name eth_memif_rx --from 1s"
)]
pub struct Report {
    /// What to show
    #[arg(long, value_enum, default_value = "summary")]
    view: View,
    /// Show at most N rows
    #[arg(long, value_name = "N", value_parser = clap::builder::RangedU64ValueParser::<usize>::new().range(1..=1_000_000_000))]
    top: Option<usize>,
    /// The order of --view calls [default: total] or --view samples [default: self]
    #[arg(long, value_enum)]
    sort: Option<Order>,
    /// Split --view histogram by a value that `record --value` recorded, such as ret. `label` splits it or --view requests by the requests' labels
    #[arg(long, value_name = "WHAT")]
    by: Option<String>,
    /// Give each thread its own --view tree or --view counters
    #[arg(long)]
    by_thread: bool,
    /// Make --view tree from samples, even if there are calls
    #[arg(long)]
    samples: bool,
    /// Make --view tree from calls, even if they are all patched and there are many samples
    #[arg(long, conflicts_with = "samples")]
    calls: bool,
    /// Make --view tree of wall time, which is CPU time and waiting together
    #[arg(long, conflicts_with_all = ["samples", "calls"])]
    wall: bool,
    /// Does nothing, since reports are always printed. It is here for perf's users
    #[arg(long)]
    stdio: bool,
    #[command(flatten)]
    input: Input,
    #[command(flatten)]
    output: Output,
}

impl Report {
    pub fn run(self) -> Result<ExitCode> {
        match self.view {
            View::Histogram if self.input.selection.name.is_none() && self.by.is_none() => {
                bail!(
                    "--view histogram needs --name. --view calls and --view requests list the names"
                )
            }
            View::Samples if !matches!(self.sort, None | Some(Order::Total | Order::Own)) => {
                bail!("--view samples sorts by self or total")
            }
            view if self.sort.is_some() && !matches!(view, View::Calls | View::Samples) => {
                bail!("--sort goes with --view calls or samples")
            }
            view if self.by_thread && !matches!(view, View::Tree | View::Counters) => {
                bail!("--by-thread goes with --view tree or counters")
            }
            View::Requests if self.by.as_deref() == Some(LABEL) => {}
            view if self.by.is_some() && view != View::Histogram => {
                bail!("--by goes with --view histogram, and --by label with --view requests too")
            }
            view if self.samples && view != View::Tree => bail!("--samples goes with --view tree"),
            view if self.calls && view != View::Tree => bail!("--calls goes with --view tree"),
            view if self.wall && view != View::Tree => bail!("--wall goes with --view tree"),
            _ => {}
        }
        let dataset = self.input.open()?;
        if let Some(what) = &self.by {
            // A function may have a parameter of that name.
            if what == LABEL && (self.view == View::Requests || dataset.has_labels()) {
                return self.by_label(&dataset);
            }
            return self.histogram_by(&dataset, what);
        }
        let row_limit = match self.top {
            None if self.output.format() == Format::Text => Some(TEXT_ROWS),
            given => given,
        };
        self.output.print(|screen| match self.view {
            View::Summary => views::summary::print(
                screen,
                &summary::summary(&dataset),
                &self.input.words(),
                self.top,
            ),
            View::Requests => {
                views::requests::print(screen, &requests::requests(&dataset), self.top)
            }
            View::Calls => views::calls::print(screen, &self.calls(&dataset)),
            View::Tree => {
                let source = match self.wall {
                    true => tree::Source::WallTime,
                    false => self.input.tree_source(self.samples, self.calls),
                };
                let tree = tree::of_samples_if_chosen(&dataset, source, self.by_thread)
                    .unwrap_or_else(|| tree::tree(&dataset, self.by_thread));
                views::tree::print(screen, &tree, row_limit)
            }
            View::Samples => {
                let mut samples = samples::samples(&dataset);
                if let Some(Order::Total) = self.sort {
                    samples
                        .rows
                        .sort_by(|a, b| b.total_share.total_cmp(&a.total_share));
                }
                views::samples::print(screen, &samples, row_limit)
            }
            View::Ranks => views::ranks::print(screen, &ranks::ranks(&dataset), self.top),
            View::Threads => views::threads::print(screen, &threads::threads(&dataset), row_limit),
            View::Counters => views::counters::print(
                screen,
                &counters::counters(&dataset, self.by_thread),
                self.top,
            ),
            View::Syscalls => {
                views::syscalls::print(screen, &syscalls::syscalls(&dataset), self.top)
            }
            View::Histogram => {
                views::histogram::print(screen, &histogram::histogram(&dataset, self.top))
            }
            View::Unpatched => {
                views::unpatched::print(screen, &unpatched::unpatched(&dataset), row_limit)
            }
            View::Waits => views::waits::print(screen, &waits::waits(&dataset), self.top),
            View::Events => views::events::print(screen, &dataset, self.top),
        })?;
        Ok(ExitCode::SUCCESS)
    }

    fn by_label(&self, dataset: &Dataset) -> Result<ExitCode> {
        ensure!(dataset.has_labels(), NO_LABELS);
        self.output.print(|screen| match self.view {
            View::Requests => {
                views::requests::print(screen, &requests::by_label(dataset), self.top)
            }
            _ => views::by_value::print(screen, &by_value::by_label(dataset, self.top), LABEL),
        })?;
        Ok(ExitCode::SUCCESS)
    }

    fn histogram_by(&self, dataset: &Dataset, what: &str) -> Result<ExitCode> {
        let name = self.input.selection.name.as_deref().unwrap_or("FUNCTION");
        let view = match by_value::by_value(dataset, what, self.top) {
            Ok(view) => view,
            Err(_) if what == LABEL => bail!(NO_LABELS),
            Err(by_value::NotRecorded { recorded }) if recorded.is_empty() => {
                bail!("no value was recorded. `record --value '{name}:{what}'` records this one")
            }
            Err(by_value::NotRecorded { recorded }) => bail!(
                "no whole call of {name} has the value {what}. Recorded: {}",
                recorded.join(", ")
            ),
        };
        self.output
            .print(|screen| views::by_value::print(screen, &view, what))?;
        Ok(ExitCode::SUCCESS)
    }

    fn calls(&self, dataset: &Dataset) -> calls::Calls {
        let mut calls = calls::calls(dataset);
        calls.rows.sort_by_key(|row| {
            let spread = row.timing.corrected().unwrap_or_default();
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
