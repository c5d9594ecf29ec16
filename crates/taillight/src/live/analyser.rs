//! Takes each second of a recording from the feed once all its events have arrived, and analyses it.

use std::io;
use std::path::Path;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::{Context, Result};
use taillight_analysis::live::{Interval, interval};
use taillight_analysis::{Dataset, LiveDefinitions};
use taillight_builder::Output;
use taillight_capture::{Batch, Feed, Progress};
use taillight_formats::excerpt;
use taillight_present::units::duration;
use taillight_present::views::top::Usage;
use taillight_recording::TimeRange;

use super::lookback::Lookback;
use super::usage::UsageMeter;

const INTERVAL_NS: u64 = 1_000_000_000;
/// How long to wait for the recorder to symbolize new frames, before going on without their names.
const NAMES_TIMEOUT: Duration = Duration::from_millis(500);

/// What the analyser passes to the screen, or to the printer of JSON.
pub enum Update {
    /// The target has been launched or attached to.
    Started,
    /// One interval's results, and what `top` itself has used meanwhile.
    Interval(Box<Interval>, Usage),
    /// A line for the user, such as where a recording was saved.
    Message(String),
}

/// Where and when to save the feed's events as a recording.
pub struct SaveOptions<'a> {
    pub path: &'a Path,
    /// Set to ask for a save. The analyser clears it.
    pub is_asked: &'a AtomicBool,
    /// Whether a flight recorder runs. It writes to `path` itself, so the analyser must not.
    pub is_by_flight_recorder: bool,
}

/// The feed's one reader.
pub struct Analyser<'a> {
    feed: &'a Feed,
    save_options: SaveOptions<'a>,
    definitions: LiveDefinitions,
    lookback: Lookback,
}

impl<'a> Analyser<'a> {
    pub fn new(feed: &'a Feed, save_options: SaveOptions<'a>) -> Self {
        Self {
            feed,
            save_options,
            definitions: LiveDefinitions::default(),
            lookback: Lookback::default(),
        }
    }

    /// Returns when the recording is over, or `publish` fails.
    pub fn run(mut self, mut publish: impl FnMut(Update) -> io::Result<()>) -> io::Result<()> {
        let mut progress = Progress::default();
        while !progress.has_started {
            if progress.is_over {
                return Ok(());
            }
            progress = self.feed.next_progress(progress);
        }
        publish(Update::Started)?;
        let mut meter = UsageMeter::start();
        let mut analysed_until_ns = 0;
        loop {
            if let Some(range) = next_range(progress, analysed_until_ns) {
                analysed_until_ns = range.to;
                self.feed.wait_for_names(NAMES_TIMEOUT);
                let interval = self.analyse(range)?;
                publish(Update::Interval(Box::new(interval), meter.read()))?;
                self.forget_ended_processes(progress.held.from);
            }
            if progress.held.length() > 0 && self.save_options.is_asked.swap(false, Relaxed) {
                let saved = self.save(progress.held);
                publish(Update::Message(
                    saved.unwrap_or_else(|error| format!("{error:#}")),
                ))?;
            }
            if progress.is_over {
                return Ok(());
            }
            progress = self.feed.next_progress(progress);
        }
    }

    /// Calls `read` on a dataset of the feed's events in `range`, and about `lookback_events` earlier ones.
    fn with_dataset<T>(
        &mut self,
        range: TimeRange,
        lookback_events: u64,
        read: impl FnOnce(&Dataset) -> T,
    ) -> io::Result<T> {
        let Batch {
            definitions,
            chunks,
        } = self.feed.take(range, lookback_events);
        for definition in definitions {
            self.definitions.add(definition);
        }
        let source = chunks.into_source()?;
        Ok(self.definitions.with_dataset(source, range, read))
    }

    /// Analyses `range`, and again with larger lookbacks while some request's beginning is missing.
    fn analyse(&mut self, range: TimeRange) -> io::Result<Interval> {
        let lookback_events = self.lookback.begin_interval();
        let mut result = self.with_dataset(range, lookback_events, interval)?;
        for events in self.lookback.larger_sizes() {
            if result.unmatched_requests == 0 {
                break;
            }
            let next = self.with_dataset(range, events, interval)?;
            let has_helped = next.unmatched_requests < result.unmatched_requests;
            self.lookback.note_try(events, has_helped);
            result = next;
        }
        Ok(result)
    }

    /// Frees the feed's chunks of the processes that ended before `before_ns`.
    fn forget_ended_processes(&self, before_ns: u64) {
        let definitions = self.definitions.definitions();
        let ended_ns = |id| {
            let thread = definitions.threads.get(&id)?;
            definitions.processes.get(&thread.process)?.ended_ns
        };
        let has_ended = |id| ended_ns(id).is_some_and(|ns| ns < before_ns);
        self.feed.forget_threads(has_ended);
    }

    /// Saves the events in `held` as a recording, and returns a message for the user.
    fn save(&mut self, held: TimeRange) -> Result<String> {
        let path = self.save_options.path;
        if self.save_options.is_by_flight_recorder {
            return Ok(format!(
                "the flight recorder saves its memory to {}",
                path.display()
            ));
        }
        let write = |dataset: &Dataset| {
            let (output, file) = Output::create(path)?;
            excerpt(dataset, file)?;
            output.persist_with_backup()
        };
        self.feed.wait_for_names(NAMES_TIMEOUT);
        self.with_dataset(held, 0, write)
            .and_then(|written| written)
            .with_context(|| format!("cannot write {}", path.display()))?;
        Ok(format!(
            "saved the last {} to {}",
            duration(held.length() as f64),
            path.display()
        ))
    }
}

/// The next range to analyse: the whole seconds that the feed holds after `analysed_until_ns`. There are
/// several only if the analyser has fallen behind. Once the recording is over, a last part of a second is included.
fn next_range(progress: Progress, analysed_until_ns: u64) -> Option<TimeRange> {
    let start_ns = analysed_until_ns.max(progress.held.from);
    let mut length_ns = progress.held.to.saturating_sub(start_ns);
    if !progress.is_over {
        length_ns -= length_ns % INTERVAL_NS;
    }
    (length_ns > 0).then_some(TimeRange {
        // A range includes both its ends, and `start_ns` ended the previous one.
        from: start_ns + 1,
        to: start_ns + length_ns,
    })
}
