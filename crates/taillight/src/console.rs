//! Standard output and standard error.

use std::io::{self, BufWriter, IsTerminal, Write};

use taillight_present::{Format, Screen, printable};

/// Tells the user something on standard error.
pub fn say(message: &str) {
    // With nowhere to say it, there is nothing more to do.
    let _ = io::stderr().write_all(format!("taillight: {}\n", printable(message)).as_bytes());
}

#[derive(clap::Args)]
#[group(multiple = false)]
#[command(next_help_heading = "Output")]
pub struct Output {
    /// Print one JSON object, with times in nanoseconds
    #[arg(long)]
    json: bool,
    /// Print a CSV table, with times in nanoseconds
    #[arg(long)]
    csv: bool,
}

impl Output {
    pub fn format(&self) -> Format {
        match (self.json, self.csv) {
            (true, _) => Format::Json,
            (_, true) => Format::Csv,
            _ => Format::Text,
        }
    }

    pub fn print(&self, print: impl FnOnce(&mut Screen) -> io::Result<()>) -> io::Result<()> {
        let stdout = io::stdout().lock();
        let width = terminal_size::terminal_size_of(&stdout).map(|(width, _)| width.0.into());
        let colour = stdout.is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
        let mut out = BufWriter::with_capacity(64 << 10, stdout);
        print(&mut Screen { out: &mut out, format: self.format(), width, colour })?;
        out.flush()
    }
}
