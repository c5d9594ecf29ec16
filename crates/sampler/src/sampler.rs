//! Starting, stopping and writing out.

use std::io;
use std::path::PathBuf;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::JoinHandle;
use std::time::{Duration, Instant, SystemTime};

use crate::handler::{Listener, Tally};
use crate::pflw::{self, Entry, LibraryMap, Profile};
use crate::threads::{Source, Threads};
use crate::{CallStack, Config, launcher};

/// New threads and code are looked for this often.
const ROUND: Duration = Duration::from_millis(10);
/// Rounds between looks at the mappings, unasked and after a look that found nothing.
const ROUNDS_UNASKED: u32 = 100;
const ROUNDS_IN_VAIN: u32 = 10;

/// Why a [`Sampler`] could not do something. It keeps its samples.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// One sampler at a time may run in a process.
    #[error("a sampler is already running in this process")]
    AlreadyRunning,
    /// A setting is out of range, or names no event.
    #[error("{0}")]
    Setting(String),
    /// Usually the machine has no PMU, or its processor does not count the event.
    #[error("cannot sample {name}, which may need a PMU or root: {cause}")]
    Event {
        /// As it was asked for.
        name: String,
        /// What the kernel said.
        cause: io::Error,
    },
    /// The process may have no more threads.
    #[error("cannot start the sampler's thread: {0}")]
    Thread(io::Error),
    /// [`Sampler::configure`] can name another folder, for [`Sampler::flush`] to write to.
    #[error("cannot write {path}: {cause}")]
    Write {
        /// The file or its folder.
        path: PathBuf,
        /// What the system said.
        cause: io::Error,
    },
}

/// What a [`Sampler`] is doing.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Status {
    /// It is not in a forked child.
    pub running: bool,
    /// What it last sampled on. That is `cpu-timer` where perf events are denied.
    pub event: Option<String>,
    /// Samples with a new stack, once 57,344 distinct ones are held. In the file they have the one address 0.
    pub dropped: u64,
    /// Threads that the kernel would not sample, usually for want of locked memory.
    pub missed_threads: u64,
}

#[derive(Clone)]
struct Shared {
    tally: Arc<Tally>,
    config: Config,
    /// Held to change the list of code, or to write.
    turn: Arc<Mutex<()>>,
    missed_threads: Arc<AtomicU64>,
    /// If set, a larger profile that was written since then is left alone.
    yields_since: Option<SystemTime>,
}

struct Running {
    pid: u32,
    /// Dropping it ends the thread.
    stop: Sender<()>,
    thread: JoinHandle<()>,
    _listener: Listener,
}

/// Counts the call stacks of every thread, in user code. Dropping it stops it, as [`Self::stop`] does.
///
/// It takes `SIGURG`, and passes on any that is not its own. A thread that blocks that signal is not
/// sampled. A thread of the sampler's own notices new threads and libraries, within about 10 ms.
pub struct Sampler {
    shared: Shared,
    running: Option<Running>,
    event: Option<String>,
}

impl Shared {
    fn refresh_code(&self) -> bool {
        let _turn = self.turn.lock().unwrap_or_else(PoisonError::into_inner);
        self.tally.code.refresh()
    }

    fn flush(&self) -> Result<PathBuf, Error> {
        let (
            Config {
                folder,
                name,
                compression,
                depth,
                ..
            },
            rank,
        ) = (
            &self.config,
            launcher::place().map_or(0, |place| place.rank),
        );
        let name = name
            .replace("{rank}", &rank.to_string())
            .replace("{pid}", &std::process::id().to_string());
        let path = folder.join(format!(
            "{name}.{}",
            if *compression == pflw::Compression::Gzip {
                "pflw.gz"
            } else {
                "pflw"
            }
        ));
        self.refresh_code();
        let _turn = self.turn.lock().unwrap_or_else(PoisonError::into_inner);
        let dropped = Some(Entry {
            count: self.tally.dropped.load(Relaxed),
            frames: vec![0],
        })
        .filter(|it| it.count > 0);
        let entries = self.tally.stacks.iter().map(|(stack, count)| Entry {
            count,
            frames: stack.frames().into(),
        });
        let profile = Profile {
            max_depth: *depth as u32,
            entries: entries.chain(dropped).collect(),
        };
        let is_newer = |since| {
            path.metadata()
                .and_then(|it| it.modified())
                .is_ok_and(|time| time >= since)
        };
        if self.yields_since.is_some_and(is_newer)
            && Profile::read(&path).is_ok_and(|other| other.samples() > profile.samples())
        {
            return Ok(path);
        }
        let map = LibraryMap {
            rank,
            libraries: self.tally.code.libraries(),
        };
        let written = std::fs::create_dir_all(folder)
            .and_then(|()| map.write(&pflw::map_path(&path)))
            .and_then(|()| profile.write(&path, *compression));
        written
            .map(|()| path.clone())
            .map_err(|cause| Error::Write { path, cause })
    }

