//! Values as people read them.

use crate::compare::measure::Unit;

/// The size of the unit of time that suits `seconds`, and its symbol.
pub(super) fn time_unit(seconds: f64) -> (f64, &'static str) {
    let units = [(86_400.0, "d"), (3600.0, "h"), (60.0, "min")];
    units.into_iter().find(|(size, _)| seconds >= 2.0 * size).unwrap_or((1.0, "s"))
}

/// The size and the symbol of the unit that suits a value.
pub(super) fn scale(value: f64, unit: Unit) -> (f64, &'static str) {
    match unit {
        Unit::Seconds => time_unit(value),
        Unit::Microseconds => (1.0, "µs"),
        Unit::Percent => (1.0, "%"),
        Unit::Count | Unit::Ratio => (1.0, ""),
    }
}

/// The number alone, in the unit and to the precision that suit `like`.
pub(super) fn number_like(value: f64, like: f64, unit: Unit) -> String {
    let size = scale(like, unit).0;
    let decimals = match (unit, like / size) {
        (Unit::Percent, _) | (Unit::Ratio, ..10.0) => 2,
        (Unit::Seconds, ..10.0) if like > 0.0 => 2,
        (Unit::Ratio | Unit::Seconds, ..1000.0) => 1,
        _ => 0,
    };
    format!("{:.decimals$}", value / size)
}

pub(super) fn quantity(value: f64, unit: Unit) -> String {
    let space = if matches!(unit, Unit::Seconds | Unit::Microseconds) { " " } else { "" };
    format!("{}{space}{}", number_like(value, value, unit), scale(value, unit).1)
}

/// A difference, with its sign. That of two percentages is in points.
pub(super) fn signed(value: f64, unit: Unit) -> String {
    format!("{}{}", if value < 0.0 { '-' } else { '+' }, quantity(value.abs(), unit).replace('%', " points"))
}
