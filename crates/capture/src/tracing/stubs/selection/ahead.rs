//! Plans a program and assembles its stubs while the recorder and the program are still starting.

use std::ffi::OsStr;
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;

use taillight_builder::builder::lock;
use taillight_builder::modules::{ModuleFile, ModuleFiles};

use super::Selection;
use crate::launchers::is_launcher;
use crate::named_functions;
use crate::tracing::stubs::assembly::{self, Stubs, StubsPlan};
use crate::tracing::stubs::free_space;
use crate::tracing::stubs::policy::Scope;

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
        // If no thread can be started, the patcher's thread does this work when it needs the result.
        *lock(&self.0) = (builder.spawn(assemble).ok()).map(|thread| Work { program, thread });
    }

    /// Waits for the thread, if it is working on `plan`'s file. Returns its stubs, unless they are for
    /// other functions or another address than `plan` has.
    pub fn take(&self, plan: &StubsPlan) -> Option<Stubs> {
        let work = lock(&self.0).take_if(|work| work.program.stamp == plan.file.file.stamp)?;
        let stubs = work.thread.join().expect("the planner does not panic")?;
        stubs.are_for(plan).then_some(stubs)
    }
}

impl Selection {
    /// Starts to make the stubs of a program that is about to start.
    pub fn assemble_ahead(self: &Arc<Self>, program: &OsStr, files: &Arc<ModuleFiles>) {
        if let Ok(path) = which::which(program)
            && let Some(file) = named_functions::open(&path, files)
        {
            if !is_launcher(&file.path) {
                self.plan_c_library_ahead(files);
            }
            let selection = self.clone();
            (self.ahead).start(file.clone(), move || selection.likeliest_stubs(&file));
        }
    }

    /// Starts to plan the recorder's own C library, which is likely to be the program's too.
    fn plan_c_library_ahead(self: &Arc<Self>, files: &Arc<ModuleFiles>) {
        let selection = self.clone();
        let files = files.clone();
        let plan = move || {
            let loaded = taillight_builder::address_space::files_of(std::process::id(), &files);
            for file in loaded.iter().filter(|file| file.has_name_starting("libc.")) {
                let _ = selection.catalog.plan(file);
            }
        };
        // If no thread can be started, the patcher's thread does this work when it needs the result.
        let _ = std::thread::Builder::new()
            .name("planner".into())
            .spawn(plan);
    }

    /// The stubs for all of `program`, at the place that is likeliest to be free. They read no counters.
    fn likeliest_stubs(&self, program: &Arc<ModuleFile>) -> Option<Stubs> {
        if is_launcher(&program.path) || program.calls_hooks() {
            return None;
        }
        let planned = self.catalog.plan(program).ok()?;
        if let Ok(binary) = &program.binary {
            binary.load_symbols();
        }
        let mut functions = self.functions(&planned, Scope::Whole, &self.kept_in(program));
        functions.extend(planned.system_calls());
        let bytes = assembly::max_area_bytes(&planned, &functions);
        let plan = StubsPlan {
            file: &planned,
            functions: &functions,
            address: free_space::just_under(planned.code.extent.start, bytes),
            flags_of: &|function, role| self.flags(function, role, false),
        };
        Stubs::assemble(&plan).ok()
    }
}
