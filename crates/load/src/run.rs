//! Sets up the threads, and takes them through each step together.

use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use crate::results::LoadStats;
use taillight_builder::RequestLog;
use taillight_builder::clock::now_ns;

use crate::lane::{Lane, Transport};
use crate::ledger::{Ledger, Notes};
use crate::{Plan, Result, quic, udp};

/// Messages that a thread follows at once.
const SLOTS: (u64, u64) = (1 << 12, 1 << 23);
/// What a thread is taken to manage with no rate.
const FASTEST_PER_SECOND: f64 = 1.5e6;
/// Time for the threads to start.
const LEAD_NS: u64 = 2_000_000;

#[derive(Clone, Copy, Default)]
pub struct Progress {
    pub sent: u64,
    pub completed: u64,
    /// Unsent or lost.
    pub failed: u64,
    pub p99_ns: u64,
}

impl Progress {
    pub(crate) fn of(stats: &LoadStats) -> Self {
        Self {
            sent: stats.sent,
            completed: stats.latency.count(),
            failed: stats.unsent.iter().chain(&stats.lost).sum(),
            p99_ns: stats.latency.quantile(0.99),
        }
    }

    fn plus(self, other: Self) -> Self {
        Self {
            sent: self.sent + other.sent,
            completed: self.completed + other.completed,
            failed: self.failed + other.failed,
            p99_ns: self.p99_ns.max(other.p99_ns),
        }
    }
}

fn lane<'a>(
    plan: &'a Plan,
    thread: usize,
    request_log: Option<&mut RequestLog>,
) -> Result<Lane<'a>> {
    let (sender, senders) = (
        plan.shard.0 + plan.shard.1 * thread as u64,
        plan.shard.1 * plan.threads as u64,
    );
    let fastest = plan
        .steps
        .iter()
        .map(|step| {
            step.per_second
                .map_or(FASTEST_PER_SECOND, |rate| rate / senders as f64)
        })
        .fold(0.0, f64::max);
    let slots = ((1.25e-9 * fastest * plan.timeout_ns as f64) as u64)
        .clamp(SLOTS.0, SLOTS.1)
        .next_power_of_two();
    let slots = if plan.is_echo || plan.target.is_quic {
        slots as usize
    } else {
        0
    };
    let mut ledger = Ledger::new(
        sender,
        senders,
        slots,
        request_log.map(|request_log| Notes::new(request_log, thread)),
    );
    let (address, connections) = (
        plan.target.resolve()?,
        (plan.connections + plan.threads - 1 - thread) / plan.threads,
    );
    let transport: Box<dyn Transport> = if plan.target.is_quic {
        Box::new(quic::Client::connect(
            plan,
            address,
            connections,
            &mut ledger,
        )?)
    } else {
        Box::new(udp::Client::connect(plan, address, connections)?)
    };
    Ok(Lane {
        plan,
        transport,
        ledger,
    })
}

/// Adds each step's books to `steps`, until `stop` is set. `show` gets the step's number and how far it has got.
pub fn run(
    plan: &Plan,
    mut request_log: Option<&mut RequestLog>,
    stop: &AtomicBool,
    mut show: impl FnMut(usize, Progress),
    steps: &mut Vec<(Option<f64>, LoadStats)>,
) -> Result<()> {
    let mut lanes = (0..plan.threads)
        .map(|thread| lane(plan, thread, request_log.as_deref_mut()))
        .collect::<Result<Vec<_>>>()?;
    for (number, &pace) in plan
        .steps
        .iter()
        .enumerate()
        .take_while(|it| it.0 == 0 || !stop.load(Relaxed))
    {
        let (boards, began): (Vec<Mutex<Progress>>, _) = (
            lanes.iter().map(|_| Mutex::default()).collect(),
            now_ns() + LEAD_NS,
        );
        let (working, ended) = std::sync::mpsc::channel::<()>();
        let all = std::thread::scope(|scope| {
            let start = |(lane, board): (_, _)| {
                let working = working.clone();
                scope.spawn(move || {
                    (
                        Lane::step(lane, pace, began, stop, board)
                            .inspect_err(|_| stop.store(true, Relaxed)),
                        drop(working),
                    )
                        .0
                })
            };
            let threads: Vec<_> = lanes.iter_mut().zip(&boards).map(start).collect();
            drop(working);
            while ended.recv_timeout(Duration::from_millis(500))
                == Err(std::sync::mpsc::RecvTimeoutError::Timeout)
            {
                show(
                    number,
                    boards
                        .iter()
                        .filter_map(|board| board.lock().ok().map(|it| *it))
                        .fold(Progress::default(), Progress::plus),
                );
            }
            threads
                .into_iter()
                .map(|thread| thread.join().expect("no lane panics"))
                .collect::<Result<Vec<_>>>()
        })?;
        let mut sum = LoadStats::default();
        all.iter().for_each(|stats| sum.absorb(stats));
        steps.push((pace.per_second, sum));
    }
    Ok(())
}
