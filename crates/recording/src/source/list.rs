//! Makes an event source of a list of events, such as a timeline that a test builds by hand.

use std::collections::BTreeMap;
use std::io;

use super::event_source::EventSource;
use crate::codec::packer::Packer;
use crate::codec::rewriter::TrackRewriter;
use crate::codec::track::Track;
use crate::model::definitions::Definitions;
use crate::model::event::Event;
use crate::model::ids::ThreadId;

/// An event with its thread and its time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TimedEvent {
    pub thread: ThreadId,
    pub time_ns: u64,
    pub event: Event,
}

impl EventSource {
    /// Each thread's events must be in order of time. Small chunks test what crosses their edges.
    pub fn from_events(
        definitions: Definitions,
        events: impl IntoIterator<Item = TimedEvent>,
        events_per_chunk: usize,
    ) -> io::Result<Self> {
        let mut packer = Packer::new()?;
        let mut chunks = Vec::new();
        let mut calls = BTreeMap::new();
        let mut samples = BTreeMap::new();
        for TimedEvent {
            thread,
            time_ns,
            event,
        } in events
        {
            let rewriter = if event.is_from_kernel() {
                samples
                    .entry(thread)
                    .or_insert_with(|| TrackRewriter::new(Track::of_samples(thread)))
            } else {
                calls
                    .entry(thread)
                    .or_insert_with(|| TrackRewriter::new(Track::of_calls(thread)))
            };
            rewriter.push(time_ns, event);
            if rewriter.track().pending() >= events_per_chunk {
                chunks.extend(rewriter.pack(&mut packer)?);
            }
        }
        for rewriter in calls.values_mut().chain(samples.values_mut()) {
            chunks.extend(rewriter.pack(&mut packer)?);
        }

        let mut source = Self::in_memory(definitions);
        for chunk in chunks {
            source.append(chunk);
        }
        Ok(source)
    }
}
