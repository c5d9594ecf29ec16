//! Keeps the recorder's threads off the CPUs that the target's busy threads are pinned to.
//!
//! A pinned poller cannot move away from the recorder, and a real-time one never lets it run. A thread
//! that is stuck behind such a poller cannot move itself. So two threads take turns to look, and they
//! are confined to different CPUs.

use std::collections::BTreeMap;
use std::io;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use rustc_hash::FxHashSet;
use taillight_builder::builder::{RecordingBuilder, lock};
use taillight_builder::procfs;
use taillight_builder::tasks::TaskRegistry;

use crate::shared::Shared;
use crate::sys;

/// Threads are mostly pinned as they start, so the time between looks grows with the recording's age.
const MIN_INTERVAL: Duration = Duration::from_millis(5);
const MAX_INTERVAL: Duration = Duration::from_millis(100);
const AGE_PARTS: u32 = 10;
/// Looking takes one part in this many of a CPU at most.
const TIME_PARTS: u32 = 200;
/// How long a CPU is avoided after a busy thread was last seen pinned to it.
const AVOID_FOR: Duration = Duration::from_secs(1);

/// Runs until it is dropped.
pub struct Placement {
    /// Dropping these ends the threads.
    stops: Vec<Sender<()>>,
    threads: Vec<JoinHandle<()>>,
}

impl Placement {
    /// Watches `pids` and every recorded process. Start this after the command, which would inherit the
    /// recorder's affinity. `sampled_cpus` have perf events, if any CPU has.
    pub fn start(
        pids: Vec<u32>,
        sampled_cpus: Option<Vec<u32>>,
        shared: &Shared,
    ) -> io::Result<Self> {
        let allowed = sys::cpu_numbers();
        let count = allowed.len().min(2);
        let watcher = Arc::new(Watcher {
            pids,
            sampled_cpus,
            registry: shared.registry.clone(),
            builder: shared.builder.clone(),
            began: Instant::now(),
            state: Mutex::new(State {
                next_look: Instant::now(),
                runnable: FxHashSet::default(),
                busy_cpus: BTreeMap::new(),
                chosen: allowed.clone(),
                watcher_tids: Vec::new(),
            }),
            allowed,
        });
        let mut placement = Self {
            stops: Vec::new(),
            threads: Vec::new(),
        };
        for _ in 0..count {
            let (stop, stopped) = channel();
            let watcher = watcher.clone();
            let thread = thread::Builder::new().name("placement".into());
            placement
                .threads
                .push(thread.spawn(move || watcher.run(&stopped))?);
            placement.stops.push(stop);
        }
        Ok(placement)
    }
}

impl Drop for Placement {
    fn drop(&mut self) {
        self.stops.clear();
        for thread in self.threads.drain(..) {
            thread.join().expect("placement does not panic");
        }
    }
}

struct Watcher {
    pids: Vec<u32>,
    sampled_cpus: Option<Vec<u32>>,
    /// The CPUs that the recorder started with.
    allowed: Vec<u32>,
    registry: Arc<TaskRegistry>,
    builder: Arc<RecordingBuilder>,
    began: Instant,
    /// Held only briefly, and never during a look, since its holder may lose its CPU for good.
    state: Mutex<State>,
}

struct State {
    next_look: Instant,
    /// The pinned threads that were runnable at the last look.
    runnable: FxHashSet<u32>,
    busy_cpus: BTreeMap<u32, BusyCpu>,
    /// The CPUs that the recorder is confined to.
    chosen: Vec<u32>,
    watcher_tids: Vec<u32>,
}

#[derive(Clone, Copy)]
struct BusyCpu {
    last_seen: Instant,
    is_real_time: bool,
}

/// A thread that is runnable, and may not use all the CPUs that matter here.
struct PinnedThread {
    tid: u32,
    cpus: Vec<u32>,
    is_real_time: bool,
}

impl Watcher {
    fn run(&self, stopped: &Receiver<()>) {
        let tid = rustix::thread::gettid().as_raw_nonzero().get() as u32;
        let mut state = lock(&self.state);
        let index = state.watcher_tids.len();
        state.watcher_tids.push(tid);
        let own_cpus = half_of(&state.chosen, index);
        drop(state);
        sys::set_affinity(tid, &own_cpus);
        loop {
            let interval = (self.began.elapsed() / AGE_PARTS).clamp(MIN_INTERVAL, MAX_INTERVAL);
            if stopped.recv_timeout(interval) != Err(RecvTimeoutError::Timeout) {
                return;
            }
            let now = Instant::now();
            let mut state = lock(&self.state);
            if now >= state.next_look {
                state.next_look = now + interval / 2;
                drop(state);
                let began_cpu = thread_cpu_time();
                let pinned = self.find_pinned();
                let pause = (thread_cpu_time() - began_cpu) * TIME_PARTS;
                self.act_on(&pinned, now + pause.max(interval / 2));
            }
        }
    }

