//! `taillight doctor`

use std::process::ExitCode;

use anyhow::Result;

use crate::console::Output;

/// Show what this machine and user can measure, and how to get more
///
/// It takes a second, and changes no setting.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  taskset -c 3 taillight doctor")]
pub struct Doctor {
    #[command(flatten)]
    output: Output,
}

impl Doctor {
    pub fn run(self) -> Result<ExitCode> {
        let findings = taillight_capture::doctor::findings();
        self.output
            .print(|screen| crate::doctor_text::print(screen, &findings))?;
        Ok(ExitCode::SUCCESS)
    }
}
