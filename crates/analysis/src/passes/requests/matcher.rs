//! Matches one process's request events into requests, by name and id, never by order or thread.

use rustc_hash::FxHashMap;
use taillight_recording::{SpanStep, Step, ThreadId};

use super::request::{Job, Request, RequestEvent, RequestKey, StageInterval};
use super::spans::SpanTracker;
use super::waits::Workers;
use crate::dataset::catalog::Symbol;

/// The limit on open requests and their past stages together. There, the older half is given up on.
pub const MOST_OPEN: usize = 400_000;
/// Lists of intervals are reused, so that most requests allocate nothing. These limit the spare lists.
const MOST_SPARE_LISTS: usize = 1024;
const LONGEST_SPARE_LIST: usize = 16;
/// A stage counts as a queue only if at most one in this many of its requests leaves out of order.
const DEPARTURES_PER_OVERTAKING: u64 = 50;

/// The warning for a process that passed [`MOST_OPEN`].
pub fn too_many_open() -> String {
    format!(
        "over {MOST_OPEN} requests and stages were open in one process, so the oldest count as unfinished"
    )
}

/// Takes what a [`RequestMatcher`] finds.
pub trait RequestSink {
    fn finished(&mut self, request: &Request);

    /// A request that began will not be seen to end. It was given up on at `until`.
    fn unfinished(&mut self, name: Symbol, began: u64, until: u64);

    /// An end had no beginning.
    fn unmatched(&mut self, name: Symbol);

    /// One of `tracing`'s spans closed, and was not seen to open. Its name is not known.
    fn unmatched_span(&mut self) {}

    /// A thread has finished its work on one stage of a request. Called only where waits are explained.
    fn worked(&mut self, _: Job) {}
}

struct OpenRequest {
    /// Its `to` is not yet set.
    current: StageInterval,
    earlier: Vec<StageInterval>,
    label: Option<Symbol>,
}

impl OpenRequest {
    fn began(&self) -> u64 {
        self.earlier.first().unwrap_or(&self.current).from
    }
}

/// The requests that wait in one stage.
#[derive(Default)]
struct Queue {
    waiting: u32,
    last_to_leave: Option<RequestKey>,
    /// The latest time of entry among those that have left.
    latest_entered_ns: u64,
    departures: u64,
    /// How many of those left after one that had entered later.
    overtaken: u64,
}

impl Queue {
    /// Takes the end of `request`'s `wait`. Returns the request just before it, if it waited its turn.
    fn leave(&mut self, request: RequestKey, wait: &StageInterval) -> Option<RequestKey> {
        let is_overtaken = wait.from < self.latest_entered_ns;
        self.waiting -= 1;
        self.departures += 1;
        self.overtaken += u64::from(is_overtaken);
        self.latest_entered_ns = self.latest_entered_ns.max(wait.from);
        let previous = self.last_to_leave.replace(request);
        let keeps_order = self.overtaken <= self.departures / DEPARTURES_PER_OVERTAKING;
        previous.filter(|_| keeps_order && !is_overtaken && wait.ahead > 0 && !wait.is_await)
    }
}

/// The open requests of one process. It must be fed the process's events in order of time.
#[derive(Default)]
pub struct RequestMatcher {
    open: FxHashMap<RequestKey, OpenRequest>,
    /// How many earlier intervals the open requests have in all.
    earlier_intervals: usize,
    spare_lists: Vec<Vec<StageInterval>>,
    /// Kept only where waits are to be explained.
    workers: Option<Workers>,
    /// Each stage's queue.
    queues: FxHashMap<Symbol, Queue>,
    spans: SpanTracker,
    /// Whether [`MOST_OPEN`] was reached.
    pub overflowed: bool,
}

impl RequestMatcher {
    /// A matcher that also finds which job each wait was behind, which costs time.
    pub fn explaining_waits() -> Self {
        Self {
            workers: Some(Workers::default()),
            ..Self::default()
        }
    }

    #[inline]
    pub fn event(&mut self, event: RequestEvent, sink: &mut impl RequestSink) {
        match event.step {
            Step::Span(step) => self.span_step(step, event, sink),
            _ => self.step(event, false, sink),
        }
    }

    #[inline(never)]
    fn span_step(&mut self, step: SpanStep, event: RequestEvent, sink: &mut impl RequestSink) {
        if self.spans.is_full() {
            self.overflowed = true;
            self.give_up(event.time_ns, sink);
        }
        if step == SpanStep::Close && !self.spans.is_open(event.request.id) {
            sink.unmatched_span();
        }
        if let Some(event) = self.spans.follow(step, event) {
            self.step(event, true, sink);
        }
    }

