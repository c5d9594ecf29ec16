//! Reads the value of `--fail-if`, such as `get:p99>+10%`.
//!
//! A name may hold `:`, `<`, `>` and spaces, and neither a metric nor a limit does. So the text is
//! read from its end.

use taillight_analysis::compare::{Condition, Direction, Gate, Limit, Metric, Scale};

use crate::values;

const FORM: &str = "write NAME:METRIC>+LIMIT, as in 'get:p99>+10%'";

pub fn gate(text: &str) -> Result<Gate, String> {
    let operator_at = text.rfind(['<', '>']);
    let Some(at) = operator_at.filter(|&at| !text[at..].contains(':')) else {
        return Err(format!(
            "it has no > or < with a limit: {FORM}, with the quotes, or the shell takes > for a redirection"
        ));
    };
    let (figure, comparison) = text.split_at(at);
    let (name, metric_name) = match figure.rsplit_once(':') {
        // In `Ring::push>+10%` it is the metric that is missing.
        Some((name, _)) if name.ends_with(':') => return Err(format!("it has no metric: {FORM}")),
        Some((name, metric_name)) => (name.trim(), metric_name),
        None => ("", figure),
    };
    let metric = metric(metric_name.trim())?;
    Ok(Gate {
        text: text.trim().into(),
        name: (!name.is_empty()).then(|| name.into()),
        condition: Condition::Changed {
            metric,
            limit: limit(comparison, metric)?,
        },
    })
}

/// A metric's name in JSON is understood too.
fn metric(typed: &str) -> Result<Metric, String> {
    let lower_case = typed.to_lowercase();
    let name = match lower_case.strip_suffix("_ns").unwrap_or(&lower_case) {
        "p999" => "p99.9",
        "median" => "p50",
        "throughput" | "rate_per_s" => "rate",
        "calls" => "count",
        name => name,
    };
    let found = Metric::ALL.into_iter().find(|it| it.name() == name);
    found.ok_or_else(|| {
        let metrics = Metric::ALL.map(Metric::name).join(", ");
        format!("'{typed}' is not a metric: {FORM}. The metrics are {metrics}")
    })
}

/// `text` starts with `>` or `<`.
fn limit(text: &str, metric: Metric) -> Result<Limit, String> {
    let (operator, rest) = text.split_at(1);
    let is_inclusive = rest.starts_with('=');
    let signed = rest.strip_prefix('=').unwrap_or(rest).trim();
    let amount = signed
        .strip_prefix(['+', '-'])
        .unwrap_or(signed)
        .trim_start();
    let (size, scale) = match amount.strip_suffix('%') {
        Some(number) => (share(number)?, Scale::Relative),
        None => (absolute_size(amount, metric)?, Scale::Absolute),
    };
    let direction = match (operator, signed.chars().next()) {
        (">", Some('+')) => Direction::Rise,
        ("<", Some('-')) => Direction::Fall,
        // `p99>10%` can only mean a rise, but `p99>200us` reads as a ceiling.
        (">", Some(first))
            if first != '-' && scale == Scale::Relative && !metric.is_better_if_higher() =>
        {
            Direction::Rise
        }
        _ => {
            return Err(format!(
                "a gate limits the change from the first side: write >+{amount} to fail on a rise, or <-{amount} to fail on a fall"
            ));
        }
    };
    if direction == Direction::Fall && scale == Scale::Relative && size >= 1.0 {
        return Err("nothing falls by more than 100%, so write a smaller limit".into());
    }
    Ok(Limit {
        direction,
        size,
        scale,
        is_inclusive,
    })
}

/// From the number before a percent sign. A rise may be over 100%.
fn share(number: &str) -> Result<f64, String> {
    match number.trim_end().parse::<f64>() {
        Ok(percent) if percent.is_finite() && percent >= 0.0 => Ok(percent / 100.0),
        _ => Err("write the percentage as in +10% or +2.5%".into()),
    }
}

fn absolute_size(amount: &str, metric: Metric) -> Result<f64, String> {
    let (size, example) = match metric {
        _ if metric.is_time() => (values::duration(amount), "a time, as in +5us"),
        Metric::RatePerS => (
            values::number(amount.strip_suffix("/s").unwrap_or(amount)),
            "a rate, as in -2k/s",
        ),
        _ => (values::number(amount), "a whole number, as in +100"),
    };
    size.map(|size| size as f64).map_err(|_| {
        let metric = metric.name();
        format!("a limit on {metric} is a percentage, as in 10%, or {example}")
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The gate's parts, in one line.
    fn read(text: &str) -> String {
        let gate = gate(text).unwrap();
        let Condition::Changed { metric, limit } = gate.condition else {
            panic!("{text} has no metric");
        };
        format!(
            "{} | {} {:?} {}{} {:?}",
            gate.name.as_deref().unwrap_or("(none)"),
            metric.name(),
            limit.direction,
            if limit.is_inclusive { "from " } else { "" },
            limit.size,
            limit.scale
        )
    }

    #[test]
    fn gates_read_as_people_type_them() {
        for (typed, expected) in [
            ("get:p99>+10%", "get | p99 Rise 0.1 Relative"),
            (" get : P99 > + 10 % ", "get | p99 Rise 0.1 Relative"),
            ("get:p999_ns>=250%", "get | p99.9 Rise from 2.5 Relative"),
            ("get:median>+5 µs", "get | p50 Rise 5000 Absolute"),
            ("get:throughput<-5%", "get | rate Fall 0.05 Relative"),
            ("get:rate<=-2k/s", "get | rate Fall from 2000 Absolute"),
            ("cycles:u:count>+0", "cycles:u | count Rise 0 Absolute"),
            ("wall>+1.5s", "(none) | wall Rise 1500000000 Absolute"),
            ("GET /a/*:max>+1%", "GET /a/* | max Rise 0.01 Relative"),
            (
                "<Ring<T> as Drop>::drop:self>+5%",
                "<Ring<T> as Drop>::drop | self Rise 0.05 Relative",
            ),
            (
                "Key::operator>=:cpu>=+5%",
                "Key::operator>= | cpu Rise from 0.05 Relative",
            ),
        ] {
            assert_eq!(read(typed), expected);
        }
    }

    #[test]
    fn a_mistyped_or_ambiguous_gate_is_refused_with_the_fix() {
        for (typed, fix) in [
            ("", "NAME:METRIC"),
            ("get:p99", "with the quotes"),
            ("Ring<int>::push:p99", "no > or <"),
            ("Ring::push>+10%", "no metric"),
            ("get>+10%", "'get' is not a metric"),
            ("get:p95>+10%", "p90, p99, p99.9"),
            ("get:p99>", "a time, as in +5us"),
            ("get:p99>+10", "a time, as in +5us"),
            ("get:rate<-5ms", "a rate"),
            ("get:p99>200us", ">+200us"),
            ("get:p99<+10%", ">+10%"),
            ("get:rate>-5%", "<-5%"),
            ("get:rate>5%", "<-5%"),
            ("get:rate<5%", "<-5%"),
            ("get:rate<-100%", "smaller limit"),
            ("get:p99>+inf%", "percentage"),
            ("get:p99>+-1%", "percentage"),
        ] {
            let error = gate(typed).unwrap_err();
            assert!(error.contains(fix), "{typed}: {error}");
        }
    }
}
