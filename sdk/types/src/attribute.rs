use std::fmt;
use std::str::FromStr;

use crate::name::{check_word, quoted};
use crate::text::{for_each_entry, write_entries};
use crate::{Invalid, check_label};

/// An agent's labels, as in `rack:r1;zone:east`.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Attributes(Vec<(String, String)>);

impl Attributes {
    /// Appends an attribute. A name may repeat, and then its first value counts. White space around the
    /// value is dropped, as it is from text and from constraints.
    pub fn push(&mut self, name: &str, value: &str) -> Result<(), Invalid> {
        let value = value.trim();
        check_word("attribute name", name)?;
        check_value(value)?;
        self.0.push((name.to_owned(), value.to_owned()));
        Ok(())
    }

    /// The first value of `name`.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.iter().find(|attribute| attribute.0 == name).map(|(_, value)| value)
    }

    /// Names and values, in the order given.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(name, value)| (name.as_str(), value.as_str()))
    }
}

fn check_value(value: &str) -> Result<(), Invalid> {
    check_label(value)?;
    if value.is_empty() {
        return Err(Invalid::new("the value is empty"));
    }
    if value.contains(';') {
        return Err(Invalid::new(format!("the value {value:?} contains ';'")));
    }
    Ok(())
}

impl FromStr for Attributes {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let mut attributes = Self::default();
        for_each_entry(text, |name, value| attributes.push(name, value))?;
        Ok(attributes)
    }
}

impl fmt::Display for Attributes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_entries(f, self.iter())
    }
}

/// A condition on one attribute of an agent.
///
/// | Text | Holds when the attribute |
/// |---|---|
/// | `rack` | exists |
/// | `!rack` | does not exist |
/// | `rack=a,b` | is `a` or `b` |
/// | `rack!=a,b` | is neither, or does not exist |
///
/// An agent with no attribute called `hostname` has its host name there.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Constraint {
    attribute: String,
    /// Empty for any value.
    values: Vec<String>,
    negated: bool,
}

impl Constraint {
    /// That an agent has this attribute, with any value.
    pub fn has(attribute: &str) -> Result<Self, Invalid> {
        let constraint = Self::parse(attribute)?;
        let is_name = constraint.attribute == attribute;
        is_name
            .then_some(constraint)
            .ok_or_else(|| Invalid::new(format!("{} is no attribute's name", quoted(attribute))))
    }

    /// An agent's value of an attribute. `hostname` is its host name, unless it has an attribute of that name.
    pub fn value_of<'a>(attribute: &str, hostname: &'a str, attributes: &'a Attributes) -> Option<&'a str> {
        attributes.get(attribute).or((attribute == "hostname").then_some(hostname))
    }

    /// Whether an agent with this host name and these attributes passes.
    pub fn admits(&self, hostname: &str, attributes: &Attributes) -> bool {
        let value = Self::value_of(&self.attribute, hostname, attributes);
        let matches = value.is_some_and(|value| self.values.is_empty() || self.values.iter().any(|v| v == value));
        matches != self.negated
    }

    fn parse(text: &str) -> Result<Self, Invalid> {
        let (attribute, values, negated) = match text.split_once('=') {
            Some((_, values)) if values.trim_start().starts_with('=') => {
                return Err(Invalid::new("write '=', not '=='"));
            }
            Some((name, values)) => {
                let values = values.split(',').map(|value| value.trim().to_owned()).collect();
                (name.strip_suffix('!').unwrap_or(name), values, name.ends_with('!'))
            }
            None => (text.strip_prefix('!').unwrap_or(text), Vec::new(), text.starts_with('!')),
        };
        let attribute = attribute.trim().to_owned();
        check_word("attribute name", &attribute)?;
        if attribute.starts_with('!') || attribute.ends_with('!') {
            return Err(Invalid::new("a '!' is out of place"));
        }
        values.iter().try_for_each(|value| check_value(value))?;
        Ok(Self { attribute, values, negated })
    }
}

impl FromStr for Constraint {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        Self::parse(text.trim()).map_err(|error| {
            let forms = "expected NAME, !NAME, NAME=VALUE[,VALUE] or NAME!=VALUE[,VALUE]";
            Invalid::new(format!("in the constraint {}: {error}; {forms}", quoted(text)))
        })
    }
}

impl fmt::Display for Constraint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let not = if self.negated { "!" } else { "" };
        if self.values.is_empty() {
            write!(f, "{not}{}", self.attribute)
        } else {
            write!(f, "{}{not}={}", self.attribute, self.values.join(","))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_form_of_constraint_admits_the_right_agents() {
        let attributes: Attributes = "rack:a;rack:b;url:http://x".parse().unwrap();
        for (text, admitted) in [
            ("rack", true),
            ("!rack", false),
            ("!zone", true),
            ("rack=c,a", true),
            ("rack=b", false),
            ("rack!=a", false),
            ("zone!=a", true),
            ("hostname=n1", true),
            ("url=http://x", true),
        ] {
            let constraint: Constraint = text.parse().unwrap();
            assert_eq!(constraint.admits("n1", &attributes), admitted, "{text}");
            assert_eq!(constraint.to_string(), text);
        }
    }

    #[test]
    fn a_constraint_that_could_be_misread_is_refused() {
        for text in [
            "",
            "rack:a",
            "rack==a",
            "rack= =a",
            "rack=",
            "=a",
            "rack=a;zone=b",
            "!rack=a",
            "rack! =a",
            "!!rack",
            "rack!",
        ] {
            assert!(text.parse::<Constraint>().is_err(), "{text:?} was accepted");
        }
    }
}
