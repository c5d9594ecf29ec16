//! Drives a muter against a control block whose replies are written by hand.

use taillight_recording::ThreadId;
use taillight_runtime::abi::Patch;

use super::*;
use crate::sys::Segment;
use crate::tracing::sites::group::Group;
use crate::tracing::sites::registry::PatchSite;

const CALL_NS: f64 = 25.0;
const WINDOW_NS: u64 = 1_000_000;
/// Long enough for any debt and any pause between windows to be over.
const POLL_INTERVAL_NS: u64 = 1_000_000_000;

/// A process whose group `n` has site `n`.
struct Fixture {
    muter: Muter,
    sites: SiteRegistry,
    segment: Segment,
    clock: HookClock,
    now_ns: u64,
}

impl Fixture {
    /// One traced group for each of `hook_calls`, which are instructions' addresses.
    fn new(hook_calls: &[u64]) -> Self {
        let mut clock = HookClock::start();
        clock.ns_per_tick = 1.0;
        let track = Track::of_calls(ThreadId(0));
        let mut fixture = Self {
            muter: Muter::new(track, 0.05, level::NORMAL, Ticks(0), 0),
            sites: SiteRegistry::new(level::NORMAL),
            segment: Segment::create(size_of::<Control>(), 0o600).unwrap(),
            clock,
            now_ns: 0,
        };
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

    fn control(&self) -> &Control {
        self.segment.view().unwrap()
    }

    /// Lets time pass, and returns whether the muter then sent a request.
    fn poll(&mut self, level: u32, progress: Progress) -> bool {
        self.now_ns += POLL_INTERVAL_NS;
        let control: &Control = self.segment.view().unwrap();
        let last_request = control.request.number.load(Relaxed);
        self.muter
            .send_request(control, &mut self.sites, level, progress, self.now_ns);
        control.request.number.load(Relaxed) != last_request
    }

    fn reply(&mut self) {
        let control: &Control = self.segment.view().unwrap();
        assert!(!self.muter.has_reply(control));
        control.reply.settled.store(WINDOW_NS, Relaxed);
        control
            .reply
            .number
            .store(control.request.number.load(Relaxed), Release);
        assert!(self.muter.has_reply(control));
        let calls = MutedCalls {
            count: 0,
            call_ns: CALL_NS,
        };
        self.muter
            .take_reply(control, &mut self.sites, calls, &self.clock, self.now_ns);
    }

    fn mute(&mut self, groups: &[u32]) {
        self.muter.queue_mutes(groups.to_vec(), 0.0, self.now_ns);
        assert!(self.poll(level::NORMAL, Progress::CaughtUp));
        self.reply();
    }

    /// Runs windows, in each of which group `n` is called `calls[n]` times, until a request unmutes
    /// a group. Returns how many windows that took, or `None` after 100.
    fn windows_until_unmute(&mut self, calls: &[u64]) -> Option<u32> {
        for windows in 0..100 {
            assert!(self.poll(level::NORMAL, Progress::CaughtUp));
            if self.control().request.window_ns.load(Relaxed) == 0 {
                self.reply();
                return Some(windows);
            }
            for (group, calls) in self.sites.groups.iter_mut().zip(calls) {
                group.window_calls += calls;
            }
            self.reply();
        }
        None
    }

    /// The addresses that the process has been asked to patch out at the normal trace level.
    fn patched_out(&self) -> Vec<u64> {
        let control = self.control();
        let mut addresses: Vec<u64> = control.patches[..control.patch_count.load(Relaxed) as usize]
            .iter()
            .map(|word| Patch::unpack(word.load(Relaxed)))
            .filter(|patch| patch.mute_level > level::NORMAL)
            .map(|patch| patch.address)
            .collect();
        addresses.sort_unstable();
        addresses
    }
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
        process.control().sites[1].wanted.load(Relaxed),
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
fn a_mute_decided_during_a_request_waits_for_the_reply_and_is_not_lost() {
    let mut process = Fixture::new(&[0x10, 0x20]);
    process.muter.queue_mutes(vec![0], 0.0, 0);
    assert!(process.poll(level::NORMAL, Progress::Behind));
    process.muter.queue_mutes(vec![1], 0.0, 0);
    assert!(!process.poll(level::NORMAL, Progress::Behind));
    process.reply();
    assert!(process.poll(level::NORMAL, Progress::Behind));
    assert_eq!(process.patched_out(), [0x10, 0x20]);
}

#[test]
fn no_window_opens_while_the_recorder_is_behind_or_tracing_is_off() {
    let mut process = Fixture::new(&[0x10]);
    process.mute(&[0]);
    assert!(!process.poll(level::NORMAL, Progress::Behind));
    assert!(process.poll(level::OFF, Progress::CaughtUp));
    assert_eq!(process.control().request.window_ns.load(Relaxed), 0);
    process.reply();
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
