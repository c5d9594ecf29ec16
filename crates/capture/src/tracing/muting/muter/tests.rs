//! Drives a muter against a simulated process, on a virtual clock whose ticks are nanoseconds.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::Ordering::Relaxed;

use taillight_recording::ThreadId;
use taillight_runtime::abi::Patch;

use super::*;
use crate::tracing::connect::segment::ProcessSegment;
use crate::tracing::patching::HookCalls;
use crate::tracing::sites::group::Group;
use crate::tracing::sites::registry::PatchSite;

const CALL_NS: f64 = 25.0;
const WINDOW_NS: u64 = 1_000_000;
/// Long enough for any debt and any pause between windows to be over.
const POLL_INTERVAL_NS: u64 = 1_000_000_000;

/// Stands for the code of a process.
#[derive(Default)]
struct Code {
    /// By address.
    mute_levels: BTreeMap<u64, u32>,
    patched_out: BTreeSet<u64>,
    is_unloading: bool,
}

impl HookCalls for Code {
    fn set_mute_level(&mut self, instruction: Patch, mute_level: u32, _: u32) {
        self.mute_levels.insert(instruction.address, mute_level);
    }

    fn restore(&mut self, trace_level: u32) -> bool {
        if !self.is_unloading {
            (self.patched_out).retain(|address| self.mute_levels[address] > trace_level);
        }
        !self.is_unloading
    }

    fn patch_out(&mut self, trace_level: u32) -> bool {
        let unwanted = self
            .mute_levels
            .iter()
            .filter(|(_, level)| **level > trace_level);
        self.patched_out
            .extend(unwanted.map(|(address, _)| address));
        true
    }
}

/// A process whose group `n` has site `n`.
struct Fixture {
    muter: Muter,
    sites: SiteRegistry,
    segment: ProcessSegment,
    code: Code,
    now_ns: u64,
}

impl Fixture {
    /// One traced group for each of `hook_calls`, which are instructions' addresses.
    fn new(hook_calls: &[u64]) -> Self {
        let track = Track::of_calls(ThreadId(0));
        let mode = Mode {
            generation: 1,
            epoch: 0,
            level: level::NORMAL,
        };
        let mut fixture = Self {
            muter: Muter::new(track, 0.05, mode, Ticks(0), 0),
            sites: SiteRegistry::new(level::NORMAL),
            segment: ProcessSegment::simulated().unwrap(),
            code: Code::default(),
            now_ns: 0,
        };
        fixture.set_mode(mode);
        for (id, &address) in (0..).zip(hook_calls) {
            let mut group = Group::default();
            group.mute_level.set(mute_level::TRACED, 0);
            fixture.sites.groups.push(group);
            fixture.add_site(id, address);
        }
        fixture
    }

    fn add_site(&mut self, group: u32, address: u64) {
        self.sites.patch_sites.push(PatchSite {
            index: self.sites.patch_sites.len(),
            group,
            module: 0,
            instructions: vec![address],
            is_unpatchable: false,
        });
    }

    fn mode(&self) -> Mode {
        Mode::unpack(self.segment.memory().control().mode.word.load(Relaxed))
    }

    fn set_mode(&self, mode: Mode) {
        let control = self.segment.memory().control();
        control.mode.word.store(mode.pack(), Relaxed);
    }

    fn moment(&self) -> Moment {
        Moment {
            now_ns: self.now_ns,
            ns_per_tick: 1.0,
        }
    }

    /// Lets time pass, and returns whether the muter then moved the process to a new epoch.
    fn poll(&mut self, level: u32, progress: Progress) -> bool {
        self.now_ns += POLL_INTERVAL_NS;
        let earlier_mode = self.mode();
        let moment = self.moment();
        let mut target = Target {
            memory: self.segment.memory(),
            code: &mut self.code,
            now: &|| Ticks(moment.now_ns),
        };
        (self.muter).begin_due(&mut target, &mut self.sites, level, progress, moment);
        self.mode() != earlier_mode
    }

    fn advance(&mut self) -> bool {
        let mut target = Target {
            memory: self.segment.memory(),
            code: &mut self.code,
            now: &|| Ticks(self.now_ns),
        };
        self.muter.advance(&mut target, &self.sites)
    }

    /// Completes the transition. As a window ends, a thread says that it closed it after [`WINDOW_NS`].
    fn finish(&mut self) {
        if let Some(ends) = self.muter.window_ends() {
            let control = self.segment.memory().control();
            control
                .window_closed
                .store(self.now_ns + WINDOW_NS, Relaxed);
            self.set_mode(self.mode().after_window());
            self.now_ns = ends.0 + WINDOW_NS;
        }
        assert!(self.advance());
        let calls = MutedCalls {
            count: 0,
            call_ns: CALL_NS,
        };
        let moment = self.moment();
        self.muter.finish(&mut self.sites, calls, moment);
    }

    fn mute(&mut self, groups: &[u32]) {
        self.muter.queue_mutes(groups.to_vec(), 0.0, self.now_ns);
        assert!(self.poll(level::NORMAL, Progress::CaughtUp));
        self.finish();
    }

