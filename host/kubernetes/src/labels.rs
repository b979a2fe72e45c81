//! Labels and their selectors.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1 as meta;

use crate::canonical;

pub type Labels = BTreeMap<String, String>;

/// A test of the value of one label.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Test {
    In(Vec<String>),
    NotIn(Vec<String>),
    Exists,
    Absent,
    Above(i64),
    Below(i64),
}

impl Test {
    /// Reads an operator and its values, unless Kubernetes could not parse them.
    pub(crate) fn parse(operator: &str, values: Vec<String>) -> Option<Self> {
        Some(match (operator, values.as_slice()) {
            ("In", [_, ..]) => Self::In(canonical(values)),
            ("NotIn", [_, ..]) => Self::NotIn(canonical(values)),
            ("Exists", []) => Self::Exists,
            ("DoesNotExist", []) => Self::Absent,
            ("Gt", [bound]) => Self::Above(bound.parse().ok()?),
            ("Lt", [bound]) => Self::Below(bound.parse().ok()?),
            _ => return None,
        })
    }

    pub(crate) fn passes(&self, value: Option<&str>) -> bool {
        let is_among = |values: &[String]| values.iter().any(|listed| Some(listed.as_str()) == value);
        let number = || value?.parse::<i64>().ok();
        match self {
            Self::In(values) => is_among(values),
            Self::NotIn(values) => !is_among(values),
            Self::Exists => value.is_some(),
            Self::Absent => value.is_none(),
            Self::Above(bound) => number().is_some_and(|number| number > *bound),
            Self::Below(bound) => number().is_some_and(|number| number < *bound),
        }
    }
}

/// One expression of a selector.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Requirement {
    pub(crate) key: String,
    pub(crate) test: Test,
}

impl Requirement {
    pub(crate) fn equal((key, value): (String, String)) -> Self {
        Self { key, test: Test::In(vec![value]) }
    }

    /// Reads an expression, unless Kubernetes could not parse it. Old objects may hold values that no label can have.
    pub(crate) fn parse(key: String, operator: &str, values: Option<Vec<String>>) -> Option<Self> {
        let values = values.unwrap_or_default();
        if !values.iter().all(|value| is_label_value(value)) {
            return None;
        }
        Some(Self { key, test: Test::parse(operator, values)? })
    }

    pub(crate) fn matches(&self, labels: &Labels) -> bool {
        self.test.passes(labels.get(&self.key).map(String::as_str))
    }
}

fn is_label_value(value: &str) -> bool {
    const PUNCTUATION: [char; 3] = ['-', '_', '.'];
    value.len() <= 63
        && value.chars().all(|c| c.is_ascii_alphanumeric() || PUNCTUATION.contains(&c))
        && value.trim_matches(PUNCTUATION) == value
}

/// Selects objects by their labels. An empty selector matches everything, and an absent or unparsable one nothing.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LabelSelector(Option<Vec<Requirement>>);

impl LabelSelector {
    pub(crate) const NOTHING: Self = Self(None);

    pub fn matches(&self, labels: &Labels) -> bool {
        self.requirements().is_some_and(|all| all.iter().all(|requirement| requirement.matches(labels)))
    }

    /// Returns what a match must meet, or `None` if nothing matches.
    pub(crate) fn requirements(&self) -> Option<&[Requirement]> {
        self.0.as_deref()
    }

    /// Narrows the selector by further requirements.
    pub(crate) fn and(self, more: impl IntoIterator<Item = Requirement>) -> Self {
        Self(self.0.map(|requirements| canonical(requirements.into_iter().chain(more))))
    }
}

impl From<Option<meta::LabelSelector>> for LabelSelector {
    fn from(selector: Option<meta::LabelSelector>) -> Self {
        let Some(selector) = selector else { return Self::NOTHING };
        let expressions = selector.match_expressions.into_iter().flatten().map(|expression| {
            let requirement = Requirement::parse(expression.key, &expression.operator, expression.values);
            // Only node selectors compare numbers.
            requirement.filter(|requirement| !matches!(requirement.test, Test::Above(_) | Test::Below(_)))
        });
        Self(expressions.collect()).and(selector.match_labels.into_iter().flatten().map(Requirement::equal))
    }
}
