//! Values as they appear in tables.

use std::time::{SystemTime, UNIX_EPOCH};

/// The time since `start`, or from `start` to `end`, in its two largest units.
pub(super) fn elapsed(start: f64, end: Option<f64>) -> String {
    let now = || SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs_f64();
    let seconds = (end.unwrap_or_else(now) - start) as u64;
    let (minutes, hours) = (seconds / 60, seconds / 3600);
    match seconds {
        0..60 => format!("{seconds}s"),
        60..3600 => format!("{minutes}m{:02}s", seconds % 60),
        3600..86_400 => format!("{hours}h{:02}m", minutes % 60),
        _ => format!("{}d{:02}h", hours / 24, hours % 24),
    }
}

pub(super) fn percent(fraction: f64) -> String {
    format!("{:.1}%", fraction * 100.0)
}

pub(super) fn optional(value: Option<impl ToString>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}

pub(super) fn connection(connected: bool) -> String {
    if connected { "connected" } else { "disconnected" }.to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn elapsed_time_is_short_and_never_negative() {
        for (end, text) in [(-5.0, "0s"), (59.9, "59s"), (61.0, "1m01s"), (7260.0, "2h01m"), (90_000.0, "1d01h")] {
            assert_eq!(elapsed(0.0, Some(end)), text);
        }
    }
}
