//! Takes over the terminal while `top` runs, passes keys and results to the dashboard, and restores the terminal.

use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{Receiver, SyncSender};
use std::thread;
use std::time::Duration;

use ratatui::DefaultTerminal;
use ratatui::crossterm::event::{self, Event, KeyCode, KeyEvent, KeyModifiers};
use signal_hook::consts::{SIGINT, SIGTERM, SIGUSR1};
use taillight_capture::Feed;

use super::analyser::Update;
use super::dashboard::Dashboard;

/// How soon the thread that reads keys notices that the screen has closed.
const KEY_POLL: Duration = Duration::from_millis(100);

/// What wakes the screen's thread.
pub enum Input {
    Update(Update),
    Terminal(io::Result<Event>),
    /// The analyser has ended.
    End,
}

/// What to print once the terminal has been restored, so that it stays in the scrollback.
#[derive(Default)]
pub struct DeferredOutput {
    /// The lines of the last screen, unless the user closed it.
    pub last_screen: Vec<String>,
    pub messages: Vec<String>,
}

/// Shows the screen from when the target has started until the recording ends, or the user ends it.
/// `sender` must be the other end of `inputs`. The thread that reads keys sends through it.
pub fn show(
    feed: &Feed,
    inputs: Receiver<Input>,
    sender: SyncSender<Input>,
) -> io::Result<DeferredOutput> {
    let mut deferred = DeferredOutput::default();
    // The terminal is left alone until the target has started. Before that the recorder may fail and
    // print an error, and a signal would kill this process with the terminal still in raw mode.
    loop {
        match inputs.recv() {
            Ok(Input::Update(Update::Started)) => break,
            Ok(Input::Update(Update::Message(message))) => deferred.messages.push(message),
            _ => return Ok(deferred),
        }
    }
    let is_closed = Arc::<AtomicBool>::default();
    let result = ratatui::try_init().and_then(|mut terminal| {
        let is_closed = is_closed.clone();
        // This thread is not joined, since crossterm never returns from a terminal that has hung up.
        let reader = thread::Builder::new().name("keys".into());
        let result = reader
            .spawn(move || read_keys(&sender, &is_closed))
            .and_then(|_| draw_and_handle_inputs(&mut terminal, feed, &inputs, &mut deferred));
        if terminal.show_cursor().is_err() {
            // `Terminal`'s `Drop` would try to show the cursor again, and panic when it cannot print the error.
            std::mem::forget(terminal);
        }
        result
    });
    is_closed.store(true, Relaxed);
    let restored = ratatui::try_restore();
    result.and(restored).map(|()| deferred)
}

/// Forwards the terminal's events to `sender`, until the screen closes.
fn read_keys(sender: &SyncSender<Input>, is_closed: &AtomicBool) {
    loop {
        let is_ready = event::poll(KEY_POLL);
        if is_closed.load(Relaxed) {
            return;
        }
        let event = match is_ready {
            Ok(false) => continue,
            Ok(true) => event::read(),
            Err(error) => Err(error),
        };
        if sender.send(Input::Terminal(event)).is_err() {
            return;
        }
    }
}

/// Redraws the dashboard after each input, until the analyser ends or the user quits.
fn draw_and_handle_inputs(
    terminal: &mut DefaultTerminal,
    feed: &Feed,
    inputs: &Receiver<Input>,
    deferred: &mut DeferredOutput,
) -> io::Result<()> {
    let mut dashboard = Dashboard::default();
    loop {
        terminal.draw(|frame| dashboard.draw(frame))?;
        match inputs.recv().unwrap_or(Input::End) {
            Input::Update(Update::Started) => {}
            Input::Update(Update::Interval(interval, usage)) => dashboard.add(*interval, usage),
            Input::Update(Update::Message(message)) => {
                dashboard.show_message(&message);
                deferred.messages.push(message);
            }
            Input::Terminal(event) => {
                let Event::Key(KeyEvent {
                    code, modifiers, ..
                }) = event?
                else {
                    continue;
                };
                let has_control = modifiers.contains(KeyModifiers::CONTROL);
                match code {
                    KeyCode::Char('c') if has_control => {
                        feed.stop(SIGINT);
                        return Ok(());
                    }
                    KeyCode::Char('l') if has_control => {
                        terminal.resize(terminal.size()?.into())?
                    }
                    _ if has_control => {}
                    KeyCode::Char('q') => {
                        feed.stop(SIGTERM);
                        return Ok(());
                    }
                    // Both the analyser and the flight recorder save on this signal.
                    KeyCode::Char('s') => signal_hook::low_level::raise(SIGUSR1)?,
                    code => dashboard.handle_key(code),
                }
            }
            Input::End => {
                deferred.last_screen = dashboard.as_text(terminal.size()?);
                return Ok(());
            }
        }
    }
}
