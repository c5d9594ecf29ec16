//! Finds out whether this user may open a perf event, and suggests a command that would allow it.

use std::io;

use taillight_perf::{Machine, Request, Start};

/// To `perf_event_open`, tid 0 means the calling thread.
pub const THIS_THREAD: u32 = 0;

/// Tests for permission: opens the event of `request`, disabled, on the calling thread, and closes it.
///
/// Uses the first of `cpus` on which the event exists, since the cores of a hybrid processor have
/// different PMUs. Fails with `NotFound` if the event exists on none of `cpus`.
pub fn try_open(request: &Request, cpus: &[u32]) -> io::Result<()> {
    let Some(&cpu) = cpus.iter().find(|&&cpu| request.exists_on_cpu(cpu)) else {
        return Err(io::ErrorKind::NotFound.into());
    };
    request.open(THIS_THREAD, cpu, Start::Later).map(drop)
}

/// The shell command to suggest to a user who has been denied perf events.
pub fn remedy_for_denial(machine: &Machine) -> &'static str {
    // Above 2, Debian's and Ubuntu's kernels ask for CAP_SYS_ADMIN, which root in a container lacks.
    // CAP_PERFMON does not help then.
    if machine.perf_event_paranoid() > Some(2) {
        "sudo sysctl kernel.perf_event_paranoid=2"
    } else {
        // The sysctl is not the cause, so a container's seccomp filter most likely is.
        "docker run --cap-add PERFMON"
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_capability_is_suggested_only_where_the_sysctl_lets_it_work() {
        let root = tempfile::tempdir().unwrap();
        let folder = root.path().join("proc/sys/kernel");
        std::fs::create_dir_all(&folder).unwrap();
        for (level, remedy) in [("2", "PERFMON"), ("3", "sysctl"), ("4", "sysctl")] {
            std::fs::write(folder.join("perf_event_paranoid"), level).unwrap();
            assert!(remedy_for_denial(&Machine::at(root.path())).contains(remedy));
        }
    }
}
