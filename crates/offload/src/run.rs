//! One row: pinned threads that run timed rounds together, and check the outputs between rounds.

use std::sync::Barrier;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::{Duration, Instant};

use crate::results::{Case, Op, Row, Tally};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use rustix::time::{ClockId, clock_gettime};
use taillight_builder::clock::now_ns;
use taillight_builder::{RequestLog, TrackWriter};
use taillight_recording::{FunctionId, NameKind, Step};

use crate::round::{Round, Times};
use crate::workload::{Checker, Workload};
use crate::{Engine, Error, Result, Session, Setup, Stopwatch, fail};

/// The queue drains at the end of a round, so a small corpus is repeated until a round has this many times its depth.
const DEPTHS_PER_ROUND: usize = 16;
const MOST_REPEATED_BYTES: usize = 256 << 20;
/// At a fixed rate a round takes about this long, so that a run can end on time.
const PACED_ROUND_SECONDS: f64 = 0.25;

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
    pub overflows: bool,
    pub fresh_stream: bool,
    pub timeout: Duration,
    pub stopwatch: Stopwatch,
    pub stop: &'a AtomicBool,
}

/// A thread's track, and the names of the request and of its four stages.
struct Notes(TrackWriter, [FunctionId; 5]);

/// What a row's threads share.
struct Crew<'a> {
    bench: &'a Bench<'a>,
    case: &'a Case,
    engine: &'a dyn Engine,
    workload: Workload<'a>,
    setup: Setup,
    /// The requests that have slots.
    requests: usize,
    barrier: Barrier,
    is_over: AtomicBool,
}

pub(crate) fn pin(cpu: usize) {
    let mut set = CpuSet::new();
    set.set(cpu);
    // An unpinned thread still measures.
    let _ = sched_setaffinity(None, &set);
}

fn cpu_ns() -> f64 {
    let time = clock_gettime(ClockId::ThreadCPUTime);
    time.tv_sec as f64 * 1e9 + time.tv_nsec as f64
}

impl Notes {
    fn write(
        &mut self,
        times: &[Times],
        ids: impl Iterator<Item = u64>,
        to_ns: impl Fn(u64) -> u64,
    ) {
        let [name, waiting, submit, engine, polled] = self.1;
        let mut events: Vec<_> = times
            .iter()
            .zip(ids)
            .flat_map(|(it, id)| {
                [
                    (it.first_attempt, Step::Begin, name),
                    (it.first_attempt, Step::Wait, waiting),
                    (it.submitting, Step::Stage, submit),
                    (it.submitted, Step::Wait, engine),
                    (it.finished, Step::Wait, polled),
                    (it.polled, Step::End, name),
                ]
                .map(|event| (event, id))
            })
            .collect();
        events.sort_by_key(|it| it.0.0);
        events.into_iter().for_each(|((ticks, step, stage), id)| {
            self.0.request(to_ns(ticks), step, [name, stage], id)
        });
    }
}

