//! Tells which processes are not short-lived. It reads no clock.

use rustc_hash::FxHashMap;

/// Patching a process's system calls takes a few hundredths of this.
const LASTING_NS: u64 = 100_000_000;

/// Reports each process once, when it has lasted.
pub struct Lifetimes {
    /// When each process was first seen, or `None` once it is reported.
    first_seen_ns: FxHashMap<u32, Option<u64>>,
    report: Box<dyn Fn(u32) + Send>,
}

impl Lifetimes {
    pub fn new(report: impl Fn(u32) + Send + 'static) -> Self {
        Self {
            first_seen_ns: FxHashMap::default(),
            report: Box::new(report),
        }
    }

    /// Takes the processes that are alive at `now_ns`.
    pub fn update(&mut self, pids: impl Iterator<Item = u32>, now_ns: u64) {
        for pid in pids {
            let first_seen_ns = self.first_seen_ns.entry(pid).or_insert(Some(now_ns));
            if first_seen_ns
                .take_if(|&mut first_ns| now_ns - first_ns >= LASTING_NS)
                .is_some()
            {
                (self.report)(pid);
            }
        }
    }

    /// The process has ended, or has called `exec`.
    pub fn forget(&mut self, pid: u32) {
        self.first_seen_ns.remove(&pid);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_process_is_reported_once_and_again_after_exec() {
        let (sender, reported) = std::sync::mpsc::channel();
        let mut lifetimes = Lifetimes::new(move |pid| sender.send(pid).unwrap());
        lifetimes.update([1, 2].into_iter(), 0);
        lifetimes.forget(2);
        for step in 1..4 {
            lifetimes.update([1, 2].into_iter(), step * LASTING_NS);
        }
        assert_eq!(Vec::from_iter(reported.try_iter()), [1, 2]);
    }
}
