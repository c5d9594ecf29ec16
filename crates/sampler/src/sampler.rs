//! The public [`Sampler`], and its background thread, which finds new threads and libraries and
//! writes the files. The samples themselves are taken in `handler.rs`.

use std::io;
use std::path::PathBuf;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::JoinHandle;
use std::time::{Duration, Instant, SystemTime};

use crate::handler::{Listener, SampleState};
use crate::pflw::{self, Entry, LibraryMap, Profile};
use crate::threads::{Source, Threads};
use crate::{CallStack, Config, launcher};

/// How often the background thread wakes, and looks for new threads.
const ROUND: Duration = Duration::from_millis(10);
/// The mappings are read again after this many rounds, even if the handler met no unknown code.
const ROUNDS_BETWEEN_REFRESHES: u32 = 100;
/// After a refresh that found nothing new, unknown code causes no other for this many rounds.
const BACKOFF_ROUNDS: u32 = 10;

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
    /// Whether it is sampling. In a forked child it is not.
    pub running: bool,
    /// What it last sampled on. That is `cpu-timer` where perf events are denied.
    pub event: Option<String>,
    /// Samples with a new stack, once 57,344 distinct ones are held. In the file they have the one address 0.
    pub dropped: u64,
    /// Threads that the kernel would not sample, usually for want of locked memory.
    pub missed_threads: u64,
}

/// What a sampler shares with its background thread.
#[derive(Clone)]
struct Shared {
    state: Arc<SampleState>,
    config: Config,
    /// Held while refreshing the list of code, and while writing the files.
    lock: Arc<Mutex<()>>,
    missed_threads: Arc<AtomicU64>,
    /// If set, a profile with more samples that another process has written since this time is not
    /// overwritten.
    yields_since: Option<SystemTime>,
}

