//! `taillight view`

use std::io::IsTerminal;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Result;
use taillight_analysis::page::data::page_data;
use taillight_present::page;
use taillight_present::units::bytes;

use crate::console::say;
use crate::destination;
use crate::input::Input;

/// Write one HTML file that shows a recording, and open it where there is a browser
///
/// The page fetches nothing. It has an overview of the whole run, and detail around the slowest
/// calls or requests. --from and --to give detail anywhere else.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  taillight view perf.data -o report.html")]
pub struct View {
    /// Write here
    #[arg(short, long, value_name = "FILE", default_value = "taillight.html")]
    output: PathBuf,
    /// Open no browser
    #[arg(long)]
    no_open: bool,
    #[command(flatten)]
    input: Input,
}

impl View {
    pub fn run(self) -> Result<ExitCode> {
        let dataset = self.input.open()?;
        destination::ensure_not_input(&self.output, &dataset)?;
        destination::write(&self.output, |out| {
            page::view::write(out, &page_data(&dataset))
        })?;
        announce(&self.output);
        if !self.no_open && self.output.is_file() {
            open_in_browser(&self.output);
        }
        Ok(ExitCode::SUCCESS)
    }
}

/// Says that `page` was written, unless it went to a pipe or a device.
pub fn announce(page: &Path) {
    if let Ok(file) = page.metadata()
        && file.is_file()
    {
        say(&format!("wrote {} ({})", page.display(), bytes(file.len())));
    }
}

/// Does nothing unless a user is at a terminal with a display.
fn open_in_browser(page: &Path) {
    let has_display = ["DISPLAY", "WAYLAND_DISPLAY"]
        .iter()
        .any(|name| std::env::var_os(name).is_some());
    if has_display
        && std::io::stderr().is_terminal()
        && let Err(error) = open::that_detached(page)
    {
        say(&format!("no browser could be opened: {error}"));
    }
}
