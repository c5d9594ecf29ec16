//! Finds where a series of values over time settles after its warm-up, and the spikes after that.

/// A spike lies this many standard deviations above the steady level.
const SPIKE_DEVIATIONS: f64 = 6.0;
/// A spike is also this many times the steady level.
const SPIKE_RATIO: f64 = 1.5;
/// A warm-up lies this many standard deviations from the steady level.
const WARM_UP_DEVIATIONS: f64 = 3.0;
/// A warm-up also differs from the steady level by this share of it.
const WARM_UP_SHARE: f64 = 0.2;
/// A shorter series is given no phases.
const FEWEST_VALUES: usize = 10;
/// The standard deviation of a normal distribution over its median absolute deviation.
const DEVIATIONS_PER_MAD: f64 = 1.4826;

/// Indices in a series.
#[derive(Debug, Default, PartialEq)]
pub struct Phases {
    /// The first steady value, if there is a warm-up before it.
    pub steady_from: Option<usize>,
    pub spikes: Vec<usize>,
}

/// The middle value, or the higher of the two in the middle. 0 if there are none.
pub fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values: Vec<_> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    values.get(values.len() / 2).copied().unwrap_or(0.0)
}

/// The steady level is that of the series' second half.
///
/// `grain` is the least change that the series can show, such as one sample's weight.
pub fn find(values: &[f64], grain: f64) -> Phases {
    if values.len() < FEWEST_VALUES {
        return Phases::default();
    }
    let late = &values[values.len() / 2..];
    let level = median(late.iter().copied());
    let measured_deviation =
        DEVIATIONS_PER_MAD * median(late.iter().map(|value| (value - level).abs()));
    // A count of samples varies by at least its square root, however steady the program is.
    let deviation = measured_deviation.max((level * grain).sqrt()).max(grain);

    let smoothed = without_spikes(values);
    let tolerance = (WARM_UP_DEVIATIONS * deviation).max(WARM_UP_SHARE * level);
    let last_unsteady = smoothed[..truncation_point(&smoothed)]
        .iter()
        .rposition(|value| (value - level).abs() > tolerance);
    let steady_from = last_unsteady.map(|last| last + 1);

    let spike_above = (level + SPIKE_DEVIATIONS * deviation).max(SPIKE_RATIO * level);
    let steady = steady_from.unwrap_or(0)..values.len();
    Phases {
        steady_from,
        spikes: steady
            .filter(|&index| values[index] > spike_above)
            .collect(),
    }
}

/// A running median of five, so that a later spike is not taken for the end of the warm-up. The first
/// two values stay, since a warm-up may be that short.
fn without_spikes(values: &[f64]) -> Vec<f64> {
    let mut smoothed = values.to_vec();
    for (index, value) in smoothed.iter_mut().enumerate().skip(2) {
        *value = median(
            values[index - 2..values.len().min(index + 3)]
                .iter()
                .copied(),
        );
    }
    smoothed
}

/// How many leading values to drop so that the mean of the rest is most precise: the marginal
/// standard error rule (MSER).
fn truncation_point(values: &[f64]) -> usize {
    let error_from = |from: usize| {
        let rest = &values[from..];
        let count = rest.len() as f64;
        let mean = rest.iter().sum::<f64>() / count;
        rest.iter().map(|value| (value - mean).powi(2)).sum::<f64>() / count.powi(2)
    };
    (0..values.len() / 2)
        .min_by(|&a, &b| error_from(a).total_cmp(&error_from(b)))
        .unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn noisy(level: f64) -> Vec<f64> {
        (0..60)
            .map(|index| level + f64::from(index * 7 % 11))
            .collect()
    }

    #[test]
    fn noise_has_no_phases() {
        assert_eq!(find(&noisy(100.0), 1.0), Phases::default());
        assert_eq!(find(&[0.0; 60], 1.0), Phases::default());
    }

    #[test]
    fn an_early_spike_is_not_taken_for_the_end_of_the_warm_up() {
        let mut values = noisy(100.0);
        values[..6].fill(900.0);
        values[20] = 5000.0;
        values[45] = 400.0;
        assert_eq!(
            find(&values, 1.0),
            Phases {
                steady_from: Some(6),
                spikes: vec![20, 45]
            }
        );
    }
}
