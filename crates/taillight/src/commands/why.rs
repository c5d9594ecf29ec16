//! `taillight why`

use std::process::ExitCode;

use anyhow::{Result, ensure};
use taillight_analysis::why::{DEFAULT_TOP, why, why_by_label};
use taillight_present::views;

use crate::console::Output;
use crate::input::{Input, NO_LABELS};

/// Split the time of the slowest calls, spans or requests into causes
///
/// It explains --name, or else whatever has the worst tail. With no calls or requests to go by, it
/// explains each thread's longest stalls.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  taillight why --name compress --top 3")]
pub struct Why {
    /// Explain this many of the slowest
    #[arg(long, value_name = "N", default_value_t = DEFAULT_TOP as u32, value_parser = clap::value_parser!(u32).range(1..=10_000))]
    top: u32,
    /// Compare a request only with those of its own label, and explain the label with the worst tail
    #[arg(long, value_name = "WHAT", value_parser = ["label"])]
    by: Option<String>,
    #[command(flatten)]
    input: Input,
    #[command(flatten)]
    output: Output,
}

impl Why {
    pub fn run(self) -> Result<ExitCode> {
        let dataset = self.input.open()?;
        let top = self.top as usize;
        let why = if self.by.is_some() {
            ensure!(dataset.has_labels(), NO_LABELS);
            why_by_label(&dataset, top)
        } else {
            why(&dataset, top)
        };
        self.output
            .print(|screen| views::why::print(screen, &why, &self.input.words()))?;
        Ok(ExitCode::SUCCESS)
    }
}