/// What exists only between a start and a stop.
struct Running {
    pid: u32,
    /// Dropping this sender ends the background thread.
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
        let _guard = self.lock.lock().unwrap_or_else(PoisonError::into_inner);
        self.state.code.refresh()
    }

    /// The path of the `.pflw` file.
    fn profile_path(&self, rank: u32) -> PathBuf {
        let name = self
            .config
            .name
            .replace("{rank}", &rank.to_string())
            .replace("{pid}", &std::process::id().to_string());
        let extension = match self.config.compression {
            pflw::Compression::Gzip => "pflw.gz",
            _ => "pflw",
        };
        self.config.folder.join(format!("{name}.{extension}"))
    }

    fn flush(&self) -> Result<PathBuf, Error> {
        let Config {
            folder,
            compression,
            depth,
            ..
        } = &self.config;
        let rank = launcher::place().map_or(0, |place| place.rank);
        let path = self.profile_path(rank);
        self.refresh_code();
        let _guard = self.lock.lock().unwrap_or_else(PoisonError::into_inner);
        let count = self.state.dropped.load(Relaxed);
        let dropped = (count > 0).then(|| Entry {
            count,
            frames: vec![0],
        });
        let entries = self.state.stacks.iter().map(|(stack, count)| Entry {
            count,
            frames: stack.frames().into(),
        });
        let profile = Profile {
            max_depth: *depth as u32,
            entries: entries.chain(dropped).collect(),
        };
        let is_newer = |since| {
            path.metadata()
                .and_then(|metadata| metadata.modified())
                .is_ok_and(|time| time >= since)
        };
        if self.yields_since.is_some_and(is_newer)
            && Profile::read(&path).is_ok_and(|other| other.samples() > profile.samples())
        {
            return Ok(path);
        }
        let map = LibraryMap {
            rank,
            libraries: self.state.code.libraries(),
        };
        let written = std::fs::create_dir_all(folder)
            .and_then(|()| map.write(&pflw::map_path(&path)))
            .and_then(|()| profile.write(&path, *compression));
        written
            .map(|()| path.clone())
            .map_err(|cause| Error::Write { path, cause })
    }

    /// The body of the background thread. It drops `ready` once the existing threads are being
    /// sampled.
    fn run_background(&self, source: Source, ready: Sender<()>, stop: &Receiver<()>) {
        let mut threads = Threads::new(source);
        let mut ready = Some(ready);
        let mut flushed = Instant::now();
        // Rounds since the mappings were last read, and how many must pass before the next time.
        let mut rounds = 0;
        let mut backoff = 0;
        loop {
            self.missed_threads.fetch_add(threads.refresh(), Relaxed);
            drop(ready.take());
            if stop.recv_timeout(ROUND) != Err(RecvTimeoutError::Timeout) {
                return;
            }
            rounds += 1;
            if rounds >= ROUNDS_BETWEEN_REFRESHES
                || (rounds >= backoff && self.state.code.is_stale.swap(false, Relaxed))
            {
                backoff = if self.refresh_code() || rounds >= ROUNDS_BETWEEN_REFRESHES {
                    0
                } else {
                    BACKOFF_ROUNDS
                };
                rounds = 0;
            }
            if self
                .config
                .flush_interval
                .is_some_and(|interval| flushed.elapsed() >= interval)
            {
                // No samples are lost by a failure here. If it persists, `stop` reports it.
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

        Ok(Self {
            shared: Shared {
                state: Arc::new(SampleState::new()),
                config,
                lock: Arc::default(),
                missed_threads: Arc::default(),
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
        config.check()?;
        self.shared.config = config;
        Ok(())
    }

    /// Its settings.
    pub fn config(&self) -> &Config {
        &self.shared.config
    }

    /// For a process whose parent and children write to the same files: the profile with the most
    /// samples is kept.
    pub(crate) fn yield_to_busier_processes(&mut self) {
        self.shared.yields_since = Some(SystemTime::now());
    }

    /// Starts sampling, or goes on after a stop. It fails at once if the folder cannot be written.
    pub fn start(&mut self) -> Result<(), Error> {
        self.reset_after_fork();
        let listener = Listener::start(self.shared.state.clone()).ok_or(Error::AlreadyRunning)?;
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
            .state
            .depth
            .store(self.shared.config.depth, Relaxed);
        let source = Source::choose(&self.shared.config)?;
        self.event = Some(source.name().into());
        let shared = self.shared.clone();
        let (stop, stopped) = channel();
        let (ready, is_ready) = channel();
        let builder = std::thread::Builder::new().name("taillight".into());
        let thread = without_signals(|| {
            builder.spawn(move || shared.run_background(source, ready, &stopped))
        })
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

    /// In a forked child, discards the parent's state. The child has no background thread, and must
    /// neither write nor count its parent's samples.
    fn reset_after_fork(&mut self) {
        if let Some(running) = self
            .running
            .take_if(|running| running.pid != std::process::id())
        {
            std::mem::forget(running);
            self.shared.state = Arc::new(SampleState::new());
            self.shared.lock = Arc::default();
        }
    }

    /// Stops sampling, and writes the files. It does nothing to a sampler that is not running.
    pub fn stop(&mut self) -> Result<(), Error> {
        self.reset_after_fork();
        let Some(Running {
            stop,
            thread,
            _listener,
            ..
        }) = self.running.take()
        else {
            return Ok(());
        };
        drop(_listener);
        drop(stop);
        let _ = thread.join();
        self.shared.flush().map(drop)
    }

    /// Writes all samples so far, and returns the path of the `.pflw` file. Each file is replaced atomically.
    pub fn flush(&mut self) -> Result<PathBuf, Error> {
        self.reset_after_fork();
        self.shared.flush()
    }

    /// What it is doing, and what it has missed.
    pub fn status(&self) -> Status {
        Status {
            running: self
                .running
                .as_ref()
                .is_some_and(|running| running.pid == std::process::id()),
            event: self.event.clone(),
            dropped: self.shared.state.dropped.load(Relaxed),
            missed_threads: self.shared.missed_threads.load(Relaxed),
        }
    }

    /// The samples in [`Self::stacks`].
    pub fn samples(&self) -> u64 {
        self.shared.state.samples.load(Relaxed)
    }

    /// Each distinct stack, which is an instruction and then return addresses, with its number of samples.
    pub fn stacks(&self) -> impl Iterator<Item = (CallStack, u64)> {
        self.shared.state.stacks.iter()
    }
}

impl Drop for Sampler {
    fn drop(&mut self) {
        let _ = self.stop();
    }
}
