//! Finds outliers that come regularly, or only at the start. They are given slowest first.

use taillight_recording::TimeRange;

const FEWEST_PERIODS: usize = 5;
/// A gap is regular within this share of the period, and this share of gaps must be.
const TOLERANCE: f64 = 0.06;
const REGULAR_SHARE: f64 = 0.75;
/// Outliers under this share of the slowest are not looked at for a warm-up.
const WARM_UP_DEPTH: u64 = 10;

/// `spacing_ns` is the mean time from any instance to the next.
pub fn period(outliers: &[TimeRange], spacing_ns: u64) -> Option<u64> {
    // Lesser outliers, with other causes, are left out a few at a time.
    let counts = std::iter::successors(Some(outliers.len()), |count| Some(count * 7 / 8));
    counts
        .take_while(|&count| count > FEWEST_PERIODS)
        .find_map(|count| {
            let starts: Vec<_> = TimeRange::join(outliers[..count].iter().copied())
                .iter()
                .map(|it| it.from)
                .collect();
            let mut gaps: Vec<_> = starts.windows(2).map(|pair| pair[1] - pair[0]).collect();
            gaps.sort_unstable();
            let median = *gaps.get(gaps.len() / 2)?;
            let is_regular = |gap: &&u64| {
                let periods = **gap as f64 / median as f64;
                (1.0..=2.0).contains(&periods.round())
                    && (periods - periods.round()).abs() <= TOLERANCE
            };
            let regular = gaps.iter().filter(is_regular).count();
            (regular >= FEWEST_PERIODS
                && regular as f64 >= REGULAR_SHARE * gaps.len() as f64
                && median > 3 * spacing_ns)
                .then_some(median)
        })
}

/// When the last of the worst outliers ended, if all began in the first tenth of `span`.
pub fn warm_up(outliers: &[TimeRange], span: TimeRange) -> Option<u64> {
    let least = outliers
        .first()
        .map(|it| (it.to - it.from) / WARM_UP_DEPTH)?;
    let worst = &outliers[..outliers.partition_point(|it| it.to - it.from >= least)];
    // The outliers' own time does not count, since they may take much of a short run.
    let (ended, own) = (
        worst.iter().map(|it| it.to).max()?,
        TimeRange::join(worst.iter().copied()),
    );
    let before = (ended - span.from).saturating_sub(own.iter().map(|it| it.to - it.from).sum());
    (worst.len() >= 3 && 9 * before < span.to - ended).then_some(ended)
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
        let span = TimeRange {
            from: 0,
            to: 1_000_000,
        };
        assert_eq!(warm_up(&outliers([0, 9000, 600]), span), Some(9500));
        assert_eq!(warm_up(&outliers([0, 9000, 600, 500_000]), span), None);
    }
}
