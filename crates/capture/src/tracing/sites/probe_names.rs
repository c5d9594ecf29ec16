//! Resolves the site of a probe (a `TL_` macro): adds the probe's names to the recording.

use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;

use taillight_builder::builder::RecordingBuilder;
use taillight_recording::NameKind;
use taillight_runtime::abi::{self, Memory, hook};

use super::table::Site;
use crate::tracing::connect::image::read_c_string;

/// Returns `site` with the ids of the probe's name and stage, which the process put in `memory`.
///
/// Returns `None` if `shared` names no probe, or if the builder refuses a name.
pub fn resolve(
    mut site: Site,
    shared: &abi::Site,
    memory: Memory,
    builder: &RecordingBuilder,
) -> Option<Site> {
    let probe = memory
        .probes()
        .get(usize::from(shared.probe.load(Relaxed)))?;
    let intern = |kind, text: &[AtomicU8]| {
        builder.label(kind, String::from_utf8_lossy(&read_c_string(text)).into())
    };
    let kind = match site.hook {
        // These probes need no name.
        hook::SPAN_END | hook::LABEL_TEXT | hook::TRACING_PARENT..=hook::TRACING_LABEL => {
            return Some(site);
        }
        hook::SPAN_BEGIN => NameKind::Span,
        hook::COUNTER => NameKind::Counter,
        hook::TRIGGER => NameKind::Trigger,
        _ => NameKind::Request,
    };
    site.function = intern(kind, &probe.name)?;
    let stage = match site.hook {
        hook::REQUEST_WAIT | hook::REQUEST_STAGE => intern(NameKind::Stage, &probe.stage)?,
        hook::TRACING_OPEN => intern(NameKind::Stage, &probe.name)?,
        _ => site.function,
    };
    site.group = stage.0;
    Some(site)
}
