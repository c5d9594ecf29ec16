//! Times the functions of code that has no compiler hooks, by patching them to jump to stubs.
//!
//! A thread of its own does the work, through ptrace and `/proc/PID/mem`. All that it needs to know of a
//! process is in that process's memory. So it treats alike a process that it has patched, a forked
//! child of one, and one that a killed recorder left patched.
//!
//! Terms:
//! - A stub is the code that a patched function jumps to. It calls the runtime's hook, and runs the
//!   instructions that the jump displaced.
//! - An area is the memory, in one process, that holds stubs for one file and their unwind information.
//! - A site is one place in a stub that calls the hook.
//! - A file's plan says where each of its functions and system calls can be patched.
//! - A stop is a time in which the recorder holds a process's threads through ptrace.
//! - To remove a function is to undo its patch, because it is too hot even to count.
//!
//! Each part uses only the parts below it:
//!
//! | Part | Job |
//! | --- | --- |
//! | `service` | The thread, and the requests that it takes |
//! | `patcher`, `outcomes` | Serves each request for one process, and reports what was left alone |
//! | `process` | Adds areas to a process, and patches and restores their functions |
//! | `context` | What all processes share |
//! | `policy`, `selection`, `named_value` | Which files to patch, which of their functions, and what those read |
//! | `runtime`, `runtime_image` | Finds the runtime in a process, or injects it |
//! | `rewrite` | Rewrites code while its threads are stopped |
//! | `area`, `eh_frame` | Places stubs in a process, with their unwind information |
//! | `assembly`, `hook_code`, `header` | Assembles the stubs of one file's functions |
//! | `free_space`, `memory` | Where an area can go, and the way to a process's memory |
//! | `catalog`, `code_file`, `plan_cache` | Each file's plan, and the numbers of its sites |

mod area;
mod assembly;
mod catalog;
mod code_file;
mod context;
mod eh_frame;
mod error;
mod free_space;
mod header;
mod hook_code;
mod memory;
mod named_value;
mod outcomes;
mod patcher;
mod plan_cache;
mod policy;
mod process;
mod rewrite;
mod runtime;
mod runtime_image;
mod selection;
mod service;

pub use catalog::{SiteRole, StubFunction};
pub use context::Stop;
pub use selection::{ProbeSupport, Selection};
pub use service::{PatchService, Requests};
