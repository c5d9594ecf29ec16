//! Reads each thread's events around the instances, and keeps track of where the thread is.

use std::collections::BTreeMap;
use std::ops::ControlFlow;

use rustc_hash::FxHashSet;
use taillight_recording::{
    Event, Layer, MAX_DEPTH, Nesting, Role, SamplerId, StackId, State, ThreadId, TimeRange, Tracks,
};

use super::company::{self, Ordinary};
use super::pool::Instance;
use super::server;
use super::stint::Stint;
use super::tab::{Path, Paths, Tab};
use crate::dataset::recording::Recording;
use crate::passes::requests::request::StageInterval;
use crate::{Dataset, Symbol};

/// After this many events outside every instance, seeking is faster than reading on.
const FAR: usize = 200_000;

/// The samples that come at a steady pace while a thread runs.
#[derive(Clone, Copy)]
pub struct Ticker {
    pub clock: SamplerId,
    pub period_ns: u64,
    /// Whether the clock's weights are nanoseconds.
    pub is_weighed: bool,
    pub sees_kernel: bool,
    /// Where time's stacks come from, if any were taken.
    pub stacks: Option<SamplerId>,
}

impl Ticker {
    pub fn of(recording: &Recording) -> Option<Self> {
        let definitions = &recording.source.definitions;
        let settings = &definitions.run.settings;
        let profiles = || {
            definitions
                .samplers
                .values()
                .filter(|it| it.role == Role::Profile && it.missing.is_none())
        };
        let profile = profiles().find(|it| it.is_clock || it.event.starts_with("cycles"));
        let clock = recording
            .user_clock()
            .or(profile.filter(|it| it.is_clock || it.period.is_none()))?;
        let period_ns = clock
            .period
            .or(1_000_000_000_u64.checked_div(settings.frequency))?
            .clamp(1, 1 << 40);
        let (is_weighed, sees_kernel, stacks) =
            (clock.is_clock, clock.sees_kernel, profile.map(|it| it.id));
        Some(Self {
            clock: clock.id,
            period_ns,
            is_weighed,
            sees_kernel,
            stacks,
        })
    }
}

pub struct Frame {
    pub layer: Layer,
    pub symbol: Symbol,
    pub began: u64,
    path: Option<Path>,
}

/// One thread, at the time of the last event.
pub struct Scene<'a> {
    pub dataset: &'a Dataset,
    pub recording: &'a Recording,
    pub ticker: Option<Ticker>,
    /// Whether the scheduler's doings were recorded for it.
    pub is_scheduled: bool,
    /// Of all layers, in the order in which they were opened.
    pub frames: Vec<Frame>,
    pub state: State,
    pub cpu: Option<u32>,
    pub own_clock: Option<u32>,
    pub was_woken: bool,
    pub in_fault: bool,
    pub hook_ns: f64,
    pub switch_stack: Option<StackId>,
    pub last_stack: Option<StackId>,
}

impl Scene<'_> {
    pub fn role(&self, sampler: SamplerId) -> Role {
        self.recording
            .source
            .definitions
            .samplers
            .get(&sampler)
            .map_or(Role::Unknown, |it| it.role)
    }

    pub fn is_fault(&self, sampler: SamplerId) -> bool {
        self.recording
            .fault_counter()
            .is_some_and(|it| it.id == sampler)
    }

    /// The path of the open frames.
    pub fn path(&mut self, paths: &mut Paths) -> Path {
        let known = self.frames.iter().rposition(|frame| frame.path.is_some());
        let mut path = known
            .and_then(|at| self.frames[at].path)
            .unwrap_or_default();
        for frame in &mut self.frames[known.map_or(0, |at| at + 1)..] {
            path = *frame.path.insert(paths.child(path, frame.symbol, false));
        }
        path
    }

    #[inline(always)]
    fn follow(&mut self, time: u64, event: Event) {
        match event.nesting() {
            Some(Nesting::Open(taillight_recording::Opening {
                layer,
                function: name,
                entered,
                ..
            })) => {
                let (symbol, began) = (
                    self.recording.symbols.get(name),
                    if entered { time } else { 0 },
                );
                self.frames.truncate(2 * MAX_DEPTH);
                self.frames.push(Frame {
                    layer,
                    symbol,
                    began,
                    path: None,
                });
            }
            Some(Nesting::Close { layer, .. }) => {
                if let Some(at) = self.frames.iter().rposition(|frame| frame.layer == layer) {
                    self.frames.remove(at);
                    self.frames[at..]
                        .iter_mut()
                        .for_each(|frame| frame.path = None);
                }
            }
            None => self.follow_rare(event),
        }
        self.in_fault &= !event.is_hook();
    }

    fn follow_rare(&mut self, event: Event) {
        match event {
            Event::State(state) => {
                self.was_woken = self.state == State::Blocked;
                self.state = state;
                if let State::Running(cpu) = state {
                    (self.cpu, self.switch_stack) = (Some(cpu), None);
                }
            }
            Event::Cost(cost) => self.hook_ns = f64::from(cost.call_ps) / 2000.0,
            Event::FaultEnd | Event::Missed { .. } => self.in_fault = false,
            Event::Sample { sampler, .. } if self.is_fault(sampler) => {
                self.in_fault = self
                    .recording
                    .source
                    .definitions
                    .samplers
                    .values()
                    .any(|it| it.role == Role::FaultEnds);
            }
            Event::Sample { sampler, stack, .. } if self.role(sampler) == Role::Switches => {
                self.switch_stack = Some(stack)
            }
            Event::Sample { sampler, stack, .. } if self.role(sampler) == Role::Profile => {
                self.last_stack = Some(stack)
            }
            Event::Lost { .. } | Event::Gap | Event::SampleGap => {
                self.frames.retain(|frame| !event.forgets(frame.layer));
                self.frames.iter_mut().for_each(|frame| frame.path = None);
            }
            _ => {}
        }
    }
}

