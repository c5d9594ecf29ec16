//! Encodes events that were read from a recording, or listed by hand, into new chunks.

use std::io;

use super::chunk::Chunk;
use super::packer::Packer;
use super::track::Track;
use crate::model::clock::{Clock, Ticks};
use crate::model::event::{Event, Layer, OpenCall, Opening, TEXT_PIECE_BYTES};
use crate::model::value::MAX_TEXT_BYTES;
use crate::open_calls::OpenLayers;

/// A [`Track`] that is timed in nanoseconds, and that follows its own open calls.
pub struct TrackRewriter {
    track: Track,
    open: OpenLayers<Opening>,
    /// The pieces of a text wait here for its value, so that no chunk ends inside a text.
    text_pieces: Vec<Event>,
}

impl TrackRewriter {
    pub fn new(track: Track) -> Self {
        Self {
            track,
            open: OpenLayers::default(),
            text_pieces: Vec::new(),
        }
    }

    #[inline(always)]
    pub fn push(&mut self, time_ns: u64, event: Event) {
        match event {
            Event::TextPiece(_) => {
                if self.text_pieces.len() < MAX_TEXT_BYTES / TEXT_PIECE_BYTES {
                    self.text_pieces.push(event);
                }
                return;
            }
            Event::CallValue { .. } => {
                for piece in self.text_pieces.drain(..) {
                    self.track.push(Ticks(time_ns), piece);
                }
            }
            _ => {}
        }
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
