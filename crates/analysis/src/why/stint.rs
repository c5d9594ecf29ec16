//! Charges the time in which one thread works on an instance.
//!
//! The time is cut into slices at each hook or probe. Within a slice the thread is in one call, so
//! only the kernel's records tell its parts apart: switches, faults and samples.

use taillight_recording::{Delay, Event, Layer, Role, StackId, State, TimeRange};

use super::pool::Instance;
use super::sweep::Scene;
use super::tab::{self, Amount, Charge, Paths, Preemption, Spot, Tab};
use crate::passes::requests::request::StageInterval;
use crate::{Symbol, syscalls};

/// The kernel's records of a fault leave out the way into the kernel and back, which takes up to this long.
const FAULT_ENTRY_NS: u64 = 1500;
/// A slice lacks samples if they account for this many periods less than it took.
const MISSING_PERIODS: f64 = 1.5;
/// With no record of the scheduler, a thread is taken to have run through a slice only up to this length.
const UNSCHEDULED_NS: f64 = 100e3;

enum Pause {
    Blocked(TimeRange, Option<StackId>, Option<Symbol>),
    Preempted(Preemption),
}

impl Pause {
    fn time(&mut self) -> &mut TimeRange {
        match self {
            Self::Blocked(time, ..) | Self::Preempted(Preemption { time, .. }) => time,
        }
    }
}

#[derive(Default)]
struct Slice {
    running_ns: u64,
    lost_ns: u64,
    pauses: Vec<Pause>,
    /// For each place that faulted, the time and the count.
    faults: Vec<(StackId, u64, u64)>,
    fault_stacks: Vec<StackId>,
    fault_entry_ns: u64,
    stacks: Vec<StackId>,
    ticks: u64,
    ticked_ns: u64,
}

pub struct Stint {
    pub tab: usize,
    pub leg: StageInterval,
    /// `None` for a stall.
    name: Option<Symbol>,
    now: u64,
    slice: Slice,
}

impl Stint {
    pub fn new(tab: usize, instance: &Instance, leg: StageInterval) -> Self {
        Self {
            tab,
            leg,
            name: instance.name,
            now: leg.from,
            slice: Slice::default(),
        }
    }

