//! The values of a Mesos agent's `--resources` and `--attributes`.

use std::collections::BTreeSet;

use apportion_types::{Attributes, Invalid, Resources};
use serde_json::Value;

use super::{each, read_attributes, read_resources};
use crate::{Message, json, v1};

/// What `--resources` says.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct FlagResources {
    /// What is listed.
    pub resources: Resources,
    /// Every name, even with an amount of 0. Mesos detects whichever of `cpus`, `mem`, `disk` and
    /// `ports` is not here.
    pub named: BTreeSet<String>,
}

/// Parses `cpus:4;mem(eng):2048`, or a JSON array of resources.
pub fn parse_resources(text: &str) -> Result<FlagResources, Invalid> {
    let (resources, named) = if is_json(text) {
        let list: Vec<v1::Resource> = parse_list("resources", text)?;
        (read_resources("resources", &list)?, list.into_iter().map(|entry| entry.name).collect())
    } else {
        let names = text.split(';').filter_map(|entry| entry.split_once([':', '(', '[']));
        (text.parse()?, names.map(|(name, _)| name.trim().to_owned()).collect())
    };
    for entry in &resources {
        let terms = &entry.terms;
        if terms.revocable || terms.volume.is_some() || terms.reservations.iter().any(|it| it.dynamic) {
            let cause = "an agent cannot start with volumes, dynamic reservations or revocable resources";
            return Err(Invalid::new(cause).at(entry));
        }
    }
    Ok(FlagResources { resources, named })
}

/// Parses `rack:r1;level:2`, or a JSON array of attributes. In text, a line feed also ends an entry, and
/// spaces in a value are dropped.
pub fn parse_attributes(text: &str) -> Result<Attributes, Invalid> {
    if is_json(text) {
        return read_attributes("attributes", &parse_list("attributes", text)?);
    }
    let mut attributes = Attributes::default();
    for (name, value) in text.replace('\n', ";").parse::<Attributes>()?.iter() {
        attributes.push(name, &value.replace(' ', ""))?;
    }
    Ok(attributes)
}

/// No name starts with a bracket, so a mistake in JSON can be reported as one.
fn is_json(text: &str) -> bool {
    text.trim_start().starts_with(['[', '{'])
}

fn parse_list<M: Message>(field: &str, text: &str) -> Result<Vec<M>, Invalid> {
    match json::parse(text.as_bytes())? {
        Value::Array(list) => each(field, &list, json::from_value),
        _ => Err(Invalid::new(format!("expected an array of {field}"))),
    }
}
