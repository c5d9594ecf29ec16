//! Finds the values that `--value` recorded for a call that `why` explains.

use std::ops::ControlFlow;

use taillight_recording::{Change, Layer, NameKind, OpenLayers, Tracks, ValueReader};

use super::instance::Instance;
use super::result::CallValue;
use crate::dataset::Dataset;

/// A sound recording has far fewer for one call.
const MOST_VALUES: usize = 64;

/// The instance's values, in the order in which they were read. Only a call has any.
pub fn of(dataset: &Dataset, instance: &Instance) -> Vec<CallValue> {
    let recording = &dataset.recordings[instance.recording];
    let mut values = Vec::new();
    let is_call = instance
        .name
        .is_some_and(|name| dataset.kind(name).is_code());
    if !is_call || !recording.has(NameKind::Value) {
        return values;
    }
    let interval = &instance.intervals[0];
    let range = interval.time();
    // For each open call, whether it is the instance.
    let mut open: OpenLayers<bool> = OpenLayers::default();
    let mut reader = ValueReader::default();
    recording.source.read(
        &[interval.thread],
        Tracks::Calls,
        range,
        |_, time, event| {
            let change = open.follow(event, |opening| {
                opening.entered
                    && time == range.from
                    && Some(recording.symbols.get(opening.function)) == instance.name
            });
            if change == Change::Nothing
                && let Some((name, value)) = reader.follow(event)
                && open.of(Layer::Call).last() == Some(&true)
            {
                values.push(CallValue {
                    what: dataset.catalog.name(recording.symbols.get(name)).into(),
                    text: value.to_string(),
                });
            }
            if time > range.to || values.len() == MOST_VALUES {
                return ControlFlow::Break(());
            }
            ControlFlow::Continue(())
        },
    );
    values
}
