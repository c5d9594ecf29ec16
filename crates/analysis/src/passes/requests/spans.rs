//! Makes the steps of requests from those of `tracing`'s spans.
//!
//! A root span is a request, and its descendants are stages. The request is worked on in the span that
//! was entered last. With none entered, it awaits the innermost open span of its latest poll.

use rustc_hash::FxHashMap;
use taillight_recording::{SpanStep, Step, ThreadId};

use super::request::{RequestEvent, RequestKey};
use crate::dataset::catalog::Symbol;

/// With this many spans open, all are forgotten.
const MOST_OPEN_SPANS: usize = 400_000;
/// The limit on each list of entered or exited spans.
const MOST_LISTED: usize = 1024;

#[derive(Clone, Copy)]
struct OpenSpan {
    /// `None` under a span that opened before the recording began.
    request: Option<RequestKey>,
    stage: Symbol,
}

#[derive(Clone, Copy)]
struct Entry {
    span: u64,
    thread: ThreadId,
    stage: Symbol,
}

/// What the spans of one request are doing.
#[derive(Default)]
struct Activity {
    /// The root's name, as a stage.
    own_stage: Symbol,
    /// In order of entry.
    entered: Vec<Entry>,
    /// The children that were exited since none was entered, and are still open. The innermost comes first.
    exited: Vec<Entry>,
}

#[derive(Default)]
struct ThreadSpans {
    entered: Vec<u64>,
    /// See [`SpanStep::Parent`].
    next_parent: Option<u64>,
}

/// The open spans of one process. It must be fed the process's events in order of time.
#[derive(Default)]
pub struct SpanTracker {
    spans: FxHashMap<u64, OpenSpan>,
    /// By the root's id.
    requests: FxHashMap<u64, Activity>,
    threads: FxHashMap<ThreadId, ThreadSpans>,
}

impl SpanTracker {
    pub fn is_full(&self) -> bool {
        self.spans.len() >= MOST_OPEN_SPANS
    }

    pub fn is_open(&self, span: u64) -> bool {
        self.spans.contains_key(&span)
    }

    /// What `step` means for a request, if anything. `event` has the span's id as its request's.
    pub fn follow(&mut self, step: SpanStep, event: RequestEvent) -> Option<RequestEvent> {
        let id = event.request.id;
        let thread = self.threads.entry(event.thread).or_default();
        match step {
            SpanStep::Parent => {
                thread.next_parent = Some(id);
                return None;
            }
            SpanStep::Open => return self.open(event),
            SpanStep::Enter if thread.entered.len() < MOST_LISTED => thread.entered.push(id),
            SpanStep::Exit => remove_last(&mut thread.entered, |&span| span == id),
            _ => {}
        }
        let span = match step {
            SpanStep::Close => self.spans.remove(&id)?,
            _ => *self.spans.get(&id)?,
        };
        let request = span.request?;
        let activity = self.requests.get_mut(&request.id)?;
        let event = RequestEvent { request, ..event };
        let entry = Entry {
            span: id,
            thread: event.thread,
            stage: span.stage,
        };
        match step {
            SpanStep::Label => Some(RequestEvent {
                step: Step::Label,
                ..event
            }),
            SpanStep::Close if id == request.id => {
                self.requests.remove(&id);
                Some(RequestEvent {
                    step: Step::End,
                    ..event
                })
            }
            SpanStep::Close => {
                activity.exited.retain(|entry| entry.span != id);
                None
            }
            SpanStep::Enter => {
                activity.enter(entry);
                Some(activity.current(event))
            }
            _ => {
                activity.exit(entry, id == request.id);
                Some(activity.current(event))
            }
        }
    }

    fn open(&mut self, event: RequestEvent) -> Option<RequestEvent> {
        let thread = self.threads.entry(event.thread).or_default();
        let request_of = |parent| self.spans.get(&parent).map(|span| span.request);
        let request = match (thread.next_parent.take(), thread.entered.last()) {
            // A parent that is not known may be one that the layer's filter leaves out.
            (Some(parent), _) => request_of(parent).unwrap_or(Some(event.request)),
            (None, Some(&parent)) => request_of(parent).flatten(),
            (None, None) => Some(event.request),
        };
        let stage = event.stage;
        self.spans
            .insert(event.request.id, OpenSpan { request, stage });
        if request != Some(event.request) {
            return None;
        }
        let activity = Activity {
            own_stage: stage,
            ..Activity::default()
        };
        self.requests.insert(event.request.id, activity);
        Some(RequestEvent {
            step: Step::Begin,
            stage: event.request.name,
            ..event
        })
    }
}

