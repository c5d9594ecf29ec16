//! Measures one case, which becomes one row of `taillight offload`.
//!
//! Pinned threads run timed rounds in step with one another, and verify the outputs between rounds.

use std::sync::Barrier;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::{Duration, Instant};

use rustix::time::{ClockId, clock_gettime};
use taillight_builder::RequestLog;
use taillight_builder::clock::now_ns;

use crate::affinity::{allowed_cpus, pin};
use crate::results::{Case, Op, Row, Totals};
use crate::round::{Round, Times};
use crate::track::RequestTrack;
use crate::workload::{Checker, Workload};
use crate::{Engine, Result, Session, Setup, TickClock, fail};

/// The queue drains at the end of a round. To keep that rare, a small corpus is repeated until a
/// round has this many times the queue depth in requests.
const DEPTHS_PER_ROUND: usize = 16;
const MOST_REPEATED_BYTES: usize = 256 << 20;
/// At a fixed rate a round takes about this long, so that a run can end on time.
const PACED_ROUND_SECONDS: f64 = 0.25;

/// How long each case runs.
#[derive(Clone, Copy)]
pub enum Length {
    /// Times through the corpus, for each thread.
    Loops(u64),
    Lasting(Duration),
}

/// What every row of a sweep shares.
pub struct Bench<'a> {
    pub corpus: &'a [u8],
    pub length: Length,
    /// Requests a second, over all threads.
    pub rate: Option<u64>,
    /// Whether each request first gets a destination that is too small, to measure the recovery.
    pub overflows: bool,
    /// See [`Setup::fresh_stream`].
    pub fresh_stream: bool,
    /// A case fails after this long with no completion.
    pub timeout: Duration,
    pub stopwatch: TickClock,
    pub stop: &'a AtomicBool,
}

/// What the threads of one case share.
struct CaseRun<'a> {
    bench: &'a Bench<'a>,
    case: &'a Case,
    engine: &'a dyn Engine,
    workload: Workload<'a>,
    setup: Setup,
    /// The number of requests that have slots, which is the most in one round.
    requests: usize,
    barrier: Barrier,
    is_over: AtomicBool,
}

fn thread_cpu_ns() -> f64 {
    let time = clock_gettime(ClockId::ThreadCPUTime);
    time.tv_sec as f64 * 1e9 + time.tv_nsec as f64
}

