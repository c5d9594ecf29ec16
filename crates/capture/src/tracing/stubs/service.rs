//! The patcher's thread, and the requests that the recorder's other threads send it.

use std::io;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use rustc_hash::FxHashSet;
use taillight_builder::clock;
use taillight_recording::TimeRange;

use super::context::{Context, Pause, Stop};
use super::patcher::Patcher;
use super::policy::{Occasion, Policy};
use super::selection::Selection;
use crate::activity::BusyFile;
use crate::shared::Shared;
use crate::tracing::connect::session::SessionAddress;

/// How often to look for processes and threads that have ended.
const TIDY_INTERVAL: Duration = Duration::from_millis(500);
/// How long before the end of a `--delay` patching starts, so that the first calls after it are timed.
const LEAD_NS: u64 = 250_000_000;

enum Request {
    Patch {
        pid: u32,
        occasion: Occasion,
        pause: Pause,
        /// Receives whether the process has stubs.
        reply: Sender<bool>,
    },
    Busy(BusyFile),
    Lasting {
        pid: u32,
    },
    Remove {
        pid: u32,
        sites: FxHashSet<u32>,
    },
    /// The recording is over. These processes live on.
    Finish {
        recorded: Vec<u32>,
    },
}

/// The way to the patcher's thread. Where nothing is to be patched, requests have no effect.
#[derive(Clone)]
pub struct Requests(Sender<Request>);

impl Requests {
    /// Starts to patch a process that waits for it, because it has loaded code. The reply says whether it has stubs.
    pub fn patch_new_code(&self, pid: u32) -> Receiver<bool> {
        self.patch(pid, Occasion::NewCode, Pause::Awaited)
    }

    /// Starts to patch a running process that the user has named. The reply says whether it has stubs,
    /// or is to have them after a `--delay`.
    pub fn patch_running(&self, pid: u32) -> Receiver<bool> {
        self.patch(pid, Occasion::Chosen, Pause::Unexpected)
    }

    fn patch(&self, pid: u32, occasion: Occasion, pause: Pause) -> Receiver<bool> {
        let (reply, replied) = channel();
        self.send(Request::Patch {
            pid,
            occasion,
            pause,
            reply,
        });
        replied
    }

    pub fn note_busy(&self, busy: BusyFile) {
        self.send(Request::Busy(busy));
    }

    pub fn note_lasting(&self, pid: u32) {
        self.send(Request::Lasting { pid });
    }

    /// Has functions get their own bytes back soon. Each is known by its first site.
    pub fn remove(&self, pid: u32, sites: FxHashSet<u32>) {
        self.send(Request::Remove { pid, sites });
    }

    fn send(&self, request: Request) {
        let _ = self.0.send(request);
    }
}

pub struct PatchService {
    pub requests: Requests,
    /// Each stop that has interrupted a running program.
    pub stops: Receiver<Stop>,
    thread: Option<JoinHandle<()>>,
}

impl PatchService {
    /// Starts no thread if nothing is to be patched.
    pub fn start(
        shared: &Shared,
        selection: Arc<Selection>,
        session: SessionAddress,
        reads_counters: bool,
    ) -> io::Result<Self> {
        let (sender, requests) = channel();
        let (stop_sender, stops) = channel();
        let settings = &shared.run.settings;
        let mut thread = None;
        if settings.patches != taillight_recording::Patches::None {
            let policy = Policy {
                calls: settings.calls,
                patches: settings.patches,
            };
            let context = Context::new(selection, shared, session, reads_counters, stop_sender);
            let patcher_thread = PatcherThread {
                patcher: Patcher::new(context, policy, shared.builder.clone()),
                range: shared.run.recorded_range(),
                delayed: Vec::new(),
                is_over: false,
            };
            let builder = std::thread::Builder::new().name("patcher".into());
            thread = Some(builder.spawn(move || patcher_thread.run(&requests))?);
        }
        Ok(Self {
            requests: Requests(sender),
            stops,
            thread,
        })
    }