impl Activity {
    fn enter(&mut self, entry: Entry) {
        if self.entered.is_empty() {
            self.exited.clear();
        }
        if self.entered.len() < MOST_LISTED {
            self.entered.push(entry);
        }
    }

    fn exit(&mut self, entry: Entry, is_root: bool) {
        remove_last(&mut self.entered, |other| other.span == entry.span);
        if !is_root && self.exited.len() < MOST_LISTED {
            self.exited.push(entry);
        }
    }

    /// `event`, as the step into what the request does now.
    fn current(&self, event: RequestEvent) -> RequestEvent {
        match self.entered.last() {
            Some(&Entry { thread, stage, .. }) => RequestEvent {
                step: Step::Stage,
                thread,
                stage,
                ..event
            },
            None => RequestEvent {
                step: Step::Wait,
                stage: self
                    .exited
                    .first()
                    .map_or(self.own_stage, |entry| entry.stage),
                ..event
            },
        }
    }
}

fn remove_last<T>(list: &mut Vec<T>, is_wanted: impl Fn(&T) -> bool) {
    if let Some(index) = list.iter().rposition(is_wanted) {
        list.remove(index);
    }
}

#[cfg(test)]
mod tests {
    use SpanStep::{Close, Enter, Exit, Open, Parent};

    use super::*;

    /// Each step has its thread, its kind and its span. A span's stage is its id, and its name 100 more.
    /// Returns the steps of requests, as `request:step:stage@thread`.
    fn play(steps: &[(u32, SpanStep, u64)]) -> String {
        let mut tracker = SpanTracker::default();
        let mut seen = Vec::new();
        for &(thread, step, id) in steps {
            let event = RequestEvent {
                time_ns: 0,
                thread: ThreadId(thread),
                step: Step::Span(step),
                request: RequestKey {
                    name: Symbol(100 + id as u32),
                    id,
                },
                stage: Symbol(id as u32),
            };
            if let Some(it) = tracker.follow(step, event) {
                let RequestEvent {
                    request,
                    step,
                    stage,
                    thread,
                    ..
                } = it;
                seen.push(format!("{}:{step:?}:{}@{}", request.id, stage.0, thread.0));
            }
        }
        seen.join(" ")
    }

    #[test]
    fn a_request_awaits_its_innermost_open_child_and_goes_on_on_another_thread() {
        let first_poll = [
            (0, Open, 1),
            (0, Enter, 1),
            (0, Open, 2),
            (0, Enter, 2),
            (0, Exit, 2),
            (0, Close, 2),
        ];
        let nested = [
            (0, Open, 3),
            (0, Enter, 3),
            (0, Open, 4),
            (0, Enter, 4),
            (0, Exit, 4),
            (0, Exit, 3),
            (0, Exit, 1),
        ];
        let last_poll = [
            (1, Enter, 1),
            (1, Close, 4),
            (1, Close, 3),
            (1, Exit, 1),
            (1, Close, 1),
        ];
        assert_eq!(
            play(&[&first_poll[..], &nested, &last_poll].concat()),
            "1:Begin:101@0 1:Stage:1@0 1:Stage:2@0 1:Stage:1@0 1:Stage:3@0 1:Stage:4@0 1:Stage:3@0 \
             1:Stage:1@0 1:Wait:4@0 1:Stage:1@1 1:Wait:1@1 1:End:1@1"
        );
    }

    #[test]
    fn an_explicit_parent_overrides_the_entered_span() {
        let steps = [
            (0, Open, 1),
            (0, Enter, 1),
            (0, Parent, 0),
            (0, Open, 2),
            (0, Parent, 2),
            (0, Open, 3),
            (1, Enter, 3),
        ];
        assert!(play(&steps).ends_with("2:Begin:102@0 2:Stage:3@1"));
    }

    #[test]
    fn the_children_of_a_span_from_before_the_recording_are_no_requests() {
        let steps = [
            (0, Enter, 1),
            (0, Open, 2),
            (0, Enter, 2),
            (0, Open, 3),
            (0, Close, 3),
            (0, Close, 1),
        ];
        assert_eq!(play(&steps), "");
    }
}
