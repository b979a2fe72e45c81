//! Durations in flags and config files.

use std::fmt;
use std::time::Duration;

use serde::de::{self, Deserializer};

use crate::Invalid;
use crate::name::quoted;

/// Any clock can be moved on by this much without overflow.
const MAX: Duration = Duration::from_hours(100 * 8766);

// humantime panics if the parts add up to exactly 2^64 seconds, and within these bounds they cannot.
const MAX_BYTES: usize = 100;
const MAX_DIGITS: usize = 10;

/// Reads a duration of at most 100 years, such as `500ms`, `1h 30m`, `1:30:00` or `2-12:00:00`. A plain number is in
/// seconds.
pub fn parse_duration(text: &str) -> Result<Duration, Invalid> {
    let refuse = |cause: &str| Invalid::new(format!("{} is not a duration: {cause}", quoted(text)));
    if text.starts_with('-') {
        return Err(refuse("it cannot be negative"));
    }
    let text = &match (text.parse::<f64>(), text.contains(':')) {
        (Ok(seconds), _) => format!("{seconds:.9}s"),
        (_, true) => with_units(text).ok_or_else(|| refuse("with colons, it is HOURS:MM:SS or DAYS-HH:MM:SS"))?,
        _ => text.to_owned(),
    };
    // White space does not end a number.
    let mut numbers = text.split(|c: char| c.is_alphabetic() || c == '.');
    if text.len() > MAX_BYTES || numbers.any(|number| number.matches(char::is_numeric).count() > MAX_DIGITS) {
        return Err(refuse("it has too many digits"));
    }
    match humantime::parse_duration(text) {
        Ok(duration) if duration <= MAX => Ok(duration),
        Ok(_) => Err(refuse("the most allowed is 100 years")),
        Err(_) => Err(refuse("expected a number of seconds, or a time such as 500ms or 1h30m")),
    }
}

/// Slurm's forms with colons, but for `10:00`, which it reads as minutes and many people as hours.
fn with_units(text: &str) -> Option<String> {
    let (days, clock) = text.split_once('-').map_or((None, text), |(days, clock)| (Some(days), clock));
    let parts = match (days, &clock.splitn(4, ':').collect::<Vec<_>>()[..]) {
        (days, &[hours, minutes, seconds]) => [days.unwrap_or("0"), hours, minutes, seconds],
        (Some(days), &[hours, minutes]) => [days, hours, minutes, "0"],
        _ => return None,
    };
    let [days, hours, minutes, seconds] = parts.map(|part| part.parse::<u32>().ok());
    Some(format!("{}d {}h {}m {}s", days?, hours?, minutes?, seconds?))
}

/// [`parse_duration`] for serde's `deserialize_with`, on a `Duration` or an `Option` of one.
pub fn deserialize_duration<'de, D: Deserializer<'de>, T: From<Duration>>(deserializer: D) -> Result<T, D::Error> {
    struct Visitor;

    impl de::Visitor<'_> for Visitor {
        type Value = Duration;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("a duration such as \"30s\"")
        }

        fn visit_str<E: de::Error>(self, text: &str) -> Result<Duration, E> {
            parse_duration(text).map_err(E::custom)
        }
    }

    deserializer.deserialize_str(Visitor).map(T::from)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_plain_number_is_in_seconds() {
        assert_eq!(parse_duration("0.5"), Ok(Duration::from_millis(500)));
        assert_eq!(parse_duration("1h30m"), parse_duration("5400"));
        assert_eq!(["1:30:00", "0-01:30"].map(parse_duration), ["5400"; 2].map(parse_duration));
        assert_eq!(parse_duration("2-00:00:01"), parse_duration("48h 1s"));
        for text in ["10:00", "1:2:3:4", "1:x:3", "", "soon", "-1", "NaN", "inf", "1e99", "1e18"] {
            assert!(parse_duration(text).is_err(), "{text:?} was accepted");
        }
    }

    #[test]
    fn what_could_overflow_a_clock_is_refused() {
        assert_eq!(parse_duration("100y"), Ok(MAX));
        for text in ["100y 1ns", "18446744073709551615s 1000000000ns", "1844674407 3709551615s 1000000000ns"] {
            assert!(parse_duration(text).is_err(), "{text:?} was accepted");
        }
    }
}
