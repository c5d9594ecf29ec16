//! The state that both producers of events, `tracing` and `sampling`, write a recording through.

use std::sync::Arc;

use taillight_builder::added_code::AddedCode;
use taillight_builder::builder::RecordingBuilder;
use taillight_builder::modules::ModuleFiles;
use taillight_builder::symbolizer::Symbolizer;
use taillight_builder::tasks::TaskRegistry;
use taillight_recording::Run;

/// What the tracer and the sampler share, so that a thread or a function has one id in both.
pub struct Shared {
    pub builder: Arc<RecordingBuilder>,
    /// Gives processes and threads their ids.
    pub registry: Arc<TaskRegistry>,
    /// The executables and libraries that have been opened.
    pub files: Arc<ModuleFiles>,
    /// The stubs and runtimes that have been put in processes.
    pub added_code: Arc<AddedCode>,
    /// Names addresses, on a background thread.
    pub symbolizer: Symbolizer,
    /// The recording's header, which has its settings.
    pub run: Run,
}
