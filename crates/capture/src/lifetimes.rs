//! Tells which processes are not short-lived. It reads no clock.

use rustc_hash::FxHashMap;

/// A process of this age is not short-lived. Patching its system calls takes a few percent of this time.
const LASTING_NS: u64 = 100_000_000;

struct Lifetime {
    first_seen_ns: u64,
    /// The age at which it is next reported.
    report_age_ns: u64,
}

/// Reports each process when it reaches [`LASTING_NS`]. It is reported again whenever its age has doubled,
/// because at the last report it may have been too early in its start-up to be patched.
pub struct Lifetimes {
    processes: FxHashMap<u32, Lifetime>,
    report: Box<dyn Fn(u32) + Send>,
}

impl Lifetimes {
    pub fn new(report: impl Fn(u32) + Send + 'static) -> Self {
        Self {
            processes: FxHashMap::default(),
            report: Box::new(report),
        }
    }

    /// Takes the processes that are alive at `now_ns`.
    pub fn update(&mut self, pids: impl Iterator<Item = u32>, now_ns: u64) {
        for pid in pids {
            let new = Lifetime {
                first_seen_ns: now_ns,
                report_age_ns: LASTING_NS,
            };
            let lifetime = self.processes.entry(pid).or_insert(new);
            let age_ns = now_ns - lifetime.first_seen_ns;
            if age_ns >= lifetime.report_age_ns {
                lifetime.report_age_ns = 2 * age_ns;
                (self.report)(pid);
            }
        }
    }

    /// The process has ended, or has called `exec`.
    pub fn forget(&mut self, pid: u32) {
        self.processes.remove(&pid);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_process_is_reported_at_doubling_ages_which_start_again_at_exec() {
        let (sender, reported) = std::sync::mpsc::channel();
        let mut lifetimes = Lifetimes::new(move |pid| sender.send(pid).unwrap());
        lifetimes.update([1, 2].into_iter(), 0);
        lifetimes.forget(2);
        for step in 1..4 {
            lifetimes.update([1, 2].into_iter(), step * LASTING_NS);
        }
        assert_eq!(Vec::from_iter(reported.try_iter()), [1, 1, 2, 2]);
    }
}
