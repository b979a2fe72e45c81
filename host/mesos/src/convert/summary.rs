//! The short forms of the legacy endpoints.

use std::collections::BTreeMap;

use apportion_types::{Attributes, Quantity, Ranges, Resource, Value};
use serde_json::{Map, Value as Json};

use super::attributes::{Inferred, infer};

/// `{"cpus":2.0,"disk":0.0,"gpus":0.0,"mem":64.0,"ports":"[1-2, 5-9]"}`: the sum for each name, whatever
/// the terms. What is revocable has its own keys, such as `cpus_revocable`. The entries may come from
/// several agents.
pub fn summarize_resources<'a>(resources: impl IntoIterator<Item = &'a Resource>) -> Json {
    let always = ["cpus", "disk", "gpus", "mem"].map(|name| (name.to_owned(), Value::Scalar(Quantity::ZERO)));
    let mut sums = BTreeMap::from(always);
    for Resource { name, terms, value, .. } in resources {
        let name = if terms.revocable { format!("{name}_revocable") } else { name.clone() };
        sums.entry(name).and_modify(|sum| add(sum, value)).or_insert_with(|| value.clone());
    }
    let write = |sum| match sum {
        Value::Scalar(amount) => Json::from(amount.to_f64()),
        Value::Ranges(ranges) => ranges_text(&ranges),
        Value::Set(items) => set_text(&Vec::from_iter(items)),
    };
    sums.into_iter().map(|(name, sum)| (name, write(sum))).collect()
}

fn add(sum: &mut Value, more: &Value) {
    match (&mut *sum, more) {
        (Value::Scalar(sum), Value::Scalar(more)) => {
            *sum = Quantity::from_thousandths(sum.thousandths().saturating_add(more.thousandths()));
        }
        (Value::Ranges(sum), Value::Ranges(more)) => *sum = sum.union(more),
        (Value::Set(sum), Value::Set(more)) => sum.extend(more.iter().cloned()),
        _ => *sum = more.clone(),
    }
}

/// `{"level":2.0,"rack":"r1"}`. Of a repeated name the first value is given.
pub fn summarize_attributes(attributes: &Attributes) -> Json {
    let mut summary = Map::new();
    for (name, text) in attributes.iter() {
        summary.entry(name).or_insert_with(|| match infer(text) {
            Inferred::Scalar(number) => number.into(),
            Inferred::Ranges(ranges) => ranges_text(&ranges),
            Inferred::Set(items) => set_text(&items),
            Inferred::Text => text.into(),
        });
    }
    summary.into()
}

fn ranges_text(ranges: &Ranges) -> Json {
    ranges.to_string().replace(',', ", ").into()
}

fn set_text(items: &[String]) -> Json {
    format!("{{{}}}", items.join(", ")).into()
}
