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

/// What to print once the terminal is as it was.
#[derive(Default)]
pub struct Leftovers {
    /// The lines of the last screen, unless the user closed it.
    pub last_screen: Vec<String>,
    pub messages: Vec<String>,
}

/// Shows the screen from when the target has started until the recording ends, or the user ends it.
/// `sender` must lead to `inputs`.
pub fn show(
    feed: &Feed,
    inputs: Receiver<Input>,
    sender: SyncSender<Input>,
) -> io::Result<Leftovers> {
    let mut leftovers = Leftovers::default();
    // Until then an error may yet be printed, and a signal would leave the terminal raw.
    loop {
        match inputs.recv() {
            Ok(Input::Update(Update::Started)) => break,
            Ok(Input::Update(Update::Message(message))) => leftovers.messages.push(message),
            _ => return Ok(leftovers),
        }
    }
    let is_closed = Arc::<AtomicBool>::default();
    let result = ratatui::try_init().and_then(|mut terminal| {
        let is_closed = is_closed.clone();
        // This thread is not joined, since crossterm never returns from a terminal that has hung up.
        let reader = thread::Builder::new().name("keys".into());
        let result = reader
            .spawn(move || read_keys(&sender, &is_closed))
            .and_then(|_| serve(&mut terminal, feed, &inputs, &mut leftovers));
        if terminal.show_cursor().is_err() {
            // Dropping it would try again, and panic when it cannot report the failure.
            std::mem::forget(terminal);
        }
        result
    });
    is_closed.store(true, Relaxed);
    let restored = ratatui::try_restore();
    result.and(restored).map(|()| leftovers)
}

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

fn serve(
    terminal: &mut DefaultTerminal,
    feed: &Feed,
    inputs: &Receiver<Input>,
    leftovers: &mut Leftovers,
) -> io::Result<()> {
    let mut dashboard = Dashboard::default();
    loop {
        terminal.draw(|frame| dashboard.draw(frame))?;
        match inputs.recv().unwrap_or(Input::End) {
            Input::Update(Update::Started) => {}
            Input::Update(Update::Interval(interval, usage)) => dashboard.add(*interval, usage),
            Input::Update(Update::Message(message)) => {
                dashboard.say(&message);
                leftovers.messages.push(message);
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
                    code => dashboard.press(code),
                }
            }
            Input::End => {
                leftovers.last_screen = dashboard.as_text(terminal.size()?);
                return Ok(());
            }
        }
    }
}
