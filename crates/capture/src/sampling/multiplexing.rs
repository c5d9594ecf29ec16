//! Finds the events that had to share a hardware counter, whose counts must be scaled up.

use rustc_hash::FxHashMap;
use taillight_builder::builder::RecordingBuilder;
use taillight_perf::Times;
use taillight_recording::Definition;

use super::perf_events::PerfEvents;
use super::plan::{Plan, Source};

/// An event that counted for less than this share of the time is reported.
const MIN_SHARE: f64 = 0.99;

/// The times of one open event.
pub struct EventTimes {
    /// The tid that the event was opened on.
    pub opened_on: u32,
    pub cpu: u32,
    pub times: Times,
}

/// How much of the target's CPU time a source counted.
#[derive(Debug, PartialEq)]
struct Shares {
    /// The share that the target ran on CPUs which have the event. A hybrid processor's may not all.
    on_its_cpus: f64,
    /// The share of that in which the event had a counter.
    with_a_counter: f64,
}

fn running_ns<'a>(events: impl IntoIterator<Item = &'a EventTimes>) -> f64 {
    let each = events.into_iter().map(|event| event.times.running_ns);
    each.sum::<u64>() as f64
}

/// A thread's events, one for each CPU, are enabled together, so the longest time stands for all.
fn enabled_ns(events: &[EventTimes]) -> f64 {
    let mut by_thread: FxHashMap<u32, u64> = FxHashMap::default();
    for event in events {
        let enabled_ns = by_thread.entry(event.opened_on).or_default();
        *enabled_ns = event.times.enabled_ns.max(*enabled_ns);
    }
    by_thread.values().sum::<u64>() as f64
}

impl Shares {
    /// `software` holds the events of a source that needs no counter. They tell where the target ran.
    fn of(events: &[EventTimes], software: &[EventTimes]) -> Self {
        let ratio = |part: f64, whole: f64| if whole > 0.0 { part / whole } else { 1.0 };
        let cpus = std::collections::BTreeSet::from_iter(events.iter().map(|event| event.cpu));
        let on_its_cpus = ratio(
            running_ns(software.iter().filter(|event| cpus.contains(&event.cpu))),
            running_ns(software),
        );
        // The kernel's enabled time may lack some of what inheriting threads ran on other CPUs. A software
        // event always runs, so it shows when that has happened, and then gives the time.
        let wanted_ns = if enabled_ns(software) < MIN_SHARE * running_ns(software) {
            running_ns(software)
        } else {
            enabled_ns(events)
        };
        Self {
            on_its_cpus,
            with_a_counter: ratio(running_ns(events), wanted_ns * on_its_cpus),
        }
    }
}

/// Warns of each event that did not count all the time, and records the share of one that was multiplexed.
pub fn report(builder: &RecordingBuilder, plan: &Plan, events: &PerfEvents) {
    // An event that the kernel counts in software, such as page faults, needs no counter.
    let is_software = |source: &Source| {
        let request = source.request.as_ref();
        request.is_some_and(|request| request.event.is_occurrence())
    };
    let software = match plan.sources.iter().find(|source| is_software(source)) {
        Some(source) => events.times(source.definition.id),
        None => Vec::new(),
    };
    for source in &plan.sources {
        if source.request.is_none() || source.definition.is_clock || is_software(source) {
            continue;
        }
        let event = &source.definition.event;
        let shares = Shares::of(&events.times(source.definition.id), &software);
        if shares.on_its_cpus < MIN_SHARE {
            builder.advise(format!(
                "{event} exists on only some of the cores, where the program ran {:.0}% of the time. The rest is not counted",
                100.0 * shares.on_its_cpus
            ));
        }
        if shares.with_a_counter < MIN_SHARE {
            builder.advise(format!(
                "{event} shared a counter, and had it {:.0}% of the time. Its counts are scaled up to match",
                100.0 * shares.with_a_counter
            ));
            let mut definition = source.definition.clone();
            definition.running = Some(shares.with_a_counter);
            if shares.with_a_counter == 0.0 {
                definition.missing = Some("it never got a counter".into());
            }
            builder.define(Definition::Sampler(definition));
        }
    }
}

#[cfg(test)]
mod tests {
    use taillight_perf::{Contents, Event, Machine, Rate, Request, Start};

    use super::*;

    /// One thread's events, on CPUs from 0 up.
    fn on_cpus(enabled_ns: u64, running_ns: &[u64]) -> Vec<EventTimes> {
        let event = |(cpu, &running_ns)| EventTimes {
            opened_on: 1,
            cpu,
            times: Times {
                enabled_ns,
                running_ns,
            },
        };
        (0..).zip(running_ns).map(event).collect()
    }

    #[test]
    fn only_time_without_a_counter_is_scaled_for() {
        let software = on_cpus(400, &[100, 300]);
        for (case, events, on_its_cpus, with_a_counter) in [
            ("enabled later", on_cpus(200, &[50, 150]), 1.0, 1.0),
            ("multiplexed", on_cpus(400, &[50, 150]), 1.0, 0.5),
            ("on one kind of core", on_cpus(400, &[100]), 0.25, 1.0),
            ("both", on_cpus(400, &[50]), 0.25, 0.5),
        ] {
            let expected = Shares {
                on_its_cpus,
                with_a_counter,
            };
            assert_eq!(Shares::of(&events, &software), expected, "{case}");
        }
        let with_short_enabled_time =
            Shares::of(&on_cpus(250, &[50, 150]), &on_cpus(300, &[100, 300]));
        assert_eq!(with_short_enabled_time.with_a_counter, 0.5);
    }

    #[test]
    fn by_the_kernels_times_an_event_that_needs_no_counter_always_has_one() {
        let request = Request {
            event: Event::parse("page-faults:u", &Machine::this()).unwrap(),
            rate: Rate::Period(1 << 30),
            contents: Contents::Address,
        };
        let cpus = Machine::this().online_cpus();
        let open = |&cpu| request.open(0, cpu, Start::Later).unwrap();
        let sources = [(); 2].map(|()| Vec::from_iter(cpus.iter().map(open)));
        let enable = |is_on| {
            sources
                .iter()
                .flatten()
                .for_each(|event| event.enable(is_on))
        };
        enable(true);
        std::thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| (0..5_000_000_u64).map(std::hint::black_box).sum::<u64>());
            }
        });
        enable(false);
        let times = |(&cpu, descriptor): (_, &taillight_perf::Descriptor)| EventTimes {
            opened_on: 0,
            cpu,
            times: descriptor.times().unwrap(),
        };
        let [events, software] = sources
            .each_ref()
            .map(|source| Vec::from_iter(cpus.iter().zip(source).map(times)));
        let share = Shares::of(&events, &software).with_a_counter;
        assert!(running_ns(&events) > 0.0 && share > 0.95, "{share}");
    }
}
