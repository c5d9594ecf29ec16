//! Decides which functions to mute, and when to open a window on them. It reads no clock.
//!
//! The budget is split in two. Functions that stay traced earn credit at [`STEADY`] of it, and a
//! thread that runs out has functions muted. Windows are paid from [`WINDOWS`] of it, and wait
//! while that is in debt. The rest is margin, for the recorder's own share of a busy processor.

const STEADY: f64 = 0.6;
const WINDOWS: f64 = 0.25;
/// A thread may save up this much time's credit. Short bursts and short programs are then traced whole.
const SAVINGS_NS: f64 = 80e6;

/// What one window's hooks should cost the busiest thread.
const WINDOW_COST_NS: f64 = 300e3;
const WINDOW_NS: std::ops::RangeInclusive<f64> = 300e3..=5e6;
/// The pause between windows is at least a random part of this, so that they follow no rhythm.
const PAUSE_NS: std::ops::Range<u64> = 5_000_000..35_000_000;

#[derive(Clone, Copy, Default)]
struct Tally {
    calls: u64,
    height: u32,
}

/// What one thread has spent on functions that could be muted.
pub struct Spending {
    share: f64,
    credit_ns: f64,
    /// By group, since the credit was last full or was last topped up.
    tallies: Vec<Tally>,
    tallied: Vec<u32>,
    tallied_ns: f64,
    /// Since the last review.
    calls: u64,
}

/// A thread has overspent.
#[derive(Debug, PartialEq)]
pub struct Verdict {
    pub mute: Vec<u32>,
    pub debt_ns: f64,
}

impl Spending {
    pub fn new(budget: f64) -> Self {
        let share = budget * STEADY;
        Self {
            share,
            credit_ns: share * SAVINGS_NS,
            tallies: Vec::new(),
            tallied: Vec::new(),
            tallied_ns: 0.0,
            calls: 0,
        }
    }

    /// `height` is how many levels of calls were made under these.
    pub fn count(&mut self, group: u32, calls: u64, height: u32) {
        if self.tallies.len() <= group as usize {
            self.tallies.resize(group as usize + 1, Tally::default());
        }
        let tally = &mut self.tallies[group as usize];
        if tally.calls == 0 {
            self.tallied.push(group);
        }
        *tally = Tally {
            calls: tally.calls + calls,
            height: tally.height.max(height),
        };
        self.calls += calls;
    }

    /// Settles the account for the `elapsed_ns` since the last review, which leaves out muted functions' hooks.
    pub fn review(&mut self, elapsed_ns: f64, call_ns: f64) -> Option<Verdict> {
        let full = self.share * SAVINGS_NS;
        self.credit_ns +=
            self.share * elapsed_ns - std::mem::take(&mut self.calls) as f64 * call_ns;
        self.tallied_ns += elapsed_ns;
        if (0.0..full).contains(&self.credit_ns) {
            return None;
        }
        let verdict = (self.credit_ns < 0.0).then(|| Verdict {
            mute: self.choose(self.tallied_ns, call_ns),
            debt_ns: full / 4.0 - self.credit_ns,
        });
        self.credit_ns = if verdict.is_some() { full / 4.0 } else { full };
        self.tallied
            .drain(..)
            .for_each(|group| self.tallies[group as usize] = Tally::default());
        self.tallied_ns = 0.0;
        verdict
    }

    /// The fewest groups, from the leaves up, without which the rest fit.
    pub fn choose(&self, elapsed_ns: f64, call_ns: f64) -> Vec<u32> {
        let tally = |group: u32| self.tallies[group as usize];
        let cost = |group: u32| tally(group).calls as f64 * call_ns;
        let mut left: f64 = self.tallied.iter().map(|&group| cost(group)).sum();
        // The program speeds up as hooks go, so the allowance is a share of its own work.
        let allowance = 0.75 * self.share * (elapsed_ns - left).max(elapsed_ns / 20.0);

        let mut hot = self.tallied.clone();
        hot.sort_by_key(|&group| std::cmp::Reverse(tally(group).calls));
        let mut cold = 0.0;
        while let Some(group) = hot.pop_if(|group| cold + cost(*group) <= allowance / 4.0) {
            cold += cost(group);
        }
        hot.sort_by_key(|&group| tally(group).height);
        let mut chosen = Vec::new();
        for group in hot {
            if left > allowance {
                left -= cost(group);
                chosen.push(group);
            }
        }
        // A leaf that was passed on the way up may fit after all.
        chosen.sort_by_key(|&group| tally(group).calls);
        chosen.retain(|&group| {
            let fits = left + cost(group) <= allowance;
            left += if fits { cost(group) } else { 0.0 };
            !fits
        });
        chosen
    }
}

