//! Where the drain thread's events go.
//!
//! A track is one thread's calls, or its samples, in the recording. A chunk is a run of one
//! thread's events, stored as a unit.

use std::sync::Arc;

use taillight_builder::builder::RecordingBuilder;
use taillight_builder::clock::HookClock;
use taillight_builder::symbolizer::Symbolizer;
use taillight_recording::{BurstBuffers, OpenCall, Track};

use super::drain::labels::Labels;
use crate::shared::Shared;
use crate::waits::Describer;

/// The recording being written, with the clock, buffers and totals that all traced processes share.
pub struct TraceWriter {
    pub builder: Arc<RecordingBuilder>,
    pub symbolizer: Symbolizer,
    pub describer: Describer,
    /// Converts the ticks in records to the recording's nanoseconds.
    pub clock: HookClock,
    /// Scratch space in which the fast path encodes events.
    pub buffers: Box<BurstBuffers>,
    pub labels: Labels,
    /// Calls recorded so far.
    pub calls: u64,
    /// Probe events recorded so far.
    pub probes: u64,
    /// Events that threads have dropped because their rings were full.
    pub lost_events: u64,
}

impl TraceWriter {
    pub fn new(shared: &Shared) -> Self {
        Self {
            builder: shared.builder.clone(),
            symbolizer: shared.symbolizer.clone(),
            describer: Describer::new(shared),
            clock: HookClock::start(),
            buffers: BurstBuffers::boxed(),
            labels: Labels::default(),
            calls: 0,
            probes: 0,
            lost_events: 0,
        }
    }

    /// Writes the track's pending events as a chunk. The next chunk starts by restating `open_calls`.
    pub fn write_chunk(
        &mut self,
        track: &mut Track,
        open_calls: impl IntoIterator<Item = OpenCall>,
    ) {
        self.clock.sync();
        self.builder.write(track, &self.clock.map, open_calls);
    }
}