impl Crew<'_> {
    fn open(&self, thread: usize, tally: &mut Tally) -> Result<Box<dyn Session + '_>> {
        let (began, workload) = (Instant::now(), &self.workload);
        let mut session = self.engine.open(
            if self.engine.is_shared() { 0 } else { thread },
            &self.setup,
        )?;
        tally.setup_ns[1] = began.elapsed().as_nanos() as u64;
        for slot in 0..self.setup.slots {
            let buffer = slot % workload.plain.len();
            session.load(
                workload.source(buffer),
                if slot < self.requests {
                    workload.room(buffer)
                } else {
                    workload.too_little_room(buffer)
                },
            )?;
        }
        tally.setup_ns[2] = began.elapsed().as_nanos() as u64 - tally.setup_ns[1];
        Ok(session)
    }

    /// Each output is wiped once it is checked, so that it cannot pass for the next.
    fn settle(
        &self,
        session: &mut dyn Session,
        first: usize,
        all: &[Times],
        checker: &mut Checker,
        tally: &mut Tally,
    ) -> Result<()> {
        let (mut output, ns) = (Vec::new(), |from: u64, to: u64| {
            to.saturating_sub(from) as f64 * self.setup.stopwatch.ns_per_tick
        });
        for (buffer, it) in (first..)
            .map(|request| request % self.workload.plain.len())
            .zip(all)
        {
            tally.latency.add(ns(it.first_attempt, it.polled));
            let moments = [
                it.first_attempt,
                it.submitting,
                it.submitted,
                it.finished,
                it.polled,
            ];
            tally
                .stages_ns
                .iter_mut()
                .zip(moments.windows(2))
                .for_each(|(sum, pair)| *sum += ns(pair[0], pair[1]));
            tally.bytes_in += self.workload.source(buffer).len() as u64;
            if !self.engine.does_work() {
                continue;
            }
            output.clear();
            session.destination(it.tag, &mut |piece| {
                let used = (it.produced - output.len()).min(piece.len());
                output.extend_from_slice(&piece[..used]);
                piece[..used].fill(0xff);
            });
            if output.len() < it.produced || !checker.is_sound(&self.workload, buffer, &output) {
                return fail(format!(
                    "the output for buffer {buffer}, at byte {} of the corpus, is corrupted",
                    buffer * self.case.size
                ));
            }
            (tally.verified, tally.bytes_out) =
                (tally.verified + 1, tally.bytes_out + it.produced as u64);
        }
        Ok(())
    }

    /// Waits for the other threads. Returns whether all want another round.
    fn agree(&self, goes_on: bool) -> bool {
        self.is_over.fetch_or(!goes_on, SeqCst);
        self.barrier.wait();
        let is_over = self.is_over.load(SeqCst);
        self.barrier.wait();
        !is_over
    }

    fn work(&self, thread: usize, mut notes: Option<Notes>) -> Result<Tally> {
        let (Self { bench, case, .. }, clock, mut tally) =
            (self, self.setup.stopwatch, Tally::default());
        let mut session = self
            .open(thread, &mut tally)
            .inspect_err(|_| _ = self.agree(false))?;
        let per_second = bench.rate.map(|rate| rate as f64 / case.threads as f64);
        let mut round = Round {
            stopwatch: clock,
            depth: case.depth,
            batch: case.batch,
            gap: per_second.map(|rate| 1e9 / rate / clock.ns_per_tick),
            patience: (bench.timeout.as_nanos() as f64 / clock.ns_per_tick) as u64,
            cramped: (self.setup.slots - self.requests) as u32,
            first: 0,
            times: vec![Times::default(); self.requests],
            completions: Vec::with_capacity(case.depth),
        };
        let (mut checker, mut ticks, began) = (Checker::new(&self.workload), 0, Instant::now());
        loop {
            let done = tally.latency.count();
            let left = match bench.length {
                Length::Loops(loops) => {
                    loops.saturating_mul(self.workload.plain.len() as u64) - done
                }
                Length::Lasting(length) => {
                    if done == 0 || began.elapsed() < length {
                        u64::MAX
                    } else {
                        0
                    }
                }
            };
            if !self.agree(left > 0 && (done == 0 || !bench.stop.load(Relaxed))) {
                break;
            }
            round.first = (done % self.requests as u64) as usize;
            let count = (left.min((self.requests - round.first) as u64) as usize).min(
                per_second.map_or(usize::MAX, |rate| {
                    (rate * PACED_ROUND_SECONDS).ceil() as usize
                }),
            );
            let (anchor, cpu_before) = ((clock.now(), now_ns()), cpu_ns());
            let result = session.take_round(&mut round, count, &mut tally);
            tally.on_cpu_ns += cpu_ns() - cpu_before;
            tally.timed_ns += (now_ns() - anchor.1) as f64;
            self.barrier.wait();
            let times = &round.times[round.first..][..count];
            match result.and_then(|took| {
                self.settle(&mut *session, round.first, times, &mut checker, &mut tally)
                    .map(|()| took)
            }) {
                Ok(took) => ticks += took,
                Err(error) => {
                    // The engine may still write to its buffers.
                    std::mem::forget(session);
                    self.agree(false);
                    return Err(error);
                }
            }
            let ids = (done..).map(|request| request * case.threads as u64 + thread as u64);
            notes.iter_mut().zip([ids]).for_each(|(notes, ids)| {
                notes.write(times, ids, |ticks| {
                    anchor.1 + (ticks.saturating_sub(anchor.0) as f64 * clock.ns_per_tick) as u64
                })
            });
        }
        let plain_bytes = if case.op == Op::Compress {
            tally.bytes_in
        } else {
            tally.bytes_out
        };
        Ok(Tally {
            bytes_per_ns: plain_bytes as f64 / (ticks.max(1) as f64 * clock.ns_per_tick),
            ..tally
        })
    }
}

impl Bench<'_> {
    /// `name` is what the journal calls the requests.
    pub fn row(
        &self,
        engine: &dyn Engine,
        case: &Case,
        mut request_log: Option<(&mut RequestLog, String)>,
    ) -> Result<Row> {
        let began = Instant::now();
        let (instances, instances_ns) =
            (engine.instances().len(), began.elapsed().as_nanos() as u64);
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
        let allowed = sched_getaffinity(None)
            .map_err(|error| Error(format!("cannot find its CPUs: {error}")))?;
        let cpus: Vec<_> = (0..CpuSet::MAX_CPU)
            .rev()
            .filter(|&cpu| allowed.is_set(cpu))
            .collect();
        let requests = repeats * workload.plain.len();
        let setup = Setup {
            op: case.op,
            level: case.level,
            slots: requests << u32::from(self.overflows),
            segments: case.segments,
            largest: workload.room(0),
            fresh_stream: self.fresh_stream,
            spare_cpus: cpus.iter().skip(case.threads).copied().collect(),
            stopwatch: self.stopwatch,
        };
        let crew = &Crew {
            bench: self,
            case,
            engine,
            workload,
            setup,
            requests,
            barrier: Barrier::new(case.threads),
            is_over: false.into(),
        };
        let tallies = std::thread::scope(|scope| {
            let start = |thread: usize| {
                let notes = request_log.as_mut().map(|(request_log, name)| {
                    let labels = [
                        (NameKind::Request, name.as_str()),
                        (NameKind::Stage, "waiting for room"),
                        (NameKind::Stage, "submit"),
                        (NameKind::Stage, "in the engine"),
                        (NameKind::Stage, "until polled"),
                    ];
                    Notes(
                        request_log.track_writer(format!("offload {thread}")),
                        labels.map(|(kind, text)| request_log.label(kind, text)),
                    )
                });
                let cpu = cpus[thread % cpus.len()];
                scope.spawn(move || {
                    pin(cpu);
                    crew.work(thread, notes)
                })
            };
            (0..case.threads)
                .map(start)
                .collect::<Vec<_>>()
                .into_iter()
                .map(|thread| thread.join().expect("no engine panics"))
                .collect::<Result<Vec<_>>>()
        })?;
        let mut sum = Tally {
            setup_ns: [instances_ns, 0, 0],
            ..Tally::default()
        };
        tallies.iter().for_each(|tally| sum.absorb(tally));
        Ok(Row::new(case.clone(), &sum, self.stopwatch.cycles_per_ns()))
    }
}
