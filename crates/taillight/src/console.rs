//! The terminal: results on standard output, messages and progress on standard error, and Ctrl-C.

use std::io::{self, BufWriter, IsTerminal, Write};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressFinish, ProgressStyle};
use signal_hook::consts::{SIGINT, SIGTERM};
use taillight_present::{Format, Screen, printable};
use terminal_size::Width;

/// The exit status after Ctrl-C, as a shell has it.
pub const INTERRUPTED: u8 = 130;

/// The exit status that a shell gives a command that `signal` killed.
pub fn signal_exit_code(signal: i32) -> i32 {
    128 + signal
}

/// The exit status that a shell would give for `status`.
pub fn shell_exit_code(status: ExitStatus) -> i32 {
    match status.signal() {
        Some(signal) => signal_exit_code(signal),
        None => status.code().unwrap_or(1),
    }
}

/// The progress line of [`start_waiting`].
static WAITING: Mutex<Option<ProgressBar>> = Mutex::new(None);

/// Shows `message` and the elapsed time if nothing is printed within a second, until something is.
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
    let mut waiting = WAITING.lock().expect("no panic holds the lock");
    if let Some(bar) = waiting.take() {
        bar.finish_and_clear();
    }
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
    // A failure to write to standard error cannot be reported anywhere.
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
        if self.json {
            Format::Json
        } else if self.csv {
            Format::Csv
        } else {
            Format::Text
        }
    }

    pub fn print(&self, print: impl FnOnce(&mut Screen) -> io::Result<()>) -> io::Result<()> {
        let stdout = io::stdout();
        let width = match terminal_size::terminal_size_of(&stdout) {
            Some((Width(columns), _)) => Some(columns.into()),
            None => std::env::var("COLUMNS")
                .ok()
                .and_then(|text| text.parse().ok()),
        };
        let width = width.filter(|&columns| columns > 0);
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
    for signal in [SIGINT, SIGTERM] {
        signal_hook::flag::register(signal, flag.clone())?;
    }
    Ok(flag)
}
