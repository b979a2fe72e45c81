use std::fmt;
use std::str::FromStr;

use crate::Invalid;
use crate::name::quoted;

/// An amount that is never negative and is exact to three decimals.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Quantity(i64);

impl Quantity {
    /// Nothing.
    pub const ZERO: Self = Self(0);
    /// One whole unit.
    pub const ONE: Self = Self(1000);
    /// The largest amount that can be written: 2^40, which is an exbibyte of `mem`.
    pub const MAX: Self = Self(1000 << 40);

    /// A number of whole units.
    pub const fn whole(units: u32) -> Self {
        Self(units as i64 * 1000)
    }

    /// A number of thousandths. A negative number counts as zero.
    pub const fn from_thousandths(thousandths: i64) -> Self {
        Self(if thousandths < 0 { 0 } else { thousandths })
    }

    /// Rounds to the nearest thousandth.
    pub fn from_f64(value: f64) -> Result<Self, Invalid> {
        let thousandths = (value * 1000.0).round();
        let cause = if !value.is_finite() {
            "is not a finite number"
        } else if value < 0.0 {
            "is negative"
        } else if thousandths > Self::MAX.0 as f64 {
            "is more than the largest amount, 2^40"
        } else if thousandths == 0.0 && value != 0.0 {
            "is less than the smallest amount, 0.001"
        } else {
            return Ok(Self(thousandths as i64));
        };
        Err(Invalid::new(format!("{} {cause}", format!("{value:?}").trim_end_matches(".0"))))
    }

    /// Reads `512` or `4GiB` as mebibytes. As in Mesos, units are powers of 1024 however they are spelled.
    pub fn from_size(text: &str) -> Result<Self, Invalid> {
        let text = text.trim();
        let number = text.trim_end_matches(char::is_alphabetic);
        let power = match text[number.len()..].to_lowercase().as_str() {
            "k" | "kb" | "ki" | "kib" => Some(-1),
            "" | "m" | "mb" | "mi" | "mib" => Some(0),
            "g" | "gb" | "gi" | "gib" => Some(1),
            "t" | "tb" | "ti" | "tib" => Some(2),
            _ => None,
        };
        match (number.trim().parse::<f64>(), power) {
            (Ok(number), Some(_)) if number < 0.0 => Self::from_f64(number),
            (Ok(number), Some(power)) => Self::from_f64(number * 1024f64.powi(power)),
            _ => {
                let expected = "a number of mebibytes, or a size in KiB, MiB, GiB or TiB";
                Err(Invalid::new(format!("{} is not {expected}", quoted(text))))
            }
        }
    }

    /// The amount in thousandths.
    pub const fn thousandths(self) -> i64 {
        self.0
    }

    /// The nearest floating-point number.
    pub fn to_f64(self) -> f64 {
        self.0 as f64 / 1000.0
    }

    /// Whether there is no fraction.
    pub const fn is_whole(self) -> bool {
        self.0 % 1000 == 0
    }

    /// The sum, unless it is more than [`Quantity::MAX`].
    pub fn checked_add(self, other: Self) -> Option<Self> {
        self.0.checked_add(other.0).map(Self).filter(|&sum| sum <= Self::MAX)
    }

    /// The difference, stopping at zero.
    #[must_use]
    pub const fn saturating_sub(self, other: Self) -> Self {
        Self::from_thousandths(self.0 - other.0)
    }
}

impl FromStr for Quantity {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let number = text.trim().parse();
        Self::from_f64(number.map_err(|_| Invalid::new(format!("{} is not a number", quoted(text))))?)
    }
}

impl fmt::Display for Quantity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = format!("{}.{:03}", self.0 / 1000, self.0 % 1000);
        f.pad(text.trim_end_matches('0').trim_end_matches('.'))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_powers_of_1024() {
        for (text, expected) in [("64", "64"), ("64MB", "64"), ("4GiB", "4096"), ("1.5 g", "1536"), ("512KiB", "0.5")] {
            assert_eq!(Quantity::from_size(text).unwrap().to_string(), expected, "{text}");
        }
        for text in ["", "GiB", "4XB", "4é", "4İ", "inf", "-1GiB", "1e30TiB"] {
            assert!(Quantity::from_size(text).is_err(), "{text:?} was accepted");
        }
    }

    #[test]
    fn decimals_are_exact() {
        let sum = "0.1".parse::<Quantity>().unwrap().checked_add("0.2".parse().unwrap());
        assert_eq!(sum, "0.3".parse().ok());
    }

    #[test]
    fn prints_without_trailing_zeros() {
        for text in ["0", "100", "0.5", "10.001", "1099511627775.999"] {
            assert_eq!(text.parse::<Quantity>().unwrap().to_string(), text);
        }
    }
}
