//! The thread that accepts a target's new processes and modules.
//!
//! A process posts the id of its shared memory segment in the session's inbox. The acceptor maps the
//! segment, opens the process's files, hands it to the drain thread, and clears the inbox slot.
//!
//! This is a thread of its own because rings can fill in the time that reading a symbol table takes.
//! A process with new code waits meanwhile, so that its files are opened while they still exist. It
//! does not wait for a stopped recorder, and so may have ended by the time it is accepted.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::mpsc::{Receiver, Sender, TryRecvError, channel};
use std::sync::{Arc, Weak};
use std::thread::JoinHandle;
use std::time::Duration;

use rustc_hash::FxHashMap;
use taillight_builder::clock;
use taillight_builder::modules::ModuleFiles;
use taillight_builder::symbolizer::Symbolizer;
use taillight_builder::tasks::{ProcessEntry, Producer, TaskRegistry};
use taillight_runtime::abi::{BLOCK_BYTES, Header, Mode, SAMPLES_MAGIC, level};

use super::attach::Presence;
use super::image::ProcessImage;
use super::segment::ProcessSegment;
use super::session::Session;
use crate::sampling::Sampling;
use crate::shared::Shared;
use crate::sys::{self, Segment};
use crate::tracing::patching;
use crate::tracing::plan::TracePlan;
use crate::tracing::ring::pool::BlockPool;

/// How often an idle acceptor looks at the inbox, in case a process could not ring the doorbell.
const IDLE_TIMEOUT: Duration = Duration::from_millis(200);

/// How many processes get blocks prepared before they start. That takes milliseconds, which a script of
/// thousands of short processes would feel.
const PREPARED_PROCESSES: usize = 4;

/// A process for the drain thread to read.
pub struct NewProcess {
    pub image: Arc<ProcessImage>,
    /// The process in the recording's task registry.
    pub task: Arc<ProcessEntry>,
    pub pool: BlockPool,
    pub began_ns: u64,
    /// The mode that the process records in.
    pub mode: Mode,
    /// For a process that the recorder attached to.
    pub presence: Option<Presence>,
}

/// What it takes to turn a segment into a [`NewProcess`].
#[derive(Clone)]
pub struct Admission {
    plan: Arc<TracePlan>,
    files: Arc<ModuleFiles>,
    registry: Arc<TaskRegistry>,
    sampling: Arc<Sampling>,
    symbolizer: Symbolizer,
    /// Starts to patch the code that a process has loaded. The reply says whether the process has stubs.
    patch_new_code: Arc<dyn Fn(u32) -> Receiver<bool> + Send + Sync>,
    /// How many processes have had blocks prepared.
    prepared: Arc<AtomicUsize>,
    has_admitted_any: Arc<AtomicBool>,
}

impl Admission {
    pub fn new(
        plan: Arc<TracePlan>,
        shared: &Shared,
        sampling: Arc<Sampling>,
        patch_new_code: impl Fn(u32) -> Receiver<bool> + Send + Sync + 'static,
    ) -> Self {
        Self {
            patch_new_code: Arc::new(patch_new_code),
            plan,
            files: shared.files.clone(),
            registry: shared.registry.clone(),
            sampling,
            symbolizer: shared.symbolizer.clone(),
            prepared: Arc::default(),
            has_admitted_any: Arc::default(),
        }
    }

    /// Opens the process's files, and brings back any hook calls that it has patched out.
    pub fn open(&self, segment: ProcessSegment) -> Arc<ProcessImage> {
        let image = Arc::new(ProcessImage::open(segment, self.files.clone()));
        image.open_new_modules();
        patching::undo_inherited(&image);
        image
    }

    /// Patches the process if it is waiting for that. Returns whether it may record anything.
    ///
    /// While the patcher works, this calls `work` repeatedly, until `work` returns `false`.
    fn patch_if_awaited(&self, image: &ProcessImage, mut work: impl FnMut() -> bool) -> bool {
        if image.control().awaits_patches.swap(0, SeqCst) == 0 {
            return true;
        }
        self.symbolizer.give_way();
        let reply = (self.patch_new_code)(image.pid);
        let has_stubs = loop {
            match reply.try_recv() {
                Err(TryRecvError::Empty) if work() => {}
                Ok(has_stubs) => break has_stubs,
                Err(_) => break reply.recv().unwrap_or(false),
            }
        };
        has_stubs || image.is_instrumented()
    }

