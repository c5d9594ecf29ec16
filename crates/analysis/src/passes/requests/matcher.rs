//! Matches one process's request events by name and id, never by order or thread.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;
use taillight_recording::{Step, ThreadId};

use crate::Symbol;

/// Open requests and their past stages, together. At this many, the older half is given up on.
pub const MOST_OPEN: usize = 400_000;
/// A request is behind another if that one kept its next thread busy for this share of its wait.
const HELD_SHARE: f64 = 0.3;
const LONG_JOBS: usize = 32;

/// A request's time in one stage.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct StageInterval {
    pub from: u64,
    pub to: u64,
    /// For a wait, the thread that handed the request off.
    pub thread: ThreadId,
    /// Before the first stage, the request's own name.
    pub stage: Symbol,
    pub waits: bool,
    /// The rest is for waits. How many were already waiting in the stage.
    pub ahead: u32,
    pub behind: Option<(Symbol, u64)>,
    /// For how much of it Taillight held the thread that ended it.
    pub delayed_ns: u32,
}

pub struct Request<'a> {
    pub name: Symbol,
    pub id: u64,
    pub began: u64,
    pub ended: u64,
    pub legs: &'a [StageInterval],
}

pub trait Sink {
    fn finished(&mut self, request: &Request);

    /// A request that began will not be seen to end.
    fn unfinished(&mut self, name: Symbol, began: u64, until: u64);

    /// An end had no beginning.
    fn unmatched(&mut self, name: Symbol);
}

struct Open {
    leg: StageInterval,
    earlier: Vec<StageInterval>,
}

impl Open {
    fn began(&self) -> u64 {
        self.earlier.first().unwrap_or(&self.leg).from
    }
}

#[derive(Default)]
struct Worker {
    /// The start, end and request of each job that no later one has outlasted.
    long_jobs: VecDeque<(u64, u64, (Symbol, u64))>,
    /// When the latest run of delays began and ended.
    delay: (u64, u64),
}

#[derive(Default)]
struct Queue {
    waiting: u32,
    /// When the last request to leave had entered, and which it was.
    last_out: Option<(u64, (Symbol, u64))>,
}

#[derive(Default)]
pub struct RequestMatcher {
    open: FxHashMap<(Symbol, u64), Open>,
    legs: usize,
    spare: Vec<Vec<StageInterval>>,
    /// Only where waits are to be explained.
    workers: Option<FxHashMap<ThreadId, Worker>>,
    queues: FxHashMap<Symbol, Queue>,
    pub overflowed: bool,
}

impl RequestMatcher {
    /// One that also finds what each wait was behind.
    pub fn explaining() -> Self {
        Self {
            workers: Some(FxHashMap::default()),
            ..Self::default()
        }
    }

    /// `request` is the name and the id.
    #[inline]
    pub fn step(
        &mut self,
        step: Step,
        request: (Symbol, u64),
        leg: StageInterval,
        sink: &mut impl Sink,
    ) {
        let (name, id) = request;
        if self.open.len() + self.legs >= MOST_OPEN {
            self.give_up_on_older_half(leg.from, sink);
        }
        if step == Step::Begin {
            if let Some(replaced) = self.open.insert(
                request,
                Open {
                    leg,
                    earlier: Vec::new(),
                },
            ) {
                self.abandon(name, &replaced, leg.from, sink);
            }
            return;
        }
        let Some(Open {
            leg: mut last,
            mut earlier,
        }) = self.open.remove(&request)
        else {
            return if step == Step::End {
                sink.unmatched(name)
            };
        };
        let leg = StageInterval {
            from: leg.from.max(last.from),
            ..leg
        };
        last.to = leg.from;
        self.leave(request, &mut last, leg.thread);
        if step == Step::End && earlier.is_empty() {
            return sink.finished(&Request {
                name,
                id,
                began: last.from,
                ended: last.to,
                legs: &[last],
            });
        }
        if earlier.is_empty() {
            earlier = self.spare.pop().unwrap_or_default();
        }
        earlier.push(last);
        self.legs += 1;
        if step == Step::End {
            sink.finished(&Request {
                name,
                id,
                began: earlier[0].from,
                ended: last.to,
                legs: &earlier,
            });
            self.legs -= earlier.len();
            earlier.clear();
            self.spare
                .extend((earlier.capacity() <= 16 && self.spare.len() < 1024).then_some(earlier));
        } else {
            let mut leg = StageInterval {
                waits: step == Step::Wait,
                ..leg
            };
            if leg.waits {
                let queue = self.queues.entry(leg.stage).or_default();
                (leg.ahead, queue.waiting) = (queue.waiting, queue.waiting + 1);
            }
            self.open.insert(request, Open { leg, earlier });
        }
    }

    /// `next` is the thread that ends the leg.
    fn leave(&mut self, request: (Symbol, u64), leg: &mut StageInterval, next: ThreadId) {
        if leg.waits {
            let queue = self.queues.entry(leg.stage).or_default();
            queue.waiting -= 1;
            let before = queue.last_out.replace((leg.from, request));
            leg.behind = before
                .filter(|it| leg.ahead > 0 && it.0 <= leg.from)
                .map(|it| it.1);
        }
        let Some(workers) = &mut self.workers else {
            return;
        };
        let Worker { long_jobs, delay } = workers
            .entry(if leg.waits { next } else { leg.thread })
            .or_default();
        let length = leg.to - leg.from;
        if leg.waits {
            let overlap = |from: u64, to: u64| to.saturating_sub(from.max(leg.from));
            let job = long_jobs
                .iter()
                .filter(|job| job.2 != request)
                .max_by_key(|job| overlap(job.0, job.1));
            let held = job.filter(|job| overlap(job.0, job.1) as f64 > HELD_SHARE * length as f64);
            leg.behind = held.map(|job| job.2).or(leg.behind);
            leg.delayed_ns = overlap(delay.0, delay.1).try_into().unwrap_or(u32::MAX);
        } else {
            while long_jobs.back().is_some_and(|job| job.1 - job.0 <= length) {
                long_jobs.pop_back();
            }
            if long_jobs.len() == LONG_JOBS {
                long_jobs.pop_front();
            }
            long_jobs.push_back((leg.from, leg.to, request));
        }
    }