    /// Runs windows, in each of which group `n` is called `calls[n]` times, until a transition unmutes
    /// a group. Returns how many windows that took, or `None` after 100.
    fn windows_until_unmute(&mut self, calls: &[u64]) -> Option<u32> {
        for windows in 0..100 {
            assert!(self.poll(level::NORMAL, Progress::CaughtUp));
            if self.mode().level != level::WINDOW {
                self.finish();
                return Some(windows);
            }
            for (group, calls) in self.sites.groups.iter_mut().zip(calls) {
                group.window_calls += calls;
            }
            self.finish();
        }
        None
    }

    fn patched_out(&self) -> Vec<u64> {
        Vec::from_iter(self.code.patched_out.clone())
    }
}

#[test]
fn a_window_has_its_calls_back_first_and_stays_open_for_its_length() {
    let mut process = Fixture::new(&[0x10]);
    process.mute(&[0]);
    process.code.is_unloading = true;
    assert!(!process.poll(level::NORMAL, Progress::CaughtUp));
    process.code.is_unloading = false;
    assert!(!process.advance());
    assert_eq!(process.mode().level, level::WINDOW);
    assert!(process.patched_out().is_empty());

    process.now_ns = process.muter.window_ends().unwrap().0 - 1;
    assert!(!process.advance());
    process.now_ns += 1;
    assert!(process.advance());
    assert_eq!(process.mode().level, level::NORMAL);
    assert_eq!(process.patched_out(), [0x10]);
}

#[test]
fn a_process_with_nothing_muted_is_never_interrupted() {
    let mut process = Fixture::new(&[0x10]);
    assert!(!process.poll(level::NORMAL, Progress::CaughtUp));
}

#[test]
fn muting_patches_only_that_group_and_spares_its_earlier_records() {
    let mut process = Fixture::new(&[0x10, 0x20]);
    process.mute(&[1]);
    assert_eq!(process.patched_out(), [0x20]);
    assert_eq!(
        process.segment.memory().sites()[1].mute_level.load(Relaxed),
        mute_level::MUTED
    );
    assert_eq!(process.sites.group(1).mute_level.at(0), mute_level::TRACED);
    assert_eq!(process.sites.group(1).mute_level.at(1), mute_level::MUTED);
}

#[test]
fn a_hook_call_that_two_functions_share_stays_while_either_is_traced() {
    let mut process = Fixture::new(&[0x10, 0x10]);
    process.mute(&[0]);
    assert!(process.patched_out().is_empty());
    process.mute(&[1]);
    assert_eq!(process.patched_out(), [0x10]);
}

#[test]
fn a_new_site_of_a_muted_function_is_patched_too() {
    let mut process = Fixture::new(&[0x10]);
    process.mute(&[0]);
    process.add_site(0, 0x30);
    assert!(process.poll(level::NORMAL, Progress::Behind));
    assert_eq!(process.patched_out(), [0x10, 0x30]);
}

#[test]
fn a_mute_decided_during_a_transition_waits_for_its_end_and_is_not_lost() {
    let mut process = Fixture::new(&[0x10, 0x20]);
    process.muter.queue_mutes(vec![0], 0.0, 0);
    assert!(process.poll(level::NORMAL, Progress::Behind));
    process.muter.queue_mutes(vec![1], 0.0, 0);
    assert!(!process.poll(level::NORMAL, Progress::Behind));
    process.finish();
    assert!(process.poll(level::NORMAL, Progress::Behind));
    assert_eq!(process.patched_out(), [0x10, 0x20]);
}

#[test]
fn no_window_opens_while_the_recorder_is_behind_or_tracing_is_off() {
    let mut process = Fixture::new(&[0x10]);
    process.mute(&[0]);
    assert!(!process.poll(level::NORMAL, Progress::Behind));
    assert!(process.poll(level::OFF, Progress::CaughtUp));
    assert_eq!(process.mode().level, level::OFF);
    process.finish();
    assert!(!process.poll(level::OFF, Progress::CaughtUp));
}

#[test]
fn a_function_that_has_gone_quiet_is_unmuted_and_a_hot_one_is_not() {
    let mut process = Fixture::new(&[0x10, 0x20]);
    process.mute(&[0, 1]);
    assert_eq!(process.windows_until_unmute(&[10_000, 1]), Some(8));
    assert_eq!(process.patched_out(), [0x10]);
    assert_eq!(process.windows_until_unmute(&[10_000]), None);
}

#[test]
fn functions_that_are_cheap_only_alone_are_not_unmuted_together() {
    let mut process = Fixture::new(&[0x10, 0x20]);
    process.mute(&[0, 1]);
    // Hooks would add 0.375% and 0.3% to the work, and 0.5% is allowed.
    assert_eq!(process.windows_until_unmute(&[150, 120]), Some(8));
    assert_eq!(process.patched_out(), [0x10]);
}

#[test]
fn a_function_that_is_muted_again_waits_twice_as_long() {
    let mut process = Fixture::new(&[0x10]);
    for expected_windows in [8, 16, 32] {
        process.mute(&[0]);
        assert_eq!(process.windows_until_unmute(&[0]), Some(expected_windows));
    }
}
