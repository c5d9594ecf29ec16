//! Standard output and standard error.

use std::io::{self, BufWriter, IsTerminal, Write};
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressFinish, ProgressStyle};
use signal_hook::consts::{SIGINT, SIGTERM};
use taillight_present::{Format, Screen, printable};

/// The exit status after Ctrl-C, as a shell has it.
pub const INTERRUPTED: u8 = 130;

/// What [`start_waiting`] shows.
static WAITING: Mutex<Option<ProgressBar>> = Mutex::new(None);

/// Shows that work goes on, from a second from now until something is printed.
pub fn start_waiting(message: String) {
    if io::stderr().is_terminal() {
        *WAITING.lock().expect("no panic holds the lock") = Some(ProgressBar::hidden());
        std::thread::spawn(move || {
            std::thread::sleep(Duration::from_secs(1));
            if let Some(bar) = &mut *WAITING.lock().expect("no panic holds the lock") {
                *bar = progress(None, &message);
                bar.enable_steady_tick(Duration::from_millis(250));
            }
        });
    }
}

pub fn stop_waiting() {
    WAITING
        .lock()
        .expect("no panic holds the lock")
        .take()
        .inspect(|bar| bar.finish_and_clear());
}

/// Standard output, which first clears what [`start_waiting`] shows.
pub struct Stdout;

impl Write for Stdout {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        stop_waiting();
        io::stdout().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        io::stdout().flush()
    }
}

/// Tells the user something on standard error.
pub fn say(message: &str) {
    stop_waiting();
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
        let stdout = io::stdout();
        let width = terminal_size::terminal_size_of(&stdout).map(|(width, _)| width.0.into());
        let colour = stdout.is_terminal()
            && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
        let mut out = BufWriter::with_capacity(64 << 10, Stdout);
        print(&mut Screen {
            out: &mut out,
            format: self.format(),
            width,
            colour,
        })?;
        out.flush()
    }
}

/// A line on a terminal's standard error, which is cleared when this is dropped. With `steps` it has a bar.
pub fn progress(steps: Option<u64>, message: &str) -> ProgressBar {
    let template = if steps.is_some() {
        "{bar:24} {pos}/{len} {elapsed} {wide_msg}"
    } else {
        "{elapsed} {wide_msg}"
    };
    let bar = ProgressBar::with_draw_target(steps, ProgressDrawTarget::stderr_with_hz(4))
        .with_finish(ProgressFinish::AndClear);
    bar.with_style(ProgressStyle::with_template(template).expect("it is well formed"))
        .with_message(printable(message).into_owned())
}

/// A flag that Ctrl-C and SIGTERM set, in place of ending the program.
pub fn interruption() -> io::Result<Arc<AtomicBool>> {
    let flag = Arc::<AtomicBool>::default();
    [SIGINT, SIGTERM]
        .into_iter()
        .try_for_each(|signal| signal_hook::flag::register(signal, flag.clone()).map(drop))?;
    Ok(flag)
}
