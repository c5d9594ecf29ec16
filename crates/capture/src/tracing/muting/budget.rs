//! Decides which functions to mute on one thread. It reads no clock.
//!
//! The budget is the fraction of a thread's time that hooks may take. Each thread has a token
//! bucket, which elapsed time fills and traced calls drain. When the bucket is empty, functions are
//! muted from the leaves up, so that the outer calls, which show the program's structure, stay.
//!
//! Functions are muted in groups: all those of one name in one module. A call's height is the
//! number of levels of calls that it made: zero for a leaf.
//!
//! To mute a function is to stop tracing its calls, to save overhead.

use std::cmp::Reverse;

/// The part of the budget for functions that stay traced. Windows have a part of their own.
const TRACED_SHARE: f64 = 0.6;
/// The part for the stubs of muted functions, which count calls. With [`TARGET_LOAD`] of this and of
/// the traced functions' part, and all of the windows', the budget is spent.
const COUNTED_SHARE: f64 = 0.4;
/// A full bucket holds this much time's credit, so short bursts and short programs are traced whole.
const CAPACITY_NS: f64 = 80e6;
/// How full the bucket is left after a decision to mute.
const FILL_AFTER_MUTING: f64 = 0.25;
/// The groups that stay traced should drain the bucket at no more than this part of its refill rate.
const TARGET_LOAD: f64 = 0.75;
/// The least-called groups are never muted while together they cost this part of the allowance.
const RARE_GROUPS_SHARE: f64 = 0.25;
/// Hooks are taken to slow a program by at most this factor, whatever their estimated cost.
const MAX_SLOWDOWN: f64 = 20.0;

/// The part of `elapsed_ns` that was the program's own work, given the estimated time in hooks.
pub fn work_ns(elapsed_ns: f64, hooks_ns: f64) -> f64 {
    (elapsed_ns - hooks_ns).max(elapsed_ns / MAX_SLOWDOWN)
}

#[derive(Clone, Copy, Default)]
struct GroupUsage {
    calls: u64,
    /// The greatest height of any of the calls.
    height: u32,
}

/// A token bucket for the time that one thread spends in the hooks of functions that could be muted.
pub struct OverheadBucket {
    /// Credit earned for each nanosecond that passes.
    refill_rate: f64,
    credit_ns: f64,
    /// Calls that have not yet been taken from the credit.
    uncharged_calls: u64,
    /// By group, since the bucket was last full or empty.
    usage: Vec<GroupUsage>,
    /// The groups that have calls in `usage`.
    used_groups: Vec<u32>,
    /// The time that `usage` covers.
    usage_ns: f64,
}

/// What to do about a thread that is over its budget.
#[derive(Debug, PartialEq)]
pub struct MuteDecision {
    /// The groups to mute.
    pub groups: Vec<u32>,
    /// The credit that the bucket was given to carry on with. Windows wait until it is earned back.
    pub debt_ns: f64,
}

impl OverheadBucket {
    /// A full bucket for traced calls.
    pub fn new(budget: f64) -> Self {
        Self::with_rate(budget * TRACED_SHARE)
    }

    /// A full bucket for calls that are only counted. Its decisions name the groups to remove.
    pub fn for_counted_calls(budget: f64) -> Self {
        Self::with_rate(budget * COUNTED_SHARE)
    }

    fn with_rate(refill_rate: f64) -> Self {
        Self {
            refill_rate,
            credit_ns: refill_rate * CAPACITY_NS,
            uncharged_calls: 0,
            usage: Vec::new(),
            used_groups: Vec::new(),
            usage_ns: 0.0,
        }
    }

    /// Notes one or more `calls` of `group`, whose greatest height was `height`.
    pub fn add_calls(&mut self, group: u32, calls: u64, height: u32) {
        let index = group as usize;
        if self.usage.len() <= index {
            self.usage.resize(index + 1, GroupUsage::default());
        }
        let usage = &mut self.usage[index];
        if usage.calls == 0 {
            self.used_groups.push(group);
        }
        usage.calls += calls;
        usage.height = usage.height.max(height);
        self.uncharged_calls += calls;
    }

    /// Refills the bucket, and charges `call_ns` for each new call. Returns a decision if it ran dry.
    ///
    /// `elapsed_ns` is the time since the last update, less the time in muted functions' hooks.
    pub fn update(&mut self, elapsed_ns: f64, call_ns: f64) -> Option<MuteDecision> {
        let full_ns = self.refill_rate * CAPACITY_NS;
        let hooks_ns = std::mem::take(&mut self.uncharged_calls) as f64 * call_ns;
        self.credit_ns += self.refill_rate * elapsed_ns - hooks_ns;
        self.usage_ns += elapsed_ns;
        if (0.0..full_ns).contains(&self.credit_ns) {
            return None;
        }
        let mut decision = None;
        if self.credit_ns < 0.0 {
            let new_credit_ns = full_ns * FILL_AFTER_MUTING;
            decision = Some(MuteDecision {
                groups: self.choose_groups(self.usage_ns, call_ns),
                debt_ns: new_credit_ns - self.credit_ns,
            });
            self.credit_ns = new_credit_ns;
        } else {
            self.credit_ns = full_ns;
        }
        for group in self.used_groups.drain(..) {
            self.usage[group as usize] = GroupUsage::default();
        }
        self.usage_ns = 0.0;
        decision
    }