    /// The sampler's thread. It drops `ready` once the threads that run now are armed.
    fn keep_up(&self, source: Source, ready: Sender<()>, stop: &Receiver<()>) {
        let (mut threads, mut ready) = (Threads::new(source), Some(ready));
        let (mut flushed, mut rounds, mut patience) = (Instant::now(), 0, 0);
        loop {
            self.missed_threads.fetch_add(threads.refresh(), Relaxed);
            drop(ready.take());
            if stop.recv_timeout(ROUND) != Err(RecvTimeoutError::Timeout) {
                return;
            }
            rounds += 1;
            if rounds >= ROUNDS_UNASKED
                || (rounds >= patience && self.tally.code.is_stale.swap(false, Relaxed))
            {
                patience = if self.refresh_code() || rounds >= ROUNDS_UNASKED {
                    0
                } else {
                    ROUNDS_IN_VAIN
                };
                rounds = 0;
            }
            if self
                .config
                .flush_interval
                .is_some_and(|interval| flushed.elapsed() >= interval)
            {
                // The samples stay, and stopping reports a failure that lasts.
                let _ = self.flush();
                flushed = Instant::now();
            }
        }
    }
}

/// Runs `spawn` with every signal blocked, so that the new thread takes none of the program's.
fn without_signals<T>(spawn: impl FnOnce() -> T) -> T {
    // SAFETY: zeroes are a valid set, and the calls touch only the sets.
    unsafe {
        let [mut all, mut old] = [std::mem::zeroed::<libc::sigset_t>(); 2];
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_SETMASK, &all, &mut old);
        let result = spawn();
        libc::pthread_sigmask(libc::SIG_SETMASK, &old, std::ptr::null_mut());
        result
    }
}

impl Sampler {
    /// Allocates all that the signal handler will need.
    pub fn new(config: Config) -> Result<Self, Error> {
        config.check()?;
        let (turn, missed_threads) = Default::default();
        Ok(Self {
            shared: Shared {
                tally: Arc::new(Tally::new()),
                config,
                turn,
                missed_threads,
                yields_since: None,
            },
            running: None,
            event: None,
        })
    }

    /// Changes the settings of a sampler that is not running. Its samples stay.
    pub fn configure(&mut self, config: Config) -> Result<(), Error> {
        if self.running.is_some() {
            return Err(Error::AlreadyRunning);
        }
        config.check().map(|()| self.shared.config = config)
    }

    /// Its settings.
    pub fn config(&self) -> &Config {
        &self.shared.config
    }

    /// For a process that shares its files' name with its parent and children.
    pub(crate) fn yield_to_busier_processes(&mut self) {
        self.shared.yields_since = Some(SystemTime::now());
    }

    /// Starts sampling, or goes on after a stop. It fails at once if the folder cannot be written.
    pub fn start(&mut self) -> Result<(), Error> {
        self.forget_parents();
        let listener = Listener::start(self.shared.tally.clone()).ok_or(Error::AlreadyRunning)?;
        let folder = &mut self.shared.config.folder;
        // The program may change its working folder.
        let writable = std::fs::create_dir_all(&folder)
            .and_then(|()| tempfile::tempfile_in(&folder))
            .and_then(|_| std::path::absolute(&folder));
        *folder = writable.map_err(|cause| Error::Write {
            path: folder.clone(),
            cause,
        })?;
        self.shared.refresh_code();
        self.shared
            .tally
            .depth
            .store(self.shared.config.depth, Relaxed);
        let source = Source::choose(&self.shared.config)?;
        self.event = Some(source.name().into());
        let (shared, (stop, stopped), (ready, is_ready)) =
            (self.shared.clone(), channel(), channel());
        let builder = std::thread::Builder::new().name("taillight".into());
        let thread =
            without_signals(|| builder.spawn(move || shared.keep_up(source, ready, &stopped)))
                .map_err(Error::Thread)?;
        let _ = is_ready.recv();
        self.running = Some(Running {
            pid: std::process::id(),
            stop,
            thread,
            _listener: listener,
        });
        Ok(())
    }

    /// A forked child has no sampler's thread, and must neither write nor count its parent's samples.
    fn forget_parents(&mut self) {
        if let Some(running) = self.running.take_if(|it| it.pid != std::process::id()) {
            std::mem::forget(running);
            (self.shared.tally, self.shared.turn) = (Arc::new(Tally::new()), Arc::default());
        }
    }

    /// Stops sampling, and writes the files. It does nothing to a sampler that is not running.
    pub fn stop(&mut self) -> Result<(), Error> {
        self.forget_parents();
        let Some(Running {
            stop,
            thread,
            _listener,
            ..
        }) = self.running.take()
        else {
            return Ok(());
        };
        drop((_listener, stop));
        let _ = thread.join();
        self.shared.flush().map(drop)
    }

    /// Writes all samples so far, and returns the path of the `.pflw` file. Each file is replaced atomically.
    pub fn flush(&mut self) -> Result<PathBuf, Error> {
        self.forget_parents();
        self.shared.flush()
    }

    /// What it is doing, and what it has missed.
    pub fn status(&self) -> Status {
        Status {
            running: self
                .running
                .as_ref()
                .is_some_and(|it| it.pid == std::process::id()),
            event: self.event.clone(),
            dropped: self.shared.tally.dropped.load(Relaxed),
            missed_threads: self.shared.missed_threads.load(Relaxed),
        }
    }

    /// The samples in [`Self::stacks`].
    pub fn samples(&self) -> u64 {
        self.shared.tally.samples.load(Relaxed)
    }

    /// Each distinct stack, which is an instruction and then return addresses, with its number of samples.
    pub fn stacks(&self) -> impl Iterator<Item = (CallStack, u64)> {
        self.shared.tally.stacks.iter()
    }
}

impl Drop for Sampler {
    fn drop(&mut self) {
        let _ = self.stop();
    }
}