    #[inline]
    fn step(&mut self, event: RequestEvent, is_of_span: bool, sink: &mut impl RequestSink) {
        let RequestEvent {
            time_ns,
            thread,
            step,
            request,
            stage,
        } = event;
        if step == Step::Label {
            if let Some(open) = self.open.get_mut(&request) {
                open.label = Some(stage);
            }
            return;
        }
        if self.open.len() + self.earlier_intervals >= MOST_OPEN {
            self.give_up_on_older_half(time_ns, sink);
        }
        // Nobody works on a span until it is first entered.
        let waits = step == Step::Wait || (step == Step::Begin && is_of_span);
        let mut next = StageInterval {
            from: time_ns,
            thread,
            stage,
            waits,
            is_await: waits && is_of_span,
            ..StageInterval::default()
        };
        if step == Step::Begin {
            if waits {
                self.queues.entry(stage).or_default().waiting += 1;
            }
            let begun = OpenRequest {
                current: next,
                earlier: Vec::new(),
                label: None,
            };
            if let Some(replaced) = self.open.insert(request, begun) {
                self.abandon(request.name, &replaced, time_ns, sink);
            }
            return;
        }
        let Some(OpenRequest {
            current: mut ended,
            mut earlier,
            label,
        }) = self.open.remove(&request)
        else {
            if step == Step::End {
                sink.unmatched(request.name);
            }
            return;
        };
        next.from = next.from.max(ended.from);
        ended.to = next.from;
        self.end_interval(request, &mut ended, thread, sink);
        if step == Step::End {
            return self.finish(request, label, earlier, ended, sink);
        }

        if earlier.is_empty() {
            earlier = self.spare_lists.pop().unwrap_or_default();
        }
        earlier.push(ended);
        self.earlier_intervals += 1;
        if next.waits {
            let queue = self.queues.entry(stage).or_default();
            next.ahead = queue.waiting;
            queue.waiting += 1;
        }
        self.open.insert(
            request,
            OpenRequest {
                current: next,
                earlier,
                label,
            },
        );
    }

    #[inline]
    fn finish(
        &mut self,
        key: RequestKey,
        label: Option<Symbol>,
        mut intervals: Vec<StageInterval>,
        last: StageInterval,
        sink: &mut impl RequestSink,
    ) {
        let request = Request {
            name: key.name,
            id: key.id,
            label,
            began: last.from,
            ended: last.to,
            intervals: &[last],
        };
        if intervals.is_empty() {
            return sink.finished(&request);
        }
        self.earlier_intervals -= intervals.len();
        intervals.push(last);
        sink.finished(&Request {
            began: intervals[0].from,
            intervals: &intervals,
            ..request
        });
        if intervals.capacity() <= LONGEST_SPARE_LIST && self.spare_lists.len() < MOST_SPARE_LISTS {
            intervals.clear();
            self.spare_lists.push(intervals);
        }
    }

    /// `next_thread` is the thread whose event ends the interval.
    #[inline]
    fn end_interval(
        &mut self,
        request: RequestKey,
        interval: &mut StageInterval,
        next_thread: ThreadId,
        sink: &mut impl RequestSink,
    ) {
        if interval.waits {
            let queue = self.queues.entry(interval.stage).or_default();
            // `explain_wait` replaces this if it finds a long job that the request waited behind.
            interval.behind = queue.leave(request, interval);
        }
        match &mut self.workers {
            Some(workers) if interval.waits => workers.explain_wait(request, interval, next_thread),
            Some(workers) => {
                let job = Job {
                    time: interval.time(),
                    thread: interval.thread,
                    request,
                };
                workers.add_job(job);
                sink.worked(job);
            }
            None => {}
        }
    }

    /// Taillight held `thread` for `ns`, up to `time_ns`.
    pub fn delayed(&mut self, thread: ThreadId, time_ns: u64, ns: u64) {
        if let Some(workers) = &mut self.workers {
            workers.add_delay(thread, time_ns, ns);
        }
    }

    fn abandon(
        &mut self,
        name: Symbol,
        open: &OpenRequest,
        time_ns: u64,
        sink: &mut impl RequestSink,
    ) {
        self.earlier_intervals -= open.earlier.len();
        if open.current.waits {
            self.queues.entry(open.current.stage).or_default().waiting -= 1;
        }
        sink.unfinished(name, open.began(), time_ns);
    }

    #[cold]
    fn give_up_on_older_half(&mut self, time_ns: u64, sink: &mut impl RequestSink) {
        self.overflowed = true;
        let mut oldest_first: Vec<_> = self
            .open
            .iter()
            .map(|(&request, open)| (open.began(), request))
            .collect();
        oldest_first.sort_unstable();
        for (_, request) in oldest_first {
            if self.open.len() + self.earlier_intervals > MOST_OPEN / 2
                && let Some(open) = self.open.remove(&request)
            {
                self.abandon(request.name, &open, time_ns, sink);
            }
        }
    }

