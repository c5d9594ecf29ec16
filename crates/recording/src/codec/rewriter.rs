//! Encodes events that were read from a recording, or listed by hand, into new chunks.

use std::io;

use super::chunk::Chunk;
use super::packer::Packer;
use super::track::Track;
use crate::model::clock::{Clock, Ticks};
use crate::model::event::{Event, Layer, OpenCall, Opening};
use crate::open_calls::OpenLayers;

/// A [`Track`] that is timed in nanoseconds, and that follows its own open calls.
pub struct TrackRewriter {
    track: Track,
    open: OpenLayers<Opening>,
}

impl TrackRewriter {
    pub fn new(track: Track) -> Self {
        Self {
            track,
            open: OpenLayers::default(),
        }
    }

    #[inline(always)]
    pub fn push(&mut self, time_ns: u64, event: Event) {
        self.open.follow(event, |opening| opening);
        self.track.push(Ticks(time_ns), event);
    }

    pub fn track(&self) -> &Track {
        &self.track
    }

    /// A chunk of the pending events, if there are any.
    pub fn pack(&mut self, packer: &mut Packer) -> io::Result<Option<Chunk>> {
        let calls = self.open.of(Layer::Call).iter();
        let calls = calls.map(|call| OpenCall {
            function: call.function,
            stack: call.stack,
        });
        packer.pack(&mut self.track, &Clock::NANOSECONDS, calls)
    }
}
