//! The timed loop of `taillight offload`: submits a round of requests to a session, polls until all
//! have completed, and records only their times. Outputs are verified after the round.
//!
//! Every time here is in clock ticks. The loop's parts are inlined into one function for each
//! engine, because the loop's own cost adds to the measured latency.

use crate::results::Totals;
use crate::{Completion, Result, Session, Status, TickClock, fail};

/// A request fails once the engine's own check has rejected its output this many times.
const MOST_ATTEMPTS: u8 = 4;

/// One request's timestamps and result. Zero is a time that has not come yet.
///
/// If the request was resubmitted, all time before the last submit counts as waiting.
#[derive(Clone, Copy, Default)]
pub struct Times {
    /// When the request was due or, with no fixed rate, first offered to the engine.
    pub first_attempt: u64,
    /// The start and the end of the submit call that took the request.
    pub submitting: u64,
    pub submitted: u64,
    /// When the engine finished.
    pub finished: u64,
    /// The end of the poll that returned the request.
    pub polled: u64,
    /// The output's length in bytes.
    pub produced: usize,
    /// The slot that holds the output.
    pub tag: u32,
    attempts: u8,
}

/// The settings and buffers of one thread's rounds.
pub struct Round {
    pub clock: TickClock,
    /// The most requests in flight, and the most in one submit.
    pub depth: usize,
    pub batch: usize,
    /// Ticks between requests, at a fixed rate.
    pub gap: Option<f64>,
    /// The round fails after this many ticks with no completion.
    pub timeout: u64,
    /// Request `n` is first submitted in slot `n + overflow_offset`. If the offset is not zero, that
    /// slot's destination is too small, and the request is resubmitted in slot `n`.
    pub overflow_offset: u32,
    /// The round's first request.
    pub first: usize,
    /// Indexed by request.
    pub times: Vec<Times>,
    pub completions: Vec<Completion>,
}

/// The number of engine calls of one kind, and their total duration.
#[derive(Clone, Copy, Default)]
struct Calls {
    count: u64,
    ticks: u64,
}

impl Calls {
    #[inline(always)]
    fn add(&mut self, from: u64, to: u64) {
        self.count += 1;
        self.ticks += to.saturating_sub(from);
    }

    /// The total duration, less one reading of the clock for each call.
    fn net_ns(self, clock: TickClock) -> f64 {
        (self.ticks as f64 - self.count as f64 * clock.cost) * clock.ns_per_tick
    }
}

/// The times around one poll.
#[derive(Clone, Copy)]
struct Poll {
    previous_end: u64,
    start: u64,
    end: u64,
}

/// What follows from a completion.
enum Next {
    Done,
    Resubmit { tag: u32 },
}

impl Round {
    /// The request that uses slot `tag`.
    #[inline(always)]
    fn request(&self, tag: u32) -> usize {
        tag.checked_sub(self.overflow_offset).unwrap_or(tag) as usize
    }

    /// Records a submit that took the first `taken` of the `waiting` tags, and removes those tags.
    #[inline(always)]
    fn record_submit(&mut self, waiting: &mut Vec<u32>, taken: usize, start: u64, end: u64) {
        for (index, &tag) in waiting.iter().enumerate() {
            let request = self.request(tag);
            let times = &mut self.times[request];
            if times.first_attempt == 0 {
                times.first_attempt = start;
            }
            if index < taken {
                times.submitting = start;
                times.submitted = end;
            }
        }
        if taken == waiting.len() {
            waiting.clear();
        } else {
            waiting.drain(..taken);
        }
    }

    #[inline(always)]
    fn record_completion(
        &mut self,
        completion: Completion,
        poll: Poll,
        totals: &mut Totals,
    ) -> Result<Next> {
        let tag = completion.tag;
        let request = self.request(tag);
        let times = match self.times.get_mut(request) {
            Some(times) if times.submitted > 0 && times.polled == 0 => times,
            _ => return fail(format!("it returned the tag {tag}, which is not in flight")),
        };
        times.attempts += 1;
        match completion.status {
            Status::Done(produced) => {
                // An engine that gives no time is taken to have finished just before this poll.
                let finished = completion.finished.unwrap_or(poll.start);
                times.finished = finished.max(times.submitted).min(poll.end);
                times.polled = poll.end;
                times.produced = produced;
                times.tag = tag;
                totals.done_at_first_poll += u64::from(times.submitted > poll.previous_end);
                return Ok(Next::Done);
            }
            Status::Overflow if tag != request as u32 => totals.overflows += 1,
            Status::Unverified if times.attempts < MOST_ATTEMPTS => totals.verify_failures += 1,
            Status::Overflow => return fail("it overflowed a destination that is large enough"),
            Status::Unverified => {
                return fail(format!(
                    "its own check of an output failed {MOST_ATTEMPTS} times in a row"
                ));
            }
            Status::Failed(code) => return fail(format!("a request failed with status {code}")),
        }
        times.submitted = 0;
        Ok(Next::Resubmit {
            tag: request as u32,
        })
    }

