//! Chooses the CPUs to open perf events on. Each costs locked memory, descriptors, and time at every
//! context switch.
//!
//! A program may widen the affinity that it starts with, as DPDK does to reach isolated CPUs. So the
//! choice goes by the cpuset, which it cannot leave. Only an MPI rank is taken to stay where its launcher
//! has bound it, since a node has a recorder for each rank.

use std::collections::BTreeSet;

use taillight_builder::procfs;
use taillight_perf::Machine;

use crate::{Options, sys};

/// The CPUs that the target may use, in ascending order. `pids` are the processes to attach to, if any.
pub fn usable_by_target(options: &Options, pids: &[u32], machine: &Machine) -> Vec<u32> {
    let own_affinity = sys::cpu_numbers();
    let mut cpus = BTreeSet::new();
    if pids.is_empty() {
        if options.rank.is_none() || own_affinity.is_empty() {
            cpus.extend(allowed_by_cpuset(machine, std::process::id()));
        }
        cpus.extend(own_affinity);
    }
    for &pid in pids {
        cpus.extend(allowed_by_cpuset(machine, pid));
        // A thread may be in a cgroup of its own.
        cpus.extend(
            procfs::threads(pid)
                .into_iter()
                .filter_map(sys::affinity)
                .flatten(),
        );
    }
    Vec::from_iter(cpus)
}

fn allowed_by_cpuset(machine: &Machine, pid: u32) -> Vec<u32> {
    machine
        .cpuset_cpus(pid)
        .unwrap_or_else(|| machine.online_cpus())
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn a_cpuset_of_either_version_narrows_the_online_cpus() {
        let root = tempfile::tempdir().unwrap();
        for (path, text) in [
            ("sys/devices/system/cpu/online", "0-3\n"),
            ("proc/1/cpuset", "/pod\n"),
            ("sys/fs/cgroup/pod/cpuset.cpus.effective", "1,3\n"),
            ("proc/2/cpuset", "/slurm/job\n"),
            (
                "sys/fs/cgroup/cpuset/slurm/job/cpuset.effective_cpus",
                "2-3\n",
            ),
        ] {
            let path = root.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        let machine = Machine::at(root.path());
        assert_eq!(allowed_by_cpuset(&machine, 1), [1, 3]);
        assert_eq!(allowed_by_cpuset(&machine, 2), [2, 3]);
        assert_eq!(allowed_by_cpuset(&machine, 3), [0, 1, 2, 3]);
    }
}
