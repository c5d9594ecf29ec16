//! Finds out whether this user may open a perf event, and what to do if not.

use std::io;

use taillight_perf::{Machine, Request, Start};

use crate::sys;

/// To `perf_event_open`, tid 0 means the calling thread.
pub const THIS_THREAD: u32 = 0;

/// Opens `request` on the calling thread and on the first of `cpus` that suits it, and closes it again.
pub fn try_open(request: &Request, cpus: &[u32]) -> io::Result<()> {
    let Some(&cpu) = cpus.iter().find(|&&cpu| request.suits(cpu)) else {
        return Err(io::ErrorKind::NotFound.into());
    };
    request.open(THIS_THREAD, cpu, Start::Later).map(drop)
}

/// The command that allows perf events on a machine that denies them.
pub fn remedy_for_denial(machine: &Machine) -> &'static str {
    if machine.perf_event_paranoid() > Some(2) && sys::effective_uid() != 0 {
        "sudo sysctl kernel.perf_event_paranoid=2"
    } else {
        // The sysctl is not the cause, so a container's seccomp filter most likely is.
        "docker run --cap-add PERFMON"
    }
}
