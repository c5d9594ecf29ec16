//! Reads the values of flags as people type them.

/// The number at the start of `text`, and the unit after it.
fn split(text: &str) -> Option<(f64, &str)> {
    let text = text.trim();
    let (number, unit) = text.split_at(
        text.find(|c: char| !c.is_ascii_digit() && c != '.')
            .unwrap_or(text.len()),
    );
    Some((number.parse().ok()?, unit.trim_start()))
}

/// Nanoseconds, from `2ms`, `2 ms`, `1.5s`, `200us` or `200µs`.
pub fn duration(text: &str) -> Result<u64, String> {
    let help = "write a number and a unit (ns, us, ms, s, min or h), such as 1.5s or 200us";
    let (number, unit) = split(text).ok_or(help)?;
    let scale = match unit.to_lowercase().as_str() {
        "" if number == 0.0 => 0.0,
        "" => return Err(format!("it needs a unit, as in {number}s or {number}ms")),
        "ns" => 1.0,
        // The micro sign, and the Greek letter.
        "us" | "µs" | "μs" => 1e3,
        "ms" => 1e6,
        "s" | "sec" => 1e9,
        "m" | "min" => 60e9,
        "h" => 3600e9,
        _ => return Err(help.into()),
    };
    Ok((number * scale).round() as u64)
}

/// A share from 0 to 1, from `5%`.
pub fn percentage(text: &str) -> Result<f64, String> {
    match split(text) {
        Some((number, "%")) if number > 0.0 && number <= 100.0 => Ok(number / 100.0),
        Some((number, "")) => Err(format!("it needs a percent sign, as in {number}%")),
        _ => Err("write a percentage above 0 and up to 100, such as 5%".into()),
    }
}

/// A whole number, from `100000`, `100k` or `1.5M`.
pub fn number(text: &str) -> Result<u64, String> {
    let help = "write a whole number, such as 4000 or 20k";
    let (number, unit) = split(text).ok_or(help)?;
    let scale = match unit {
        "" => 1.0,
        "k" | "K" => 1e3,
        "M" => 1e6,
        "G" => 1e9,
        _ => return Err(help.into()),
    };
    let value = number * scale;
    // The tolerance is for rounding: a decimal fraction times its scale may be slightly off.
    if (value - value.round()).abs() < 1e-6 {
        Ok(value.round() as u64)
    } else {
        Err(help.into())
    }
}

/// As [`number`], from 1 up to `i64::MAX`.
pub fn positive(text: &str) -> Result<u64, String> {
    let number = number(text)?;
    if number == 0 || number > i64::MAX as u64 {
        return Err("write a number from 1 up".into());
    }
    Ok(number)
}

/// Bytes, from `4096`, `64k`, `64 MB` or `1GiB`. Each unit is 1024 times the last.
pub fn size(text: &str) -> Result<u64, String> {
    let help = "write a size such as 4096, 64k or 256M";
    let (number, unit) = split(text).ok_or(help)?;
    let unit = unit.to_lowercase();
    let unit = unit
        .strip_suffix("ib")
        .or(unit.strip_suffix('b'))
        .unwrap_or(&unit);
    let power = ["", "k", "m", "g"]
        .iter()
        .position(|&name| name == unit)
        .ok_or(help)?;
    Ok((number * 1024_f64.powi(power as i32)).round() as u64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_read_as_people_type_them() {
        let typed = [
            "2ms",
            "2 ms",
            " 2MS",
            "1.5s",
            ".5s",
            "200us",
            "200µs",
            "200μs",
            "0",
            "1.234567891s",
        ];
        let expected = [
            2_000_000,
            2_000_000,
            2_000_000,
            1_500_000_000,
            500_000_000,
            200_000,
            200_000,
            200_000,
            0,
            1_234_567_891,
        ];
        assert_eq!(typed.map(|text| duration(text).unwrap()), expected);
    }

    #[test]
    fn sizes_read_as_people_type_them() {
        assert_eq!(
            ["512", "512B", "4k", "4 KB", "1.5MiB", "2x"].map(|text| size(text).ok()),
            [
                Some(512),
                Some(512),
                Some(4096),
                Some(4096),
                Some(3 << 19),
                None
            ]
        );
    }

    #[test]
    fn an_ambiguous_value_is_refused_with_the_fix() {
        assert!(duration("5").unwrap_err().contains("5s or 5ms"));
        assert!(percentage("0.05").unwrap_err().contains("percent sign"));
        assert_eq!(
            ["499", "20k", "1.5M", "1.5", "5m"].map(|text| number(text).ok()),
            [Some(499), Some(20_000), Some(1_500_000), None, None]
        );
        assert!(
            ["1,5s", "-1s", "fast", "1..2s", ""]
                .iter()
                .all(|text| duration(text).is_err())
        );
        assert!(
            ["0%", "101%", "%"]
                .iter()
                .all(|text| percentage(text).is_err())
        );
    }
}
