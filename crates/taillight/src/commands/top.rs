//! `taillight top`

use std::ffi::OsString;
use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::mpsc::{SendError, TrySendError, sync_channel};
use std::thread;

use anyhow::{Context, Result};
use signal_hook::consts::{SIGINT, SIGTERM, SIGUSR1};
use taillight_builder::procfs;
use taillight_capture::{CommandOutcome, Error, Feed, Options, Outcome, Streams, record_live};
use taillight_present::units::counted;
use taillight_present::views::top::print_json;
use taillight_recording::{Patches, Settings};

use super::record::failure;
use crate::console::{INTERRUPTED, say, shell_exit_code, signal_exit_code};
use crate::input::DEFAULT_FILE;
use crate::live::analyser::{Analyser, SaveOptions, Update};
use crate::live::command_output;
use crate::live::terminal::{self, Input};
use crate::settings::Flags;

/// The capacity of the channel to the screen's thread. It fills only while writes to the terminal block.
const QUEUED_INPUTS: usize = 16;

/// Watch a program live: its latency, outliers, hottest functions, waits and threads
///
/// It samples, and patches only the system calls that wait, unless a flag asks for more. Enter opens a
/// row's callers or causes, s saves the last 30 s as a recording, and q quits. A process that it
/// attached to runs on, unpatched, and a command that it started is ended.
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  taillight top -p 1234\n  taillight top --keep 'handle_*' -- ./server --port 8000\n  taillight top -p 1234 --json --duration 10s"
)]
pub struct Top {
    /// Where s or SIGUSR1 saves a recording. An existing file is kept as FILE.old
    #[arg(short, long, value_name = "FILE", default_value = DEFAULT_FILE)]
    output: PathBuf,
    /// Attach to these running processes
    #[arg(short, long, value_name = "PID", value_delimiter = ',')]
    pid: Vec<u32>,
    /// Print one JSON object a second, as is done when there is no terminal
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    flags: Flags,
    /// The program and its arguments
    #[arg(required_unless_present = "pid", trailing_var_arg = true)]
    command: Vec<OsString>,
}

/// Stops the recorder if the thread that holds this panics, so that the target's patches are still removed.
struct StopOnPanic<'a>(&'a Feed);

impl Drop for StopOnPanic<'_> {
    fn drop(&mut self) {
        if thread::panicking() {
            self.0.stop(SIGTERM);
        }
    }
}

/// One run of `top`.
struct Session {
    options: Options,
    feed: Arc<Feed>,
    /// Set by `SIGUSR1`, and cleared by the analyser when it saves a recording.
    is_save_asked: Arc<AtomicBool>,
}

/// What the recorder returned, and whether its results could be shown.
struct SessionResult {
    recorded: Result<Outcome, Error>,
    shown: Result<()>,
}

impl Top {
    pub fn run(self) -> Result<ExitCode> {
        let has_screen = !self.json
            && io::stdout().is_terminal()
            && std::env::var_os("TERM").is_none_or(|name| name != "dumb");
        let session = Session {
            options: Options {
                command: self.command,
                output: self.output,
                rank: None,
                settings: Settings {
                    pids: self.pid,
                    ..self.flags.settings(Patches::Named)
                },
            },
            feed: Arc::default(),
            is_save_asked: Arc::default(),
        };
        signal_hook::flag::register(SIGUSR1, session.is_save_asked.clone())?;
        // One thread is enough, and more would spin on the target's cores while they wait for work.
        rayon::ThreadPoolBuilder::new()
            .num_threads(1)
            .thread_name(|_| "analyser".into())
            .build_global()?;

        let result = match has_screen {
            true => session.run_with_screen()?,
            false => session.run_with_json()?,
        };
        let outcome = match result.recorded {
            Ok(outcome) => outcome,
            Err(error) => return failure(error),
        };
        let code = session.conclude(&outcome);
        result.shown.map(|()| ExitCode::from(code))
    }
}

impl Session {
    /// Runs the analyser until the recording is over, and stops the recorder if the analyser fails.
    ///
    /// The analyser runs on the one thread of rayon's pool, so its parallel passes never wait for another thread.
    fn analyse(&self, publish: impl FnMut(Update) -> io::Result<()> + Send) -> io::Result<()> {
        let _guard = StopOnPanic(&self.feed);
        let save_options = SaveOptions {
            path: &self.options.output,
            is_asked: &self.is_save_asked,
            is_by_flight_recorder: self.options.settings.flight_bytes.is_some(),
        };
        let result = rayon::scope(|_| Analyser::new(&self.feed, save_options).run(publish));
        result.inspect_err(|_| self.feed.stop(SIGTERM))
    }

