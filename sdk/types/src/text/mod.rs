//! Mesos's text syntax: `cpus:4;mem(eng):2048;ports:[31000-31099];zones:{a,b}`.

mod terms;

use std::fmt::{self, Display};
use std::str::FromStr;

use crate::name::quoted;
use crate::{DISK, Invalid, Quantity, Ranges, Resource, Resources, Value};

/// Calls `read` with the trimmed halves of each `key:value` entry, and names the entry on error.
pub(crate) fn for_each_entry(
    text: &str,
    mut read: impl FnMut(&str, &str) -> Result<(), Invalid>,
) -> Result<(), Invalid> {
    for entry in text.split(';').map(str::trim).filter(|entry| !entry.is_empty()) {
        entry
            .split_once(':')
            .ok_or_else(|| Invalid::new("expected NAME:VALUE, with ';' between entries"))
            .and_then(|(key, value)| read(key.trim(), value.trim()))
            .map_err(|error| error.at(format_args!("in {}", quoted(entry))))?;
    }
    Ok(())
}

pub(crate) fn write_entries(
    f: &mut fmt::Formatter<'_>,
    entries: impl Iterator<Item = (impl Display, impl Display)>,
) -> fmt::Result {
    let entries: Vec<_> = entries.map(|(key, value)| format!("{key}:{value}")).collect();
    f.pad(&entries.join(";"))
}

impl FromStr for Resources {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let mut resources = Self::default();
        for_each_entry(text, |key, value| {
            let (name, terms) = key.split_at(key.find(['(', '[']).unwrap_or(key.len()));
            let name = name.trim();
            resources.add(Resource::new(name, parse_value(name, value)?).on(terms.parse()?))
        })?;
        Ok(resources)
    }
}

/// The resources that are counted in mebibytes may have a unit.
pub(crate) fn parse_amount(name: &str, text: &str) -> Result<Quantity, Invalid> {
    if ["mem", DISK].contains(&name) { Quantity::from_size(text) } else { text.parse() }
}

fn parse_value(name: &str, text: &str) -> Result<Value, Invalid> {
    if text.contains(':') {
        return Err(Invalid::new("there is a second ':'; put ';' between entries"));
    }
    if let Some(rest) = text.strip_prefix('[') {
        let intervals: Result<Vec<_>, _> = items(closed_by(rest, ']')?).map(parse_interval).collect();
        Ranges::new(intervals?).map(Value::Ranges)
    } else if let Some(rest) = text.strip_prefix('{') {
        Ok(Value::Set(items(closed_by(rest, '}')?).map(str::to_owned).collect()))
    } else {
        parse_amount(name, text).map(Value::Scalar)
    }
}

fn closed_by(text: &str, bracket: char) -> Result<&str, Invalid> {
    text.strip_suffix(bracket).ok_or_else(|| Invalid::new(format!("the closing {bracket:?} is missing")))
}

fn items(list: &str) -> impl Iterator<Item = &str> {
    list.split(',').map(str::trim).filter(|item| !item.is_empty())
}

fn parse_interval(text: &str) -> Result<(u64, u64), Invalid> {
    let (begin, end) = text.split_once('-').unwrap_or((text, text));
    let interval = begin.trim().parse().ok().zip(end.trim().parse().ok());
    interval.ok_or_else(|| Invalid::new(format!("{} is not a range such as 31000-32000", quoted(text))))
}

impl Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Scalar(amount) => amount.fmt(f),
            Self::Ranges(ranges) => ranges.fmt(f),
            Self::Set(items) => write!(f, "{{{}}}", Vec::from_iter(items.iter().map(String::as_str)).join(",")),
        }
    }
}

impl Display for Resource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}:{}", self.name, self.terms, self.value)
    }
}

impl Display for Resources {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&Vec::from_iter(self.iter().map(Resource::to_string)).join(";"))
    }
}

serde_as_text!(Resources);
