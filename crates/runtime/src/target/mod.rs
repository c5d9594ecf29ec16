//! The side in the target. It is preloaded, or else the recorder injects it and it calls no C library.
//!
//! A process connects to the recorder when it starts, forks, or loads its first instrumented module.
//! After that a hook only writes to shared memory. It takes no lock, allocates nothing, never enters
//! a function that the program may have replaced, and needs under 1 kB of stack. The runtime adds no
//! thread, and changes no code.

mod arch;
mod counters;
mod hook;
mod limits;
mod loaded;
mod loader;
mod modules;
mod notes;
mod pool;
mod probe;
mod process;
mod seccomp;
mod segment;
mod session;
mod signal_stack;
mod sites;
mod status;
mod stubs;
mod sys;
mod system_calls;
mod thread;
mod thread_table;
mod timer;
mod unwind;
mod values;
mod wait_stack;
mod writer;

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    arch::trap()
}
