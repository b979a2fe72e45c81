//! Reads quantities such as `250m`, `1.5Gi` and `1e3`.

/// The thousandths in the largest quantity that Kubernetes can count.
const MOST: u128 = i64::MAX as u128 * 1000;

/// Returns a quantity in thousandths, rounded up as the API server rounds it. A huge quantity saturates. What the
/// server would refuse as a resource, being negative or no quantity at all, is zero.
pub(crate) fn thousandths(quantity: &str) -> i128 {
    parse(quantity).map_or(0, |amount| amount.min(MOST) as i128)
}

fn parse(quantity: &str) -> Option<u128> {
    let quantity = quantity.strip_prefix('+').unwrap_or(quantity);
    let end = quantity.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(quantity.len());
    let (number, suffix) = quantity.split_at(end);
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let (factor, power) = scale(suffix)?;

    // The amount is `mantissa * factor * 10^power`. Digits that the mantissa has no room for can only round it up.
    let room = u128::MAX / factor / 100;
    let mut power = i64::from(power) + 3 - fraction.len() as i64;
    let (mut mantissa, mut is_inexact) = (0, false);
    for digit in whole.chars().chain(fraction.chars()) {
        let digit = u128::from(digit.to_digit(10)?);
        if mantissa < room {
            mantissa = mantissa * 10 + digit;
        } else {
            power += 1;
            is_inexact |= digit != 0;
        }
    }
    let amount = (mantissa + u128::from(is_inexact)) * factor;
    let shift = 10u128.saturating_pow(u32::try_from(power.unsigned_abs()).unwrap_or(u32::MAX));
    Some(if power < 0 { amount.div_ceil(shift) } else { amount.saturating_mul(shift) })
}

/// Returns what a suffix multiplies by, as a factor and a power of ten.
fn scale(suffix: &str) -> Option<(u128, i32)> {
    Some(match suffix {
        "n" => (1, -9),
        "u" => (1, -6),
        "m" => (1, -3),
        "" => (1, 0),
        "k" => (1, 3),
        "M" => (1, 6),
        "G" => (1, 9),
        "T" => (1, 12),
        "P" => (1, 15),
        "E" => (1, 18),
        "Ki" => (1 << 10, 0),
        "Mi" => (1 << 20, 0),
        "Gi" => (1 << 30, 0),
        "Ti" => (1 << 40, 0),
        "Pi" => (1 << 50, 0),
        "Ei" => (1 << 60, 0),
        _ => (1, suffix.strip_prefix(['e', 'E'])?.parse().ok()?),
    })
}
