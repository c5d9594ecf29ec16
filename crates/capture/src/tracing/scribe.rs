//! What the tracer's thread writes to the recording with.

use std::sync::Arc;

use taillight_recording::{BurstBuffers, OpenCall, Track};

use taillight_builder::builder::RecordingBuilder;
use taillight_builder::clock::HookClock;

use taillight_builder::symbolizer::Symbolizer;

pub struct Scribe {
    pub builder: Arc<RecordingBuilder>,
    pub symbolizer: Symbolizer,
    pub clock: HookClock,
    pub buffers: Box<BurstBuffers>,
    pub calls: u64,
    pub probes: u64,
    pub lost_events: u64,
}

impl Scribe {
    pub fn new(builder: Arc<RecordingBuilder>, symbolizer: Symbolizer) -> Self {
        Self {
            builder,
            symbolizer,
            clock: HookClock::start(),
            buffers: BurstBuffers::boxed(),
            calls: 0,
            probes: 0,
            lost_events: 0,
        }
    }

    pub fn write(&mut self, track: &mut Track, open: impl IntoIterator<Item = OpenCall>) {
        self.clock.sync();
        self.builder.write(track, &self.clock.map, open);
    }
}
