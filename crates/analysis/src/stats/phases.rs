//! Finds where a series settles, and the spikes after that.

/// A spike lies this many standard deviations from the steady level, and this many times as high.
const SPIKE_DEVIATIONS: f64 = 6.0;
const SPIKE_RATIO: f64 = 1.5;
/// A warm-up's level differs from the steady one by this share.
const WARM_UP_SHARE: f64 = 0.2;
const FEWEST_VALUES: usize = 10;

#[derive(Debug, Default, PartialEq)]
pub struct Phases {
    /// The first steady value, if there is a warm-up before it.
    pub steady_from: Option<usize>,
    pub spikes: Vec<usize>,
}

pub fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values: Vec<_> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    values.get(values.len() / 2).copied().unwrap_or(0.0)
}

fn mean(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len() as f64
}

/// `grain` is the least change that the series can show, such as one sample's weight.
pub fn find(values: &[f64], grain: f64) -> Phases {
    if values.len() < FEWEST_VALUES {
        return Phases::default();
    }
    let late = &values[values.len() / 2..];
    let level = median(late.iter().copied());
    let deviation = (1.4826 * median(late.iter().map(|value| (value - level).abs())))
        .max((level * grain).sqrt())
        .max(grain);

    // The marginal standard error rule, on a copy without later spikes, which it would take for warm-up.
    let smooth = |index: usize| {
        if index < 2 {
            values[index]
        } else {
            median(
                values[index - 2..values.len().min(index + 3)]
                    .iter()
                    .copied(),
            )
        }
    };
    let smoothed: Vec<_> = (0..values.len()).map(smooth).collect();
    let error = |from: usize| {
        let (rest, mean) = (&smoothed[from..], mean(&smoothed[from..]));
        rest.iter().map(|value| (value - mean).powi(2)).sum::<f64>() / (rest.len() as f64).powi(2)
    };
    let cut = (0..values.len() / 2)
        .min_by(|&a, &b| error(a).total_cmp(&error(b)))
        .unwrap_or(0);
    let is_unsteady =
        |value: f64| (value - level).abs() > (3.0 * deviation).max(WARM_UP_SHARE * level);
    let steady_from = smoothed[..cut]
        .iter()
        .rposition(|&value| is_unsteady(value))
        .map(|last| last + 1);

    let is_spike = |&index: &usize| {
        values[index] > (level + SPIKE_DEVIATIONS * deviation).max(SPIKE_RATIO * level)
    };
    Phases {
        steady_from,
        spikes: (steady_from.unwrap_or(0)..values.len())
            .filter(is_spike)
            .collect(),
    }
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
        (values[20], values[45]) = (5000.0, 400.0);
        assert_eq!(
            find(&values, 1.0),
            Phases {
                steady_from: Some(6),
                spikes: vec![20, 45]
            }
        );
    }
}