    /// Records on this thread, while the analyser prints a line of JSON for each interval.
    fn run_with_json(&self) -> Result<SessionResult> {
        let streams = command_output::beside_json()?;
        let print = |update| match update {
            Update::Started => Ok(()),
            Update::Interval(interval, usage) => print_json(&mut io::stdout(), &interval, usage),
            Update::Message(message) => {
                say(&message);
                Ok(())
            }
        };
        Ok(thread::scope(|scope| {
            let analyser = scope.spawn(|| self.analyse(print));
            let recorded = record_live(&self.options, &self.feed, streams, &say);
            let shown = analyser.join().expect("the analyser does not panic");
            SessionResult {
                recorded,
                shown: shown.map_err(Into::into),
            }
        }))
    }

    /// Records on this thread, while the analyser sends each interval to a thread that draws the screen.
    fn run_with_screen(&self) -> Result<SessionResult> {
        let (streams, log) = match self.options.command.is_empty() {
            true => (Streams::default(), None),
            false => command_output::beside_screen()?,
        };
        let (sender, inputs) = sync_channel(QUEUED_INPUTS);
        let result = thread::scope(|scope| {
            let analyser = scope.spawn(|| {
                // Sending fails once the screen has closed, and only a message is then of use.
                let result = self.analyse(|update| {
                    if let Err(SendError(Input::Update(Update::Message(message)))) =
                        sender.send(Input::Update(update))
                    {
                        say(&message);
                    }
                    Ok(())
                });
                let _ = sender.send(Input::End);
                result
            });
            let screen = scope.spawn(|| {
                let _guard = StopOnPanic(&self.feed);
                let shown = terminal::show(&self.feed, inputs, sender.clone());
                let deferred = shown.inspect_err(|_| self.feed.stop(SIGTERM))?;
                for line in deferred.last_screen {
                    writeln!(io::stdout(), "{line}")?;
                }
                for message in &deferred.messages {
                    say(message);
                }
                io::Result::Ok(())
            });
            // The recorder must not wait for the terminal, so its message is dropped if the channel is full.
            let show_message = |message: &str| {
                let update = Input::Update(Update::Message(message.into()));
                if let Err(TrySendError::Disconnected(_)) = sender.try_send(update) {
                    say(message);
                }
            };
            let recorded = record_live(&self.options, &self.feed, streams, &show_message);
            let analysed = analyser.join();
            // An analyser that panicked has not told the screen to close.
            if analysed.is_err() {
                let _ = sender.send(Input::End);
            }
            let shown = screen.join().expect("the screen does not panic");
            let analysed = analysed.expect("the analyser does not panic");
            SessionResult {
                recorded,
                shown: (shown.context("cannot use the terminal")).and(analysed.map_err(Into::into)),
            }
        });
        if let Some(log) = log {
            let command = result.recorded.as_ref().ok().and_then(|it| it.command);
            log.announce(matches!(command, Some(CommandOutcome::StillRunning { .. })));
        }
        Ok(result)
    }

    /// Tells the user how the recording ended, and returns the exit status.
    fn conclude(&self, outcome: &Outcome) -> u8 {
        let Some(totals) = &outcome.totals else {
            return 1;
        };
        for warning in &totals.warnings {
            say(&format!("warning: {warning}"));
        }
        if let Some(snapshots) = totals.snapshots {
            let windows = counted(snapshots as u64, "window", "windows");
            let path = self.options.output.display();
            say(&format!("wrote histograms and {windows} to {path}"));
        }
        if let Some(CommandOutcome::StillRunning { pid }) = outcome.command {
            say(&format!(
                "the command is still running, untraced, as pid {pid}"
            ));
        }
        // The feed's stop signal is SIGINT after Ctrl-C on the screen, and SIGTERM after q or an error.
        match (self.feed.stop_signal(), outcome.signal, outcome.command) {
            (Some(SIGINT), _, _) => INTERRUPTED,
            (Some(_), _, _) => 0,
            (None, Some(signal), _) => signal_exit_code(signal) as u8,
            (None, None, Some(CommandOutcome::Ended(status))) => shell_exit_code(status) as u8,
            (None, None, _) => {
                let pids = &self.options.settings.pids;
                if !pids.iter().any(|&pid| procfs::is_alive(pid)) {
                    say("the program has ended");
                }
                0
            }
        }
    }
}
