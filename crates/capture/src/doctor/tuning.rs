//! `taillight doctor`'s checks of the kernel settings that add noise to a low-latency program.
//!
//! Each check reads /proc and /sys through a [`Machine`], so tests can supply files of their own.

use taillight_perf::{Machine, cpu_list};

use super::finding::Finding;

const CPUS: &str = "sys/devices/system/cpu";

pub fn findings(machine: &Machine) -> Vec<Finding> {
    vec![
        governor(machine),
        isolation(machine),
        interrupts(machine),
        numa(machine),
        huge_pages(machine),
    ]
}

/// The CPUs of `isolcpus=`, as the kernel lists them: "2-3", or empty.
fn isolated_cpus(machine: &Machine) -> String {
    machine
        .read(&format!("{CPUS}/isolated"))
        .unwrap_or_default()
}

fn governor(machine: &Machine) -> Finding {
    let governors: Vec<_> = machine
        .online_cpus()
        .iter()
        .filter_map(|cpu| machine.read(&format!("{CPUS}/cpu{cpu}/cpufreq/scaling_governor")))
        .collect();
    match governors.iter().find(|name| *name != "performance") {
        Some(name) => Finding::limited(
            "governor",
            format!("it is {name}, so speed varies with load"),
            "sudo cpupower frequency-set -g performance",
        ),
        None if governors.is_empty() => {
            Finding::unknown("governor", "the kernel does not control the frequency here")
        }
        None => Finding::good("governor", "every CPU is set to performance"),
    }
}

fn isolation(machine: &Machine) -> Finding {
    let list = isolated_cpus(machine);
    if !list.is_empty() {
        return Finding::good(
            "isolated cores",
            format!("the scheduler leaves CPUs {list} alone"),
        );
    }
    let last = machine.online_cpus().last().copied().unwrap_or(1);
    let remedy = format!(
        "echo 'GRUB_CMDLINE_LINUX=\"$GRUB_CMDLINE_LINUX isolcpus={last} nohz_full={last}\"' | sudo tee -a /etc/default/grub && sudo update-grub  # then reboot"
    );
    Finding::limited(
        "isolated cores",
        "there are none, so other tasks can preempt any thread",
        remedy,
    )
}

/// Checks that no interrupt lands on the CPUs where a low-latency program would run: the isolated
/// ones, or else the last one.
fn interrupts(machine: &Machine) -> Finding {
    let online = machine.online_cpus();
    let mut quiet_cpus = cpu_list(&isolated_cpus(machine));
    if quiet_cpus.is_empty() {
        quiet_cpus.extend(online.last());
    }
    let other_cpus: Vec<_> = online
        .into_iter()
        .filter(|cpu| !quiet_cpus.contains(cpu))
        .collect();
    let affinities: Vec<_> = machine
        .list("proc/irq")
        .iter()
        .filter_map(|irq| machine.read(&format!("proc/irq/{irq}/smp_affinity_list")))
        .collect();
    if affinities.is_empty() || other_cpus.is_empty() {
        return Finding::unknown(
            "IRQ affinity",
            "no interrupt can be seen, or moved to another CPU",
        );
    }
    let disturbing = affinities
        .iter()
        .filter(|affinity| {
            cpu_list(affinity)
                .iter()
                .any(|cpu| quiet_cpus.contains(cpu))
        })
        .count();
    let quiet = comma_separated(&quiet_cpus);
    if disturbing == 0 {
        return Finding::good("IRQ affinity", format!("no device interrupts CPU {quiet}"));
    }
    Finding::limited(
        "IRQ affinity",
        format!(
            "{disturbing} of {} interrupts may land on CPU {quiet}",
            affinities.len()
        ),
        format!(
            "echo {} | sudo tee /proc/irq/*/smp_affinity_list",
            comma_separated(&other_cpus)
        ),
    )
}

fn comma_separated(cpus: &[u32]) -> String {
    let numbers: Vec<_> = cpus.iter().map(u32::to_string).collect();
    numbers.join(",")
}

fn numa(machine: &Machine) -> Finding {
    let online_nodes = machine.read("sys/devices/system/node/online");
    // Nodes are listed in the same syntax as CPUs.
    match cpu_list(&online_nodes.unwrap_or_default()).len() {
        0 | 1 => Finding::good("NUMA", "all memory is on one node"),
        nodes if machine.number("proc/sys/kernel/numa_balancing") > Some(0) => Finding::limited(
            "NUMA",
            format!("there are {nodes} nodes, and balancing between them causes page faults"),
            "sudo sysctl kernel.numa_balancing=0",
        ),
        nodes => Finding::good(
            "NUMA",
            format!(
                "there are {nodes} nodes, without balancing. `numactl -N 0 -m 0 COMMAND` keeps a program on one"
            ),
        ),
    }
}

fn huge_pages(machine: &Machine) -> Finding {
    const TRANSPARENT: &str = "sys/kernel/mm/transparent_hugepage";
    let sizes = machine.list("sys/kernel/mm/hugepages");
    let reserved: i64 = sizes
        .iter()
        .filter_map(|size| machine.number(&format!("sys/kernel/mm/hugepages/{size}/nr_hugepages")))
        .sum();
    if machine
        .read(&format!("{TRANSPARENT}/enabled"))
        .is_some_and(|modes| modes.contains("[always]"))
    {
        let finding = format!(
            "{reserved} are reserved, and transparent ones are always on, so one page fault can take milliseconds"
        );
        Finding::limited(
            "huge pages",
            finding,
            format!("echo madvise | sudo tee /{TRANSPARENT}/enabled"),
        )
    } else if reserved == 0 {
        Finding::limited(
            "huge pages",
            "none are reserved, and DPDK and accelerator libraries want some",
            "sudo sysctl vm.nr_hugepages=512",
        )
    } else {
        Finding::good("huge pages", format!("{reserved} are reserved"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The remedy of each check, on a machine with four CPUs, two nodes, and these paths and contents.
    fn remedies(files: &[(&str, &str)]) -> Vec<Option<String>> {
        let root = tempfile::tempdir().unwrap();
        for (path, text) in [
            ("sys/devices/system/cpu/online", "0-3"),
            ("sys/devices/system/node/online", "0-1"),
        ]
        .iter()
        .chain(files)
        {
            let path = root.path().join(path);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, text).unwrap();
        }
        findings(&Machine::at(root.path()))
            .into_iter()
            .map(|finding| finding.remedy)
            .collect()
    }

    #[test]
    fn a_tuned_machine_needs_nothing_and_an_untuned_one_gets_each_command() {
        let paths = [
            "sys/devices/system/cpu/cpu2/cpufreq/scaling_governor",
            "sys/devices/system/cpu/isolated",
            "proc/irq/24/smp_affinity_list",
            "proc/sys/kernel/numa_balancing",
            "sys/kernel/mm/hugepages/hugepages-2048kB/nr_hugepages",
        ];
        let with =
            |texts: [&'static str; 5]| remedies(&paths.into_iter().zip(texts).collect::<Vec<_>>());
        assert_eq!(
            with(["performance", "2-3", "0-1", "0", "64"]),
            [None, None, None, None, None]
        );
        let commands = [
            "-g performance",
            "isolcpus=3",
            "echo 0,1,2 |",
            "numa_balancing=0",
            "nr_hugepages",
        ];
        for (remedy, command) in with(["powersave", "", "0-3", "1", "0"])
            .into_iter()
            .zip(commands)
        {
            assert!(remedy.unwrap().contains(command), "{command}");
        }
    }
}