    /// Lets time pass until the event, which the scene has yet to follow. Returns whether the stint goes on.
    pub fn take<'a>(
        &mut self,
        time: u64,
        event: Option<Event>,
        scene: &mut Scene<'a>,
        tab: &mut Tab<'a>,
        paths: &mut Paths,
    ) -> bool {
        let is_lost = matches!(event, Some(Event::Lost { .. } | Event::Gap));
        self.pass(time.clamp(self.now, self.leg.to), is_lost, scene);
        let Some(event) = event.filter(|_| time <= self.leg.to) else {
            self.settle(scene, tab, paths);
            return false;
        };
        if event.is_hook() {
            let ns = (scene.hook_ns.round() as u64).min(self.slice.running_ns);
            self.slice.running_ns -= ns;
            tab.charge(tab::HOOKS, ns as f64, 0);
        }
        match event {
            Event::Enter { function: name, .. } | Event::Begin { layer: _, name }
                if time < self.leg.to =>
            {
                *tab.calls
                    .entry(scene.recording.symbols.get(name))
                    .or_default() += 1;
            }
            Event::Delay { reason, ns } => {
                tab.charge(
                    if reason == Delay::Wait {
                        tab::FULL_RING
                    } else {
                        tab::SETUP
                    },
                    self.slice.give(ns) as f64,
                    0,
                );
            }
            Event::Woken(by) => {
                if let Some(Pause::Blocked(_, _, waker)) = self.slice.pauses.last_mut() {
                    *waker = Some(scene.recording.waker(by));
                }
            }
            Event::Sample { sampler, stack, .. } if scene.is_fault(sampler) => {
                let faults = &mut self.slice.faults;
                let known = faults
                    .iter()
                    .rposition(|it| it.0 == stack)
                    .map_or((stack, 0, 0), |at| faults.remove(at));
                faults.push((stack, known.1, known.2 + 1));
                self.slice.fault_entry_ns = FAULT_ENTRY_NS;
            }
            Event::Sample { sampler, stack, .. } if scene.role(sampler) == Role::Faults => {
                self.slice.fault_stacks.push(stack)
            }
            // The sample that ends a stall says nothing of it.
            Event::Sample {
                sampler,
                stack,
                weight,
            } if !scene.in_fault && self.name.is_some() => {
                if let Some(ticker) = scene.ticker {
                    self.slice
                        .stacks
                        .extend((ticker.stacks == Some(sampler)).then_some(stack));
                    if ticker.clock == sampler {
                        let ns = if ticker.is_weighed {
                            weight
                        } else {
                            ticker.period_ns
                        };
                        (self.slice.ticks, self.slice.ticked_ns) = (
                            self.slice.ticks + 1,
                            self.slice.ticked_ns.saturating_add(ns),
                        );
                    }
                }
            }
            _ => {}
        }
        if event.nesting().is_some() {
            self.settle(scene, tab, paths);
        }
        true
    }

    fn pass(&mut self, until: u64, is_lost: bool, scene: &Scene) {
        let (time, slice) = (
            TimeRange {
                from: std::mem::replace(&mut self.now, until),
                to: until,
            },
            &mut self.slice,
        );
        let ns = time.to - time.from;
        let in_fault = slice.faults.last_mut().filter(|_| scene.in_fault);
        match (scene.state, in_fault) {
            _ if ns == 0 => {}
            (State::Preempted, _) => slice.pauses.push(Pause::Preempted(Preemption {
                own_clock: scene.own_clock,
                cpu: scene.cpu,
                time,
                was_woken: scene.was_woken,
            })),
            (State::Running(_) | State::Blocked, Some(fault)) => fault.1 += ns,
            (State::Blocked, None) => {
                slice
                    .pauses
                    .push(Pause::Blocked(time, scene.switch_stack, None))
            }
            (State::Unknown | State::Gone, _) if scene.is_scheduled => slice.lost_ns += ns,
            _ if is_lost => slice.lost_ns += ns,
            _ => {
                let entry = slice.faults.last_mut().map_or(0, |fault| {
                    let entry = ns.min(slice.fault_entry_ns);
                    fault.1 += entry;
                    entry
                });
                (slice.fault_entry_ns, slice.running_ns) =
                    (slice.fault_entry_ns - entry, slice.running_ns + ns - entry);
            }
        }
    }

    /// Where the thread is, and whether that is in a call or span of the instance.
    fn spot(&self, scene: &mut Scene, is_server: bool, paths: &mut Paths) -> (Spot, bool) {
        let is_framed = scene
            .frames
            .last()
            .is_some_and(|frame| is_server || frame.began >= self.leg.from);
        let path = scene.path(paths);
        let spot = match self.name {
            _ if is_framed => Spot { path, is_own: true },
            Some(name) if self.leg.stage != name => Spot {
                path: paths.child(path, self.leg.stage, false),
                is_own: true,
            },
            Some(name) if scene.frames.is_empty() => Spot {
                path: paths.child(path, name, false),
                is_own: false,
            },
            _ => Spot {
                path,
                is_own: false,
            },
        };
        (spot, is_framed)
    }

    fn settle<'a>(&mut self, scene: &mut Scene<'a>, tab: &mut Tab<'a>, paths: &mut Paths) {
        let (spot, is_framed) = self.spot(scene, tab.server.is_some(), paths);
        let slice = std::mem::take(&mut self.slice);
        let (dataset, stacks) = (scene.dataset, &scene.recording.stacks);
        let innermost = scene
            .frames
            .iter()
            .rfind(|frame| frame.layer != Layer::Span)
            .map(|it| dataset.catalog.name(it.symbol));
        let mut under = |stack: StackId| {
            let symbols: Vec<_> = stacks
                .symbols(stack)
                .take_while(|&it| Some(dataset.catalog.name(it)) != innermost)
                .collect();
            Spot {
                path: symbols
                    .iter()
                    .rfold(spot.path, |path, &symbol| paths.child(path, symbol, true)),
                ..spot
            }
        };
        // A stall is where the thread was last seen.
        let seen = scene.last_stack.filter(|_| self.name.is_none());

        tab.charge(tab::LOST, slice.lost_ns as f64, 0);
        for pause in slice.pauses {
            match pause {
                Pause::Preempted(preemption) => tab.preemptions.push(preemption),
                Pause::Blocked(time, stack, waker) => {
                    let call = stack.and_then(|stack| {
                        syscalls::sleep_of(dataset, &stacks.frames(stack).collect::<Vec<_>>())
                    });
                    tab.charge(
                        Charge::Blocked(stack.or(seen).map_or(spot, &mut under), call, waker),
                        (time.to - time.from) as f64,
                        1,
                    );
                }
            }
        }
        for (stack, ns, count) in slice.faults {
            let has_leaf = |whole: &StackId| {
                stacks
                    .symbols(*whole)
                    .take(8)
                    .any(|it| it == stacks.leaf(stack))
            };
            let whole = slice.fault_stacks.iter().copied().find(has_leaf);
            tab.charge(
                Charge::Faults(under(whole.unwrap_or(stack))),
                ns as f64,
                count,
            );
        }

        let (mut ns, ticked_ns) = (slice.running_ns as f64, slice.ticked_ns as f64);
        let period_ns = scene.ticker.map_or(f64::INFINITY, |it| it.period_ns as f64);
        let lack = match scene.ticker {
            _ if !scene.is_scheduled && ns > UNSCHEDULED_NS => {
                Some("no sample shows it running, and the scheduler was not recorded")
            }
            _ if ns <= ticked_ns + MISSING_PERIODS * period_ns => None,
            Some(ticker) if !ticker.sees_kernel => Some(
                "samples were due and none came: in the kernel, or the hypervisor took the CPU",
            ),
            _ => Some("samples were due and none came, as when the hypervisor takes the CPU"),
        };
        if let Some(why) = lack {
            tab.charge(
                Charge::Unsampled(seen.map_or(spot, &mut under), why),
                ns - ticked_ns,
                0,
            );
            ns = ns.min(ticked_ns);
        }
        if slice.running_ns as f64 >= period_ns / 2.0 && !slice.stacks.is_empty() {
            let each = Amount {
                ns: ns / slice.stacks.len() as f64,
                samples: 1,
                ..Amount::default()
            };
            slice.stacks.iter().for_each(|&stack| {
                *tab.charges.entry(Charge::Code(under(stack))).or_default() += each
            });
        } else if ns > 0.0 {
            let charge = if is_framed {
                Charge::Code(spot)
            } else {
                Charge::Bare(spot)
            };
            *tab.charges.entry(charge).or_default() += Amount {
                ns,
                interrupts: slice.ticks,
                ..Amount::default()
            };
        }
    }
}

impl Slice {
    /// Takes up to `ns` out, for a delay that has just ended. Returns how much that was.
    fn give(&mut self, ns: u64) -> u64 {
        let mut left = ns;
        let mut take = |from: &mut u64| {
            let taken = left.min(*from);
            (left, *from) = (left - taken, *from - taken);
        };
        let end = self.pauses.last_mut().map_or(0, |pause| pause.time().to);
        for time in self
            .pauses
            .iter_mut()
            .rev()
            .map(Pause::time)
            .take_while(|time| end - time.from <= ns)
        {
            let mut length = time.to - time.from;
            take(&mut length);
            time.to = time.from + length;
        }
        take(&mut self.running_ns);
        self.faults
            .iter_mut()
            .rev()
            .for_each(|fault| take(&mut fault.1));
        ns - left
    }
}
