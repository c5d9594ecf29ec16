//! The sampler's thread, and what the other threads ask of it.

use std::io::{self, PipeWriter};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use taillight_perf::{Start, Tracefs};
use taillight_recording::Definition;

use super::channels;
use super::plan::Plan;
use super::sampler::Sampler;
use super::tasks::Tasks;
use crate::Error;
use crate::recorder::Shared;
use crate::sys::Segment;
use taillight_builder::builder::lock;
use taillight_builder::clock;
use taillight_builder::stacks::StackInterner;

/// A filling ring wakes the thread sooner. A short-lived process's files must be opened before it goes.
const PAUSE: Duration = Duration::from_millis(20);

pub struct Sampling {
    pub plan: Arc<Plan>,
    sampler: Mutex<Sampler>,
    /// Closing the pipe ends the thread.
    thread: Mutex<Option<(PipeWriter, JoinHandle<()>)>>,
    is_delayed: bool,
    /// Holds the uprobes, which can be removed only once their events are closed.
    tracefs: Mutex<Option<Tracefs>>,
}

impl Sampling {
    pub fn new(mut plan: Plan, shared: &Shared, expects_runtime: bool) -> Result<Arc<Self>, Error> {
        let Shared {
            builder,
            registry,
            files,
            symbolizer,
            run,
        } = shared;
        let rings = if plan.has_perf {
            channels::rings(&plan)
        } else {
            Ok(Vec::new())
        };
        let rings = rings.map_err(Error::system(
            "lock memory for perf buffers, within `ulimit -l` and kernel.perf_event_mlock_kb",
        ))?;
        plan.sources
            .iter()
            .for_each(|source| builder.define(Definition::Sampler(source.definition.clone())));
        plan.warnings
            .iter()
            .for_each(|(incomplete, text)| builder.warn(*incomplete, text.clone()));
        let tracefs = Mutex::new(plan.tracefs.take());
        let plan = Arc::new(plan);
        let sampler = Sampler {
            plan: plan.clone(),
            builder: builder.clone(),
            channels: Default::default(),
            rings,
            timers: Vec::new(),
            tasks: Tasks::new(
                builder.clone(),
                registry.clone(),
                files.clone(),
                run.recorded_range(),
                expects_runtime,
            ),
            stacks: StackInterner::new(builder.clone(), symbolizer.clone()),
            counts: Default::default(),
            blind: Vec::new(),
            wakers: Default::default(),
            probed: Default::default(),
        };
        Ok(Arc::new(Self {
            plan,
            sampler: Mutex::new(sampler),
            thread: Mutex::default(),
            tracefs,
            is_delayed: run.settings.delay_ns > 0,
        }))
    }

    /// Has the processes that this thread starts from now on be sampled.
    pub fn follow_children(&self) -> io::Result<()> {
        let Sampler {
            channels, rings, ..
        } = &mut *lock(&self.sampler);
        channels.open(
            &self.plan,
            rings,
            0,
            [
                Start::AtExec,
                if self.is_delayed {
                    Start::Later
                } else {
                    Start::AtExec
                },
            ],
        )
    }

    pub fn attach(&self, pids: &[u32]) -> Result<(), Error> {
        if !self.plan.has_perf {
            return Ok(());
        }
        let mut sampler = lock(&self.sampler);
        sampler.attach(pids)?;
        sampler.channels.enable_samples(!self.is_delayed);
        Ok(())
    }

    pub fn start(self: &Arc<Self>) -> io::Result<()> {
        let (stopped, stop) = io::pipe()?;
        let rings = lock(&self.sampler)
            .rings
            .iter()
            .map(|ring| ring.as_fd().try_clone_to_owned())
            .collect::<io::Result<Vec<_>>>()?;
        let (this, watched) = (
            self.clone(),
            rings
                .into_iter()
                .chain([stopped.into()])
                .collect::<Vec<_>>(),
        );
        let thread = thread::Builder::new()
            .name("sampler".into())
            .spawn(move || this.serve(&watched))?;
        *lock(&self.thread) = Some((stop, thread));
        Ok(())
    }

    fn serve(&self, watched: &[OwnedFd]) {
        let (mut flushed, mut is_on, mut pause) =
            (Instant::now(), !self.is_delayed, Duration::ZERO);
        while !taillight_perf::wait(watched.iter().map(AsFd::as_fd), pause) {
            let mut sampler = lock(&self.sampler);
            let (now, window) = (clock::now_ns(), sampler.tasks.window);
            if is_on != window.contains(now) {
                is_on = !is_on;
                sampler.channels.enable_samples(is_on);
            }
            let until = sampler.drain();
            if flushed.elapsed() >= sampler.builder.patience() {
                flushed = Instant::now();
                sampler.tasks.flush(until);
            }
            pause = window
                .from
                .checked_sub(now)
                .map_or(PAUSE, |ns| PAUSE.min(Duration::from_nanos(ns)));
        }
    }

    /// Takes in all that happened until now, so that the roster is up to date.
    pub fn catch_up(&self) {
        lock(&self.sampler).drain();
    }

    pub fn admit(&self, segment: Segment) {
        lock(&self.sampler).admit(segment);
    }

    pub fn has_live_processes(&self) -> bool {
        let mut sampler = lock(&self.sampler);
        sampler.drain();
        !sampler.tasks.images.is_empty()
    }

    /// Returns the numbers of samples and of probed calls.
    pub fn finish(&self) -> (u64, u64) {
        if let Some((stop, thread)) = lock(&self.thread).take() {
            drop(stop);
            thread.join().expect("the sampler does not panic");
        }
        let mut sampler = lock(&self.sampler);
        sampler.channels.enable_samples(false);
        let now = clock::now_ns();
        sampler.drain();
        sampler.tasks.finish(now);
        sampler.weigh_counters();
        sampler.explain();
        sampler.channels = Default::default();
        lock(&self.tracefs).take();
        (sampler.counts.samples, sampler.counts.probed_calls)
    }
}
