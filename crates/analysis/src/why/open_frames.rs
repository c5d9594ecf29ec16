//! A replayed thread's open calls, spans and uprobed calls, seen as one stack in order of opening.
//!
//! Each layer has its own stack, and a sequence number orders frames across layers. Following an event
//! takes constant time. Each frame caches its path, so [`OpenFrames::path`] works only on the frames
//! whose path has changed: the new ones, and those that opened after a frame that has since closed.

use taillight_recording::{Change, Event, Layer, OpenLayers};

use super::paths::{Path, PathTable};
use crate::dataset::catalog::{Symbol, SymbolMap};

/// An open call or span.
pub struct OpenFrame {
    pub symbol: Symbol,
    /// 0 if its entry was not seen.
    pub began: u64,
    /// How many frames the thread opened before this one.
    sequence: u64,
    /// The path that ends in this frame. See [`OpenFrames::stale_from`].
    path: Path,
}

/// The open frames of one thread.
#[derive(Default)]
pub struct OpenFrames {
    layers: OpenLayers<OpenFrame>,
    next_sequence: u64,
    /// Frames from this sequence number on have no valid `path`.
    stale_from: u64,
}

impl OpenFrames {
    /// Applies the thread's next event.
    #[inline(always)]
    pub fn follow(&mut self, time: u64, event: Event, symbols: &SymbolMap) {
        let change = self.layers.follow(event, |opening| OpenFrame {
            symbol: symbols.get(opening.function),
            began: if opening.entered { time } else { 0 },
            sequence: self.next_sequence,
            path: Path::default(),
        });
        match change {
            Change::Opened(_) => self.next_sequence += 1,
            Change::Closed { call, .. } => self.stale_from = self.stale_from.min(call.sequence),
            Change::Forgot => self.stale_from = 0,
            Change::Untracked | Change::Nothing => {}
        }
    }

    /// The frame that opened last.
    pub fn innermost(&self) -> Option<&OpenFrame> {
        self.innermost_of(&Layer::ALL)
    }

    /// The frame that opened last, other than a span.
    pub fn innermost_call(&self) -> Option<&OpenFrame> {
        self.innermost_of(&[Layer::Call, Layer::Uprobe])
    }

    fn innermost_of(&self, layers: &[Layer]) -> Option<&OpenFrame> {
        let tops = layers
            .iter()
            .filter_map(|&layer| self.layers.of(layer).last());
        tops.max_by_key(|frame| frame.sequence)
    }

    /// The path of all open frames.
    pub fn path(&mut self, paths: &mut PathTable) -> Path {
        // For each layer, how many of its frames have a valid path.
        let mut valid = Layer::ALL.map(|layer| {
            let frames = self.layers.of(layer);
            let last_valid = frames
                .iter()
                .rposition(|frame| frame.sequence < self.stale_from);
            last_valid.map_or(0, |index| index + 1)
        });
        let innermost_valid = Layer::ALL
            .into_iter()
            .filter_map(|layer| self.layers.of(layer)[..valid[layer as usize]].last())
            .max_by_key(|frame| frame.sequence);
        let mut path = innermost_valid.map_or(Path::default(), |frame| frame.path);
        while let Some(layer) = self.layer_of_oldest_stale(valid) {
            let frame = &mut self.layers.layer_mut(layer).calls_mut()[valid[layer as usize]];
            path = paths.traced_child(path, frame.symbol);
            frame.path = path;
            valid[layer as usize] += 1;
        }
        self.stale_from = self.next_sequence;
        path
    }

    fn layer_of_oldest_stale(&self, valid: [usize; Layer::ALL.len()]) -> Option<Layer> {
        let first_stale = |layer: Layer| self.layers.of(layer).get(valid[layer as usize]);
        Layer::ALL
            .into_iter()
            .filter(|&layer| first_stale(layer).is_some())
            .min_by_key(|&layer| first_stale(layer).map(|frame| frame.sequence))
    }
}
