//! Spans, requests and counters in a ring.

use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;

use taillight_recording::{Event, FunctionId, Layer, NameKind, Step, Track};
use taillight_runtime::abi::{self, Record, hook, marker};

use super::image::Image;
use super::ring::{Entry, erase};
use super::sites::{Site, SiteTable};
use taillight_builder::builder::RecordingBuilder;

/// Fills in the name of a probe's site, and its stage.
pub fn learn(
    site: &mut Site,
    shared: &abi::Site,
    image: &Image,
    builder: &RecordingBuilder,
) -> Option<()> {
    let probe = image
        .control()
        .probes
        .get(usize::from(shared.probe.load(Relaxed)))?;
    let label = |kind, text: &[AtomicU8]| {
        let bytes: Vec<_> = text
            .iter()
            .map(|byte| byte.load(Relaxed))
            .take_while(|&byte| byte != 0)
            .collect();
        builder.label(kind, String::from_utf8_lossy(&bytes).into())
    };
    let kind = match site.hook {
        hook::SPAN_END => return Some(()),
        hook::SPAN_BEGIN => NameKind::Span,
        hook::COUNTER => NameKind::Counter,
        hook::TRIGGER => NameKind::Trigger,
        _ => NameKind::Request,
    };
    site.function = label(kind, &probe.name)?;
    let has_stage = matches!(site.hook, hook::REQUEST_WAIT | hook::REQUEST_STAGE);
    site.group = if has_stage {
        label(NameKind::Stage, &probe.stage)?
    } else {
        site.function
    }
    .0;
    Some(())
}

/// `high` is the upper half of the probe's value. Returns whether the site is a probe's.
#[inline(always)]
pub fn push(track: &mut Track, site: Site, entry: Entry, high: u32) -> bool {
    let (name, value) = (
        site.function,
        u64::from(high) << 32 | u64::from(entry.value),
    );
    let request = |step| Event::Request {
        step,
        name,
        stage: FunctionId(site.group),
        id: value,
    };
    // A call for each kind lets each be encoded without a second look at what it is.
    match site.hook {
        hook::SPAN_BEGIN => track.push(
            entry.time,
            Event::Begin {
                layer: Layer::Span,
                name,
            },
        ),
        hook::SPAN_END => track.push(
            entry.time,
            Event::End {
                layer: Layer::Span,
                ending: None,
            },
        ),
        hook::REQUEST_BEGIN => track.push(entry.time, request(Step::Begin)),
        hook::REQUEST_WAIT => track.push(entry.time, request(Step::Wait)),
        hook::REQUEST_STAGE => track.push(entry.time, request(Step::Stage)),
        hook::REQUEST_END => track.push(entry.time, request(Step::End)),
        hook::COUNTER => track.push(
            entry.time,
            Event::Value {
                name,
                value: value as i64,
            },
        ),
        hook::TRIGGER => track.push(entry.time, Event::Trigger(name)),
        _ => return false,
    }
    true
}

/// Takes known probes that follow soon after one another. Returns how many records and events that was.
pub fn take(records: &[Record], table: &SiteTable, track: &mut Track) -> (usize, u64) {
    let (mut taken, mut events) = (0, 0);
    while let [first, second, ..] = &records[taken..] {
        let head = Entry::peek(first);
        let is_wide = head.what == marker::HIGH;
        let (entry, high) = if is_wide {
            (Entry::peek(second), head.value)
        } else {
            (head, 0)
        };
        let is_soon =
            head.time == entry.time && entry.time.0.wrapping_sub(track.last().0) < 1 << 24;
        if !Site::of(entry.what, table)
            .is_some_and(|site| is_soon && push(track, site, entry, high))
        {
            break;
        }
        erase(first);
        erase(if is_wide { second } else { first });
        (taken, events) = (taken + 1 + usize::from(is_wide), events + 1);
    }
    (taken, events)
}
