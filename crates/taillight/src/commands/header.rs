//! `taillight header`

use std::io::Write;
use std::process::ExitCode;

use anyhow::Result;

const HEADER: &str = include_str!("../../../../include/taillight.h");

/// Print taillight.h, which marks spans, requests and counters in C and C++
#[derive(clap::Args)]
#[command(after_help = "Example:\n  taillight header > taillight.h")]
pub struct Header {}

impl Header {
    pub fn run(self) -> Result<ExitCode> {
        std::io::stdout().write_all(HEADER.as_bytes())?;
        Ok(ExitCode::SUCCESS)
    }
}
