//! The `worker` engine, which imitates an accelerator with zlib on other cores.
//!
//! Each worker thread has its own bounded queues, so a submit can be refused and requests complete
//! out of order.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread::JoinHandle;

use crossbeam_queue::ArrayQueue;

use super::software::{NO_ERROR_CODE, Slot, Stream};
use super::zlib;
use crate::{Completion, Engine, Error, Instance, Result, Session, Setup, Status};

const QUEUE_CAPACITY: usize = 32;
/// A session has one worker for each spare core, within these bounds.
const MIN_WORKERS: usize = 2;
const MAX_WORKERS: usize = 4;

/// The engine, which has no state: each session starts its own workers.
pub struct Workers;

/// One worker's queues.
struct Queues {
    /// The tags of submitted requests.
    requests: ArrayQueue<u32>,
    completions: ArrayQueue<Completion>,
}

/// What a session shares with its workers.
struct Shared {
    slots: Vec<Mutex<Slot>>,
    queues: Vec<Queues>,
    stop: AtomicBool,
}

/// A session and its worker threads.
struct Pool {
    shared: Arc<Shared>,
    threads: Vec<JoinHandle<()>>,
    /// For each worker, the requests that have been submitted and not yet polled.
    in_flight: Vec<usize>,
    /// The worker that got the last request.
    last_worker: usize,
    /// The number of slots loaded so far.
    loaded: u32,
    segments: usize,
    /// Whether there is no spare core, so that the caller must yield to the workers.
    shares_core: bool,
}

impl Shared {
    fn slot(&self, tag: u32) -> MutexGuard<'_, Slot> {
        self.slots[tag as usize].lock().expect("no worker panics")
    }

    /// The body of a worker thread.
    fn work(&self, worker: usize, setup: &Setup) {
        if let Some(&cpu) = setup.spare_cpus.iter().cycle().nth(worker) {
            crate::affinity::pin(cpu);
        }
        let mut stream = Stream::new(zlib::codec, setup);
        let Queues {
            requests,
            completions,
        } = &self.queues[worker];
        while !self.stop.load(Relaxed) {
            let Some(tag) = requests.pop() else {
                std::thread::yield_now();
                continue;
            };
            let status = stream
                .as_mut()
                .map_or(Status::Failed(NO_ERROR_CODE), |stream| {
                    stream.run(&mut self.slot(tag))
                });
            // This displaces nothing: a worker never has more requests than one queue holds.
            completions.force_push(Completion {
                tag,
                status,
                finished: Some(setup.clock.now()),
            });
        }
    }
}

impl Engine for Workers {
    fn instances(&self) -> Vec<Instance> {
        vec![Instance {
            name: "2 to 4 threads a caller".into(),
            numa_node: None,
            is_polled: true,
        }]
    }

    fn is_shared(&self) -> bool {
        true
    }

    fn open(&self, _: usize, setup: &Setup) -> Result<Box<dyn Session>> {
        let count = setup.spare_cpus.len().clamp(MIN_WORKERS, MAX_WORKERS);
        let queues = (0..count)
            .map(|_| Queues {
                requests: ArrayQueue::new(QUEUE_CAPACITY),
                completions: ArrayQueue::new(QUEUE_CAPACITY),
            })
            .collect();
        let shared = Arc::new(Shared {
            slots: (0..setup.slots).map(|_| Mutex::default()).collect(),
            queues,
            stop: false.into(),
        });
        let mut pool = Pool {
            shared,
            threads: Vec::new(),
            in_flight: vec![0; count],
            last_worker: 0,
            loaded: 0,
            segments: setup.segments,
            shares_core: setup.spare_cpus.is_empty(),
        };
        for worker in 0..count {
            let shared = pool.shared.clone();
            let setup = setup.clone();
            let thread = std::thread::Builder::new()
                .name("worker".into())
                .spawn(move || shared.work(worker, &setup));
            pool.threads
                .push(thread.map_err(|error| Error(format!("cannot start a worker: {error}")))?);
        }
        Ok(Box::new(pool))
    }
}

impl Session for Pool {
    fn load(&mut self, source: &[u8], room: usize) -> Result<()> {
        *self.shared.slot(self.loaded) = Slot::new(source, room, self.segments);
        self.loaded += 1;
        Ok(())
    }

    fn submit(&mut self, tags: &[u32]) -> Result<usize> {
        let count = self.in_flight.len();
        for (taken, &tag) in tags.iter().enumerate() {
            // The least loaded worker. Ties go round-robin.
            let worker = (1..=count)
                .map(|step| (self.last_worker + step) % count)
                .min_by_key(|&worker| self.in_flight[worker])
                .expect("a pool has workers");
            if self.in_flight[worker] >= QUEUE_CAPACITY {
                return Ok(taken);
            }
            self.last_worker = worker;
            self.in_flight[worker] += 1;
            if self.shared.queues[worker].requests.push(tag).is_err() {
                return Ok(taken);
            }
        }
        Ok(tags.len())
    }

    fn poll(&mut self, completions: &mut Vec<Completion>) -> Result<()> {
        for (queues, in_flight) in self.shared.queues.iter().zip(&mut self.in_flight) {
            if *in_flight == 0 {
                continue;
            }
            while let Some(completion) = queues.completions.pop() {
                completions.push(completion);
                *in_flight -= 1;
            }
        }
        if self.shares_core && completions.is_empty() {
            std::thread::yield_now();
        }
        Ok(())
    }

    fn destination(&mut self, tag: u32, each: &mut dyn FnMut(&mut [u8])) {
        for piece in &mut self.shared.slot(tag).destination {
            each(piece);
        }
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.shared.stop.store(true, Relaxed);
        for thread in self.threads.drain(..) {
            let _ = thread.join();
        }
    }
}
