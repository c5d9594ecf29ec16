//! Turns the records of probes (the `TL_` macros for spans, requests, counters and triggers) into events.
//!
//! A record holds 32 bits of a probe's value. A wider value takes two records with the same time:
//! a [`marker::HIGH`] with the high half, and then the probe's own record.
//!
//! A site is one place in the target that calls a hook or a probe. A track is one thread's calls,
//! or its samples, in the recording.

use taillight_recording::{Event, FunctionId, Layer, SpanStep, Step, Track};
use taillight_runtime::abi::{Record, hook, marker};

use crate::tracing::ring::{RawEvent, erase};
use crate::tracing::sites::table::{Site, SiteTable};

/// A record this long after the track's last event is left for the slow path, which checks its time.
/// So is an empty slot, because the subtraction from its time of zero wraps.
const MAX_FAST_GAP_TICKS: u64 = 1 << 24;

/// What [`take_probes`] consumed and produced.
#[derive(Default)]
pub struct Taken {
    pub records: usize,
    pub events: u64,
}

/// Whether `record` is a resolved probe's, or holds the high half of a probe's value.
#[inline]
pub fn starts_probe(record: &Record, table: &SiteTable) -> bool {
    let what = RawEvent::peek(record).what;
    what == marker::HIGH || Site::of_record(what, table).is_some_and(|site| site.is_probe())
}

/// The fast path for probes: adds records to `track` and erases them, while they come from resolved
/// probes and follow soon after one another.
pub fn take_probes(records: &[Record], table: &SiteTable, track: &mut Track) -> Taken {
    let mut taken = Taken::default();
    while let [first_record, second_record, ..] = &records[taken.records..] {
        let first = RawEvent::peek(first_record);
        let is_wide = first.what == marker::HIGH;
        let probe_record = if is_wide { second_record } else { first_record };
        let probe = if is_wide {
            RawEvent::peek(second_record)
        } else {
            first
        };
        let high_half = if is_wide { first.value } else { 0 };

        let gap_ticks = probe.time.0.wrapping_sub(track.last().0);
        if first.time != probe.time || gap_ticks >= MAX_FAST_GAP_TICKS {
            break;
        }
        let Some(site) = Site::of_record(probe.what, table) else {
            break;
        };
        if !push_event(track, site, probe, high_half) {
            break;
        }
        erase(first_record);
        erase(probe_record);
        taken.records += 1 + usize::from(is_wide);
        taken.events += 1;
    }
    taken
}

/// Adds a probe's event to `track`. Returns `false`, and adds nothing, if `site` is not a probe, or is
/// a part of a label.
#[inline(always)]
pub fn push_event(track: &mut Track, site: Site, probe: RawEvent, high_half: u32) -> bool {
    let time = probe.time;
    let name = site.function;
    let value = u64::from(high_half) << 32 | u64::from(probe.value);
    let layer = Layer::Span;
    let request = |step| Event::Request {
        step,
        name,
        stage: FunctionId(site.group),
        id: value,
    };
    // `Track::push` is inlined, so a call in each arm compiles to the encoder of that one event.
    match site.hook {
        hook::SPAN_BEGIN => track.push(time, Event::Begin { layer, name }),
        hook::SPAN_END => track.push(
            time,
            Event::End {
                layer,
                ending: None,
            },
        ),
        hook::REQUEST_BEGIN => track.push(time, request(Step::Begin)),
        hook::REQUEST_WAIT => track.push(time, request(Step::Wait)),
        hook::REQUEST_STAGE => track.push(time, request(Step::Stage)),
        hook::REQUEST_END => track.push(time, request(Step::End)),
        hook::COUNTER => {
            let value = value as i64;
            track.push(time, Event::Value { name, value });
        }
        hook::TRIGGER => track.push(time, Event::Trigger(name)),
        hook::TRACING_OPEN..=hook::TRACING_CLOSE => {
            let step = match site.hook {
                hook::TRACING_OPEN => SpanStep::Open,
                hook::TRACING_PARENT => SpanStep::Parent,
                hook::TRACING_ENTER => SpanStep::Enter,
                hook::TRACING_EXIT => SpanStep::Exit,
                _ => SpanStep::Close,
            };
            track.push(time, request(Step::Span(step)));
        }
        _ => return false,
    }
    true
}
