//! Programs that are run to start another.

use std::path::Path;

const LAUNCHERS: &[&str] = &[
    "bash",
    "busybox",
    "chroot",
    "chrt",
    "dash",
    "env",
    "flock",
    "ionice",
    "ksh",
    "make",
    "mpiexec",
    "mpiexec.hydra",
    "mpirun",
    "nice",
    "ninja",
    "nohup",
    "nsenter",
    "numactl",
    "orterun",
    "prlimit",
    "prterun",
    "runuser",
    "setarch",
    "setpriv",
    "setsid",
    "sh",
    "srun",
    "stdbuf",
    "su",
    "sudo",
    "taskset",
    "time",
    "timeout",
    "unshare",
    "xargs",
    "zsh",
];

pub fn is_launcher(program: impl AsRef<Path>) -> bool {
    let name = program.as_ref().file_name().and_then(|name| name.to_str());
    name.is_some_and(|name| LAUNCHERS.contains(&name))
}
