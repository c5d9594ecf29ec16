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
/// The longest that an interval waits for the names of its code.
const NAMES_TIMEOUT: Duration = Duration::from_millis(500);

/// What the analyser has to tell.
pub enum Update {
    /// The target has been launched or attached to.
    Started,
    Interval(Box<Interval>, Usage),
    /// For the user.
    Message(String),
}

/// Where a recording is saved when `is_asked` is set.
pub struct Saving<'a> {
    pub path: &'a Path,
    pub is_asked: &'a AtomicBool,
    /// Whether the flight recorder has `path`, and does the saving.
    pub is_by_flight_recorder: bool,
}

pub struct Analyser<'a> {
    feed: &'a Feed,
    saving: Saving<'a>,
    definitions: LiveDefinitions,
    lookback: Lookback,
}

impl<'a> Analyser<'a> {
    pub fn new(feed: &'a Feed, saving: Saving<'a>) -> Self {
        Self {
            feed,
            saving,
            definitions: LiveDefinitions::default(),
            lookback: Lookback::default(),
        }
    }

    /// Returns when the recording is over, or `tell` fails.
    pub fn run(mut self, mut tell: impl FnMut(Update) -> io::Result<()>) -> io::Result<()> {
        let mut progress = Progress::default();
        while !progress.has_started {
            if progress.is_over {
                return Ok(());
            }
            progress = self.feed.next_progress(progress);
        }
        tell(Update::Started)?;
        let mut meter = UsageMeter::start();
        let mut done_ns = 0;
        loop {
            if let Some(range) = next_range(progress, done_ns) {
                done_ns = range.to;
                self.feed.wait_for_names(NAMES_TIMEOUT);
                let interval = self.analyse(range)?;
                tell(Update::Interval(Box::new(interval), meter.read()))?;
                self.forget_ended_processes(progress.held.from);
            }
            if progress.held.length() > 0 && self.saving.is_asked.swap(false, Relaxed) {
                let saved = self.save(progress.held);
                tell(Update::Message(
                    saved.unwrap_or_else(|error| format!("{error:#}")),
                ))?;
            }
            if progress.is_over {
                return Ok(());
            }
            progress = self.feed.next_progress(progress);
        }
    }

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

    fn analyse(&mut self, range: TimeRange) -> io::Result<Interval> {
        let usual_events = self.lookback.begin_interval();
        let mut best = self.with_dataset(range, usual_events, interval)?;
        for events in self.lookback.larger_sizes() {
            if best.unmatched_requests == 0 {
                break;
            }
            let next = self.with_dataset(range, events, interval)?;
            let has_helped = next.unmatched_requests < best.unmatched_requests;
            self.lookback.note_try(events, has_helped);
            best = next;
        }
        Ok(best)
    }

    fn forget_ended_processes(&self, before_ns: u64) {
        let definitions = self.definitions.definitions();
        let ended_ns = |id| {
            let thread = definitions.threads.get(&id)?;
            definitions.processes.get(&thread.process)?.ended_ns
        };
        (self.feed).forget_threads(|id| ended_ns(id).is_some_and(|ns| ns < before_ns));
    }

    /// Returns what to tell the user.
    fn save(&mut self, held: TimeRange) -> Result<String> {
        let path = self.saving.path;
        if self.saving.is_by_flight_recorder {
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

/// The whole seconds after `done_ns` that the feed holds, or at the end all that is left. That is more than
/// one second only if the analyser has fallen behind.
fn next_range(progress: Progress, done_ns: u64) -> Option<TimeRange> {
    let start_ns = done_ns.max(progress.held.from);
    let mut length_ns = progress.held.to.saturating_sub(start_ns);
    if !progress.is_over {
        length_ns -= length_ns % INTERVAL_NS;
    }
    (length_ns > 0).then_some(TimeRange {
        from: start_ns + 1,
        to: start_ns + length_ns,
    })
}
