//! `taillight export`

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use taillight_analysis::{Trust, tree};
use taillight_formats::{excerpt, folded, parquet, perfetto, pflw, pprof};

use crate::console::say;
use crate::input::Input;
use crate::{destination, values};

/// The default of `--max-events` for Perfetto. It makes about 200 MB, and the viewer fails near 1 GB.
const PERFETTO_EVENTS: u64 = 10_000_000;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    /// A trace for ui.perfetto.dev: calls, requests, counters and thread states
    Perfetto,
    /// A profile for `go tool pprof`
    Pprof,
    /// Folded stacks, for speedscope and FlameGraph
    Folded,
    /// A folder of tables for DuckDB or Spark: events, calls, stacks and requests
    Parquet,
    /// A folder of PerFlow's .pflw and .libmap files, a pair for each rank or process
    Pflw,
    /// A recording, to convert another tool's file or to cut a part out
    Tl,
}

/// Write a recording, or the part that the filters leave, in another format
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  taillight export --format perfetto --from 2s --to 2.1s -o stall.pftrace"
)]
pub struct Export {
    /// What to write
    #[arg(long, value_enum)]
    format: Format,
    /// Write here, or with - to standard output
    #[arg(short, long, value_name = "OUT")]
    output: PathBuf,
    /// Make pprof or folded from samples, even if there are calls
    #[arg(long)]
    samples: bool,
    /// Make pprof or folded from calls, even if they are all patched and there are many samples
    #[arg(long, conflicts_with = "samples")]
    calls: bool,
    /// Make pprof or folded of wall time, which is CPU time and waiting together
    #[arg(long, conflicts_with_all = ["samples", "calls"])]
    wall: bool,
    /// Stop perfetto or parquet after this many events [default: 10M for perfetto]
    #[arg(long, value_name = "N", value_parser = values::positive)]
    max_events: Option<u64>,
    #[command(flatten)]
    input: Input,
}

impl Export {
    pub fn run(self) -> Result<ExitCode> {
        let Self {
            format,
            output,
            max_events,
            ..
        } = &self;
        let is_tree = matches!(format, Format::Pprof | Format::Folded);
        ensure!(
            !self.samples || is_tree,
            "--samples goes with --format pprof or folded"
        );
        ensure!(
            !self.calls || is_tree,
            "--calls goes with --format pprof or folded"
        );
        ensure!(
            !self.wall || is_tree,
            "--wall goes with --format pprof or folded"
        );
        ensure!(
            max_events.is_none() || matches!(format, Format::Perfetto | Format::Parquet),
            "--max-events goes with --format perfetto or parquet"
        );
        let dataset = self.input.open()?;
        destination::ensure_not_input(output, &dataset)?;
        let trust: Trust = match format {
            Format::Perfetto => destination::write(output, |out| {
                perfetto::export(&dataset, max_events.unwrap_or(PERFETTO_EVENTS), out)
            })?,
            Format::Parquet | Format::Pflw => {
                ensure!(
                    output.as_os_str() != "-",
                    "that format writes a folder, so name one with -o"
                );
                let written = if *format == Format::Pflw {
                    pflw::export(&dataset, output)
                } else {
                    parquet::export(&dataset, max_events.unwrap_or(u64::MAX), output)
                };
                written.with_context(|| format!("cannot write {}", output.display()))?
            }
            Format::Pprof | Format::Folded => {
                let source = match self.wall {
                    true => tree::Source::WallTime,
                    false => self.input.tree_source(self.samples, self.calls),
                };
                let by_thread = false;
                let tree = tree::of_samples_if_chosen(&dataset, source, by_thread)
                    .unwrap_or_else(|| tree::tree(&dataset, by_thread).one_layer());
                let export = if *format == Format::Pprof {
                    pprof::export
                } else {
                    folded::export
                };
                destination::write(output, |out| export(&tree, out))?;
                tree.trust
            }
            Format::Tl => {
                ensure!(
                    dataset.recordings.len() == 1,
                    "--format tl takes one recording at a time"
                );
                destination::write(output, |out| excerpt(&dataset, out))?;
                dataset.trust(0)
            }
        };
        for warning in &trust.warnings {
            say(&format!("warning: {warning}"));
        }
        Ok(ExitCode::SUCCESS)
    }
}
