//! Reads the value of `load --rate`: one rate, a list of rates, or a sweep.

use crate::values;

/// The steps of a sweep that gives no step size.
const SWEEP_STEPS: u64 = 10;
const MAX_STEPS: u64 = 1000;
const MAX_RATE: u64 = 100_000_000;

/// The value of `--rate`.
#[derive(Clone)]
pub struct Rates {
    /// Each step's messages a second, or `None` for as many as possible.
    pub steps: Vec<Option<u64>>,
}

/// Reads a list of rates such as `10k,50k,max`, or a sweep such as `10k..100k:5k`.
pub fn rates(text: &str) -> Result<Rates, String> {
    if let Some((from, rest)) = text.split_once("..") {
        let rates = match rest.split_once(':') {
            Some((to, step)) => sweep(from, to, Some(step))?,
            None => sweep(from, rest, None)?,
        };
        return Ok(Rates {
            steps: rates.into_iter().map(Some).collect(),
        });
    }
    if has_thousands_separator(text) {
        return Err(
            "a comma parts the steps of a sweep, so write 100000 or 100k, or 10/s,500/s for two steps".into()
        );
    }
    let mut steps = Vec::new();
    for part in text.split(',') {
        if part.trim().eq_ignore_ascii_case("max") {
            steps.push(None);
        } else {
            steps.push(Some(rate(part)?));
        }
    }
    Ok(Rates { steps })
}

/// Whether `text` looks like one number, such as `100,000` or `1,500`, more than like a list.
fn has_thousands_separator(text: &str) -> bool {
    let Some((first, rest)) = text.split_once(',') else {
        return false;
    };
    let is_digits = |part: &str| part.bytes().all(|byte| byte.is_ascii_digit());
    let first_is_short = first.len() < 3 && is_digits(first);
    rest.split(',')
        .any(|part| part.starts_with('0') || (first_is_short && part.len() == 3 && is_digits(part)))
}

fn rate(text: &str) -> Result<u64, String> {
    let rate = values::positive(text.trim().trim_end_matches("/s"))?;
    if rate > MAX_RATE {
        return Err("the limit is 100M, or write max".into());
    }
    Ok(rate)
}

fn sweep(from: &str, to: &str, step: Option<&str>) -> Result<Vec<u64>, String> {
    let from = rate(from)?;
    let to = rate(to)?;
    if to <= from {
        return Err("a sweep goes from a lower rate to a higher one".into());
    }
    let Some(step) = step else {
        let rate_at = |index| from + (to - from) * index / (SWEEP_STEPS - 1);
        return Ok((0..SWEEP_STEPS).map(rate_at).collect());
    };
    let step = rate(step)?;
    if (to - from) / step >= MAX_STEPS {
        return Err(format!("that makes over the limit of {MAX_STEPS} steps"));
    }
    Ok((from..=to).step_by(step as usize).collect())
}

#[cfg(test)]
mod tests {
    #[test]
    fn rates_read_as_people_type_them() {
        let read = |text| {
            super::rates(text)
                .map(|rates| {
                    rates
                        .steps
                        .iter()
                        .map(|rate| rate.unwrap_or(0))
                        .collect::<Vec<_>>()
                })
                .ok()
        };
        assert_eq!(
            ["100k", "100000", "0.1M", "100K/s"].map(read),
            [(); 4].map(|()| Some(vec![100_000]))
        );
        assert_eq!(
            ["1.5M, max", "1k..3k:1k", "100,500"].map(read),
            [vec![1_500_000, 0], vec![1000, 2000, 3000], vec![100, 500]].map(Some)
        );
        assert_eq!(read("50,10k,max"), Some(vec![50, 10_000, 0]));
        assert_eq!(read("10k..100k").unwrap()[1], 20_000);
        assert!(
            ["100,000", "1,500", "0", "5k..1k", "fast"]
                .iter()
                .all(|text| read(text).is_none())
        );
    }
}
