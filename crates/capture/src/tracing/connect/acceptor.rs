//! The thread that accepts a target's new processes, rings and modules.
//!
//! A process posts the id of a shared memory segment in the session's inbox, and waits. The acceptor
//! maps the segment, hands it to the drain thread as a [`Registration`], and clears the inbox slot.
//!
//! This is a thread of its own because a ring can fill in the time that reading a symbol table takes.
//! The process waits meanwhile so that its files are opened while they still exist.
//!
//! A control block is the shared memory that holds one process's tracing state.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, Weak};
use std::time::Duration;

use rustc_hash::FxHashMap;
use taillight_builder::modules::ModuleFiles;
use taillight_builder::tasks::{ProcessEntry, Producer, TaskRegistry};
use taillight_builder::{clock, procfs};
use taillight_runtime::abi::{self, CONTROL_MAGIC, Header, RING_MAGIC, SAMPLES_MAGIC};

use super::image::ProcessImage;
use super::session::Session;
use crate::sampling::Sampling;
use crate::shared::Shared;
use crate::sys::{self, Segment};
use crate::tracing::plan::TracePlan;
use crate::tracing::ring::RingReader;

/// How often an idle acceptor checks whether the recording has ended.
const IDLE_TIMEOUT: Duration = Duration::from_secs(1);

/// Something new for the drain thread to read.
pub enum Registration {
    Process(NewProcess),
    Ring {
        /// The segment id of the control block of the ring's process.
        control_id: u32,
        reader: RingReader,
    },
}

/// A process that has just joined the session.
pub struct NewProcess {
    pub image: Arc<ProcessImage>,
    /// The process in the recording's task registry.
    pub task: Arc<ProcessEntry>,
    pub began_ns: u64,
    /// The trace [`abi::level`] that the process was told to start at.
    pub level: u32,
}

struct Acceptor {
    session: Arc<Session>,
    plan: Arc<TracePlan>,
    registrations: Sender<Registration>,
    /// The accepted processes, by the segment id of their control blocks.
    images: FxHashMap<u32, Weak<ProcessImage>>,
    files: Arc<ModuleFiles>,
    registry: Arc<TaskRegistry>,
    sampling: Arc<Sampling>,
    /// The recorder's CPU affinity mask.
    cpus: [u64; 16],
}

/// Starts the acceptor thread, which ends soon after every other reference to `plan` is dropped.
pub fn start(
    session: Arc<Session>,
    plan: Arc<TracePlan>,
    shared: &Shared,
    sampling: Arc<Sampling>,
) -> std::io::Result<Receiver<Registration>> {
    let (registrations, receiver) = channel();
    let acceptor = Acceptor {
        session,
        plan,
        registrations,
        images: FxHashMap::default(),
        files: shared.files.clone(),
        registry: shared.registry.clone(),
        sampling,
        cpus: sys::cpu_mask(),
    };
    std::thread::Builder::new()
        .name("acceptor".into())
        .spawn(move || acceptor.run())?;
    Ok(receiver)
}

impl Acceptor {
    fn run(mut self) {
        let session = self.session.clone();
        let shared = session.shared();
        while Arc::strong_count(&self.plan) > 1 {
            // Read before the inbox, so that a post during the scan ends the wait at once.
            let posts_seen = shared.doorbell.load(SeqCst);
            for slot in &shared.inbox {
                // A slot holds a segment id plus one, or zero if it is free.
                if let Some(segment_id) = slot.load(Acquire).checked_sub(1) {
                    if let Some(registration) = self.accept(segment_id) {
                        // Sending fails only once the recording has ended.
                        _ = self.registrations.send(registration);
                    }
                    slot.store(0, Release);
                    sys::futex_wake(slot);
                }
            }
            sys::futex_wait(&shared.doorbell, posts_seen, IDLE_TIMEOUT);
        }
    }

    /// Handles one posted segment. Returns `None` if the drain thread has no need to hear of it.
    fn accept(&mut self, segment_id: u32) -> Option<Registration> {
        // A process posts its control block again when it has published a module.
        if let Some(image) = self.images.get(&segment_id).and_then(Weak::upgrade) {
            image.open_new_modules(&self.files);
            return None;
        }
        let segment = Segment::attach(segment_id).ok()?;
        let header = segment.view::<Header>()?;
        if header.secret.load(Relaxed) != self.session.secret {
            return None;
        }
        match header.magic.load(Acquire) {
            CONTROL_MAGIC => {
                let process = self.accept_process(ProcessImage::new(segment)?);
                Some(Registration::Process(process))
            }
            RING_MAGIC => Some(Registration::Ring {
                control_id: segment.view::<abi::Ring>()?.control.load(Relaxed),
                reader: RingReader::new(segment)?,
            }),
            SAMPLES_MAGIC => {
                self.sampling.register_timer(segment);
                None
            }
            _ => None,
        }
    }

    fn accept_process(&mut self, image: ProcessImage) -> NewProcess {
        let began_ns = clock::now_ns();
        let level = self.plan.level_at(began_ns);
        self.write_settings(&image.control().settings, level);

        self.sampling.catch_up();
        let command = procfs::command(image.pid);
        let task = self
            .registry
            .process(Producer::Tracer, image.pid, command, began_ns);
        let image = Arc::new(image);
        self.images.retain(|_, image| image.strong_count() > 0);
        self.images
            .insert(image.segment.id(), Arc::downgrade(&image));
        NewProcess {
            image,
            task,
            began_ns,
            level,
        }
    }

    /// Tells a new process how to record.
    fn write_settings(&self, settings: &abi::Settings, level: u32) {
        let plan = &self.plan;
        settings
            .lossless
            .store(plan.settings.lossless.into(), Relaxed);
        settings
            .kernel_clock
            .store(plan.uses_kernel_clock.into(), Relaxed);
        settings.level.store(level, Relaxed);
        for (word, bits) in settings.cpus.iter().zip(self.cpus) {
            word.store(bits, Relaxed);
        }
        let readable = self.sampling.plan.readable_counters();
        for (counter, (sampler, event)) in settings.counters.iter().zip(readable) {
            let code = &event.codes[0];
            counter.sampler.store(sampler.0, Relaxed);
            counter.kind.store(code.kind, Relaxed);
            for (word, bits) in counter.config.iter().zip(code.config) {
                word.store(bits, Relaxed);
            }
            let modes = u32::from(event.user) | u32::from(event.kernel) << 1;
            counter.modes.store(modes, Relaxed);
        }
        // Stored last: a ring size other than zero tells the process that it is accepted.
        settings.ring_bytes.store(plan.ring_bytes(), Release);
    }
}