    fn find_pinned(&self) -> Vec<PinnedThread> {
        let mut pids = FxHashSet::from_iter(self.registry.live_pids());
        pids.extend(&self.pids);
        pids.remove(&std::process::id());
        let mut pinned = Vec::new();
        for pid in pids {
            for tid in procfs::threads(pid) {
                if let Some(cpus) = sys::affinity(tid)
                    && (self.is_pinned(&cpus) || self.unsampled(&cpus).is_some())
                    && procfs::status(pid, tid).is_some_and(|status| status.is_runnable())
                {
                    let is_real_time = sys::is_real_time(tid);
                    pinned.push(PinnedThread {
                        tid,
                        cpus,
                        is_real_time,
                    });
                }
            }
        }
        pinned
    }

    fn is_pinned(&self, cpus: &[u32]) -> bool {
        self.allowed
            .iter()
            .any(|cpu| cpus.binary_search(cpu).is_err())
    }

    /// One of `cpus` that has no perf events.
    fn unsampled(&self, cpus: &[u32]) -> Option<u32> {
        let sampled = self.sampled_cpus.as_ref()?;
        cpus.iter()
            .copied()
            .find(|cpu| sampled.binary_search(cpu).is_err())
    }

    fn act_on(&self, pinned: &[PinnedThread], next_look: Instant) {
        let now = Instant::now();
        let mut state = lock(&self.state);
        state.next_look = next_look;
        state
            .busy_cpus
            .retain(|_, cpu| now - cpu.last_seen < AVOID_FOR);
        let runnable = pinned.iter().map(|thread| thread.tid).collect();
        let was_runnable = std::mem::replace(&mut state.runnable, runnable);
        let is_busy =
            |thread: &&PinnedThread| thread.is_real_time || was_runnable.contains(&thread.tid);
        for thread in pinned
            .iter()
            .filter(is_busy)
            .filter(|thread| self.is_pinned(&thread.cpus))
        {
            for &cpu in &thread.cpus {
                let was_real_time = state
                    .busy_cpus
                    .get(&cpu)
                    .is_some_and(|cpu| cpu.is_real_time);
                let busy = BusyCpu {
                    last_seen: now,
                    is_real_time: thread.is_real_time || was_real_time,
                };
                state.busy_cpus.insert(cpu, busy);
            }
        }
        let chosen = choose(&self.allowed, &state.busy_cpus);
        let has_changed = chosen != std::mem::replace(&mut state.chosen, chosen.clone());
        let watcher_tids = state.watcher_tids.clone();
        drop(state);

        if has_changed {
            for tid in procfs::threads(std::process::id()) {
                match watcher_tids.iter().position(|&watcher| watcher == tid) {
                    Some(index) => sys::set_affinity(tid, &half_of(&chosen, index)),
                    None => sys::set_affinity(tid, &chosen),
                }
            }
        }
        if pinned
            .iter()
            .filter(is_busy)
            .any(|thread| self.unsampled(&thread.cpus).is_some())
        {
            self.builder.warn_incomplete("a thread left the CPUs that it was bound to when recording began, and is not sampled on the others. Start Taillight with all the CPUs that the program will use".into());
        }
    }
}

/// The CPUs with no busy thread. Failing any, those with no real-time one, and failing those, all.
fn choose(allowed: &[u32], busy: &BTreeMap<u32, BusyCpu>) -> Vec<u32> {
    let all_but = |is_avoided: fn(&BusyCpu) -> bool| {
        let mut cpus = allowed.to_vec();
        cpus.retain(|cpu| !busy.get(cpu).is_some_and(is_avoided));
        Some(cpus).filter(|cpus| !cpus.is_empty())
    };
    all_but(|_| true)
        .or_else(|| all_but(|cpu| cpu.is_real_time))
        .unwrap_or_else(|| allowed.to_vec())
}

/// The first or the second half of `cpus`. A single CPU is both halves.
fn half_of(cpus: &[u32], index: usize) -> Vec<u32> {
    let mut halves = cpus.chunks(cpus.len().div_ceil(2)).cycle();
    halves.nth(index).unwrap_or_default().to_vec()
}

fn thread_cpu_time() -> Duration {
    let time = rustix::time::clock_gettime(rustix::time::ClockId::ThreadCPUTime);
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn busy(is_real_time: bool) -> BusyCpu {
        BusyCpu {
            last_seen: Instant::now(),
            is_real_time,
        }
    }

    #[test]
    fn a_free_cpu_comes_first_and_a_real_time_pollers_last() {
        let cpus = BTreeMap::from([(0, busy(true)), (1, busy(false))]);
        assert_eq!(choose(&[0, 1, 2, 3], &cpus), [2, 3]);
        assert_eq!(choose(&[0, 1], &cpus), [1]);
        assert_eq!(choose(&[0], &cpus), [0]);
    }

    #[test]
    fn the_two_watchers_share_a_cpu_only_if_there_is_no_other() {
        assert_eq!(
            [0, 1].map(|index| half_of(&[4, 5, 6], index)),
            [vec![4, 5], vec![6]]
        );
        assert_eq!([0, 1].map(|index| half_of(&[4], index)), [[4], [4]]);
    }
}
