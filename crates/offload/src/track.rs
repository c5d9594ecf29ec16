//! Writes a benchmark thread's requests to a recording, between timed rounds.

use taillight_builder::{RequestLog, TrackWriter};
use taillight_recording::{FunctionId, NameKind, Step};

use crate::round::Times;

/// One thread's track, with the names of the request and of its four stages.
pub struct RequestTrack {
    writer: TrackWriter,
    request: FunctionId,
    waiting: FunctionId,
    submit: FunctionId,
    in_engine: FunctionId,
    until_polled: FunctionId,
}

struct RequestEvent {
    ticks: u64,
    step: Step,
    stage: FunctionId,
    id: u64,
}

impl RequestTrack {
    pub fn new(log: &mut RequestLog, request_name: &str, thread: usize) -> Self {
        Self {
            writer: log.track_writer(format!("offload {thread}")),
            request: log.label(NameKind::Request, request_name),
            waiting: log.label(NameKind::Stage, "waiting for room"),
            submit: log.label(NameKind::Stage, "submit"),
            in_engine: log.label(NameKind::Stage, "in the engine"),
            until_polled: log.label(NameKind::Stage, "until polled"),
        }
    }

    /// Writes one round's requests, whose events interleave, in time order.
    pub fn write(
        &mut self,
        requests: &[Times],
        ids: impl Iterator<Item = u64>,
        ticks_to_ns: impl Fn(u64) -> u64,
    ) {
        let mut events = Vec::new();
        for (times, id) in requests.iter().zip(ids) {
            let event = |ticks, step, stage| RequestEvent {
                ticks,
                step,
                stage,
                id,
            };
            events.extend([
                event(times.first_attempt, Step::Begin, self.request),
                event(times.first_attempt, Step::Wait, self.waiting),
                event(times.submitting, Step::Stage, self.submit),
                event(times.submitted, Step::Wait, self.in_engine),
                event(times.finished, Step::Wait, self.until_polled),
                event(times.polled, Step::End, self.request),
            ]);
        }
        events.sort_by_key(|event| event.ticks);
        for event in events {
            let names = [self.request, event.stage];
            self.writer
                .request(ticks_to_ns(event.ticks), event.step, names, event.id);
        }
    }
}
