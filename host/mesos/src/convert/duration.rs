use std::time::Duration;

use apportion_types::Invalid;

use crate::v1;

const SECOND: u64 = 1_000_000_000;

/// In nanoseconds, largest first.
const UNITS: [(&str, u64); 8] = [
    ("weeks", 7 * 24 * 3600 * SECOND),
    ("days", 24 * 3600 * SECOND),
    ("hrs", 3600 * SECOND),
    ("mins", 60 * SECOND),
    ("secs", SECOND),
    ("ms", 1_000_000),
    ("us", 1000),
    ("ns", 1),
];

/// Writes a whole number of the largest unit that allows one, such as `15mins` or `1500ms`.
pub fn format_duration(duration: Duration) -> String {
    let nanoseconds = write_duration(duration).nanoseconds.unsigned_abs();
    let fitting = UNITS.into_iter().find(|&(_, scale)| nanoseconds >= scale && nanoseconds.is_multiple_of(scale));
    let (unit, scale) = fitting.unwrap_or(("ns", 1));
    format!("{}{unit}", nanoseconds / scale)
}

/// Reads a duration that may not be negative.
pub fn read_duration(field: &str, duration: &v1::DurationInfo) -> Result<Duration, Invalid> {
    u64::try_from(duration.nanoseconds).map(Duration::from_nanos).map_err(|_| Invalid::new("it is negative").at(field))
}

/// Writes a duration, cut to the longest that Mesos can state.
pub fn write_duration(duration: Duration) -> v1::DurationInfo {
    v1::DurationInfo { nanoseconds: duration.as_nanos().try_into().unwrap_or(i64::MAX) }
}
