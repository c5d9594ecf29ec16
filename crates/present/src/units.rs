//! Figures as people read them.

/// A correction of more than this share of a figure makes it a range.
const RANGE_FROM: f64 = 0.1;

/// The divisor and the name of the unit that suits `ns`.
fn unit(ns: f64) -> (f64, &'static str) {
    let larger = [(1e9, "s"), (1e6, "ms"), (1e3, "µs")]
        .into_iter()
        .find(|unit| ns >= 0.9995 * unit.0);
    larger.unwrap_or((1.0, "ns"))
}

/// `value` with the decimals that give `scale` three digits.
fn digits(value: f64, scale: f64) -> String {
    let decimals = usize::from(scale < 99.95) + usize::from(scale < 9.995);
    format!("{value:.decimals$}")
}

fn in_unit(ns: f64, largest: f64) -> String {
    let (divisor, _) = unit(largest);
    digits(
        ns / divisor,
        if divisor == 1.0 {
            100.0
        } else {
            largest / divisor
        },
    )
}

pub fn duration(ns: f64) -> String {
    format!("{} {}", in_unit(ns, ns), unit(ns).1)
}

pub fn is_range(corrected: f64, raw: f64) -> bool {
    raw - corrected > RANGE_FROM * corrected && raw - corrected >= 1.0
}

/// The corrected figure, or the range up to the raw one where the hooks' cost is much of it.
pub fn estimate(corrected: f64, raw: f64) -> String {
    if is_range(corrected, raw) {
        span(corrected, raw)
    } else {
        duration(corrected)
    }
}

pub fn span(from_ns: f64, to_ns: f64) -> String {
    // A figure that the larger unit would round away keeps its own.
    let from = if from_ns > 0.0 && from_ns < to_ns / 30.0 && unit(from_ns) != unit(to_ns) {
        duration(from_ns)
    } else if from_ns == 0.0 {
        "0".into()
    } else {
        in_unit(from_ns, to_ns)
    };
    format!("{from}–{}", duration(to_ns))
}

/// A time since the start of a recording, in a form that `--from` reads.
pub fn moment(ns: u64, decimals: usize) -> String {
    format!(
        "{}.{}s",
        ns / 1_000_000_000,
        &format!("{:09}", ns % 1_000_000_000)[..decimals]
    )
}

pub fn count(value: u64) -> String {
    let digits = value.to_string();
    let groups: Vec<_> = digits
        .as_bytes()
        .rchunks(3)
        .rev()
        .map(String::from_utf8_lossy)
        .collect();
    groups.join(",")
}

/// `singular` and `plural` are the noun's two forms.
pub fn counted(value: u64, singular: &str, plural: &str) -> String {
    format!(
        "{} {}",
        count(value),
        if value == 1 { singular } else { plural }
    )
}

/// A share that is not all, or not none, never rounds to look so.
pub fn percent(share: f64) -> String {
    match share * 100.0 {
        0.0 => "0%".into(),
        100.0 => "100%".into(),
        ..0.1 => "<0.1%".into(),
        99.9.. => ">99.9%".into(),
        value => format!("{value:.1}%"),
    }
}

pub fn bytes(value: u64) -> String {
    let larger = [(1e9, "GB"), (1e6, "MB"), (1e3, "kB")]
        .into_iter()
        .find(|unit| value as f64 >= unit.0);
    larger.map_or_else(
        || format!("{value} B"),
        |(size, name)| {
            format!(
                "{} {name}",
                digits(value as f64 / size, value as f64 / size)
            )
        },
    )
}

/// So many a second.
pub fn rate(per_second: f64) -> String {
    let (size, name) = [(1e9, "G"), (1e6, "M"), (1e3, "k")]
        .into_iter()
        .find(|unit| per_second >= 0.9995 * unit.0)
        .unwrap_or((1.0, ""));
    format!("{}{name}/s", digits(per_second / size, per_second / size))
}

/// A duration that may be below zero, with its sign.
pub fn change(ns: f64) -> String {
    format!("{}{}", if ns < 0.0 { '-' } else { '+' }, duration(ns.abs()))
}

/// One character for each value, as high as it is against the largest. Only 0 is a flat line.
pub fn sparkline(values: &[Option<f64>]) -> String {
    let peak = values
        .iter()
        .flatten()
        .copied()
        .fold(f64::MIN_POSITIVE, f64::max);
    let bar = |value: f64| {
        ['_', '▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'][((8.0 * value / peak).ceil() as usize).min(8)]
    };
    values.iter().map(|value| value.map_or(' ', bar)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_have_three_digits_and_never_read_a_thousand() {
        let shown = [0.0, 34.4, 999.7, 1234.0, 56_780.0, 200e6, 86.4e12].map(duration);
        assert_eq!(
            shown,
            [
                "0 ns", "34 ns", "1.00 µs", "1.23 µs", "56.8 µs", "200 ms", "86400 s"
            ]
        );
    }

    #[test]
    fn a_correction_of_over_a_tenth_shows_both_ends() {
        assert_eq!(estimate(2000.0, 2150.0), "2.00 µs");
        assert_eq!(estimate(2000.0, 5400.0), "2.00–5.40 µs");
        assert_eq!(estimate(0.0, 14.0), "0–14 ns");
        assert_eq!(estimate(12.0, 5400.0), "12 ns–5.40 µs");
    }

    #[test]
    fn shares_near_the_ends_do_not_round_to_them() {
        assert_eq!(
            [0.0, 0.0001, 0.256, 0.9999, 1.0].map(percent),
            ["0%", "<0.1%", "25.6%", ">99.9%", "100%"]
        );
    }
}
