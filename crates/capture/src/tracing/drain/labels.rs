//! Puts requests' labels together from the pieces that probes send, and gives each distinct one an id.

use rustc_hash::FxHashMap;
use taillight_builder::builder::RecordingBuilder;
use taillight_recording::{Definition, FunctionId, NameKind, Warning};
use taillight_runtime::abi::LABEL_BYTES;

/// A recording's further labels are all called [`OTHER`].
const MOST_LABELS: usize = 1000;
const OTHER: &str = "[other]";

/// The label that one thread is sending.
#[derive(Default)]
pub struct LabelText {
    bytes: Vec<u8>,
    /// Whether pieces may be missing.
    is_damaged: bool,
}

impl LabelText {
    pub fn add_piece(&mut self, piece: u64) {
        if self.bytes.len() < LABEL_BYTES {
            self.bytes.extend(piece.to_le_bytes());
        }
    }

    /// Records were dropped, which may have held the start of the next label.
    pub fn note_loss(&mut self) {
        self.is_damaged = true;
    }

    pub fn clear(&mut self) {
        self.bytes.clear();
        self.is_damaged = false;
    }

    /// `None` if the text may not be whole. The last piece is padded with zeros.
    pub fn text(&self) -> Option<&[u8]> {
        let length = self.bytes.iter().rposition(|&byte| byte != 0);
        (!self.is_damaged).then(|| &self.bytes[..length.map_or(0, |last| last + 1)])
    }
}

/// The labels of one recording.
#[derive(Default)]
pub struct Labels {
    ids: FxHashMap<Box<[u8]>, FunctionId>,
    other: Option<FunctionId>,
}

impl Labels {
    pub fn id(&mut self, text: &[u8], builder: &RecordingBuilder) -> Option<FunctionId> {
        if let Some(&id) = self.ids.get(text) {
            return Some(id);
        }
        if self.ids.len() < MOST_LABELS {
            let id = builder.label(NameKind::Label, String::from_utf8_lossy(text).into())?;
            self.ids.insert(text.into(), id);
            return Some(id);
        }
        if self.other.is_none() {
            self.other = Some(builder.label(NameKind::Label, OTHER.into())?);
            builder.define(Definition::Warning(Warning {
                text: format!(
                    "requests had over {MOST_LABELS} distinct labels, so the later ones are counted together as {OTHER}"
                ),
                incomplete: false,
            }));
        }
        self.other
    }
}
