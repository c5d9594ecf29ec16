//! What the tracer's thread writes to the recording with.

use std::sync::Arc;

use taillight_recording::{BurstBuffers, FunctionId, Track};

use crate::archive::Archive;
use crate::clock::HookClock;

use crate::namer::Namer;

pub struct Scribe {
    pub archive: Arc<Archive>,
    pub namer: Namer,
    pub clock: HookClock,
    pub buffers: Box<BurstBuffers>,
    pub calls: u64,
    pub probes: u64,
    pub lost_events: u64,
}

impl Scribe {
    pub fn new(archive: Arc<Archive>, namer: Namer) -> Self {
        Self {
            archive,
            namer,
            clock: HookClock::start(),
            buffers: BurstBuffers::boxed(),
            calls: 0,
            probes: 0,
            lost_events: 0,
        }
    }

    pub fn write(&mut self, track: &mut Track, open: impl IntoIterator<Item = (FunctionId, u32)>) {
        self.clock.sync();
        self.archive.write(track, &self.clock.map, open);
    }
}
