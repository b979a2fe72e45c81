//! Sizes, durations and pairs as people type them.

use std::time::Duration;

use apportion_types::{Invalid, Quantity, parse_duration};

/// Reads `512` or `4GiB` as mebibytes. As in Mesos, units are powers of 1024 however they are spelled.
pub(crate) fn mebibytes(text: &str) -> Result<Quantity, Invalid> {
    let text = text.trim();
    let number = text.trim_end_matches(char::is_alphabetic);
    let unit = &text[number.len()..];
    let power = match unit.to_lowercase().as_str() {
        "k" | "kb" | "ki" | "kib" => Some(-1),
        "" | "m" | "mb" | "mi" | "mib" => Some(0),
        "g" | "gb" | "gi" | "gib" => Some(1),
        "t" | "tb" | "ti" | "tib" => Some(2),
        _ => None,
    };
    match (number.trim().parse::<f64>(), power) {
        (Ok(number), Some(_)) if number < 0.0 => Err(Invalid::new(format!("{number} is negative"))),
        (Ok(number), Some(power)) => Quantity::from_f64(number * 1024f64.powi(power)),
        _ => Err(Invalid::new("expected a number of mebibytes, or a size in KiB, MiB, GiB or TiB")),
    }
}

/// Reads the size of a volume or a disk, which cannot be nothing.
pub(crate) fn size(text: &str) -> Result<Quantity, Invalid> {
    Some(mebibytes(text)?).filter(|&size| size > Quantity::ZERO).ok_or_else(|| Invalid::new("expected more than 0"))
}

pub(crate) fn pair(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(name, value)| (name.to_owned(), value.to_owned())).ok_or("expected NAME=VALUE")
}

/// Reads `90` as seconds, and `1h30m` as what it says.
pub(crate) fn duration(text: &str) -> Result<Duration, Invalid> {
    if text.starts_with('-') {
        return Err(Invalid::new("a duration cannot be negative"));
    }
    let duration = match text.parse::<f64>() {
        Ok(seconds) => parse_duration(&format!("{seconds:.9}s")),
        Err(_) => parse_duration(text),
    };
    duration.map_err(|_| Invalid::new("expected a number of seconds, or a duration such as 500ms or 1h30m"))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn sizes_are_powers_of_1024() {
        for (text, expected) in [("64", "64"), ("64MB", "64"), ("4GiB", "4096"), ("1.5 g", "1536"), ("512KiB", "0.5")] {
            assert_eq!(mebibytes(text).unwrap().to_string(), expected, "{text}");
        }
        for text in ["", "GiB", "4XB", "4é", "inf", "1e30TiB"] {
            assert!(mebibytes(text).is_err(), "{text:?} was accepted");
        }
    }

    #[test]
    fn a_bare_duration_is_in_seconds() {
        assert_eq!(duration("0.5"), Ok(Duration::from_millis(500)));
        assert_eq!(duration("1h30m"), Ok(Duration::from_secs(5400)));
        for text in ["", "soon", "NaN", "1e99", "1e18", "18446744073709551615s 1000000000ns"] {
            assert!(duration(text).is_err(), "{text:?} was accepted");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
        })]

        #[test]
        fn whatever_is_read_prints_back_to_itself(text in "[0-9]{0,8}[.e -]?[0-9]{0,3} ?(GiB|k|ms|h|y|é|İ)?") {
            if let Ok(size) = mebibytes(&text) {
                prop_assert_eq!(mebibytes(&size.to_string()), Ok(size));
            }
            if let Ok(time) = duration(&text) {
                prop_assert_eq!(duration(&humantime::format_duration(time).to_string()), Ok(time));
            }
        }
    }
}
