//! Lets new processes, rings and modules in.
//!
//! This has a thread of its own, because reading a symbol table takes long enough for a ring to fill.
//! The process that asked waits meanwhile, so its files are opened while they are still there.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, Weak};
use std::time::Duration;

use rustc_hash::FxHashMap;
use taillight_runtime::abi::{self, CONTROL_MAGIC, Header, RING_MAGIC, SAMPLES_MAGIC};

use super::image::Image;
use super::ring::RingReader;
use super::session::Session;
use super::tracer::Plan;
use crate::recorder::Shared;
use crate::sampling::Sampling;
use crate::sys::{self, Segment};
use taillight_builder::modules::ModuleFiles;
use taillight_builder::tasks::{ProcessEntry, Producer, TaskRegistry};
use taillight_builder::{clock, procfs};

pub enum Arrival {
    Process {
        image: Arc<Image>,
        member: Arc<ProcessEntry>,
        began_ns: u64,
        level: u32,
    },
    /// With the id of its process's control segment.
    Ring(u32, RingReader),
}

struct Doorman {
    session: Arc<Session>,
    plan: Arc<Plan>,
    arrivals: Sender<Arrival>,
    images: FxHashMap<u32, Weak<Image>>,
    files: Arc<ModuleFiles>,
    registry: Arc<TaskRegistry>,
    sampling: Arc<Sampling>,
    cpus: [u64; 16],
}

/// The thread ends soon after `plan` has no other holder.
pub fn start(
    session: Arc<Session>,
    plan: Arc<Plan>,
    shared: &Shared,
    sampling: Arc<Sampling>,
) -> std::io::Result<Receiver<Arrival>> {
    let (arrivals, receiver) = channel();
    let doorman = Doorman {
        session,
        plan,
        arrivals,
        images: FxHashMap::default(),
        files: shared.files.clone(),
        registry: shared.registry.clone(),
        sampling,
        cpus: sys::cpus(),
    };
    std::thread::Builder::new()
        .name("doorman".into())
        .spawn(move || doorman.serve())?;
    Ok(receiver)
}

impl Doorman {
    fn serve(mut self) {
        let session = self.session.clone();
        let shared = session.shared();
        while Arc::strong_count(&self.plan) > 1 {
            let rung = shared.doorbell.load(SeqCst);
            for slot in &shared.inbox {
                if let Some(id) = slot.load(Acquire).checked_sub(1) {
                    self.admit(id);
                    slot.store(0, Release);
                    sys::wake(slot);
                }
            }
            sys::wait(&shared.doorbell, rung, Duration::from_secs(1));
        }
    }

    fn admit(&mut self, id: u32) -> Option<()> {
        if let Some(image) = self.images.get(&id).and_then(Weak::upgrade) {
            image.open_modules(&self.files);
            return Some(());
        }
        let segment = Segment::attach(id).ok()?;
        let header = segment
            .view::<Header>()
            .filter(|header| header.secret.load(Relaxed) == self.session.secret)?;
        let arrival = match header.magic.load(Acquire) {
            CONTROL_MAGIC => self.admit_process(Image::new(segment)?),
            RING_MAGIC => Arrival::Ring(
                segment.view::<abi::Ring>()?.control.load(Relaxed),
                RingReader::new(segment)?,
            ),
            SAMPLES_MAGIC => {
                self.sampling.admit(segment);
                return None;
            }
            _ => return None,
        };
        self.arrivals.send(arrival).ok()
    }

    fn admit_process(&mut self, image: Image) -> Arrival {
        let began_ns = clock::now_ns();
        let level = self.plan.level_at(began_ns);
        let settings = &image.control().settings;
        settings
            .lossless
            .store(self.plan.settings.lossless.into(), Relaxed);
        settings
            .kernel_clock
            .store(self.plan.kernel_clock.into(), Relaxed);
        settings.level.store(level, Relaxed);
        settings
            .cpus
            .iter()
            .zip(self.cpus)
            .for_each(|(word, bits)| word.store(bits, Relaxed));
        for (counter, (sampler, event)) in settings
            .counters
            .iter()
            .zip(self.sampling.plan.readable_counters())
        {
            counter.sampler.store(sampler.0, Relaxed);
            counter.kind.store(event.codes[0].kind, Relaxed);
            counter
                .config
                .iter()
                .zip(event.codes[0].config)
                .for_each(|(word, bits)| word.store(bits, Relaxed));
            counter.modes.store(
                u32::from(event.user) | u32::from(event.kernel) << 1,
                Relaxed,
            );
        }
        settings.ring_bytes.store(self.plan.ring_bytes(), Release);

        self.sampling.catch_up();
        let member = self.registry.process(
            Producer::Tracer,
            image.pid,
            procfs::command(image.pid),
            began_ns,
        );
        let image = Arc::new(image);
        self.images.retain(|_, image| image.strong_count() > 0);
        self.images
            .insert(image.segment.id(), Arc::downgrade(&image));
        Arrival::Process {
            image,
            member,
            began_ns,
            level,
        }
    }
}