    /// Restores the code of all processes, and ends the thread. `recorded` are those that live on.
    pub fn finish(&mut self, recorded: Vec<u32>) {
        self.requests.send(Request::Finish { recorded });
        if let Some(thread) = self.thread.take() {
            thread.join().expect("the patcher does not panic");
        }
    }
}

impl Drop for PatchService {
    fn drop(&mut self) {
        self.finish(Vec::new());
    }
}

struct DelayedProcess {
    pid: u32,
    occasion: Occasion,
}

struct PatcherThread {
    patcher: Patcher,
    /// From `--delay` and `--duration`. Outside this range stubs would only cost time.
    range: TimeRange,
    delayed: Vec<DelayedProcess>,
    is_over: bool,
}

impl PatcherThread {
    fn run(mut self, requests: &Receiver<Request>) {
        let mut next_tidy = Instant::now() + TIDY_INTERVAL;
        loop {
            let until = self
                .patcher
                .next_due()
                .map_or(next_tidy, |due| due.min(next_tidy));
            let timeout = until.saturating_duration_since(Instant::now());
            // Every queued request is served before `do_due`, so that they can share one stop.
            let first = requests
                .recv_timeout(timeout.min(self.time_to_change()))
                .ok();
            let batch = Vec::from_iter(first.into_iter().chain(requests.try_iter()));
            let last = batch.iter().find_map(|request| match request {
                Request::Finish { recorded } => Some(recorded),
                _ => None,
            });
            if let Some(recorded) = last {
                return self.patcher.restore_all(recorded);
            }
            self.follow_range();
            batch.into_iter().for_each(|request| self.serve(request));
            self.patcher.do_due();
            if Instant::now() >= next_tidy {
                self.patcher.tidy();
                next_tidy = Instant::now() + TIDY_INTERVAL;
            }
        }
    }

    fn patching_from_ns(&self) -> u64 {
        self.range.from.saturating_sub(LEAD_NS)
    }

    /// The time until [`Self::follow_range`] next has work.
    fn time_to_change(&self) -> Duration {
        let next_ns = match self.delayed.is_empty() {
            true if self.is_over => u64::MAX,
            true => self.range.to,
            false => self.patching_from_ns(),
        };
        Duration::from_nanos(next_ns.saturating_sub(clock::now_ns()))
    }

    /// Patches the delayed processes shortly before the recorded range, and restores all code at its end.
    fn follow_range(&mut self) {
        let now_ns = clock::now_ns();
        if now_ns >= self.range.to && !self.is_over {
            self.is_over = true;
            self.delayed.clear();
            self.patcher.restore_all(&[]);
        } else if now_ns >= self.patching_from_ns() {
            for DelayedProcess { pid, occasion } in self.delayed.drain(..) {
                match occasion {
                    Occasion::Lasting => self.patcher.patch_lasting(pid),
                    _ => self.patcher.patch_ahead(pid, occasion, self.range.from),
                }
            }
        }
    }

    fn serve(&mut self, request: Request) {
        match request {
            _ if self.is_over => {}
            Request::Patch {
                pid,
                occasion,
                reply,
                ..
            } if clock::now_ns() < self.patching_from_ns() => {
                self.delayed.push(DelayedProcess { pid, occasion });
                // The recorder is about to claim the process's segment. An earlier recorder's stubs have
                // other site numbers, so they must go now, without waiting for the delay.
                if occasion == Occasion::Chosen {
                    self.patcher.restore_stale(pid);
                    _ = reply.send(true);
                }
            }
            Request::Patch {
                pid,
                occasion,
                pause,
                reply,
            } => _ = reply.send(self.patcher.patch(pid, occasion, pause)),
            Request::Busy(BusyFile { pid, file }) => self.patcher.patch_busy(pid, file),
            Request::Lasting { pid } if clock::now_ns() < self.patching_from_ns() => {
                let occasion = Occasion::Lasting;
                self.delayed.push(DelayedProcess { pid, occasion });
            }
            Request::Lasting { pid } => self.patcher.patch_lasting(pid),
            Request::Remove { pid, sites } => self.patcher.remove(pid, &sites),
            Request::Finish { .. } => {}
        }
    }
}
