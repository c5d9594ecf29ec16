//! zlib on other cores. Each worker has its own bounded rings, so requests complete out of order.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread::JoinHandle;

use crossbeam_queue::ArrayQueue;

use super::software::{Slot, Stream};
use super::zlib;
use crate::{Completion, Engine, Error, Instance, Result, Session, Setup, Status};

const RING: usize = 32;
/// One for each spare core, within these bounds.
const WORKERS: (usize, usize) = (2, 4);

pub struct Workers;

struct Shared {
    slots: Vec<Mutex<Slot>>,
    /// Each worker's requests and completions.
    rings: Vec<(ArrayQueue<u32>, ArrayQueue<Completion>)>,
    stop: AtomicBool,
}

struct Pool {
    shared: Arc<Shared>,
    threads: Vec<JoinHandle<()>>,
    /// What each worker has taken and not yet given back.
    held: Vec<usize>,
    turn: usize,
    loaded: u32,
    segments: usize,
    /// Whether the workers need the caller's core.
    is_crowded: bool,
}

impl Shared {
    fn slot(&self, tag: u32) -> MutexGuard<'_, Slot> {
        self.slots[tag as usize].lock().expect("no worker panics")
    }

    fn work(&self, worker: usize, setup: &Setup) {
        setup
            .spare_cpus
            .iter()
            .cycle()
            .nth(worker)
            .into_iter()
            .for_each(|&cpu| crate::run::pin(cpu));
        let (mut stream, (requests, completions)) =
            (Stream::new(zlib::codec, setup), &self.rings[worker]);
        while !self.stop.load(Relaxed) {
            let Some(tag) = requests.pop() else {
                std::thread::yield_now();
                continue;
            };
            let status = stream
                .as_mut()
                .map_or(Status::Failed(-1), |stream| stream.run(&mut self.slot(tag)));
            // The caller never lets it hold more than fits.
            completions.force_push(Completion {
                tag,
                status,
                finished: Some(setup.stopwatch.now()),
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
        let count = setup.spare_cpus.len().clamp(WORKERS.0, WORKERS.1);
        let rings = (0..count)
            .map(|_| (ArrayQueue::new(RING), ArrayQueue::new(RING)))
            .collect();
        let shared = Arc::new(Shared {
            slots: (0..setup.slots).map(|_| Mutex::default()).collect(),
            rings,
            stop: false.into(),
        });
        let mut pool = Pool {
            shared,
            threads: Vec::new(),
            held: vec![0; count],
            turn: 0,
            loaded: 0,
            segments: setup.segments,
            is_crowded: setup.spare_cpus.is_empty(),
        };
        for worker in 0..count {
            let (shared, setup) = (pool.shared.clone(), setup.clone());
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
        let count = self.held.len();
        let give = |&tag: &u32| {
            self.turn = (1..=count)
                .map(|step| (self.turn + step) % count)
                .min_by_key(|&worker| self.held[worker])
                .filter(|&worker| self.held[worker] < RING)?;
            self.held[self.turn] += 1;
            self.shared.rings[self.turn].0.push(tag).ok()
        };
        Ok(tags.iter().map_while(give).count())
    }

    fn poll(&mut self, completions: &mut Vec<Completion>) -> Result<()> {
        for ((_, ring), held) in self
            .shared
            .rings
            .iter()
            .zip(&mut self.held)
            .filter(|it| *it.1 > 0)
        {
            completions.extend(std::iter::from_fn(|| ring.pop()).inspect(|_| *held -= 1));
        }
        if self.is_crowded && completions.is_empty() {
            std::thread::yield_now();
        }
        Ok(())
    }

    fn destination(&mut self, tag: u32, each: &mut dyn FnMut(&mut [u8])) {
        self.shared
            .slot(tag)
            .destination
            .iter_mut()
            .for_each(|piece| each(piece));
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.shared.stop.store(true, Relaxed);
        self.threads.drain(..).for_each(|thread| _ = thread.join());
    }
}
