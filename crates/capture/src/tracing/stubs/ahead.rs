//! Plans a program and assembles its stubs while the recorder and the program are still starting.

use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;

use taillight_builder::builder::lock;
use taillight_builder::modules::ModuleFile;

use super::assembly::{Stubs, StubsPlan};

struct Work {
    program: Arc<ModuleFile>,
    thread: JoinHandle<Option<Stubs>>,
}

/// The stubs of at most one program, made on a thread of their own.
#[derive(Default)]
pub struct StubsAhead(Mutex<Option<Work>>);

impl StubsAhead {
    pub fn start(
        &self,
        program: Arc<ModuleFile>,
        assemble: impl FnOnce() -> Option<Stubs> + Send + 'static,
    ) {
        let builder = std::thread::Builder::new().name("planner".into());
        // Without the thread, the patcher's own does the same.
        *lock(&self.0) = (builder.spawn(assemble).ok()).map(|thread| Work { program, thread });
    }

    /// Waits for the stubs, if they are of `plan`'s file. Returns them if they turn out to be `plan`'s.
    pub fn take(&self, plan: &StubsPlan) -> Option<Stubs> {
        let work = lock(&self.0).take_if(|work| work.program.stamp == plan.file.file.stamp)?;
        let stubs = work.thread.join().expect("the planner does not panic")?;
        stubs.are_for(plan).then_some(stubs)
    }
}