/// When one process's windows open, and for how long.
pub struct Windows {
    share: f64,
    length_ns: f64,
    /// The time by which all that was spent has been earned.
    paid_up_ns: u64,
    earliest_ns: u64,
    random: fastrand::Rng,
}

impl Windows {
    pub fn new(budget: f64, now_ns: u64) -> Self {
        let (length_ns, random) = (*WINDOW_NS.start(), fastrand::Rng::with_seed(now_ns));
        Self {
            share: budget * WINDOWS,
            length_ns,
            paid_up_ns: now_ns,
            earliest_ns: now_ns,
            random,
        }
    }

    pub fn charge(&mut self, cost_ns: f64, now_ns: u64) {
        // A large debt would leave a short run with no window at all.
        let longest_wait = now_ns + (5.0 * WINDOW_COST_NS / self.share) as u64;
        self.paid_up_ns = longest_wait.min(
            self.paid_up_ns
                .max(now_ns)
                .saturating_add((cost_ns / self.share) as u64),
        );
    }

    /// Notes what the last window's hooks cost the busiest thread.
    pub fn closed(&mut self, hooks_ns: f64, now_ns: u64) {
        let scale = (WINDOW_COST_NS / hooks_ns.max(1.0)).min(1.5);
        self.length_ns = (self.length_ns * scale).clamp(*WINDOW_NS.start(), *WINDOW_NS.end());
        self.earliest_ns = self.paid_up_ns.max(now_ns) + self.random.u64(PAUSE_NS);
    }

    /// The length of the window to open now, if one is due.
    pub fn due(&self, now_ns: u64) -> Option<u32> {
        (now_ns >= self.paid_up_ns.max(self.earliest_ns)).then_some(self.length_ns as u32)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CALL_NS: f64 = 25.0;

    /// Each of `groups` is a number of calls and a height. The hooks' time is added to `work_ns`.
    fn muted(groups: &[(u64, u32)], work_ns: f64) -> Option<Vec<u32>> {
        let mut spending = Spending::new(0.05);
        for (group, &(calls, height)) in (0..).zip(groups) {
            spending.count(group, calls, height);
        }
        let hooks_ns = groups
            .iter()
            .map(|group| group.0 as f64 * CALL_NS)
            .sum::<f64>();
        let mut mute = spending.review(work_ns + hooks_ns, CALL_NS)?.mute;
        mute.sort();
        Some(mute)
    }

    #[test]
    fn a_short_burst_is_traced_whole() {
        assert_eq!(muted(&[(50_000, 0)], 1e3), None);
    }

    #[test]
    fn the_outermost_repeating_function_outlasts_its_leaves() {
        // 10,000 polls of 2 µs, each with one header parse and 32 copies.
        assert_eq!(
            muted(&[(1, 3), (10_000, 2), (10_000, 0), (320_000, 0)], 20e6),
            Some(vec![2, 3])
        );
    }

    #[test]
    fn it_goes_too_when_it_alone_is_over_the_budget() {
        assert_eq!(
            muted(&[(1, 2), (200_000, 1), (200_000, 0)], 4e6),
            Some(vec![1, 2])
        );
    }

    #[test]
    fn a_rarely_called_leaf_stays() {
        assert_eq!(
            muted(&[(5, 0), (3_000, 0), (400_000, 1)], 8e6),
            Some(vec![2])
        );
    }

    #[test]
    fn windows_wait_until_they_are_paid_for() {
        let mut windows = Windows::new(0.04, 0);
        windows.charge(500e3, 0);
        assert_eq!(
            (windows.due(49_000_000), windows.due(50_000_000)),
            (None, Some(300_000))
        );
    }
}