    /// Gives the process its id in the recording, and starts it recording if it is dormant.
    pub fn admit(&self, image: Arc<ProcessImage>, presence: Option<Presence>) -> NewProcess {
        let mut pool = BlockPool::new(image.memory());
        let is_among_first = self.prepared.load(Relaxed) < PREPARED_PROCESSES;
        let mut blocks = 0..if is_among_first {
            self.plan.first_blocks()
        } else {
            0
        };
        let mut prepare_block = || {
            let prepare = |block| image.prepare_block(block, BLOCK_BYTES);
            (blocks
                .next()
                .map(|_| pool.add_unused(image.memory(), 1, prepare)))
            .is_some()
        };
        // The first process is likely to get stubs. Of the many that a script starts, few are.
        let is_first = !self.has_admitted_any.swap(true, Relaxed);
        if self.patch_if_awaited(&image, || is_first && prepare_block()) {
            self.prepared.fetch_add(1, Relaxed);
            while prepare_block() {}
        }
        self.sampling.catch_up();
        let control = image.control();
        let now_ns = clock::now_ns();
        let mut began_ns = now_ns;
        if presence.is_none() {
            began_ns = control.began_ns.load(Relaxed).min(now_ns);
        }
        let task = self
            .registry
            .process(Producer::Tracer, image.pid, image.command(), began_ns);

        let mut mode = Mode::unpack(control.mode.word.load(Relaxed));
        mode.epoch = 0;
        if mode.level > level::NORMAL {
            mode.level = self.plan.level_at(now_ns);
            control.mode.word.store(mode.pack(), SeqCst);
            began_ns = now_ns;
        }
        NewProcess {
            image,
            task,
            pool,
            began_ns,
            mode,
            presence,
        }
    }
}

/// The running acceptor thread.
pub struct Acceptor {
    pub new_processes: Receiver<NewProcess>,
    session: Arc<Session>,
    is_stopped: Arc<AtomicBool>,
    thread: Option<JoinHandle<()>>,
}

impl Acceptor {
    pub fn start(session: Arc<Session>, admission: Admission) -> std::io::Result<Self> {
        let (sender, new_processes) = channel();
        let is_stopped = Arc::new(AtomicBool::new(false));
        let inbox = InboxReader {
            session: session.clone(),
            admission,
            sender,
            is_stopped: is_stopped.clone(),
            images: FxHashMap::default(),
        };
        let thread = std::thread::Builder::new()
            .name("acceptor".into())
            .spawn(move || inbox.run())?;
        Ok(Self {
            new_processes,
            session,
            is_stopped,
            thread: Some(thread),
        })
    }

    /// Accepts what is still in the inbox, and ends the thread.
    pub fn stop(&mut self) {
        self.is_stopped.store(true, SeqCst);
        let doorbell = &self.session.shared().doorbell;
        doorbell.fetch_add(1, SeqCst);
        sys::futex_wake(doorbell);
        if let Some(thread) = self.thread.take() {
            thread.join().expect("the acceptor does not panic");
        }
    }
}

impl Drop for Acceptor {
    fn drop(&mut self) {
        self.stop();
    }
}

struct InboxReader {
    session: Arc<Session>,
    admission: Admission,
    sender: Sender<NewProcess>,
    is_stopped: Arc<AtomicBool>,
    /// The accepted processes, by the ids of their segments.
    images: FxHashMap<u32, Weak<ProcessImage>>,
}

impl InboxReader {
    fn run(mut self) {
        let session = self.session.clone();
        let shared = session.shared();
        loop {
            // Read before the inbox, so that a post during the scan ends the wait at once.
            let posts_seen = shared.doorbell.load(SeqCst);
            let is_last_scan = self.is_stopped.load(SeqCst);
            for slot in &shared.inbox {
                // A slot holds a segment id plus one, or zero if it is free.
                if let Some(segment_id) = slot.load(SeqCst).checked_sub(1) {
                    self.accept(segment_id);
                    slot.store(0, Release);
                    sys::futex_wake(slot);
                }
            }
            if is_last_scan {
                return;
            }
            sys::futex_wait(&shared.doorbell, posts_seen, IDLE_TIMEOUT);
        }
    }

    fn accept(&mut self, segment_id: u32) {
        // A process posts its segment again when it has published a module.
        if let Some(image) = self.images.get(&segment_id).and_then(Weak::upgrade) {
            image.open_new_modules();
            self.admission.patch_if_awaited(&image, || false);
            return;
        }
        let Ok(segment) = Segment::attach(segment_id) else {
            return;
        };
        let Some(header) = segment.view::<Header>() else {
            return;
        };
        if header.secret.load(Relaxed) != self.session.secret {
            return;
        }
        segment.release();
        if header.magic.load(Acquire) == SAMPLES_MAGIC {
            self.admission.sampling.register_timer(segment);
        } else if let Some(segment) = ProcessSegment::new(segment) {
            let image = self.admission.open(segment);
            if self.images.len() == self.images.capacity() {
                self.images.retain(|_, image| image.strong_count() > 0);
            }
            self.images.insert(segment_id, Arc::downgrade(&image));
            // Sending fails only once the recording has ended.
            let _ = self.sender.send(self.admission.admit(image, None));
            self.session.wake();
        }
    }
}
