//! Trims a plan that would cost too much on many CPUs, or take too many descriptors.

use taillight_builder::procfs;
use taillight_recording::Role;

use super::plan::Plan;
use crate::sys;

/// Each thread carries every event once for each CPU. The kernel walks them all at each context switch,
/// and copies them for each new thread.
const MAX_EVENTS_PER_THREAD: usize = 512;
/// Descriptors that the recorder needs for all else, such as its files and the modules that it reads.
const SPARE_DESCRIPTORS: usize = 256;
/// The sources that a recording can do without, the least useful first. They are the last in the plan.
const OPTIONAL_ROLES: [Role; 4] = [Role::Wakes, Role::Switches, Role::FaultEnds, Role::Faults];

/// Drops optional sources until the plan fits, or has none left. Returns what to tell the user, if it did.
///
/// Attaching to `pids` takes a descriptor for each event, thread and CPU.
pub fn drop_optional_sources(plan: &mut Plan, pids: &[u32]) -> Option<String> {
    let threads: usize = pids.iter().map(|&pid| procfs::threads(pid).len()).sum();
    let limit = sys::descriptor_limit().current.unwrap_or(u64::MAX);
    drop_until_fit(plan, threads, limit as usize)
}

fn drop_until_fit(
    plan: &mut Plan,
    attached_threads: usize,
    descriptor_limit: usize,
) -> Option<String> {
    let cpus = plan.cpus.len();
    let events = |plan: &Plan| {
        let sources = plan.sources.iter();
        sources.filter(|source| source.request.is_some()).count() * cpus
    };
    // The side band may need an event of its own.
    let descriptors = |plan: &Plan| (events(plan) + cpus) * attached_threads + SPARE_DESCRIPTORS;
    let lacks_descriptors =
        |plan: &Plan| attached_threads > 0 && descriptors(plan) > descriptor_limit;
    let cause = if lacks_descriptors(plan) {
        let needed = descriptors(plan);
        format!(
            "all events for {attached_threads} threads take {needed} descriptors, and `ulimit -Hn` allows {descriptor_limit}"
        )
    } else {
        format!(
            "all events on {cpus} CPUs would slow each context switch. A cpuset of fewer CPUs allows them, as from `systemd-run --scope -p AllowedCPUs=0-31`"
        )
    };
    let planned = plan.sources.len();
    for role in OPTIONAL_ROLES {
        if lacks_descriptors(plan) || events(plan) > MAX_EVENTS_PER_THREAD {
            plan.sources.retain(|source| source.definition.role != role);
        }
    }
    (plan.sources.len() < planned).then(|| {
        format!("`taillight why` will know less of wakers, sleeps and page faults, because {cause}")
    })
}

#[cfg(test)]
mod tests {
    use taillight_perf::{Contents, Request};
    use taillight_recording::{CallGraph, Sampler};

    use super::super::plan::{Purpose, Source};
    use super::*;

    /// The plan of root, on that many CPUs.
    fn plan(cpus: u32) -> Plan {
        use Role::{Counter, FaultEnds, Faults, Profile, Switches, Wakes};
        let source = |role| Source {
            definition: Sampler {
                role,
                ..Sampler::default()
            },
            request: Some(Request::dummy(Contents::Address)),
            purpose: Purpose::Sample,
        };
        let roles = [
            Profile, Counter, Faults, FaultEnds, FaultEnds, Switches, Wakes,
        ];
        Plan {
            sources: roles.map(source).into(),
            has_perf: true,
            cpus: (0..cpus).collect(),
            timer: None,
            bytes_per_second: 0,
            call_graph: CallGraph::Dwarf,
            stacks_are_cut_to_fit: false,
            warnings: Vec::new(),
            uprobe_keep_alive: None,
            tracefs: None,
        }
    }

    #[test]
    fn a_larger_machine_gets_fewer_events_and_always_the_profile() {
        for (cpus, kept) in [(64, 7), (96, 5), (128, 3), (256, 2), (1024, 2)] {
            let mut plan = plan(cpus);
            let advice = drop_until_fit(&mut plan, 0, 1024);
            assert_eq!(plan.sources.len(), kept, "{cpus}");
            assert_eq!(advice.is_some_and(|text| text.contains("cpuset")), kept < 7);
        }
    }
}