    /// Taillight held `thread` for `ns`, up to `time`.
    pub fn delayed(&mut self, thread: ThreadId, time: u64, ns: u64) {
        const SAME_RUN_NS: u64 = 100_000;
        if let Some(workers) = &mut self.workers {
            let (delay, began) = (
                &mut workers.entry(thread).or_default().delay,
                time.saturating_sub(ns),
            );
            *delay = (
                if began < delay.1 + SAME_RUN_NS {
                    began.min(delay.0)
                } else {
                    began
                },
                time,
            );
        }
    }

    fn abandon(&mut self, name: Symbol, open: &Open, time: u64, sink: &mut impl Sink) {
        self.legs -= open.earlier.len();
        if open.leg.waits {
            self.queues.entry(open.leg.stage).or_default().waiting -= 1;
        }
        sink.unfinished(name, open.began(), time);
    }

    #[cold]
    fn give_up_on_older_half(&mut self, time: u64, sink: &mut impl Sink) {
        self.overflowed = true;
        let mut ages: Vec<_> = self
            .open
            .iter()
            .map(|(&request, open)| (open.began(), request))
            .collect();
        ages.sort_unstable();
        for (_, request) in ages {
            if self.open.len() + self.legs > MOST_OPEN / 2
                && let Some(open) = self.open.remove(&request)
            {
                self.abandon(request.0, &open, time, sink);
            }
        }
    }

    /// Events are missing from here on, or there are no more.
    pub fn give_up(&mut self, time: u64, sink: &mut impl Sink) {
        for ((name, _), open) in std::mem::take(&mut self.open) {
            self.abandon(name, &open, time, sink);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Default)]
    struct Seen {
        finished: Vec<(u64, u64, Vec<StageInterval>)>,
        unfinished: usize,
        unmatched: usize,
    }

    impl Sink for Seen {
        fn finished(&mut self, request: &Request) {
            self.finished.push((
                request.id,
                request.ended - request.began,
                request.legs.into(),
            ));
        }

        fn unfinished(&mut self, _: Symbol, _: u64, _: u64) {
            self.unfinished += 1;
        }

        fn unmatched(&mut self, _: Symbol) {
            self.unmatched += 1;
        }
    }

    /// Each step has its time, thread and id.
    fn play(steps: impl IntoIterator<Item = (u64, u32, Step, u64)>) -> (RequestMatcher, Seen) {
        let (mut tracker, mut seen) = (RequestMatcher::explaining(), Seen::default());
        for (from, thread, step, id) in steps {
            let leg = StageInterval {
                from,
                thread: ThreadId(thread),
                stage: Symbol(step as u32),
                ..StageInterval::default()
            };
            tracker.step(step, (Symbol(9), id), leg, &mut seen);
        }
        (tracker, seen)
    }

    #[test]
    fn ends_match_by_id_across_threads_and_ids_come_back() {
        use Step::{Begin, End};
        let steps = [
            (0, 0, Begin, 1),
            (1, 0, Begin, 2),
            (5, 1, End, 2),
            (9, 1, End, 1),
            (9, 1, End, 1),
            (10, 0, Begin, 1),
        ];
        let (_, seen) = play(
            steps
                .into_iter()
                .chain([(20, 0, Begin, 1), (23, 0, End, 1)]),
        );
        assert_eq!(
            seen.finished
                .iter()
                .map(|it| (it.0, it.1))
                .collect::<Vec<_>>(),
            [(2, 4), (1, 9), (1, 3)]
        );
        assert_eq!((seen.unfinished, seen.unmatched), (1, 1));
    }

    #[test]
    fn a_wait_is_behind_the_long_job_and_not_the_one_just_before() {
        use Step::{Begin, End, Stage, Wait};
        let queued = (1..=3).flat_map(|id| [(id, 0, Begin, id), (id, 0, Wait, id)]);
        let served = [(10, 500, 1), (500, 510, 2), (510, 520, 3)];
        let (_, seen) = play(
            queued.chain(
                served
                    .into_iter()
                    .flat_map(|(a, z, id)| [(a, 1, Stage, id), (z, 1, End, id)]),
            ),
        );
        let wait = seen.finished[2].2[1];
        assert_eq!(
            (wait.waits, wait.to - wait.from, wait.ahead, wait.behind),
            (true, 507, 2, Some((Symbol(9), 1)))
        );
    }

    #[test]
    fn requests_that_never_end_are_given_up_on_oldest_first() {
        let last = 2 * MOST_OPEN as u64;
        let (tracker, seen) = play((0..=last).map(|id| (id, 0, Step::Begin, id)).chain([(
            last,
            0,
            Step::End,
            last - 9,
        )]));
        assert!(tracker.overflowed && tracker.open.len() <= MOST_OPEN);
        assert_eq!(
            (seen.finished.len(), seen.unfinished + tracker.open.len()),
            (1, last as usize)
        );
    }
}
