//! The preloaded side.
//!
//! Whatever a hook can reach makes raw system calls, so it leaves `errno` alone and never enters
//! a function that the program may have replaced. It takes no lock and allocates nothing.

mod agent;
mod arch;
mod counters;
mod hook;
mod loader;
mod mailbox;
mod modules;
mod notes;
mod patch;
mod probe;
mod process;
mod session;
mod sites;
mod sys;
mod thread;
mod timer;
mod writer;

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    arch::trap()
}
