//! Our attributes are all text, and Mesos's have a type that follows from how they are written.

use apportion_types::{Attributes, Invalid, Ranges};

use super::value::{read_ranges, write_ranges};
use super::{At, each, required};
use crate::v1::{self, value};

/// Reads attributes as the text that [`write_attributes`] takes their types from.
pub fn read_attributes(field: &str, list: &[v1::Attribute]) -> Result<Attributes, Invalid> {
    let mut attributes = Attributes::default();
    each(field, list, |attribute| attributes.push(&attribute.name, &text_of(attribute)?))?;
    Ok(attributes)
}

fn text_of(attribute: &v1::Attribute) -> Result<String, Invalid> {
    Ok(match attribute.r#type() {
        value::Type::Scalar => required("scalar", &attribute.scalar)?.value.to_string(),
        value::Type::Ranges => read_ranges(required("ranges", &attribute.ranges)?).at("ranges")?.to_string(),
        value::Type::Set => format!("{{{}}}", required("set", &attribute.set)?.item.join(",")),
        value::Type::Text => required("text", &attribute.text)?.value.clone(),
    })
}

/// Writes a number as SCALAR, `[1-2]` as RANGES, `{a,b}` as SET and anything else as TEXT.
pub fn write_attributes(attributes: &Attributes) -> Vec<v1::Attribute> {
    let write = |(name, text): (&str, &str)| {
        let typed =
            |kind: value::Type| v1::Attribute { name: name.to_owned(), r#type: kind.into(), ..Default::default() };
        match infer(text) {
            Inferred::Scalar(value) => {
                v1::Attribute { scalar: Some(value::Scalar { value }), ..typed(value::Type::Scalar) }
            }
            Inferred::Ranges(ranges) => {
                v1::Attribute { ranges: Some(write_ranges(&ranges)), ..typed(value::Type::Ranges) }
            }
            Inferred::Set(item) => v1::Attribute { set: Some(value::Set { item }), ..typed(value::Type::Set) },
            Inferred::Text => {
                v1::Attribute { text: Some(value::Text { value: text.to_owned() }), ..typed(value::Type::Text) }
            }
        }
    };
    attributes.iter().map(write).collect()
}

pub(super) enum Inferred {
    Scalar(f64),
    Ranges(Ranges),
    Set(Vec<String>),
    Text,
}

pub(super) fn infer(text: &str) -> Inferred {
    let items = |open, close| {
        let list = text.strip_prefix(open)?.strip_suffix(close)?;
        Some(list.split(',').map(str::trim).filter(|item| !item.is_empty()))
    };
    let scalar = text.parse().ok().filter(|number: &f64| number.is_finite());
    let ranges = || Ranges::new(items('[', ']')?.map(interval).collect::<Option<Vec<_>>>()?).ok();
    let set = || items('{', '}').map(|items| Inferred::Set(items.map(str::to_owned).collect()));
    scalar.map(Inferred::Scalar).or_else(|| ranges().map(Inferred::Ranges)).or_else(set).unwrap_or(Inferred::Text)
}

fn interval(text: &str) -> Option<(u64, u64)> {
    let (begin, end) = text.split_once('-')?;
    begin.trim().parse().ok().zip(end.trim().parse().ok())
}
