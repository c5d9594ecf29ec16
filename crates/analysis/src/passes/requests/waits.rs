//! Finds what a request's wait was behind, from what the thread that ended the wait did meanwhile.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;
use taillight_recording::ThreadId;

use super::request::{Job, RequestKey, StageInterval};

/// A request is behind another if that one kept its next thread busy for this share of its wait.
const HELD_SHARE: f64 = 0.3;
/// How many long jobs are remembered for each thread.
const LONG_JOBS: usize = 32;
/// Taillight's delays of a thread that are closer together than this count as one.
const SAME_DELAY_NS: u64 = 100_000;

/// The recent past of one thread.
#[derive(Default)]
struct Worker {
    /// Each job that is longer than all later jobs, oldest first.
    long_jobs: VecDeque<Job>,
    /// When Taillight's latest delay of the thread began and ended.
    delay_from: u64,
    delay_to: u64,
}

/// What each thread of one process did recently.
#[derive(Default)]
pub struct Workers {
    by_thread: FxHashMap<ThreadId, Worker>,
}

impl Workers {
    /// Notes that a thread has finished `job`.
    pub fn add_job(&mut self, job: Job) {
        let jobs = &mut self.by_thread.entry(job.thread).or_default().long_jobs;
        while jobs
            .back()
            .is_some_and(|earlier| earlier.time.length() <= job.time.length())
        {
            jobs.pop_back();
        }
        if jobs.len() == LONG_JOBS {
            jobs.pop_front();
        }
        jobs.push_back(job);
    }

    /// Notes that Taillight held `thread` for `ns`, up to `time_ns`.
    pub fn add_delay(&mut self, thread: ThreadId, time_ns: u64, ns: u64) {
        let worker = self.by_thread.entry(thread).or_default();
        let began = time_ns.saturating_sub(ns);
        let continues = began < worker.delay_to + SAME_DELAY_NS;
        worker.delay_from = if continues {
            began.min(worker.delay_from)
        } else {
            began
        };
        worker.delay_to = time_ns;
    }

    /// Fills in what kept `next_thread`, which has just ended `request`'s wait, from doing so sooner.
    pub fn explain_wait(
        &mut self,
        request: RequestKey,
        wait: &mut StageInterval,
        next_thread: ThreadId,
    ) {
        let worker = self.by_thread.entry(next_thread).or_default();
        let waiting_from = wait.from;
        let overlap_ns = |from: u64, to: u64| to.saturating_sub(from.max(waiting_from));
        let held_ns = |job: &Job| overlap_ns(job.time.from, job.time.to);
        let others = worker.long_jobs.iter().filter(|job| job.request != request);
        // A suspended task is in no queue until it is woken, and nothing records when that is.
        if !wait.is_await
            && let Some(job) = others.max_by_key(|job| held_ns(job))
            && held_ns(job) as f64 > HELD_SHARE * wait.length() as f64
        {
            wait.behind = Some(job.request);
            wait.is_behind_job = true;
        }
        wait.delayed_ns = overlap_ns(worker.delay_from, worker.delay_to)
            .try_into()
            .unwrap_or(u32::MAX);
    }
}
