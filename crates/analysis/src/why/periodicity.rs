//! Finds a pattern in the times of `why`'s outliers: that they come regularly, or only at the start.
//! Outliers are given slowest first.
//!
//! An *instance* is one call, span, request, busy period or stall.

use taillight_recording::TimeRange;

/// A period needs this many regular gaps, which must also be this share of all gaps.
const FEWEST_REGULAR_GAPS: usize = 5;
const REGULAR_SHARE: f64 = 0.75;
/// A regular gap is within this share of a period from one period, or from two.
const TOLERANCE: f64 = 0.06;
/// A period spans more than this many instances. A shorter one may only be the instances' own pace.
const FEWEST_INSTANCES_PER_PERIOD: u64 = 3;
/// For a warm-up, outliers that are this many times shorter than the slowest are ignored.
const WARM_UP_DEPTH: u64 = 10;
const FEWEST_IN_WARM_UP: usize = 3;
/// The run after a warm-up is more than this many times as long as the warm-up.
const RUN_PER_WARM_UP: u64 = 9;

/// The time between outliers, if that is regular. `spacing_ns` is the mean time between all instances.
pub fn period(outliers: &[TimeRange], spacing_ns: u64) -> Option<u64> {
    let mut count = outliers.len();
    while count > FEWEST_REGULAR_GAPS {
        if let Some(period_ns) = regular_gap(&outliers[..count])
            && period_ns > FEWEST_INSTANCES_PER_PERIOD * spacing_ns
        {
            return Some(period_ns);
        }
        // The lesser outliers may have other causes, so try again without an eighth of them.
        count = count * 7 / 8;
    }
    None
}

/// The median gap between the outliers' beginnings, if most gaps agree with it.
fn regular_gap(outliers: &[TimeRange]) -> Option<u64> {
    let bursts = TimeRange::join(outliers.iter().copied());
    let mut gaps: Vec<_> = bursts
        .windows(2)
        .map(|pair| pair[1].from - pair[0].from)
        .collect();
    gaps.sort_unstable();
    let median_ns = *gaps.get(gaps.len() / 2)?;
    let is_regular = |gap_ns: u64| {
        let periods = gap_ns as f64 / median_ns as f64;
        (1.0..=2.0).contains(&periods.round()) && (periods - periods.round()).abs() <= TOLERANCE
    };
    let regular = gaps.iter().filter(|&&gap_ns| is_regular(gap_ns)).count();
    let is_periodic =
        regular >= FEWEST_REGULAR_GAPS && regular as f64 >= REGULAR_SHARE * gaps.len() as f64;
    is_periodic.then_some(median_ns)
}

/// When the last of the worst outliers ended, if all are in the first tenth of `run`.
pub fn warm_up(outliers: &[TimeRange], run: TimeRange) -> Option<u64> {
    let shortest_ns = outliers.first()?.length() / WARM_UP_DEPTH;
    let worst = &outliers[..outliers.partition_point(|time| time.length() >= shortest_ns)];
    let ended = worst.iter().map(|time| time.to).max()?;
    // The outliers' own time does not count, since they may take much of a short run.
    let bursts = TimeRange::join(worst.iter().copied());
    let outliers_ns = bursts.iter().map(|time| time.length()).sum();
    let warm_up_ns = (ended - run.from).saturating_sub(outliers_ns);
    let is_warm_up =
        worst.len() >= FEWEST_IN_WARM_UP && RUN_PER_WARM_UP * warm_up_ns < run.to - ended;
    is_warm_up.then_some(ended)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn outliers(starts: impl IntoIterator<Item = u64>) -> Vec<TimeRange> {
        starts
            .into_iter()
            .map(|from| TimeRange {
                from,
                to: from + 500,
            })
            .collect()
    }

    fn scattered(count: u64) -> impl Iterator<Item = u64> {
        (1..=count).map(|index| index.pow(3).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40)
    }

    #[test]
    fn a_period_is_found_among_lesser_outliers_and_not_in_noise() {
        let regular = (1..20)
            .filter(|&beat| beat != 7)
            .map(|beat| beat * 800_000 + beat % 3 * 1000);
        assert_eq!(
            period(&outliers(regular.chain(scattered(40))), 100),
            Some(801_000)
        );
        assert_eq!(period(&outliers(scattered(300)), 100), None);
    }

    #[test]
    fn a_warm_up_is_all_at_the_start() {
        let run = TimeRange {
            from: 0,
            to: 1_000_000,
        };
        assert_eq!(warm_up(&outliers([0, 9000, 600]), run), Some(9500));
        assert_eq!(warm_up(&outliers([0, 9000, 600, 500_000]), run), None);
    }
}
