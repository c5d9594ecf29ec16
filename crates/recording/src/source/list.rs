//! Makes an event source of a list of events, such as a timeline that a test builds by hand.

use std::collections::BTreeMap;
use std::io;

use super::event_source::{EventSource, Tracks};
use crate::codec::packer::Packer;
use crate::codec::rewriter::TrackRewriter;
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
        let mut rewriters = BTreeMap::new();
        // A `WaitDetail` goes on the track that has its thread's latest `SystemCall` or `Asleep`.
        let mut detail_tracks = BTreeMap::new();
        for TimedEvent {
            thread,
            time_ns,
            event,
        } in events
        {
            let track = match event {
                Event::SystemCall(_) | Event::SystemReturn(_) | Event::SystemCallGap => {
                    Tracks::SystemCalls
                }
                Event::WaitDetail(_) => *detail_tracks.get(&thread).unwrap_or(&Tracks::SystemCalls),
                _ if event.is_from_kernel() => Tracks::Samples,
                _ => Tracks::Calls,
            };
            if matches!(event, Event::SystemCall(_) | Event::Asleep(_)) {
                detail_tracks.insert(thread, track);
            }
            let rewriter = rewriters
                .entry((thread, track))
                .or_insert_with(|| TrackRewriter::new(track.new_track(thread)));
            rewriter.push(time_ns, event);
            if rewriter.track().pending() >= events_per_chunk {
                chunks.extend(rewriter.pack(&mut packer)?);
            }
        }
        for rewriter in rewriters.values_mut() {
            chunks.extend(rewriter.pack(&mut packer)?);
        }

        let mut source = Self::in_memory(definitions);
        for chunk in chunks {
            source.append(chunk);
        }
        Ok(source)
    }
}