    /// Runs `count` requests, from `self.first` on. Returns how many ticks the round took.
    pub fn run(
        &mut self,
        session: &mut (impl Session + ?Sized),
        count: usize,
        totals: &mut Totals,
    ) -> Result<u64> {
        let clock = self.clock;
        let first = self.first;
        let end = first + count;
        self.times[first..end].fill(Times::default());
        let mut submits = Calls::default();
        let mut refused_submits = Calls::default();
        let mut polls = Calls::default();
        let mut empty_polls = Calls::default();
        // The tags that are due and that the engine has yet to take. They count towards the depth.
        let mut waiting = Vec::<u32>::with_capacity(self.depth);
        // The next request to start. `next - done` requests are waiting or in the engine.
        let mut next = first;
        let mut done = first;

        let began = clock.now();
        let mut now = began;
        let mut last_progress = began;
        let mut last_poll = began;
        while done < end {
            let room = self.depth - (next - done);
            let wanted = self.batch.min(end - next);
            // Wait for room for a whole batch, except at a fixed rate, where that would delay a request.
            if waiting.is_empty() && (wanted <= room || self.gap.is_some()) {
                for _ in 0..wanted.min(room) {
                    if let Some(gap) = self.gap {
                        let due = began + (gap * (next - first) as f64) as u64;
                        if due > now {
                            break;
                        }
                        self.times[next].first_attempt = due;
                    }
                    waiting.push(next as u32 + self.overflow_offset);
                    next += 1;
                }
            }

            let submit_start = clock.now();
            let mut submit_end = None;
            if !waiting.is_empty() {
                let offered = waiting.len().min(self.batch);
                let taken = session.submit(&waiting[..offered])?;
                let submitted = clock.now();
                if taken == 0 {
                    refused_submits.add(submit_start, submitted);
                } else {
                    submits.add(submit_start, submitted);
                }
                totals.retries += u64::from(taken < offered);
                self.record_submit(&mut waiting, taken, submit_start, submitted);
                submit_end = Some(submitted);
            }
            if next == done {
                // Nothing is in flight, and the next request is not due yet.
                now = submit_start;
                last_progress = now;
                continue;
            }

            let poll_start = match submit_end {
                Some(_) if self.batch > 1 => clock.now(),
                // Recording a single submit takes less time than reading the clock again would.
                Some(submitted) => submitted,
                None => submit_start,
            };
            session.poll(&mut self.completions)?;
            now = clock.now();
            if self.completions.is_empty() {
                empty_polls.add(poll_start, now);
                if now.saturating_sub(last_progress) > self.timeout {
                    return fail(format!(
                        "{} requests did not complete within the --timeout",
                        next - done
                    ));
                }
            } else {
                polls.add(poll_start, now);
                last_progress = now;
            }
            let poll = Poll {
                previous_end: last_poll,
                start: poll_start,
                end: now,
            };
            while let Some(completion) = self.completions.pop() {
                match self.record_completion(completion, poll, totals)? {
                    Next::Done => done += 1,
                    Next::Resubmit { tag } => waiting.push(tag),
                }
            }
            last_poll = now;
        }

        totals.submit_ns += submits.net_ns(clock);
        totals.poll_ns += polls.net_ns(clock);
        totals.empty_poll_ns += empty_polls.net_ns(clock);
        totals.retry_ns += refused_submits.net_ns(clock);
        totals.empty_polls += empty_polls.count;
        let scheduled_ticks = self.gap.map_or(0, |gap| (gap * count as f64) as u64);
        Ok((now - began).max(scheduled_ticks))
    }
}
