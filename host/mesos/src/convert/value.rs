//! Scalars, ranges and sets.

use std::collections::BTreeSet;

use apportion_types::{Invalid, Quantity, Ranges, Value};

use super::{At, refuse};
use crate::v1::{self, value};

pub(super) fn read_value(resource: &v1::Resource) -> Result<Value, Invalid> {
    match (resource.r#type(), &resource.scalar, &resource.ranges, &resource.set) {
        (value::Type::Scalar, Some(scalar), None, None) => {
            Quantity::from_f64(scalar.value).map(Value::Scalar).at("scalar")
        }
        (value::Type::Ranges, None, Some(ranges), None) => read_ranges(ranges).map(Value::Ranges).at("ranges"),
        (value::Type::Set, None, None, Some(set)) => {
            let items = BTreeSet::from_iter(set.item.iter().cloned());
            if items.len() < set.item.len() { refuse("set", "an item is repeated") } else { Ok(Value::Set(items)) }
        }
        (value::Type::Text, ..) => refuse("type", "a resource cannot be TEXT"),
        (other, ..) => {
            let name = other.as_str_name();
            refuse("type", format!("{name} needs the member {}, and no other", name.to_lowercase()))
        }
    }
}

pub(super) fn read_ranges(ranges: &value::Ranges) -> Result<Ranges, Invalid> {
    let mut intervals: Vec<_> = ranges.range.iter().map(|range| (range.begin, range.end)).collect();
    intervals.sort_unstable();
    match intervals.windows(2).find(|pair| pair[1].0 <= pair[0].1) {
        Some(pair) => Err(Invalid::new(format!("two ranges overlap at {}", pair[1].0))),
        None => Ranges::new(intervals),
    }
}

/// A resource with nothing but its value.
pub(super) fn write_value(value: &Value) -> v1::Resource {
    let typed = |kind: value::Type| v1::Resource { r#type: kind.into(), ..Default::default() };
    match value {
        Value::Scalar(amount) => v1::Resource { scalar: Some(write_scalar(*amount)), ..typed(value::Type::Scalar) },
        Value::Ranges(ranges) => v1::Resource { ranges: Some(write_ranges(ranges)), ..typed(value::Type::Ranges) },
        Value::Set(items) => {
            v1::Resource { set: Some(value::Set { item: items.iter().cloned().collect() }), ..typed(value::Type::Set) }
        }
    }
}

pub(super) fn write_scalar(amount: Quantity) -> value::Scalar {
    value::Scalar { value: amount.to_f64() }
}

pub(super) fn write_ranges(ranges: &Ranges) -> value::Ranges {
    value::Ranges { range: ranges.intervals().iter().map(|&(begin, end)| value::Range { begin, end }).collect() }
}