    /// Gives up on every open request, because events are missing from here on or there are no more.
    pub fn give_up(&mut self, time_ns: u64, sink: &mut impl RequestSink) {
        self.spans = SpanTracker::default();
        for (request, open) in std::mem::take(&mut self.open) {
            self.abandon(request.name, &open, time_ns, sink);
        }
    }
}

#[cfg(test)]
mod tests {
    use Step::{Begin, End, Stage, Wait};

    use super::*;

    const NAME: Symbol = Symbol(9);

    struct Finished {
        id: u64,
        ns: u64,
        intervals: Vec<StageInterval>,
    }

    #[derive(Default)]
    struct Seen {
        finished: Vec<Finished>,
        unfinished: usize,
        unmatched: usize,
    }

    impl RequestSink for Seen {
        fn finished(&mut self, request: &Request) {
            self.finished.push(Finished {
                id: request.id,
                ns: request.ended - request.began,
                intervals: request.intervals.into(),
            });
        }

        fn unfinished(&mut self, _: Symbol, _: u64, _: u64) {
            self.unfinished += 1;
        }

        fn unmatched(&mut self, _: Symbol) {
            self.unmatched += 1;
        }
    }

    /// Each step has its time, its thread, its kind and its request's id.
    fn play(steps: impl IntoIterator<Item = (u64, u32, Step, u64)>) -> (RequestMatcher, Seen) {
        let mut matcher = RequestMatcher::explaining_waits();
        let mut seen = Seen::default();
        for (time_ns, thread, step, id) in steps {
            let request = RequestKey { name: NAME, id };
            matcher.event(
                RequestEvent {
                    time_ns,
                    thread: ThreadId(thread),
                    step,
                    request,
                    stage: Symbol(u32::from(step == Wait)),
                },
                &mut seen,
            );
        }
        (matcher, seen)
    }

    #[test]
    fn ends_match_by_id_across_threads_and_ids_come_back() {
        let (_, seen) = play([
            (0, 0, Begin, 1),
            (1, 0, Begin, 2),
            (5, 1, End, 2),
            (9, 1, End, 1),
            (9, 1, End, 1),
            (10, 0, Begin, 1),
            (20, 0, Begin, 1),
            (23, 0, End, 1),
        ]);
        let durations: Vec<_> = seen
            .finished
            .iter()
            .map(|request| (request.id, request.ns))
            .collect();
        assert_eq!(durations, [(2, 4), (1, 9), (1, 3)]);
        assert_eq!([seen.unfinished, seen.unmatched], [1, 1]);
    }

    #[test]
    fn a_wait_is_behind_the_long_job_and_not_the_one_just_before() {
        let queued = (1..=3).flat_map(|id| [(id, 0, Begin, id), (id, 0, Wait, id)]);
        let served = [(10, 500, 1), (500, 510, 2), (510, 520, 3)];
        let served = served
            .into_iter()
            .flat_map(|(from, to, id)| [(from, 1, Stage, id), (to, 1, End, id)]);
        let (_, seen) = play(queued.chain(served));
        let wait = seen.finished[2].intervals[1];
        assert_eq!((wait.waits, wait.length(), wait.ahead), (true, 507, 2));
        assert_eq!(wait.behind, Some(RequestKey { name: NAME, id: 1 }));
    }

    #[test]
    fn requests_that_overtake_each_other_are_in_no_queue() {
        let behind = |leaving: [u64; 4]| {
            let waiting = (1..=4).flat_map(|id| [(id, 0, Begin, id), (id, 0, Wait, id)]);
            let ends = (100..).zip(leaving).map(|(time, id)| (time, 1, End, id));
            let (_, seen) = play(waiting.chain(ends));
            seen.finished[3].intervals[1]
                .behind
                .map(|request| request.id)
        };
        assert_eq!(behind([1, 2, 3, 4]), Some(3));
        assert_eq!(behind([2, 1, 3, 4]), None);
    }

    #[test]
    fn requests_that_never_end_are_given_up_on_oldest_first() {
        let last = 2 * MOST_OPEN as u64;
        let begun = (0..=last).map(|id| (id, 0, Begin, id));
        let (matcher, seen) = play(begun.chain([(last, 0, End, last - 9)]));
        assert!(matcher.overflowed && matcher.open.len() <= MOST_OPEN);
        assert_eq!(seen.finished.len(), 1);
        assert_eq!(seen.unfinished + matcher.open.len(), last as usize);
    }
}