impl CaseRun<'_> {
    /// Opens a thread's session and loads its slots.
    fn open_session(&self, thread: usize, totals: &mut Totals) -> Result<Box<dyn Session + '_>> {
        let began = Instant::now();
        let instance = if self.engine.is_shared() { 0 } else { thread };
        let mut session = self.engine.open(instance, &self.setup)?;
        totals.session_ns = began.elapsed().as_nanos() as u64;
        for slot in 0..self.setup.slots {
            let buffer = slot % self.workload.plain.len();
            let room = if slot < self.requests {
                self.workload.room(buffer)
            } else {
                let too_little = self.workload.too_little_room(buffer);
                too_little.max(self.engine.least_room())
            };
            session.load(self.workload.source(buffer), room)?;
        }
        totals.buffers_ns = began.elapsed().as_nanos() as u64 - totals.session_ns;
        Ok(session)
    }

    /// Verifies a round's outputs and adds its times to `totals`. `first` is the round's first request.
    fn verify_round(
        &self,
        session: &mut dyn Session,
        first: usize,
        requests: &[Times],
        checker: &mut Checker,
        totals: &mut Totals,
    ) -> Result<()> {
        let ns_per_tick = self.setup.clock.ns_per_tick;
        let ns = |from: u64, to: u64| to.saturating_sub(from) as f64 * ns_per_tick;
        let mut output = Vec::new();
        for (request, times) in (first..).zip(requests) {
            let buffer = request % self.workload.plain.len();
            totals.latency.add(ns(times.first_attempt, times.polled));
            totals.waiting_ns += ns(times.first_attempt, times.submitting);
            totals.submitting_ns += ns(times.submitting, times.submitted);
            totals.in_engine_ns += ns(times.submitted, times.finished);
            totals.until_polled_ns += ns(times.finished, times.polled);
            totals.bytes_in += self.workload.source(buffer).len() as u64;
            if !self.engine.does_work() {
                continue;
            }
            output.clear();
            session.destination(times.tag, &mut |piece| {
                let used = (times.produced - output.len()).min(piece.len());
                output.extend_from_slice(&piece[..used]);
                // Overwritten, so that this output cannot pass for the next round's.
                piece[..used].fill(0xff);
            });
            if output.len() < times.produced || !checker.is_correct(&self.workload, buffer, &output)
            {
                return fail(format!(
                    "the output for buffer {buffer}, at byte {} of the corpus, is corrupted",
                    buffer * self.case.size
                ));
            }
            totals.verified += 1;
            totals.bytes_out += times.produced as u64;
        }
        Ok(())
    }

    /// Waits for the other threads. Returns whether every thread wants another round.
    fn all_continue(&self, wants_more: bool) -> bool {
        self.is_over.fetch_or(!wants_more, SeqCst);
        self.barrier.wait();
        let is_over = self.is_over.load(SeqCst);
        self.barrier.wait();
        !is_over
    }

    /// Makes the other threads stop before their next round.
    fn abort(&self) {
        self.all_continue(false);
    }

    /// One thread's requests a second, at a fixed rate.
    fn thread_rate(&self) -> Option<f64> {
        Some(self.bench.rate? as f64 / self.case.threads as f64)
    }

    fn new_round(&self) -> Round {
        let clock = self.setup.clock;
        Round {
            clock,
            depth: self.case.depth,
            batch: self.case.batch,
            gap: self
                .thread_rate()
                .map(|rate| 1e9 / rate / clock.ns_per_tick),
            timeout: (self.bench.timeout.as_nanos() as f64 / clock.ns_per_tick) as u64,
            overflow_offset: (self.setup.slots - self.requests) as u32,
            first: 0,
            times: vec![Times::default(); self.requests],
            completions: Vec::with_capacity(self.case.depth),
        }
    }

    /// How many more requests a thread may run, after `done` since `began`. One round always runs.
    fn requests_left(&self, done: u64, began: Instant) -> u64 {
        if done > 0 && self.bench.stop.load(Relaxed) {
            return 0;
        }
        match self.bench.length {
            Length::Loops(loops) => loops.saturating_mul(self.workload.plain.len() as u64) - done,
            Length::Lasting(length) if done == 0 || began.elapsed() < length => u64::MAX,
            Length::Lasting(_) => 0,
        }
    }

    /// The body of one benchmark thread.
    fn run_thread(&self, thread: usize, mut track: Option<RequestTrack>) -> Result<Totals> {
        let clock = self.setup.clock;
        let mut totals = Totals::default();
        let mut session = self
            .open_session(thread, &mut totals)
            .inspect_err(|_| self.abort())?;
        let mut round = self.new_round();
        let mut checker = Checker::new(&self.workload);
        let mut timed_ticks = 0;
        let began = Instant::now();
        loop {
            let done = totals.latency.count();
            let left = self.requests_left(done, began);
            if !self.all_continue(left > 0) {
                break;
            }
            round.first = (done % self.requests as u64) as usize;
            let mut count = left.min((self.requests - round.first) as u64) as usize;
            if let Some(rate) = self.thread_rate() {
                count = count.min((rate * PACED_ROUND_SECONDS).ceil() as usize);
            }

            let start_ticks = clock.now();
            let start_ns = now_ns();
            let start_cpu_ns = thread_cpu_ns();
            let result = session.run_round(&mut round, count, &mut totals);
            totals.on_cpu_ns += thread_cpu_ns() - start_cpu_ns;
            totals.timed_ns += (now_ns() - start_ns) as f64;
            // No thread verifies while another is still being timed.
            self.barrier.wait();

            let times = &round.times[round.first..][..count];
            let result = result.and_then(|ticks| {
                timed_ticks += ticks;
                self.verify_round(&mut *session, round.first, times, &mut checker, &mut totals)
            });
            if let Err(error) = result {
                // The engine may still write to the session's buffers, so they are leaked.
                std::mem::forget(session);
                self.abort();
                return Err(error);
            }
            if let Some(track) = &mut track {
                let ids =
                    (done..).map(|request| request * self.case.threads as u64 + thread as u64);
                track.write(times, ids, |ticks| {
                    start_ns + (ticks.saturating_sub(start_ticks) as f64 * clock.ns_per_tick) as u64
                });
            }
        }
        let plain_bytes = match self.case.op {
            Op::Compress => totals.bytes_in,
            Op::Decompress => totals.bytes_out,
        };
        totals.bytes_per_ns = plain_bytes as f64 / (timed_ticks.max(1) as f64 * clock.ns_per_tick);
        Ok(totals)
    }

    /// Runs the case's threads, pinned to `cpus` in order, and sums their totals.
    fn run_threads(
        &self,
        cpus: &[usize],
        mut request_log: Option<(&mut RequestLog, String)>,
    ) -> Result<Totals> {
        std::thread::scope(|scope| {
            let mut threads = Vec::new();
            for thread in 0..self.case.threads {
                let track = request_log
                    .as_mut()
                    .map(|(log, name)| RequestTrack::new(log, name, thread));
                let cpu = cpus[thread % cpus.len()];
                threads.push(scope.spawn(move || {
                    pin(cpu);
                    self.run_thread(thread, track)
                }));
            }
            let mut sum = Totals::default();
            for thread in threads {
                sum.absorb(&thread.join().expect("no engine panics")?);
            }
            Ok(sum)
        })
    }
}

impl Bench<'_> {
    /// Measures one case. `request_log` is a log to write every request to, and the requests' name.
    pub fn row(
        &self,
        engine: &dyn Engine,
        case: &Case,
        request_log: Option<(&mut RequestLog, String)>,
    ) -> Result<Row> {
        let began = Instant::now();
        let instances = engine.instances().len();
        let instances_ns = began.elapsed().as_nanos() as u64;
        if instances < case.threads && !engine.is_shared() {
            return fail(format!(
                "each of the {} threads needs an instance, and it has {instances}",
                case.threads
            ));
        }
        let workload = Workload::new(self.corpus, case, self.overflows)?;
        let repeats = (DEPTHS_PER_ROUND * case.depth)
            .div_ceil(workload.plain.len())
            .min(MOST_REPEATED_BYTES / self.corpus.len())
            .max(1);
        let requests = repeats * workload.plain.len();
        let cpus = allowed_cpus()?;
        let setup = Setup {
            op: case.op,
            level: case.level,
            // To overflow, each request has a second slot, whose destination is too small.
            slots: if self.overflows {
                2 * requests
            } else {
                requests
            },
            segments: case.segments,
            largest: workload.room(0),
            fresh_stream: self.fresh_stream,
            spare_cpus: cpus.iter().skip(case.threads).copied().collect(),
            clock: self.stopwatch,
        };
        let run = CaseRun {
            bench: self,
            case,
            engine,
            workload,
            setup,
            requests,
            barrier: Barrier::new(case.threads),
            is_over: false.into(),
        };
        let mut totals = run.run_threads(&cpus, request_log)?;
        totals.instances_ns = instances_ns;
        Ok(Row::new(
            case.clone(),
            &totals,
            self.stopwatch.cycles_per_ns(),
        ))
    }
}
