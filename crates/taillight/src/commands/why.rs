//! `taillight why`

use std::process::ExitCode;

use anyhow::Result;
use taillight_analysis::why::{DEFAULT_TOP, why};
use taillight_present::views;

use crate::console::Output;
use crate::input::Input;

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
    #[command(flatten)]
    input: Input,
    #[command(flatten)]
    output: Output,
}

impl Why {
    pub fn run(self) -> Result<ExitCode> {
        let why = why(&self.input.open()?, self.top as usize);
        self.output
            .print(|screen| views::why::print(screen, &why, &self.input.words()))?;
        Ok(ExitCode::SUCCESS)
    }
}