/// What the tabs refer to.
pub struct Context {
    pub paths: Paths,
    pub ordinary: Ordinary,
    pub muted: FxHashSet<Symbol>,
}

/// A tab for each instance. `outliers` are the times whose samples are not ordinary.
pub fn follow<'a>(
    dataset: &'a Dataset,
    muted: FxHashSet<Symbol>,
    instances: &[&Instance],
    outliers: &[TimeRange],
) -> (Vec<Tab<'a>>, Context) {
    let mut tabs: Vec<_> = instances
        .iter()
        .map(|it| Tab {
            recording: it.recording,
            ns: it.ns,
            ..Tab::default()
        })
        .collect();
    let mut by_thread: BTreeMap<(usize, ThreadId), Vec<Stint>> = BTreeMap::new();
    for (number, instance) in instances.iter().enumerate() {
        for &leg in &instance.legs {
            if leg.waits {
                tabs[number].wait(leg);
            } else {
                by_thread
                    .entry((instance.recording, leg.thread))
                    .or_default()
                    .push(Stint::new(number, instance, leg));
            }
        }
    }
    let (servers, mut owners): (Vec<_>, _) = (
        (0..dataset.recordings.len())
            .map(|recording| server::threads(dataset, recording))
            .collect(),
        Vec::new(),
    );
    for (number, instance) in instances.iter().enumerate() {
        let Some((&last, earlier)) = instance.legs.split_last() else {
            continue;
        };
        for &(recording, thread) in &servers[instance.recording] {
            let mut tab = Tab {
                recording,
                server: Some(thread),
                ns: instance.ns,
                ..Tab::default()
            };
            earlier.iter().for_each(|&leg| tab.wait(leg));
            by_thread
                .entry((recording, thread))
                .or_default()
                .push(Stint::new(
                    tabs.len(),
                    instance,
                    StageInterval {
                        thread,
                        waits: false,
                        ..last
                    },
                ));
            tabs.push(tab);
            owners.push(number);
        }
    }
    let mut paths = Paths::default();
    let threads: FxHashSet<_> = by_thread.keys().copied().collect();
    for ((recording, thread), mut stints) in by_thread {
        stints.sort_by_key(|stint| std::cmp::Reverse(stint.leg.from));
        while !stints.is_empty() {
            sweep(
                dataset,
                &dataset.recordings[recording],
                thread,
                &mut stints,
                &mut tabs,
                &mut paths,
            );
        }
    }
    let ordinary = company::survey(dataset, &mut tabs, &threads, outliers);
    let (context, versions) = (
        Context {
            paths,
            ordinary,
            muted,
        },
        tabs.split_off(instances.len()),
    );
    server::choose(
        &mut tabs,
        owners.into_iter().zip(versions).collect(),
        &context,
    );
    (tabs, context)
}

/// Settles at least one of the stints that are `ahead`, of which the next is last.
fn sweep<'a>(
    dataset: &'a Dataset,
    recording: &'a Recording,
    thread: ThreadId,
    ahead: &mut Vec<Stint>,
    tabs: &mut [Tab<'a>],
    paths: &mut Paths,
) {
    let mut scene = Scene {
        dataset,
        recording,
        ticker: Ticker::of(recording),
        is_scheduled: recording.fault_counter().is_some()
            && recording.source.has(thread, Tracks::Samples),
        frames: Vec::new(),
        state: State::Unknown,
        cpu: None,
        own_clock: recording.own_clock(thread),
        was_woken: false,
        in_fault: false,
        hook_ns: 0.0,
        switch_stack: None,
        last_stack: None,
    };
    let (mut active, mut idle, count) = (Vec::new(), 0, ahead.len());
    let window = TimeRange {
        from: ahead.last().map_or(0, |stint| stint.leg.from),
        ..TimeRange::ALL
    };
    let mut has_ended = true;
    recording
        .source
        .read(&[thread], Tracks::Both, window, |_, time, event| {
            while let Some(stint) = ahead.pop_if(|stint| stint.leg.from < time) {
                active.push(stint);
            }
            idle = if active.is_empty() { idle + 1 } else { 0 };
            if idle == 0 {
                active.retain_mut(|stint| {
                    stint.take(time, Some(event), &mut scene, &mut tabs[stint.tab], paths)
                });
            }
            scene.follow(time, event);
            has_ended =
                !(active.is_empty() && ahead.len() < count && (ahead.is_empty() || idle > FAR));
            if has_ended {
                ControlFlow::Continue(())
            } else {
                ControlFlow::Break(())
            }
        });
    if has_ended {
        for mut stint in active.into_iter().chain(ahead.drain(..)) {
            stint.take(u64::MAX, None, &mut scene, &mut tabs[stint.tab], paths);
        }
    }
}
