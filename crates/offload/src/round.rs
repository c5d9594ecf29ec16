//! The timed part: takes some requests through a session, and does nothing else but note the times.

use crate::results::Tally;

use crate::{Completion, Result, Session, Status, Stopwatch, fail};

/// A request whose own check fails this often has failed.
const MOST_ATTEMPTS: u8 = 4;

/// In ticks. After an overflow, the last attempt's submit counts, and all before it is waiting.
#[derive(Clone, Copy, Default)]
pub struct Times {
    pub first_attempt: u64,
    pub submitting: u64,
    pub submitted: u64,
    pub finished: u64,
    pub polled: u64,
    pub produced: usize,
    /// The slot that holds its output.
    pub tag: u32,
    attempts: u8,
}

pub struct Round {
    pub stopwatch: Stopwatch,
    pub depth: usize,
    pub batch: usize,
    /// Ticks between requests, at a fixed rate.
    pub gap: Option<f64>,
    pub patience: u64,
    /// Request `n` has slot `n`. Where it is to overflow, it starts in slot `n + cramped`.
    pub cramped: u32,
    /// The request to start from.
    pub first: usize,
    pub times: Vec<Times>,
    pub completions: Vec<Completion>,
}

/// Calls into the engine of one kind, and their ticks.
#[derive(Clone, Copy, Default)]
struct Calls(u64, u64);

impl Calls {
    #[inline(always)]
    fn add(&mut self, from: u64, to: u64) {
        *self = Self(self.0 + 1, self.1 + to.saturating_sub(from));
    }
}

impl Round {
    fn request(&self, tag: u32) -> usize {
        (if tag >= self.cramped {
            tag - self.cramped
        } else {
            tag
        }) as usize
    }

    /// Runs `count` requests. Returns how many ticks that took.
    pub fn run(
        &mut self,
        session: &mut (impl Session + ?Sized),
        count: usize,
        tally: &mut Tally,
    ) -> Result<u64> {
        let (clock, [mut submits, mut polls, mut empty_polls, mut retries]) =
            (self.stopwatch, [Calls::default(); 4]);
        let (first, count) = (self.first, self.first + count);
        self.times[first..count].fill(Times::default());
        // The tags that are due and that the engine has yet to take. They count towards the depth.
        let (mut waiting, mut next, mut done) =
            (Vec::<u32>::with_capacity(self.depth), first, first);
        let began = clock.now();
        let (mut now, mut progress, mut last_poll) = (began, began, began);
        while done < count {
            let due = |request: usize| {
                self.gap
                    .map(|gap| began + (gap * (request - first) as f64) as u64)
            };
            let wanted = self.batch.min(count - next);
            // A batch is whole, unless waiting for that would hold a due request back.
            if waiting.is_empty() && (next - done + wanted <= self.depth || self.gap.is_some()) {
                let ready = (next..next + wanted.min(self.depth - (next - done)))
                    .take_while(|&request| due(request) <= Some(now));
                for request in ready {
                    self.times[request].first_attempt = due(request).unwrap_or(0);
                    waiting.push(request as u32 + self.cramped);
                    next += 1;
                }
            }
            let (submitting, mut polling) = (clock.now(), None);
            if !waiting.is_empty() {
                let taken = session.submit(&waiting[..waiting.len().min(self.batch)])?;
                let submitted = *polling.insert(clock.now());
                if taken == 0 {
                    &mut retries
                } else {
                    &mut submits
                }
                .add(submitting, submitted);
                tally.retries += u64::from(taken < waiting.len().min(self.batch));
                for (index, &tag) in waiting.iter().enumerate() {
                    let request = self.request(tag);
                    let times = &mut self.times[request];
                    if times.first_attempt == 0 {
                        times.first_attempt = submitting;
                    }
                    if index < taken {
                        (times.submitting, times.submitted) = (submitting, submitted);
                    }
                }
                if taken == waiting.len() {
                    waiting.clear()
                } else {
                    drop(waiting.drain(..taken))
                }
            }
            if next == done {
                (now, progress) = (submitting, submitting);
                continue;
            }
            // Noting one request takes less than reading the clock again would.
            let polling = if self.batch > 1 && polling.is_some() {
                clock.now()
            } else {
                polling.unwrap_or(submitting)
            };
            session.poll(&mut self.completions)?;
            now = clock.now();
            if self.completions.is_empty() {
                empty_polls.add(polling, now);
                if now.saturating_sub(progress) > self.patience {
                    return fail(format!(
                        "{} requests did not complete within the --timeout",
                        next - done
                    ));
                }
            } else {
                polls.add(polling, now);
                progress = now;
            }
            while let Some(Completion {
                tag,
                status,
                finished,
            }) = self.completions.pop()
            {
                let request = self.request(tag);
                let Some(times) = self
                    .times
                    .get_mut(request)
                    .filter(|it| it.submitted > 0 && it.polled == 0)
                else {
                    return fail(format!("it returned the tag {tag}, which is not in flight"));
                };
                times.attempts += 1;
                match status {
                    Status::Done(produced) => {
                        // Unless the engine says when it finished, only this poll counts as time until it was polled.
                        let finished = finished.unwrap_or(polling).max(times.submitted).min(now);
                        (times.finished, times.polled, times.produced, times.tag) =
                            (finished, now, produced, tag);
                        (done, tally.prompt) = (
                            done + 1,
                            tally.prompt + u64::from(times.submitted > last_poll),
                        );
                        continue;
                    }
                    Status::Overflow if tag != request as u32 => tally.overflows += 1,
                    Status::Unverified if times.attempts < MOST_ATTEMPTS => {
                        tally.verify_failures += 1
                    }
                    Status::Overflow => {
                        return fail("it overflowed a destination that is large enough");
                    }
                    Status::Unverified => {
                        return fail(format!(
                            "its own check of an output failed {MOST_ATTEMPTS} times in a row"
                        ));
                    }
                    Status::Failed(code) => {
                        return fail(format!("a request failed with status {code}"));
                    }
                }
                times.submitted = 0;
                waiting.push(request as u32);
            }
            last_poll = now;
        }
        for (cost, Calls(calls, ticks)) in
            tally
                .costs_ns
                .iter_mut()
                .zip([submits, polls, empty_polls, retries])
        {
            *cost += (ticks as f64 - calls as f64 * clock.cost) * clock.ns_per_tick;
        }
        tally.empty_polls += empty_polls.0;
        Ok((now - began).max(
            self.gap
                .map_or(0, |gap| (gap * (count - first) as f64) as u64),
        ))
    }
}
