//! Formats durations, counts, shares and sizes for people to read.

/// If subtracting the hooks' cost changes a duration by more than this share, a range is shown.
const RANGE_THRESHOLD: f64 = 0.1;
/// From this share of a unit, a value would round to "1000" of the next smaller unit.
const ROUNDS_UP_TO_UNIT: f64 = 0.9995;
const NS_PER_SECOND: u64 = 1_000_000_000;

/// Explains the ranges that [`estimate`] gives.
pub(crate) const RANGE_NOTE: &str = "A range runs from the time without the hooks' cost to the time as recorded. The truth lies in it.";

#[derive(Clone, Copy, PartialEq)]
struct Unit {
    size: f64,
    symbol: &'static str,
}

const fn unit(size: f64, symbol: &'static str) -> Unit {
    Unit { size, symbol }
}

const NANOSECOND: Unit = unit(1.0, "ns");
// Largest first.
const TIME_UNITS: [Unit; 3] = [unit(1e9, "s"), unit(1e6, "ms"), unit(1e3, "µs")];
const BYTE_UNITS: [Unit; 3] = [unit(1e9, "GB"), unit(1e6, "MB"), unit(1e3, "kB")];
const SI_PREFIXES: [Unit; 3] = [unit(1e9, "G"), unit(1e6, "M"), unit(1e3, "k")];

/// The largest of `units` in which `value` rounds to at least 1.
fn fitting_unit(value: f64, units: [Unit; 3]) -> Option<Unit> {
    units
        .into_iter()
        .find(|unit| value >= ROUNDS_UP_TO_UNIT * unit.size)
}

fn time_unit(ns: f64) -> Unit {
    fitting_unit(ns, TIME_UNITS).unwrap_or(NANOSECOND)
}

/// `value` with as many decimals as would give `reference` three digits.
fn with_decimals_of(value: f64, reference: f64) -> String {
    let decimals = usize::from(reference < 99.95) + usize::from(reference < 9.995);
    format!("{value:.decimals$}")
}

fn three_digits(value: f64) -> String {
    with_decimals_of(value, value)
}

/// `ns` in the unit and the precision that suit `reference_ns`, without the unit's symbol.
fn in_unit_of(ns: f64, reference_ns: f64) -> String {
    match time_unit(reference_ns) {
        NANOSECOND => format!("{ns:.0}"),
        unit => with_decimals_of(ns / unit.size, reference_ns / unit.size),
    }
}

/// As "1.23 µs".
pub fn duration(ns: f64) -> String {
    format!("{} {}", in_unit_of(ns, ns), time_unit(ns).symbol)
}

/// Whether a duration without the hooks' cost is so far below the `raw` one that both are shown.
pub fn is_range(corrected: f64, raw: f64) -> bool {
    raw - corrected > RANGE_THRESHOLD * corrected && raw - corrected >= 1.0
}

/// The duration without the hooks' cost, or where [`is_range`] says so the range up to the raw one.
pub fn estimate(corrected: f64, raw: f64) -> String {
    if is_range(corrected, raw) {
        duration_range(corrected, raw)
    } else {
        duration(corrected)
    }
}

/// As "2.00–5.40 µs".
pub fn duration_range(from_ns: f64, to_ns: f64) -> String {
    // A lower end that the upper end's unit would round away keeps its own unit.
    let is_far_smaller = from_ns > 0.0 && from_ns < to_ns / 30.0;
    let from = if is_far_smaller && time_unit(from_ns) != time_unit(to_ns) {
        duration(from_ns)
    } else if from_ns == 0.0 {
        "0".into()
    } else {
        in_unit_of(from_ns, to_ns)
    };
    format!("{from}–{}", duration(to_ns))
}

/// A time since the start of a recording, in a form that `--from` reads.
pub fn moment(ns: u64, decimals: usize) -> String {
    let fraction = format!("{:09}", ns % NS_PER_SECOND);
    format!("{}.{}s", ns / NS_PER_SECOND, &fraction[..decimals])
}

/// As "1,234,567".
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

/// As [`count`], but empty for 0, so that a table drops a column of zeros.
pub(crate) fn count_or_blank(value: u64) -> String {
    if value > 0 {
        count(value)
    } else {
        String::new()
    }
}

/// The formatted value, or a dash if it was not measured.
pub(crate) fn or_dash<T>(value: Option<T>, format: impl FnOnce(T) -> String) -> String {
    value.map_or_else(|| "-".into(), format)
}

/// A count and its noun, as "1 call" or "2 calls".
pub fn counted(value: u64, singular: &str, plural: &str) -> String {
    format!(
        "{} {}",
        count(value),
        if value == 1 { singular } else { plural }
    )
}

/// A share from 0 to 1, as "25.6%". Only exactly 0 and 1 are shown as 0% and 100%.
pub fn percent(share: f64) -> String {
    match share * 100.0 {
        0.0 => "0%".into(),
        100.0 => "100%".into(),
        ..0.1 => "<0.1%".into(),
        99.9.. => ">99.9%".into(),
        value => format!("{value:.1}%"),
    }
}

/// As "1.23 MB", in powers of 1000.
pub fn bytes(value: u64) -> String {
    match fitting_unit(value as f64, BYTE_UNITS) {
        Some(unit) => format!("{} {}", three_digits(value as f64 / unit.size), unit.symbol),
        None => format!("{value} B"),
    }
}

/// As "1.23k/s".
pub fn rate(per_second: f64) -> String {
    let prefix = fitting_unit(per_second, SI_PREFIXES).unwrap_or(unit(1.0, ""));
    format!(
        "{}{}/s",
        three_digits(per_second / prefix.size),
        prefix.symbol
    )
}

/// A duration that may be below zero, with its sign.
pub fn change(ns: f64) -> String {
    format!("{}{}", if ns < 0.0 { '-' } else { '+' }, duration(ns.abs()))
}

/// A bar for each value, scaled to the largest. Only 0 is a flat line, and `None` is a space.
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
    fn sizes_never_read_a_thousand() {
        assert_eq!([999, 999_999].map(bytes), ["999 B", "1.00 MB"]);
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