    /// The fewest groups, from the leaves up, without which the other calls in `elapsed_ns` would fit.
    pub fn choose_groups(&self, elapsed_ns: f64, call_ns: f64) -> Vec<u32> {
        let usage = |group: u32| self.usage[group as usize];
        let cost_ns = |group: u32| usage(group).calls as f64 * call_ns;
        let mut traced_ns: f64 = self.used_groups.iter().map(|&group| cost_ns(group)).sum();
        // The program speeds up as hooks go, so the allowance is a share of its own work.
        let allowance_ns = TARGET_LOAD * self.refill_rate * work_ns(elapsed_ns, traced_ns);

        // Spare the least-called groups, whose muting would save little.
        let mut candidates = self.used_groups.clone();
        candidates.sort_by_key(|&group| Reverse(usage(group).calls));
        let mut spared_ns = 0.0;
        while let Some(&rarest) = candidates.last()
            && spared_ns + cost_ns(rarest) <= allowance_ns * RARE_GROUPS_SHARE
        {
            spared_ns += cost_ns(rarest);
            candidates.pop();
        }

        // Mute from the leaves up, until the rest fit.
        candidates.sort_by_key(|&group| usage(group).height);
        let mut tentative = Vec::new();
        for group in candidates {
            if traced_ns > allowance_ns {
                traced_ns -= cost_ns(group);
                tentative.push(group);
            }
        }

        // Muting a costly caller may have made room for a leaf that was chosen before it.
        tentative.sort_by_key(|&group| usage(group).calls);
        let mut chosen = Vec::new();
        for group in tentative {
            if traced_ns + cost_ns(group) <= allowance_ns {
                traced_ns += cost_ns(group);
            } else {
                chosen.push(group);
            }
        }
        chosen
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A full bucket then holds 2.4 ms, which pays for 96,000 calls.
    const BUDGET: f64 = 0.05;
    const CALL_NS: f64 = 25.0;

    fn leaf(calls: u64) -> GroupUsage {
        caller(calls, 0)
    }

    fn caller(calls: u64, height: u32) -> GroupUsage {
        GroupUsage { calls, height }
    }

    /// Runs `work_ns` of the program's own work, with the calls of `groups`. Returns the indices to mute.
    fn run(bucket: &mut OverheadBucket, groups: &[GroupUsage], work_ns: f64) -> Option<Vec<u32>> {
        let mut elapsed_ns = work_ns;
        for (id, group) in (0..).zip(groups) {
            if group.calls > 0 {
                bucket.add_calls(id, group.calls, group.height);
                elapsed_ns += group.calls as f64 * CALL_NS;
            }
        }
        let mut muted = bucket.update(elapsed_ns, CALL_NS)?.groups;
        muted.sort();
        Some(muted)
    }

    fn muted(groups: &[GroupUsage], work_ns: f64) -> Option<Vec<u32>> {
        run(&mut OverheadBucket::new(BUDGET), groups, work_ns)
    }

    #[test]
    fn a_short_burst_is_traced_whole() {
        assert_eq!(muted(&[leaf(50_000)], 1e3), None);
    }

    #[test]
    fn the_outermost_repeating_function_outlasts_its_leaves() {
        // 10,000 polls of 2 µs, each with one header parse and 32 copies.
        let groups = [caller(1, 3), caller(10_000, 2), leaf(10_000), leaf(320_000)];
        assert_eq!(muted(&groups, 20e6), Some(vec![2, 3]));
    }

    #[test]
    fn a_caller_is_muted_too_when_it_alone_is_over_the_budget() {
        let groups = [caller(1, 2), caller(200_000, 1), leaf(200_000)];
        assert_eq!(muted(&groups, 4e6), Some(vec![1, 2]));
    }

    #[test]
    fn a_rarely_called_leaf_stays() {
        let groups = [leaf(5), leaf(3_000), caller(400_000, 1)];
        assert_eq!(muted(&groups, 8e6), Some(vec![2]));
    }

    #[test]
    fn a_steady_load_within_the_budget_is_never_muted() {
        let mut bucket = OverheadBucket::new(BUDGET);
        for _ in 0..1000 {
            assert_eq!(run(&mut bucket, &[leaf(10_000)], 10e6), None);
        }
    }

    #[test]
    fn bursts_that_each_fit_are_muted_once_they_add_up() {
        let mut bucket = OverheadBucket::new(BUDGET);
        assert_eq!(run(&mut bucket, &[leaf(60_000)], 1e3), None);
        assert_eq!(run(&mut bucket, &[leaf(60_000)], 1e3), Some(vec![0]));
    }

    #[test]
    fn a_long_quiet_time_does_not_pay_for_an_unlimited_burst() {
        let mut bucket = OverheadBucket::new(BUDGET);
        assert_eq!(run(&mut bucket, &[], 3600e9), None);
        assert_eq!(run(&mut bucket, &[leaf(200_000)], 1e3), Some(vec![0]));
    }

    #[test]
    fn a_burst_that_was_paid_for_is_not_blamed_for_a_later_one() {
        let mut bucket = OverheadBucket::new(BUDGET);
        assert_eq!(run(&mut bucket, &[leaf(90_000)], 1e9), None);
        let later = [leaf(0), leaf(200_000)];
        assert_eq!(run(&mut bucket, &later, 1e3), Some(vec![1]));
    }

    #[test]
    fn the_debt_covers_the_overdraft_and_the_new_credit() {
        let mut bucket = OverheadBucket::new(BUDGET);
        bucket.add_calls(0, 136_000, 0);
        let decision = bucket.update(0.0, CALL_NS).unwrap();
        assert_eq!(decision.debt_ns.round(), 1e6 + 0.6e6);
    }
}
