//! The entry point of `taillight load`: connects the senders, and runs each step on all of them at
//! once, one thread each.

use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use taillight_builder::RequestLog;
use taillight_builder::clock::now_ns;

use crate::results::LoadStats;
use crate::sender::{Sender, Transport};
use crate::tracker::{MessageTracker, RequestTracks};
use crate::{Pace, Plan, Progress, Result, quic, udp};

/// Bounds on the number of messages that one thread tracks at once.
const MIN_SLOTS: u64 = 1 << 12;
const MAX_SLOTS: u64 = 1 << 23;
/// A tracker has this many times the slots that one timeout's messages need.
const SLOT_HEADROOM: f64 = 1.25;
/// One thread's assumed rate in a step that has no rate limit.
const UNLIMITED_PER_SECOND: f64 = 1.5e6;
/// A step begins this long after its threads are spawned, so that they start together.
const START_DELAY_NS: u64 = 2_000_000;
const PROGRESS_INTERVAL: Duration = Duration::from_millis(500);

/// The number of slots in the tracker of each of `senders` threads. A step with no rate limit is assumed
/// to send `unlimited_per_second` messages a second on each thread.
fn tracker_slots(plan: &Plan, senders: u64, unlimited_per_second: f64) -> usize {
    if !plan.is_echo && !plan.target.is_quic {
        // Nothing answers a one-way datagram.
        return 0;
    }
    let thread_rate = |step: &Pace| match step.per_second {
        Some(rate) => rate / senders as f64,
        None => unlimited_per_second,
    };
    let highest_rate = plan.steps.iter().map(thread_rate).fold(0.0, f64::max);
    let slots = (SLOT_HEADROOM * 1e-9 * highest_rate * plan.timeout_ns as f64) as u64;
    slots.clamp(MIN_SLOTS, MAX_SLOTS).next_power_of_two() as usize
}

/// Opens one thread's share of the connections.
fn connect<'a>(
    plan: &'a Plan,
    thread: usize,
    request_log: Option<&mut RequestLog>,
) -> Result<Sender<'a>> {
    let (shard, shards) = plan.shard;
    let sender = shard + shards * thread as u64;
    let senders = shards * plan.threads as u64;
    let tracks = request_log.map(|log| RequestTracks::new(log, thread));
    // Growing the tracker would make scheduled messages late, so it starts with all the slots that steps with
    // a rate need. Only steps at full speed make it grow.
    let mut tracker =
        MessageTracker::new(sender, senders, tracker_slots(plan, senders, 0.0), tracks);
    tracker.most_slots = tracker_slots(plan, senders, UNLIMITED_PER_SECOND);

    let address = plan.target.resolve()?;
    let connections = (plan.connections + plan.threads - 1 - thread) / plan.threads;
    let transport: Box<dyn Transport> = if plan.target.is_quic {
        Box::new(quic::Client::connect(
            plan,
            address,
            connections,
            &mut tracker,
        )?)
    } else {
        Box::new(udp::Client::connect(plan, address, connections)?)
    };
    Ok(Sender {
        plan,
        transport,
        tracker,
    })
}

/// Runs one step on every sender, and sums their counters. A sender that fails sets `stop`.
fn run_step(
    senders: &mut [Sender],
    pace: Pace,
    stop: &AtomicBool,
    mut show: impl FnMut(Progress),
) -> Result<LoadStats> {
    let progress: Vec<Mutex<Progress>> = senders.iter().map(|_| Mutex::default()).collect();
    let began = now_ns() + START_DELAY_NS;
    // Nothing is sent on this channel. It disconnects when the last thread ends.
    let (running, all_ended) = mpsc::channel::<()>();
    std::thread::scope(|scope| {
        let mut threads = Vec::new();
        for (sender, progress) in senders.iter_mut().zip(&progress) {
            let running = running.clone();
            threads.push(scope.spawn(move || {
                let result = sender.run_step(pace, began, stop, progress);
                if result.is_err() {
                    stop.store(true, Relaxed);
                }
                drop(running);
                result
            }));
        }
        drop(running);

        while all_ended.recv_timeout(PROGRESS_INTERVAL) == Err(RecvTimeoutError::Timeout) {
            let mut total = Progress::default();
            for of_thread in progress.iter().filter_map(|mutex| mutex.lock().ok()) {
                total.absorb(&of_thread);
            }
            show(total);
        }

        let mut total = LoadStats::default();
        for thread in threads {
            total.absorb(&thread.join().expect("no sender panics")?);
        }
        Ok(total)
    })
}

/// Runs the plan's steps until `stop` is set. `show` is called with the step's number and progress.
///
/// Each finished step adds its offered rate and counters to `steps`, so they are kept if a later step fails.
pub fn run(
    plan: &Plan,
    mut request_log: Option<&mut RequestLog>,
    stop: &AtomicBool,
    mut show: impl FnMut(usize, Progress),
    steps: &mut Vec<(Option<f64>, LoadStats)>,
) -> Result<()> {
    let mut senders = (0..plan.threads)
        .map(|thread| connect(plan, thread, request_log.as_deref_mut()))
        .collect::<Result<Vec<_>>>()?;
    for (number, &pace) in plan.steps.iter().enumerate() {
        if number > 0 && stop.load(Relaxed) {
            break;
        }
        let stats = run_step(&mut senders, pace, stop, |progress| show(number, progress))?;
        steps.push((pace.per_second, stats));
    }
    Ok(())
}
