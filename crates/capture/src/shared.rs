//! The state that both producers of events, `tracing` and `sampling`, write a recording through.

use std::sync::{Arc, Mutex};

use rustc_hash::FxHashMap;
use taillight_builder::added_code::AddedCode;
use taillight_builder::address_space::AddressSpace;
use taillight_builder::builder::RecordingBuilder;
use taillight_builder::modules::ModuleFiles;
use taillight_builder::stacks::StackInterner;
use taillight_builder::symbolizer::Symbolizer;
use taillight_builder::tasks::TaskRegistry;
use taillight_recording::Run;

/// The address space of each patched process, by pid.
pub type PatchedCode = Arc<Mutex<FxHashMap<u32, AddressSpace>>>;

/// What the tracer and the sampler share, so that a thread or a function has one id in both.
pub struct Shared {
    pub builder: Arc<RecordingBuilder>,
    /// Gives processes and threads their ids.
    pub registry: Arc<TaskRegistry>,
    /// The executables and libraries that have been opened.
    pub files: Arc<ModuleFiles>,
    /// The stubs and runtimes that have been put in processes.
    pub added_code: Arc<AddedCode>,
    /// The code of each patched process, by pid, as the patcher last saw it. A short process may have
    /// ended by the time that its waits are unwound.
    pub patched_code: PatchedCode,
    /// Gives stacks their ids.
    pub stacks: Arc<Mutex<StackInterner>>,
    /// Names addresses, on a background thread.
    pub symbolizer: Symbolizer,
    /// The recording's header, which has its settings.
    pub run: Run,
}

impl Shared {
    pub fn new(
        builder: Arc<RecordingBuilder>,
        files: Arc<ModuleFiles>,
        symbolizer: Symbolizer,
        run: Run,
    ) -> Self {
        Self {
            registry: TaskRegistry::new(builder.clone()),
            stacks: Arc::new(Mutex::new(StackInterner::new(
                builder.clone(),
                symbolizer.clone(),
            ))),
            added_code: Arc::default(),
            patched_code: Arc::default(),
            builder,
            files,
            symbolizer,
            run,
        }
    }
}
